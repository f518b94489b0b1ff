"""ONNX's own test cases, for every operator that the manual lists."""

import functools
import re
import warnings

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node

from demitasse.errors import ModelError
from demitasse.export.comparison import open_session
from demitasse.formats import schema
from demitasse.importing import model, reading
from demitasse.importing.site import converters
from demitasse.importing.values import is_real
from demitasse.model import Model
from demitasse.net import weights
from demitasse.net.net import Net

pytestmark = pytest.mark.slow

# What the manual says that an operator lacks. These cases must be refused, and no others.
REFUSED = re.compile(
    "batchnorm.*training_mode|training_dropout|einsum_batch_diagonal|maxpool_with_argmax.*strides|"
    "resize.*(tf_crop|not_larger|not_smaller)|scatter.*(mean|add|mul|max|min|duplicate)|"
    "quantizelinear_blocked|test_quantizelinear_(axis|u?int16)"
)
# ONNX Runtime and PyTorch answer these otherwise than the cases do, and we must answer as they do.
DIFFERENT = re.compile("resize_downsample_scales_.*_align_corners|averagepool_3d.*pad_is_1_ceil_mode_is_True")
# ONNX has no case for these, or only ones with sequences as inputs or outputs. test_graphs.py has ours.
WITHOUT_CASES = {"ConcatFromSequence", "MaxRoiPool", "SequenceAt", "SequenceConstruct", "SplitToSequence"}
FOLDED_HERE = ("Add", "Cast", "Concat", "Div", "Equal", "Gather", "Mul", "Slice", "Sqrt", "Sub", "Where")


def is_plain(values):
    """Whether a blob can hold it."""
    if not isinstance(values, np.ndarray | np.generic):
        return False
    return values.dtype.kind in "biu" or values.dtype.name in ("float16", "bfloat16", "float32", "float64")


def as_array(values):
    return onnx.numpy_helper.to_array(values) if isinstance(values, onnx.TensorProto) else values


@functools.cache
def all_cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        np.random.seed(0)
        cases = node.collect_testcases(None)
    for case in cases:
        case.data_sets = [[list(map(as_array, side)) for side in case.data_sets[0]]]
    return [
        case
        for case in cases
        if len(case.model.graph.node) == 1
        and not case.name.endswith("_expanded")
        and case.name != "test_scan_sum"  # in a form that operator set 9 replaced
        and all(is_plain(values) for side in case.data_sets[0] for values in side)
    ]


def with_inputs(case, count, free):
    """The case's model, in which the inputs after the first few are constants."""
    copy = onnx.ModelProto.FromString(case.model.SerializeToString())
    copy.opset_import[0].version = max(copy.opset_import[0].version, reading.OLDEST_OPSET)
    for item, values in list(zip(copy.graph.input, case.data_sets[0][0]))[count:]:
        copy.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), item.name))
    for size in copy.graph.input[0].type.tensor_type.shape.dim if free and count else ():
        size.dim_param = "free"
    return copy


def results(case, count, device, free=False):
    imported, inputs = model.convert(with_inputs(case, count, free)), case.data_sets[0][0][:count]
    for spec, values in zip(imported.definition.layer, inputs):
        spec.input_param.shape[0].dim[:] = values.shape
    imported.definition.state.phase = schema.TEST
    net = Net(imported.definition, device, keep=[])
    weights.copy(net, [weights.WeightsFile("", imported.weights)])
    return list(Model(net, net.outputs, imported.metadata)(*(x.astype(np.float32) for x in inputs)).values())


def check(case, device):
    """With as many inputs as can be left to run time, and with only the first."""
    inputs, expected = case.data_sets[0]
    if DIFFERENT.search(case.name):
        feeds = {item.name: values for item, values in zip(case.model.graph.input, inputs)}
        expected = open_session(case.model.SerializeToString()).run(None, feeds)
    runs, refusals = [], []
    for count, free in sorted({(len(inputs), False), (min(len(inputs), 1), False), (1, True), (2, False)}):
        try:
            runs += [results(case, count, device, free)] if count <= len(inputs) else []
        except ModelError as error:
            refusals.append(str(error))
    if case.model.graph.node[0].op_type in ("ConstantOfShape", "Range", "If", *FOLDED_HERE):
        runs.append(results(case, 0, device))
    assert all("cannot be imported" in refusal and "does not fit" not in refusal for refusal in refusals), (
        refusals
    )
    assert bool(runs) != bool(REFUSED.search(case.name)), refusals
    for outputs in runs:
        for actual, wanted in zip(outputs, expected, strict=True):
            assert actual.shape == wanted.shape
            step = 2 * float(ml_dtypes.finfo(wanted.dtype).eps) if is_real(wanted.dtype) else 0
            np.testing.assert_allclose(
                actual, wanted.astype(np.float32), max(case.rtol, step), max(1e-6, step)
            )


@pytest.mark.parametrize("kind", sorted(converters.keys() - WITHOUT_CASES))
def test_operator(kind, device):
    cases = [case for case in all_cases() if case.model.graph.node[0].op_type == kind]
    failures = []
    for case in cases:
        try:
            check(case, device)
        except Exception as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[:260]}")
    assert cases and not failures, "\n".join(failures)
