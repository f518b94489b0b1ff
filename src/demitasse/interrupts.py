"""Holding back Python's signal handlers, so that Ctrl-C falls between two passes and not inside one.

A handler runs between any two instructions of the main thread, and may raise. Inside `held()` it is only
noted. Work that may take long without changing anything, or that is the user's own, says so.
"""

import _signal  # `signal` wraps each result in an enum, which would cost more than a small net's pass
import _thread
import contextlib
import threading
import time
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any, Literal

from demitasse import system

PATIENCE = 1.0  # seconds for which a signal waits before it counts as overdue

_NUMBERS = [int(number) for number in _signal.valid_signals() if number < 32]  # without the real-time ones

Stage = Literal["changing", "waiting", "in the user's code"]


class _Hold:
    """Only the main thread has handlers, so there is one of these."""

    def __init__(self) -> None:
        self.depth = 0
        self.stage: Stage = "changing"
        self.has_begun = False  # whether work was done that only finishing would make whole
        self.noted: list[Callable[[], object]] = []
        self.since = 0.0
        self.is_echoing = False  # whether the next signal is the reminder, and not a new one
        self.stand_ins: list[tuple[int, _StandIn]] = []

    def deliver(self) -> None:
        noted, self.noted = self.noted, []
        with contextlib.ExitStack() as stack:  # each runs, even if one before it raises
            for handler in reversed(noted):
                stack.callback(handler)

    @property
    def may_end(self) -> bool:
        """Whether one overdue signal is enough."""
        return self.stage == "in the user's code" or (self.stage == "waiting" and not self.has_begun)

    def remind(self, noted: list[Callable[[], object]], number: int) -> None:
        """Send an overdue signal again, since the work may take minutes or never return."""
        time.sleep(PATIENCE)
        while self.noted is noted and not self.may_end:
            time.sleep(PATIENCE / 10)
        self.is_echoing = True
        if self.noted is noted:
            system.signal_main_thread(number)
        else:
            self.is_echoing = False


_hold = _Hold()


class _StandIn:
    def __init__(self, handler: Callable[[int, FrameType | None], Any]) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        is_echo, _hold.is_echoing = _hold.is_echoing, False
        is_first = not _hold.noted
        if not is_echo:
            _hold.noted.append(partial(self.handler, number, frame))
        if is_first:
            _hold.since = time.monotonic()
        is_overdue = not is_first and time.monotonic() >= _hold.since + PATIENCE
        if not _hold.depth or (_hold.may_end if is_echo else is_overdue and _hold.stage != "changing"):
            _hold.deliver()
        elif _hold.noted and (is_first or is_echo):
            _thread.start_new_thread(_hold.remind, (_hold.noted, number))


def _in_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _stand_in() -> None:
    _hold.has_begun, _hold.stand_ins = False, []
    for number, handler in zip(_NUMBERS, map(_signal.getsignal, _NUMBERS)):
        if callable(handler):
            stand_in = handler if isinstance(handler, _StandIn) else _StandIn(handler)
            _hold.stand_ins.append((number, stand_in))
            _signal.signal(number, stand_in)


def _step_down() -> None:
    try:
        if _hold.noted:
            _hold.deliver()
    finally:
        if _hold.is_echoing:  # the real handler must not get it
            time.sleep(PATIENCE / 10)
            _hold.is_echoing = False
        for number, stand_in in _hold.stand_ins:
            if _signal.getsignal(number) is stand_in:
                _signal.signal(number, stand_in.handler)


class held:
    """Signals wait for the end of the outermost such block. A stand-in that is left behind does no harm."""

    def __enter__(self) -> None:
        self._is_main = _in_main_thread()
        if self._is_main:
            if not _hold.depth:
                _stand_in()
            self._outer = _hold.stage
            _hold.stage, _hold.depth = "changing", _hold.depth + 1

    def __exit__(self, *_: object) -> None:
        if self._is_main:
            _hold.stage, _hold.depth = self._outer, _hold.depth - 1
            if not _hold.depth:
                _step_down()


class allowed:
    """A part of a held block that an overdue signal may end. Once work has `begun`, a wait takes two."""

    def __init__(self, stage: Stage = "waiting") -> None:
        self._stage = stage

    def __enter__(self) -> None:
        self._is_main = _in_main_thread()
        if self._is_main:
            self._outer, _hold.stage = _hold.stage, self._stage

    def __exit__(self, *_: object) -> None:
        if self._is_main:
            _hold.stage = self._outer


def begun() -> None:
    """Say that work has begun which must be finished, such as the taking of a batch."""
    if _in_main_thread():
        _hold.has_begun = True


def pause() -> None:
    """Say that all is whole here, and run the handlers that have waited."""
    if _in_main_thread():
        _hold.has_begun = False
        if _hold.noted:
            _hold.deliver()
