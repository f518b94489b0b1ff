"""Holding back Python's signal handlers, so that Ctrl-C falls between two passes and not inside one.

A handler runs between any two instructions of the main thread, and may raise. Inside `held()` it is only
noted. Work that may take long without changing anything, or that is the user's own, says so.
"""

import _signal  # `signal` wraps each result in an enum, which would cost more than a small net's pass
import _thread
import contextlib
import threading
import time
from _signal import getsignal
from collections.abc import Callable
from functools import partial
from itertools import compress
from threading import get_ident
from types import FrameType
from typing import Any, Literal

from demitasse import system

PATIENCE = 1.0  # seconds for which a signal waits before it counts as overdue

# Each pass looks at these. Python cannot handle the others, or they are real-time signals.
_UNHANDLED = {getattr(_signal, f"SIG{name}", 0) for name in ("KILL", "STOP", "SEGV", "BUS", "FPE", "ILL")}
_NUMBERS = [int(number) for number in _signal.valid_signals() if number < 32 and number not in _UNHANDLED]

Stage = Literal["changing", "waiting", "in the user's code"]
Handler = Callable[[int, FrameType | None], Any]


class _Hold:
    """Only the main thread has handlers, so there is one of these."""

    def __init__(self) -> None:
        self.thread = threading.main_thread().ident
        self.stages: list[Stage] = []  # of the blocks that the thread is in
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
        stage = self.stages[-1:]
        return stage == ["in the user's code"] or (stage == ["waiting"] and not self.has_begun)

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
system.at_fork(after_in_child=lambda: setattr(_hold, "thread", get_ident()))


class _StandIn(partial[None]):
    """`_note`, with the handler that it stands in for. One that is left behind does no harm."""


def _note(handler: Handler, number: int, frame: FrameType | None) -> None:
    is_echo, _hold.is_echoing = _hold.is_echoing, False
    is_first = not _hold.noted
    if not is_echo:
        _hold.noted.append(partial(handler, number, frame))
    if is_first:
        _hold.since = time.monotonic()
    is_overdue = not is_first and time.monotonic() >= _hold.since + PATIENCE
    if not _hold.stages or (_hold.may_end if is_echo else is_overdue and _hold.stages[-1] != "changing"):
        _hold.deliver()
    elif _hold.noted and (is_first or is_echo):
        _thread.start_new_thread(_hold.remind, (_hold.noted, number))


def hold() -> None:
    """Signals wait until each call of this has had its `release`. Every pass pays for the two."""
    if get_ident() == _hold.thread:
        if not _hold.stages:
            _hold.has_begun = False
            for number in compress(_NUMBERS, map(callable, map(getsignal, _NUMBERS))):
                handler = getsignal(number)
                stand_in = handler if type(handler) is _StandIn else _StandIn(_note, handler)
                _hold.stand_ins.append((number, stand_in))
                _signal.signal(number, stand_in)
        _hold.stages.append("changing")


def release() -> None:
    if get_ident() != _hold.thread or not _hold.stages:
        return
    _hold.stages.pop()
    if _hold.stages:
        return
    stand_ins, _hold.stand_ins = _hold.stand_ins, []
    try:
        if _hold.noted:
            _hold.deliver()
    finally:
        if _hold.is_echoing:  # the real handler must not get it
            time.sleep(PATIENCE / 10)
            _hold.is_echoing = False
        for number, stand_in in stand_ins:
            if getsignal(number) is stand_in:
                _signal.signal(number, stand_in.args[0])


class held:
    def __enter__(self) -> None:
        hold()

    def __exit__(self, *_: object) -> None:
        release()


class allowed:
    """A part of a held block that an overdue signal may end. Once work has `begun`, a wait takes two."""

    def __init__(self, stage: Stage = "waiting") -> None:
        self._stage = stage

    def __enter__(self) -> None:
        self._outer = _hold.stages[-1] if get_ident() == _hold.thread and _hold.stages else None
        if self._outer:
            _hold.stages[-1] = self._stage

    def __exit__(self, *_: object) -> None:
        if self._outer:
            _hold.stages[-1] = self._outer


def begun() -> None:
    """Say that work has begun which must be finished, such as the taking of a batch."""
    if get_ident() == _hold.thread:
        _hold.has_begun = True


def pause() -> None:
    """Say that all is whole here, and run the handlers that have waited."""
    if get_ident() == _hold.thread:
        _hold.has_begun = False
        if _hold.noted:
            _hold.deliver()
