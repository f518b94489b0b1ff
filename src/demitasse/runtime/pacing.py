"""Long work that can be done at once, or a little with each call of a net.

Such work is a generator. It yields wherever it can be left, and yields what another thread could do for it.
All else runs in the caller's thread between two passes, and so competes with none for the device or the GIL.
"""

import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from demitasse import system
from demitasse.devices import background
from demitasse.devices.base import Device
from demitasse.devices.kernel import Kernel
from demitasse.errors import CompileError

Result = TypeVar("Result")

# A call gives this much, and this share of its own time. The last piece may take twice as long again.
_SECONDS_OF_A_CALL, _SHARE_OF_A_RUN = 0.015, 0.5
# On a CPU the guesses are close, and the heaviest steps come first. So after this long, calls give less.
_EAGER_SECONDS, _LATER_SHARE = 1.0, 0.1
_SLOW_TO_FILL = 1 << 24  # bytes

_preparing_routine = threading.Lock()  # each may try itself out on arrays of the full size
_is_one_call = ContextVar("is_one_call", default=False)


class Compile(NamedTuple):
    """The answer is that of `Device.compile`."""

    device: Device
    kernels: Iterable[Kernel]


class Compute(NamedTuple):
    """The answer is the function's, which must use no device and mostly leave the GIL alone."""

    function: Callable[[], Any]


class Rest:
    """The next piece is long, so it starts with the next call."""


Work = Generator[Compile | Compute | Rest | None, Any, Result]


@contextmanager
def as_one_call() -> Iterator[None]:
    """Around many passes, of which only the last is awaited."""
    token = _is_one_call.set(True)
    try:
        yield
    finally:
        _is_one_call.reset(token)


def hurries(device: Device) -> bool:
    """Whether passes wait for the work. A GPU's would otherwise be over first, and the next process would
    have to start it again. That does not pay if the device builds one kernel at a time."""
    return _is_one_call.get() and not device.shares_host_memory and not device.builds_in_turn


def _compilers(device: Device) -> int:
    """Builds that queue in a driver would hold up the caller's own, and the end of the process."""
    return 1 if device.builds_in_turn else max(system.core_count() // (1 if hurries(device) else 2), 1)


def before_filling(device: Device, size: int) -> Rest | None:
    """What to yield before a piece that writes so many bytes of new memory, which the host is slow to map."""
    return Rest() if device.shares_host_memory and size >= _SLOW_TO_FILL else None


def finish(work: Work[Result]) -> Result:
    answer: Any = None
    while True:
        try:
            request = work.send(answer)
        except StopIteration as end:
            result: Result = end.value
            return result
        if isinstance(request, Compile):
            answer = request.device.compile(request.kernels)
        else:
            answer = request.function() if isinstance(request, Compute) else None


def _compile(device: Device, kernel: Kernel) -> dict[Kernel, CompileError]:
    start = time.perf_counter()
    with _preparing_routine if kernel.routine else nullcontext():
        failures = device.compile([kernel])
    if device.builds_in_turn and not device.shares_host_memory:
        # Such a driver also holds up launches while it builds, so the net gets as long again for itself.
        threading.main_thread().join(time.perf_counter() - start)
    return failures


def _job_for(request: Compile | Compute) -> background.Job:
    if isinstance(request, Compute):
        return background.Job([request.function])
    kernels = sorted(request.device.missing(request.kernels), key=lambda kernel: bool(kernel.routine))
    return background.Job([partial(_compile, request.device, kernel) for kernel in kernels])


class Paced(Generic[Result]):
    """Dropping it ends the work. After an error it must be dropped."""

    result: Result

    def __init__(self, work: Work[Result], device: Device) -> None:
        self._work, self._device = work, device
        self._awaited: tuple[background.Job, bool] | None = None  # and whether it compiles
        self._overdrawn = self._given = 0.0  # seconds

    def advance(self, run_seconds: float, share: float = 1.0) -> bool:
        """Go on for as long as a run, which is this share of a call, can spare. Returns whether it is done.

        Nothing is timed beside the background's work. A GPU's call does not wait for that work, unless it
        `hurries`. A CPU's does, as it would otherwise leave it no core.
        """
        on_host, is_hurried = self._device.shares_host_memory, hurries(self._device)
        waits, wait = on_host or is_hurried, partial(background.wait, threads=_compilers(self._device))
        if not waits and not wait(0):
            return False
        self._device.synchronize()
        seconds = _SHARE_OF_A_RUN * run_seconds + (1 if is_hurried else share) * _SECONDS_OF_A_CALL
        if on_host and self._given >= _EAGER_SECONDS:
            seconds = _LATER_SHARE * run_seconds
        self._given += seconds
        end = time.perf_counter() + seconds - self._overdrawn
        try:
            while (left := end - time.perf_counter()) > 0 and wait(left if waits else 0):
                request = self._work.send(self._answer())
                if isinstance(request, Rest):
                    break
                if request:
                    self._awaited = _job_for(request), isinstance(request, Compile)
        except StopIteration as stop:
            self.result = stop.value
            return True
        self._overdrawn = max(time.perf_counter() - end, 0)
        return False

    def _answer(self) -> Any:
        if not self._awaited:
            return None
        (job, compiles), self._awaited = self._awaited, None
        results = job.results()
        return {kernel: why for own in results for kernel, why in own.items()} if compiles else results[0]
