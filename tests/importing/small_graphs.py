"""ONNX files from ONNX's own text form."""

import numpy as np
import onnx
import onnx.parser

import demitasse
from demitasse.export.comparison import open_session


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def graph(text, opset=17, **constants):
    """A tuple stands for random weights of that shape."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "my": 1]> {text}')
    for seed, (name, given) in enumerate(constants.items()):
        values = np.asarray(normal(*given, seed=seed) / 2 if isinstance(given, tuple) else given)
        values = values.astype(np.float32) if values.dtype == float else values
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


def saved(text, opset=17, **constants):
    onnx.save(graph(text, opset, **constants), "net.onnx")
    return "net.onnx"


def assert_agrees(path, *shapes, source=None, device="cpu"):
    """With ONNX Runtime, for one input in each of these shapes."""
    session, model = (
        open_session(onnx.load(path).SerializeToString()),
        demitasse.load(source or path, device=device),
    )
    assert list(model.outputs) == [output.name for output in session.get_outputs()]
    for x in (normal(*shape) for shape in shapes):
        for ours, theirs in zip(model(x).values(), session.run(None, {next(iter(model.inputs)): x})):
            assert ours.shape == theirs.shape
            np.testing.assert_allclose(ours, theirs, 1e-4, 2e-5 * np.abs(theirs).max(initial=1))
    return model
