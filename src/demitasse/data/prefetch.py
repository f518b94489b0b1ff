"""Reading batches ahead, in threads, while the device works."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Sequence

from demitasse.data.source import Array, Source
from demitasse.data.threads import Crew, Job

MAX_DEPTH = 32


class Prefetcher:
    """It guesses that batches are asked for in sequence. A wrong guess costs time, and changes no result.

    One thread begins batches and another finishes them, so several are decoded at a time. The threads run
    only for a source that is not quick, and end with the prefetcher.
    """

    def __init__(self, source: Source, depth: int) -> None:
        self._source, self._depth = source, min(depth, MAX_DEPTH)
        self._ahead: deque[tuple[range, int, Job[Sequence[Array]]]] = deque()
        self._reader, self._finisher = Crew("demitasse-prefetch"), Crew("demitasse-finish")
        self._lock = threading.Lock()

    def take(self, numbers: range, seed: int) -> Sequence[Array]:
        with self._lock:
            if self._ahead and (self._ahead[0][:2] != (numbers, seed) or self._ahead[0][2].is_lost):
                self._ahead.clear()
            if self._depth and not self._source.is_quick(len(numbers)):
                self._read_ahead(numbers, seed)
            if not self._ahead:
                self._reader.rest()
                self._finisher.rest()
                return self._source.batch(numbers, seed)
            job = self._ahead.popleft()[2]
        return job.result()

    def _read_ahead(self, numbers: range, seed: int) -> None:
        while len(self._ahead) <= self._depth:
            shift = len(self._ahead) * len(numbers) * numbers.step
            later = range(numbers.start + shift, numbers.stop + shift, numbers.step)
            begun = self._reader.submit(functools.partial(self._source.begin, later, seed))
            self._ahead.append((later, seed, self._finisher.submit(functools.partial(_finish, begun))))


def _finish(begun: Job[Callable[[], Sequence[Array]]]) -> Sequence[Array]:
    return begun.result()()
