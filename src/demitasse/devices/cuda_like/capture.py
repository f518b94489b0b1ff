"""Turning a list of launches into a graph whose independent branches overlap."""

import contextlib
from collections.abc import Sequence
from typing import Any, Protocol

from demitasse.devices import overlap
from demitasse.devices.cuda_like.api import (
    CAPTURE_RELAXED,
    EVENT_DISABLE_TIMING,
    STREAM_NON_BLOCKING,
    CallError,
)

# ROCm gets a plain chain. It crashes at the end of a capture whose side streams have waited for each other.
# As of 6.2 it also makes a stream for every branch of a graph, and prepares launches ahead only for a chain.
STREAMS = {"cuda": 4, "hip": 1}


class Capturable(Protocol):
    def accesses(self) -> list[overlap.Access]: ...

    def enqueue(self, stream: int) -> None: ...


class _Streams:
    """Streams and events that serve for captures alone, so other threads may wait for all the rest."""

    def __init__(self, driver: Any) -> None:
        self._driver = driver
        self._streams = [driver.create_stream(STREAM_NON_BLOCKING) for _ in range(STREAMS[driver.vendor])]
        self._events: list[int] = []

    def _mark(self, stream: int, number: int = 0) -> int:
        """An event at the present end of a stream. It stays there until its number is used again."""
        while len(self._events) <= number:
            self._events.append(self._driver.create_event(EVENT_DISABLE_TIMING))
        self._driver.record_event(self._events[number], stream)
        return self._events[number]

    def capture(self, launches: Sequence[Capturable]) -> int:
        driver, origin = self._driver, self._streams[0]
        placements = overlap.place([launch.accesses() for launch in launches], len(self._streams))
        awaited = {number for placement in placements for number in placement.awaited}
        branches = [
            self._streams[stream] for stream in {placement.stream for placement in placements} if stream
        ]
        events: dict[int, int] = {}
        try:
            # Other modes forbid some calls to the rest of the process.
            driver.begin_capture(origin, CAPTURE_RELAXED)
            for branch in branches:
                driver.queue_after_event(branch, self._mark(origin), 0)
            for number, (launch, placement) in enumerate(zip(launches, placements)):
                stream = self._streams[placement.stream]
                for other in placement.awaited:
                    driver.queue_after_event(stream, events[other], 0)
                launch.enqueue(stream)
                if number in awaited:
                    events[number] = self._mark(stream, 1 + len(events))
            for branch in branches:
                driver.queue_after_event(origin, self._mark(branch), 0)
            return int(driver.end_capture(origin))
        except BaseException:
            with contextlib.suppress(CallError):  # the driver's complaint would hide the cause
                driver.destroy_capture(driver.end_capture(origin))
            raise


class Capturer:
    """For one thread at a time."""

    def __init__(self, driver: Any) -> None:
        self._driver = driver
        self._idle: _Streams | None = None

    def graph(self, launches: Sequence[Capturable]) -> int:
        # A stream on which a capture has failed is not used again: ROCm may leave it capturing.
        streams, self._idle = self._idle or _Streams(self._driver), None
        captured = streams.capture(launches)
        self._idle = streams
        try:
            return int(self._driver.instantiate(captured, 0))
        finally:
            self._driver.destroy_capture(captured)
