"""Running an exported model under ONNX Runtime, beside the net that it came from."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demitasse.errors import DataError, import_extra
from demitasse.export.builder import onnx
from demitasse.export.freedom import Freedom
from demitasse.export.model import Exported, export
from demitasse.layers.forks.detection_output import DetectionOutput
from demitasse.layers.forks.yolo import YoloOutput
from demitasse.net.net import Net
from demitasse.net.node import Node
from demitasse.ops import Shape, describe
from demitasse.ops.reference import relative_error

Values = NDArray[Any]

TOLERANCE = 1e-3  # of an output's largest magnitude
# In int8, a value near a tie may become the next byte, and that tips others in each layer after it.
INT8_TOLERANCE = 0.1
# Rounding can tip a near tie, so of the results that are choices, a few may differ outright.
TIPPED_SHARE = 0.02
_CANDIDATES = 500  # how many of a detector's boxes go into suppression


class Comparison(NamedTuple):
    output: str
    verdict: str
    agrees: bool


def open_session(contents: bytes) -> Any:
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # what goes wrong is raised too
    options.add_session_config_entry("session.disable_quant_qdq", "1")  # its own int8 sums may saturate
    try:
        return runtime.InferenceSession(contents, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its exceptions have no base of their own
        raise DataError(f"ONNX Runtime cannot load the model: {error}") from None


def _without_twin(rows: Values, others: Values) -> int:
    return sum(not np.isclose(others, row, TOLERANCE, TOLERANCE, equal_nan=True).all(1).any() for row in rows)


def _judge(net: Net, writer: str, theirs: Values, ours: Values) -> tuple[str, bool]:
    if writer.endswith("DetectionOutput") or writer == "Proposal":
        columns = math.prod(ours.shape[1:]) if writer == "Proposal" else 7
        theirs, ours = theirs.reshape(-1, columns), ours.reshape(-1, columns)
        lonely = max(_without_twin(ours, theirs), _without_twin(theirs, ours))
        if not lonely and (not ours.size or (writer != "Proposal" and (ours[:, 1] < 0).all())):
            return "neither finds a box", True
        return f"{lonely} of {len(ours)} boxes differ", lonely <= TIPPED_SHARE * len(ours)
    if theirs.shape != ours.shape:
        return f"it is {describe(theirs.shape)}, not {describe(ours.shape)}", False
    if writer in ("ArgMax", "Threshold"):
        different = int((~np.isclose(theirs, ours, TOLERANCE, 0)).sum())
        return f"{different} of {ours.size} values differ", different <= TIPPED_SHARE * ours.size
    numbers = ~(np.isnan(theirs) & np.isnan(ours))
    if ours.size and not numbers.any():
        return "both give only NaN, which proves nothing", False
    error = relative_error(theirs[numbers], ours[numbers])
    tolerance = INT8_TOLERANCE if any(any(node.layer.grids) for node in net.nodes) else TOLERANCE
    return f"off by {error:.1g} of its largest value", error <= tolerance


def _random_inputs(net: Net) -> dict[str, Values]:
    """Values from 0 to 1 suit every layer: as an index, each is 0."""
    random = np.random.default_rng(0)
    flags = {node.bottoms[1].values for node in net.nodes if node.layer.type in ("RNN", "LSTM")}
    inputs = {name: random.random(net.blobs[name].shape, np.float32) for name in net.inputs}
    for name, values in inputs.items():
        if net.blobs[name].values in flags:
            values[...] = values > 0.2
            values[:1] = 0  # each sequence starts here, whatever state the net has from its last run
        for node in net.nodes:
            if node.layer.type == "Proposal" and node.bottoms[2].values is net.blobs[name].values:
                values[...] = 1  # the image's height and width, and its scale
                values.flat[:2] = np.multiply(
                    node.bottoms[0].shape[2:], node.layer.spec.proposal_param.feat_stride
                )
    return inputs


def _sizes_to_try(freedom: Freedom) -> Iterator[Mapping[str, int]]:
    """The declared sizes with a small batch, then other sizes if the net has free ones."""
    declared = {name: freedom.size(name) for name in freedom.places}
    batches = [name for name in declared if name.endswith("batch")]
    small = declared | {name: min(declared[name], 2) for name in batches}
    first = small if freedom.reshape(small) else declared
    yield first
    for factor, addend in ((0.75, 1), (0.5, 0), (2, 0), (2, -1)):
        other = {name: max(int(size * factor) + addend, 1) for name, size in declared.items()}
        other |= {name: first[name] + 1 for name in batches if small is first}
        if other != first and freedom.reshape(other):
            yield other
            return


def _run(session: Any, names: list[str], inputs: Mapping[str, Values]) -> list[Values]:
    try:
        return [np.asarray(result) for result in session.run(names, inputs)]
    except Exception as error:
        raise DataError(f"ONNX Runtime cannot run the model: {error}") from None


def _values(net: Net, name: str) -> Values:
    return net.blobs[name].values.read().reshape(net.blobs[name].shape).copy()


def _threshold_for_some_boxes(net: Net, node: Node) -> float:
    if isinstance(node.layer, YoloOutput):
        node.layer.least_score = 0
        scores: Values = np.append(node.layer.candidates(0, node.bottoms)[:, 1], np.float32(1))
    else:
        options = node.layer.spec.detection_output_param
        scores = _values(net, node.layer.spec.bottom[1]).reshape(-1, options.num_classes)
        scores = scores[:, np.arange(options.num_classes) != options.background_label_id]
    return float(np.nextafter(np.sort(scores, axis=None)[-_CANDIDATES:][0], np.float32(-np.inf)))


def _compare_boxes(net: Net, index: int, inputs: Mapping[str, Values]) -> Iterator[Comparison]:
    """Noise shows a detector nothing, so compare a copy whose threshold lets the best candidates pass.

    Their scores are nearly tied. So the layer's bottoms are compared first, and then both sides use the same.
    """
    layer: Any = net.nodes[index].layer
    bottoms, top, threshold = list(layer.spec.bottom), layer.spec.top[0], layer.least_score
    bottoms = bottoms[:3] if isinstance(layer, DetectionOutput) else bottoms
    made = [name for name in bottoms if name not in inputs]
    layer.least_score = _threshold_for_some_boxes(net, net.nodes[index])
    try:
        copy, _, names = export(net, fixed=True)
        del copy.graph.output[:]
        wanted = [names[name] for name in (*made, top)]
        copy.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, dict.fromkeys(wanted)))
        *results, rows = _run(open_session(copy.SerializeToString()), wanted, inputs)
        for name, theirs in zip(made, results):
            yield Comparison(name, *_judge(net, "", theirs, _values(net, name)))
            if theirs.size == net.blobs[name].count:
                net.blobs[name].values.write(theirs)
        net.forward(index, index + 1)
        yield Comparison(f"{top}, with a lower threshold", *_judge(net, layer.type, rows, _values(net, top)))
    finally:
        layer.least_score = threshold


def compare(exported: Exported, session: Any) -> Iterator[tuple[list[Shape], list[Comparison]]]:
    """For one or two sets of random inputs: their shapes, and how each output compares."""
    net = exported.freedom.net
    writers: dict[str, str] = {}
    for spec in (node.layer.spec for node in net.nodes):
        # What follows from proposals has a row for each, and a near tie changes their order.
        has_regions = "Proposal" in map(writers.get, spec.bottom) and not spec.type.endswith(
            "DetectionOutput"
        )
        writers |= dict.fromkeys(spec.top, "Proposal" if has_regions else spec.type)
    detectors = [
        at for at, node in enumerate(net.nodes) if isinstance(node.layer, DetectionOutput | YoloOutput)
    ]
    for node in net.nodes:
        if isinstance(node.layer, DetectionOutput):
            node.layer.files = None  # what it finds in noise must not replace a test set's results
    for sizes in _sizes_to_try(exported.freedom):
        exported.freedom.reshape(sizes)
        inputs = _random_inputs(net)
        for name, values in inputs.items():
            net.blobs[name].values.write(values)
        net.forward()
        results = _run(session, [exported.names[name] for name in net.outputs], inputs)
        comparisons = [
            Comparison(name, *_judge(net, writers[name], theirs, _values(net, name)))
            for name, theirs in zip(net.outputs, results)
        ]
        for index in detectors:
            comparisons += _compare_boxes(net, index, inputs)
        yield [values.shape for values in inputs.values()], comparisons
