"""A plan whose kernels are chosen but not yet compiled, so that many cases can share the compiler's runs."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

from demitasse.devices.base import Device
from demitasse.devices.kernel import Kernel
from demitasse.errors import DeviceError
from demitasse.ops.tensor import Tensor
from demitasse.runtime.pacing import Compile, Work, finish
from demitasse.runtime.plan import Plan, arranging
from demitasse.runtime.tuning import Options
from demitasse.runtime.variable import Variable


class Draft:
    def __init__(self, assignments: Mapping[Variable, Tensor], device: Device, options: Options) -> None:
        self._assignments, self.device, self._options = assignments, device, options
        self._work = arranging(assignments, device, options)
        request = next((request for request in self._work if isinstance(request, Compile)), None)
        self.kernels = list(request.kernels) if request else []
        self.is_new = bool(device.missing(self.kernels))

    def _rest(self) -> Work[Any]:
        answer = yield Compile(self.device, self.kernels)
        try:
            while True:
                answer = yield self._work.send(answer)
        except StopIteration as end:
            return end.value

    def plan(self) -> Plan:
        return Plan(self._assignments, self.device, self._options, finish(self._rest()))


def compile_together(drafts: Iterable[Draft]) -> None:
    """In bundles, on all cores. A kernel that fails is tried again, and reported, by its own case."""
    kernels: dict[Device, list[Kernel]] = {}
    for draft in drafts:
        kernels.setdefault(draft.device, []).extend(draft.kernels)
    for device, own in kernels.items():
        with contextlib.suppress(DeviceError):
            device.compile(own)
