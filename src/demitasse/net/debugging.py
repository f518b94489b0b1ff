"""The lines that `debug_info` logs: the mean magnitude of what each layer reads and writes."""

import numpy as np

from demitasse.log import log
from demitasse.net.graph import Parameter
from demitasse.net.node import Node
from demitasse.runtime.variable import Variable


def _magnitude(variable: Variable) -> float:
    return float(np.abs(variable.read()).sum(dtype=np.float64)) / max(variable.size, 1)


def log_forward(node: Node) -> None:
    spec = node.layer.spec
    for name, blob in zip([*spec.top, "(automatic)"], node.tops):
        log.info("    [Forward] Layer %s, top blob %s data: %g", node.name, name, _magnitude(blob.values))
    for index, blob in enumerate(node.layer.blobs):
        name = index < len(spec.param) and spec.param[index].name
        log.info(
            "    [Forward] Layer %s, param blob %s data: %g",
            node.name,
            name or index,
            _magnitude(blob.values),
        )


def log_backward(node: Node) -> None:
    line = "    [Backward] Layer %s, %s blob %s diff: %g"
    for name, blob, wanted in zip(node.layer.spec.bottom, node.bottoms, node.propagates_down):
        if wanted:
            log.info(line, node.name, "bottom", name, _magnitude(blob.gradients))
    for index, (blob, learns) in enumerate(zip(node.layer.blobs, node.learns)):
        if learns:
            log.info(line, node.name, "param", index, _magnitude(blob.gradients))


def log_norms(parameters: list[Parameter]) -> None:
    sums = np.zeros((2, 2))  # of magnitudes and of squares, for values and for gradients
    for parameter in parameters:
        for column, variable in enumerate((parameter.blob.values, parameter.blob.gradients)):
            values = variable.read().astype(np.float64)
            sums[:, column] += np.abs(values).sum(), np.square(values).sum()
    log.info(
        "    [Backward] All net params (data, diff): L1 norm = (%g, %g); L2 norm = (%g, %g)",
        *sums[0],
        *np.sqrt(sums[1]),
    )
