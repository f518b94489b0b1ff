"""Reading batches ahead, in a thread, while the device works."""

import threading
import weakref
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from demitasse import system
from demitasse.data.source import Array, Source

MAX_DEPTH = 32

_prefetchers: weakref.WeakSet["Prefetcher"] = weakref.WeakSet()
_registry_lock = threading.Lock()


class Prefetcher:
    """It guesses that batches are asked for in sequence. A wrong guess costs time, and changes no result.

    The thread runs only for a source that is not quick, and ends with the prefetcher.
    """

    def __init__(self, source: Source, depth: int) -> None:
        self._source, self._depth = source, min(depth, MAX_DEPTH)
        self._ahead: deque[tuple[range, int, Future[Sequence[Array]]]] = deque()
        self._worker: ThreadPoolExecutor | None = None
        self._lock = threading.Lock()
        weakref.finalize(self, _cancel, self._ahead)
        with _registry_lock:
            _prefetchers.add(self)

    def take(self, numbers: range, seed: int) -> Sequence[Array]:
        with self._lock:
            if self._ahead and self._ahead[0][:2] != (numbers, seed):
                _cancel(self._ahead)
            if self._depth and not self._source.is_quick(len(numbers)):
                self._read_ahead(numbers, seed)
            if not self._ahead:
                self._stop()
                return self._source.batch(numbers, seed)
            future = self._ahead.popleft()[2]
        return future.result()

    def _read_ahead(self, numbers: range, seed: int) -> None:
        self._worker = self._worker or ThreadPoolExecutor(1, "demitasse-prefetch")
        while len(self._ahead) <= self._depth:
            shift = len(self._ahead) * len(numbers) * numbers.step
            later = range(numbers.start + shift, numbers.stop + shift, numbers.step)
            self._ahead.append((later, seed, self._worker.submit(self._source.batch, later, seed)))

    def _stop(self) -> None:
        if self._worker:
            self._worker.shutdown()
            self._worker = None

    def pause(self) -> None:
        """Finish the batches that are under way, and end the thread. The next `take` starts another."""
        with self._lock:
            self._stop()


def _cancel(ahead: deque[tuple[range, int, Future[Sequence[Array]]]]) -> None:
    while ahead:
        ahead.pop()[2].cancel()


def _pause_all() -> None:
    with _registry_lock:
        prefetchers = list(_prefetchers)
    for prefetcher in prefetchers:
        prefetcher.pause()


# A child process inherits no threads, so it would wait forever for a batch that one had begun.
system.at_fork(before=_pause_all)
