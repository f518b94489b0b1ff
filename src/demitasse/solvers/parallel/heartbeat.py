"""Noticing a rank whose machine has gone silent. MPI and NCCL would wait for it for ever.

Each rank sends beats to the next in a ring. A thread does that, so a slow rank is not taken for dead.
"""

import os
import threading
from collections.abc import Callable
from typing import Any

from demitasse.errors import ModelError

_PATIENCE = "DEMITASSE_RANK_TIMEOUT"
_BEAT, _FAREWELL = 0, 1  # the tags of the messages, which are empty


def patience() -> int:
    """The seconds of silence that end a job."""
    text = os.environ.get(_PATIENCE) or "120"
    if not text.isdecimal() or int(text) < 3:
        raise ModelError(f"{_PATIENCE} must be a whole number of seconds, at least 3, not {text!r}")
    return int(text)


class Heartbeat:
    def __init__(self, mpi: Any, seconds: int, on_silence: Callable[[int], None]) -> None:
        """`on_silence` is given the rank that has not been heard for so many seconds."""
        self._mpi, self._ring = mpi, mpi.COMM_WORLD.Dup()
        self._previous, self._next = ((self._ring.rank + turn) % self._ring.size for turn in (-1, 1))
        self._silence = 0
        self._is_leaving, self._has_left = threading.Event(), threading.Event()
        self._beating = threading.Thread(target=self._beat, name="heartbeat", daemon=True)
        self._beating.start()
        # A thread of its own, since a call of MPI may be what hangs.
        threading.Thread(target=self._watch, args=(seconds, on_silence), name="watch", daemon=True).start()

    def _beat(self) -> None:
        while not self._is_leaving.wait(1):
            self._ring.Isend(b"", self._next, _BEAT).Free()
            while self._ring.Iprobe(self._previous, _BEAT):
                self._ring.Recv(bytearray(), self._previous, _BEAT)
                self._silence = 0

    def _watch(self, seconds: int, on_silence: Callable[[int], None]) -> None:
        """Ticks are counted, and not the clock's seconds, so that a job may be suspended."""
        while not self._has_left.wait(1):
            self._silence += 1
            if self._silence > seconds:
                on_silence(self._previous)

    def leave(self) -> None:
        """Wait until all ranks are leaving, and stop with no message under way."""
        everyone = self._ring.Ibarrier()
        while not everyone.Test():
            self._has_left.wait(0.005)
        self._is_leaving.set()
        self._beating.join()
        farewell, status = self._ring.Isend(b"", self._next, _FAREWELL), self._mpi.Status()
        while status.tag != _FAREWELL:
            self._ring.Recv(bytearray(), self._previous, status=status)
        farewell.Wait()
        self._has_left.set()
