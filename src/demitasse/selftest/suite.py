"""All the checks that a device must pass, in named groups."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from demitasse.devices.base import Device, Traits
from demitasse.devices.kernel import Kernel
from demitasse.devices.precision import Precision
from demitasse.errors import DeviceError
from demitasse.kernels import registry
from demitasse.selftest import interface, layers, step_checks, steps, training
from demitasse.selftest.layer_case import Case

Check = tuple[str, Callable[[], None]]  # a name, and a function that raises if something is wrong
Group = Callable[[Device], Iterable[Check]]


def kernels(build: steps.Build, traits: Traits, precision: Precision = "fp32") -> list[Kernel]:
    """The kernels of every candidate of one of the op cases."""
    lowered = step_checks.lower(build(), traits, precision)
    candidates = [item for step in lowered for item in registry.candidates(step, traits)]
    return list(dict.fromkeys(launch.kernel for item in candidates for launch in item.build()))


def _interface_checks(device: Device) -> Iterator[Check]:
    for check in interface.CHECKS:
        yield check.__name__.replace("_", " "), partial(check, device)


def _training_checks(device: Device) -> Iterator[Check]:
    yield "a branching net, past capture and tuning", partial(training.check, device)


def _op_checks(build: steps.Build, device: Device) -> Iterator[Check]:
    for precision in device.traits.precisions:
        # On all cores. A failure is reported by its own check.
        device.compile(kernels(build, device.traits, precision))
        for name, check in step_checks.checks(build, device, precision):
            yield f"{name}, {precision}", check


def _check_layer(case: Case, device: Device) -> None:
    error = layers.check(case, device)
    if not error <= layers.TOLERANCE:
        raise DeviceError(f"it is off by {error:.2g} of the largest value")


def _layer_checks(cases: list[Case], device: Device) -> Iterator[Check]:
    for case in cases:
        yield case.name, partial(_check_layer, case, device)


def groups() -> dict[str, Group]:
    by_type: dict[str, list[Case]] = {}
    for case in layers.cases():
        by_type.setdefault(case.type, []).append(case)
    return {
        "back end": _interface_checks,
        "training": _training_checks,
        **{f"op: {name}": partial(_op_checks, build) for name, build in steps.CASES.items()},
        **{f"layer: {name}": partial(_layer_checks, cases) for name, cases in by_type.items()},
    }
