"""The one stream that orders a device's work."""

import threading
from collections import deque
from collections.abc import Callable
from functools import cached_property
from typing import Any

from demitasse.devices.cuda_like.api import EVENT_DISABLE_TIMING, STREAM_NON_BLOCKING
from demitasse.errors import CompileError, DeviceError

LANES = 4


class Stream:
    """Every driver call is made inside `with stream:`, which lets any thread use the card, one at a time."""

    def __init__(self, driver: Any, subject: str, activate: Callable[[], object]) -> None:
        self.driver, self._subject, self._activate = driver, subject, activate
        self._lock = threading.RLock()
        self._events: list[int] = []
        self.retired: deque[int] = deque()  # graphs that nobody refers to, but that may still be running
        activate()
        self.handle = driver.create_stream(STREAM_NON_BLOCKING)

    def __enter__(self) -> None:
        self._activate()  # each time, because other devices and libraries share the thread's setting
        self._lock.acquire()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._lock.release()
        if isinstance(error, DeviceError) and not isinstance(error, CompileError):
            error.args = (f"{self._subject}: {error}",)

    def wait(self) -> None:
        self.driver.await_stream(self.handle)
        while self.retired:
            self.driver.destroy_graph(self.retired.pop())

    @cached_property
    def lanes(self) -> list[int]:
        """This stream, and others on which only graphs are captured."""
        return [self.handle, *(self.driver.create_stream(STREAM_NON_BLOCKING) for _ in range(LANES - 1))]

    def mark(self, stream: int, number: int = 0) -> int:
        """An event at the present end of a stream. It stays there until its number is used again."""
        while len(self._events) <= number:
            self._events.append(self.driver.create_event(EVENT_DISABLE_TIMING))
        self.driver.record_event(self._events[number], stream)
        return self._events[number]

    def order(self, first: int, then: int) -> None:
        """Make what the second stream is given from now on wait for what the first has been given."""
        self.driver.queue_after_event(then, self.mark(first), 0)
