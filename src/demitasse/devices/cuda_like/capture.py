"""Turning a list of launches into a graph whose independent branches overlap."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from demitasse.devices import overlap
from demitasse.devices.cuda_like.api import (
    CAPTURE_RELAXED,
    EVENT_DISABLE_TIMING,
    REPLACE_DEPENDENCIES,
    STREAM_NON_BLOCKING,
    CallError,
)

# ROCm gets a plain chain. As of 6.2 it makes a stream for every branch of a graph, and prepares launches
# ahead only for a chain.
HAS_BRANCHES = {"cuda": True, "hip": False}


class Capturable(Protocol):
    def accesses(self) -> list[overlap.Access]: ...

    def enqueue(self, stream: int, *, early: bool = True) -> None:
        """If `early`, the card may set it up while those before it end."""


class _Stream:
    """It and its events serve for captures alone, so other threads may wait for all the rest."""

    def __init__(self, driver: Any) -> None:
        self._driver, self._handle = driver, driver.create_stream(STREAM_NON_BLOCKING)
        self._events: list[int] = []

    def _follow(self, calls: Iterable[int]) -> None:
        self._driver.set_capture_dependencies(self._handle, None, 0, REPLACE_DEPENDENCIES)
        for call in calls:
            self._driver.queue_after_event(self._handle, self._events[call], 0)

    def _with_branches(self, launches: Sequence[Capturable]) -> None:
        """Only the longest chain is set up early. Other blocks would wait in the room that it needs."""
        nodes = overlap.nodes([launch.accesses() for launch in launches])
        while len(self._events) < len(nodes):
            self._events.append(self._driver.create_event(EVENT_DISABLE_TIMING))
        for call, parents, is_critical in nodes:
            self._follow(parents)
            launches[call].enqueue(self._handle, early=is_critical)
            self._driver.record_event(self._events[call], self._handle)
        self._follow(sorted(set(range(len(nodes))).difference(*(node.parents for node in nodes))))

    def capture(self, launches: Sequence[Capturable]) -> int:
        driver = self._driver
        try:
            # Other modes forbid some calls to the rest of the process.
            driver.begin_capture(self._handle, CAPTURE_RELAXED)
            if HAS_BRANCHES[driver.vendor]:
                self._with_branches(launches)
            else:
                for launch in launches:
                    launch.enqueue(self._handle)
            return int(driver.end_capture(self._handle))
        except BaseException:
            with contextlib.suppress(CallError):  # the driver's complaint would hide the cause
                driver.destroy_capture(driver.end_capture(self._handle))
            raise


class Capturer:
    """For one thread at a time."""

    def __init__(self, driver: Any) -> None:
        self._driver = driver
        self._idle: _Stream | None = None

    def graph(self, launches: Sequence[Capturable]) -> int:
        # A stream on which a capture has failed is not used again: ROCm may leave it capturing.
        stream, self._idle = self._idle or _Stream(self._driver), None
        captured = stream.capture(launches)
        self._idle = stream
        try:
            return int(self._driver.instantiate(captured, 0))
        finally:
            self._driver.destroy_capture(captured)
