"""One thread at a time owns a net's blobs, together with those of every net that shares its weights."""

import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from numpy.typing import NDArray

from demitasse import interrupts

_POLL_SECONDS = 0.05
# What a thread is given to finish a statement such as `blob.data[...] = values`.
_GRACE_SECONDS, _GRACE_BYTES_IN_A_SECOND = 0.05, 2e8
_MOST_VISITS = 16
_MOST_TIME_LOST = 0.1  # the share that passes may spend waiting for a thread that keeps its views


class FairLock:
    """Reentrant. A thread that takes it again and again, as a training loop does, lets the waiting go first.

    Use it only where interrupts are held.
    """

    def __init__(self) -> None:
        self._lock, self._queue = threading.Lock(), threading.Lock()
        self._holder: int | None = None
        self.depth = 0

    def __enter__(self) -> None:
        thread = threading.get_ident()
        if self._holder != thread:
            _take(self._queue)
            try:
                _take(self._lock)
            finally:
                self._queue.release()
            self._holder = thread
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        if self.is_mine:  # Ctrl-C may have ended the wait to take it back
            self.depth -= 1
            if not self.depth:
                self._holder = None
                self._lock.release()

    @property
    def is_mine(self) -> bool:
        return self._holder == threading.get_ident()


def _take(lock: threading.Lock) -> None:
    while not lock.acquire(timeout=_POLL_SECONDS):
        with interrupts.allowed():
            time.sleep(_POLL_SECONDS / 50)


class Ownership:
    def __init__(self) -> None:
        self._lock = FairLock()
        self._heir: Ownership | None = None  # which has taken over, after `join`
        self._runner: int | None = None  # the thread of the last pass
        self._visits: list[_Visit] = []
        self._waits_from = 0.0
        self.put_off: Callable[[], None] | None = None  # work that some of the values still lack
        self.uses = 0  # how often anyone needed all of the values

    @property
    def current(self) -> "Ownership":
        return self._heir.current if self._heir else self

    def _acquire(self) -> "Ownership":
        while True:
            current = self.current
            current._lock.__enter__()
            if not current._heir:
                return current
            current._lock.__exit__()

    @contextmanager
    def taken(self, *, settled: bool = True, for_pass: bool = False) -> Iterator["Ownership"]:
        """Wait for other threads, hold back interrupts and, if `settled`, do the work that was put off."""
        with interrupts.held():
            current = self._acquire()
            try:
                if settled:
                    current.settle()
                if for_pass:
                    current._await_visitors()
                yield current
            finally:
                self.current._lock.__exit__()

    def settle(self) -> None:
        self.uses += 1
        if self.put_off:
            self.put_off()
            self.put_off = None

    def lend_to(self, function: Callable[..., object], *arguments: object) -> None:
        """Call the user's code within a pass. As in Caffe, it may have other threads work on the blobs."""
        lock = self.current._lock
        depth = lock.depth if lock.is_mine else 0
        for _ in range(depth):
            lock.__exit__()
        try:
            with interrupts.allowed("in the user's code"):
                function(*arguments)
        finally:
            for _ in range(depth):
                self._acquire()
        if depth:
            self.current.settle()
            self.current._await_visitors()

    def join(self, other: "Ownership") -> None:
        """From now on the two are one."""
        while (first := self.current) is not (second := other.current):
            first, second = sorted((first, second), key=id)  # all threads lock in one order
            with interrupts.held(), first._lock, second._lock:
                if not first._heir and not second._heir:
                    first.settle()
                    second.settle()
                    first._visits += second._visits
                    first.uses += second.uses
                    second._heir = first

    def hand_out(self, view: NDArray[Any]) -> None:
        """Note an array that this thread is about to use outside of its turn. Its slices keep it alive."""
        if (thread := threading.get_ident()) != self._runner:
            now = time.monotonic()
            end = now + _GRACE_SECONDS + view.nbytes / _GRACE_BYTES_IN_A_SECOND
            self._visits = [visit for visit in self._visits[-_MOST_VISITS:] if visit.lasts(now)]
            self._visits.append(_Visit(thread, weakref.ref(view), end))

    def _await_visitors(self) -> None:
        """NumPy lets go of the GIL in the middle of a copy, so a pass could meet half of a new weight."""
        self._runner = threading.get_ident()
        if not self._visits or (start := time.monotonic()) < self._waits_from:
            return
        visits, self._visits = [visit for visit in self._visits if visit.thread != self._runner], []
        while any(visit.lasts(time.monotonic()) for visit in visits):
            time.sleep(1e-4)
        if any(visit.view() is not None for visit in visits):
            self._waits_from = start + (time.monotonic() - start) / _MOST_TIME_LOST


class _Visit(NamedTuple):
    thread: int
    view: weakref.ref[NDArray[Any]]
    end: float

    def lasts(self, now: float) -> bool:
        return now < self.end and self.view() is not None
