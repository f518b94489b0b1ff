"""Decoding images on all cores.

Threads start at once and cost no memory, but they share the GIL with each other and with the training loop,
and Pillow holds it for a good part of each image. So when the threads prove busy, each hands its tasks to a
process.
"""

import atexit
import functools
import itertools
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Any, TypeVar

from numpy.typing import NDArray

from demitasse import system
from demitasse.data import threads, worker_process
from demitasse.data.threads import Crew, Job
from demitasse.data.worker_process import WorkerEnded, WorkerProcess
from demitasse.errors import DataError, ModelError
from demitasse.log import log

Item = TypeVar("Item")
Result = TypeVar("Result")

WORKERS_VARIABLE = "DEMITASSE_DATA_WORKERS"
BUSY_SECONDS = 0.2  # about what a process takes to start

_DEFAULT_MOST, _MOST = 32, 256
_IDLE_WEIGHT = 0.25  # threads that work less than a fifth of the time never prove busy
_PIECE_SECONDS = 0.02  # of work that is worth sending to a process
_MOST_PIECE_ITEMS = 256
_MANY_IMAGES = 5000


def worker_count(sharers: int = 1) -> int:
    """For one of `sharers` processes on the same cores."""
    text = os.environ.get(WORKERS_VARIABLE, "").strip()
    if not text:
        return min(max(system.core_count() // sharers, 1), _DEFAULT_MOST)
    if not (text.isdecimal() and len(text) < 9 and 1 <= int(text) <= _MOST):
        raise ModelError(f"{WORKERS_VARIABLE} must be a whole number from 1 to {_MOST}, not {text!r}")
    return int(text)


class _Load:
    """Seconds in which some thread worked, less a share of those in which none did."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._working, self._since = 0, time.monotonic()
        self._lock = threading.Lock()

    def change(self, working: int) -> None:
        with self._lock:
            now = time.monotonic()
            self.seconds = max(
                self.seconds + (now - self._since) * (1 if self._working else -_IDLE_WEIGHT), 0
            )
            self._working, self._since = self._working + working, now


_Spare = deque[tuple[float, WorkerProcess]]  # those without a task, and since when


def _retire(spare: _Spare) -> None:
    try:
        while spare[0][0] < time.monotonic() - threads.IDLE_SECONDS:
            spare.popleft()
    except IndexError:
        pass


class Pool:
    """Dropping it ends its threads and processes. So does a long time without work, for the processes."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._spare: _Spare = deque()
        self._crew = Crew("demitasse-decode", size, functools.partial(_retire, self._spare))
        self._load, self._is_busy = _Load(), False
        self._can_start = worker_process.can_start() and system.core_count() > 1

    def submit(
        self, task: Callable[[], Result], subject: str, into: NDArray[Any] | None = None
    ) -> Job[Result]:
        """`task` can be pickled. Its arrays may come as views of `into`. `subject` is for messages."""
        return self._crew.submit(functools.partial(self._run, task, subject, into))

    def map_on_threads(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """For a function that works on this process's own memory."""
        jobs = [self._crew.submit(functools.partial(function, item)) for item in items]
        return [job.result() for job in jobs]

    def expect(self, count: int) -> None:
        """If many images will come, there is no need to see first whether threads would do."""
        self._is_busy = self._is_busy or count >= _MANY_IMAGES

    def _process(self) -> WorkerProcess | None:
        self._is_busy = self._is_busy or self._load.seconds >= BUSY_SECONDS
        if not (self._is_busy and self._can_start):
            return None
        try:
            return self._spare.pop()[1]
        except IndexError:
            return self._new_process()

    def _new_process(self) -> WorkerProcess | None:
        try:
            return WorkerProcess()
        except WorkerEnded as error:
            if self._can_start:
                self._can_start = False
                log.warning("Images are decoded more slowly, as a worker process could not start: %s", error)
            return None

    def _run(self, task: Callable[[], Result], subject: str, into: NDArray[Any] | None) -> Result:
        if process := self._process():
            try:
                return self._call(process, task, into)
            except WorkerEnded as error:  # perhaps long ago, and through no fault of this task
                fault = error.args[0]
            try:
                return self._call(WorkerProcess(), task, into)
            except WorkerEnded:
                raise DataError(
                    f"{subject}, or an image soon after it, stopped its decoder: {fault}"
                ) from None
        self._load.change(+1)
        try:
            return task()
        finally:
            self._load.change(-1)

    def _call(self, process: WorkerProcess, task: Callable[[], Result], into: NDArray[Any] | None) -> Result:
        outcome = process.call(task, into)
        self._spare.append((time.monotonic(), process))
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def stream(
        self, function: Callable[[Item], Result], items: Iterable[Item], describe: Callable[[Item], str]
    ) -> Generator[Result, None, None]:
        """As `map`, working only a short time ahead, so that memory is bounded whatever the images' sizes."""

        def begin(piece: list[Item]) -> tuple[list[Item], Job[tuple[list[Result], float]]]:
            return piece, self.submit(functools.partial(_some, function, piece), describe(piece[0]))

        items, size = iter(items), 1
        yield from map(function, itertools.islice(items, 1))  # what is imported or compiled is so only once
        begun: deque[tuple[list[Item], Job[tuple[list[Result], float]]]] = deque()
        while True:
            while len(begun) < 3 * self.size and (piece := list(itertools.islice(items, size))):
                begun.append(begin(piece))
            if not begun:
                return
            piece, job = begun.popleft()
            results, seconds = job.result()
            size = (
                int(min(_PIECE_SECONDS * len(results) / (seconds or 1e-9), 2 * size, _MOST_PIECE_ITEMS)) or 1
            )
            rest = piece[len(results) :]
            yield from results
            # They are slower than was thought, so they may be larger too. Only a few are begun at a time.
            if rest:
                yield from self.stream(function, rest, describe)


def _some(function: Callable[[Item], Result], items: list[Item]) -> tuple[list[Result], float]:
    """As many results as a few times the expected time allows, and the time that they took."""
    results, start = [], time.thread_time()
    for item in items:
        results.append(function(item))
        if (seconds := time.thread_time() - start) > 4 * _PIECE_SECONDS:
            break
    return results, seconds


_pools: weakref.WeakValueDictionary[int, Pool] = weakref.WeakValueDictionary()


def shared_pool() -> Pool:
    """All nets use the same workers, which last while any holds them."""
    size = worker_count()
    return _pools.get(size) or _pools.setdefault(size, Pool(size))


def _drop_processes() -> None:
    for pool in list(_pools.values()):
        pool._spare.clear()
        pool._load = _Load()


def _end() -> None:
    threads.cancel_all()
    _drop_processes()


system.at_fork(after_in_child=_drop_processes)
atexit.register(_end)
