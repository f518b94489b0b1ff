"""One thread at a time owns a net's blobs, together with those of every net that shares its weights."""

import threading
import time
import weakref
from collections.abc import Callable
from threading import get_ident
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
        self.holder: int | None = None
        self.depth = 0

    def __enter__(self) -> None:
        thread = get_ident()
        if self.holder != thread:
            if self._queue.locked() or not self._lock.acquire(False):
                self._wait()
            self.holder = thread
        self.depth += 1

    def _wait(self) -> None:
        _take(self._queue)
        try:
            _take(self._lock)
        finally:
            self._queue.release()

    def __exit__(self, *_: object) -> None:
        if self.holder == get_ident():  # Ctrl-C may have ended the wait to take it back
            self.depth -= 1
            if not self.depth:
                self.holder = None
                self._lock.release()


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
        self._lock.__enter__()
        if not self._heir:
            return self
        self._lock.__exit__()
        return self._heir._acquire()

    def taken(
        self, *, settled: bool = True, for_pass: bool = False, turn: FairLock | None = None
    ) -> "_Taking":
        """Wait for the `turn` and for other threads, hold back interrupts, and do what was put off."""
        return _Taking(self, settled, for_pass, turn)

    def settle(self) -> None:
        self.uses += 1
        if self.put_off:
            self.put_off()
            self.put_off = None

    def lend_to(self, function: Callable[..., object], *arguments: object) -> None:
        """Call the user's code within a pass. As in Caffe, it may have other threads work on the blobs."""
        lock = self.current._lock
        depth = lock.depth if lock.holder == get_ident() else 0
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
        if (thread := get_ident()) != self._runner:
            now = time.monotonic()
            end = now + _GRACE_SECONDS + view.nbytes / _GRACE_BYTES_IN_A_SECOND
            self._visits = [visit for visit in self._visits[-_MOST_VISITS:] if visit.lasts(now)]
            self._visits.append(_Visit(thread, weakref.ref(view.base), end))

    def _await_visitors(self) -> None:
        """NumPy lets go of the GIL in the middle of a copy, so a pass could meet half of a new weight."""
        self._runner = get_ident()
        if not self._visits or (start := time.monotonic()) < self._waits_from:
            return
        visits, self._visits = [visit for visit in self._visits if visit.thread != self._runner], []
        while any(visit.lasts(time.monotonic()) for visit in visits):
            time.sleep(1e-4)
        if any(visit.view() is not None for visit in visits):
            self._waits_from = start + (time.monotonic() - start) / _MOST_TIME_LOST


class _Taking:
    """A class, and flat, because a generator would cost a small net a third of its time."""

    __slots__ = ("_for_pass", "_is_nested", "_ownership", "_settled", "_turn")

    def __init__(self, ownership: Ownership, settled: bool, for_pass: bool, turn: FairLock | None) -> None:
        self._ownership, self._settled, self._for_pass, self._turn = ownership, settled, for_pass, turn

    def __enter__(self) -> Ownership:
        ownership, turn, thread = self._ownership, self._turn, get_ident()
        while ownership._heir:
            ownership = ownership._heir
        self._is_nested = ownership._lock.holder == thread and (turn is None or turn.holder == thread)
        if self._is_nested:
            if self._settled:
                ownership.settle()
            return ownership
        interrupts.hold()
        try:
            if turn:
                turn.__enter__()
            ownership = ownership._acquire()
            if self._settled:
                ownership.settle()
            if self._for_pass:
                ownership._runner = thread
                if ownership._visits:
                    ownership._await_visitors()
        except BaseException:
            self.__exit__()
            raise
        return ownership

    def __exit__(self, *_: object) -> None:
        if not self._is_nested:
            ownership = self._ownership
            (ownership.current if ownership._heir else ownership)._lock.__exit__()
            if self._turn:
                self._turn.__exit__()
            interrupts.release()


class _Visit(NamedTuple):
    thread: int
    view: weakref.ref[Any]
    end: float

    def lasts(self, now: float) -> bool:
        return now < self.end and self.view() is not None
