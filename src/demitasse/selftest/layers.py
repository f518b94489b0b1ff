"""Checking layers on a device against the float64 reference."""

from collections.abc import Mapping

from demitasse.devices.base import Device
from demitasse.errors import ModelError
from demitasse.net.net import Net
from demitasse.net.node import Tape
from demitasse.net.program import Traced
from demitasse.ops.reference import evaluate, relative_error
from demitasse.ops.tensor import Values
from demitasse.runtime.tuning import Options
from demitasse.runtime.variable import Variable
from demitasse.selftest import fork_layer_cases, imported_layer_cases, layer_cases
from demitasse.selftest.layer_case import Case

TOLERANCE = 2e-5  # of the largest magnitude in a blob


def cases() -> list[Case]:
    return [*layer_cases.CASES, *fork_layer_cases.CASES, *imported_layer_cases.CASES]


def reference(
    net: Net, replaced: Mapping[Variable, Values] | None = None, *, backward: bool = True
) -> dict[Variable, Values]:
    """What a pass would write into the blobs and parameters, flat and in float64. The net is not changed.

    `replaced` gives values to use in place of those that some variables hold.
    """
    tape, given = Tape(), replaced or {}
    for action in [*net.forward_actions(), *(net.backward_actions() if backward else ())]:
        assert isinstance(action, Traced), "a layer on the host has no reference"
        action.trace(tape)
    blobs = [*net.blobs.values(), *(parameter.blob for parameter in net.parameters)]
    written = [item for blob in blobs for item in (blob.values, blob.gradients) if item in tape.assignments]
    results = evaluate(
        [tape.assignments[variable] for variable in written],
        lambda variable: given[variable] if variable in given else variable.read(),
    )
    return {variable: values.reshape(-1) for variable, values in zip(written, results)}


def _largest_error(net: Net, expected: Mapping[Variable, Values]) -> float:
    if not expected:
        raise ModelError("the net computes nothing that could be compared")
    net.forward()
    net.backward()
    return max(relative_error(variable.read(), values) for variable, values in expected.items())


def check_net(net: Net) -> float:
    """Run forward and backward. Returns the largest relative error of any value or gradient."""
    return _largest_error(net, reference(net))


def check(case: Case, device: Device, options: Options | None = None) -> float:
    """A case passes if this is at most TOLERANCE."""
    net = case.net(device, options)
    node = net.nodes[-1]
    if not node.layer.shares_gradients:
        return check_net(net)
    # Such a layer computes nothing: values and gradients must come through it unchanged.
    (bottom,), (top,) = node.bottoms, node.tops
    passed = {top.values: bottom.values, bottom.gradients: top.gradients}
    return _largest_error(net, {target: source.read().copy() for target, source in passed.items()})
