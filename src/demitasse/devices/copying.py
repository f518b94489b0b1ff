"""Copying large host arrays on several threads: one core moves memory far more slowly than a card's bus."""

import contextlib
import contextvars
import functools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demitasse import interrupts, system
from demitasse.devices.cpu import host

LEAST_SHARED = 4 << 20  # bytes; waking threads for less would gain nothing
PIECE = 1 << 20  # bytes
MOST_THREADS = 8  # more would only wait for the memory and for the GIL
PIECES_FOR_A_THREAD = 4  # past the first few threads, one takes longer to wake than it saves on fewer

Array = NDArray[Any]


def blocks(shape: tuple[int, ...], most: int) -> Iterator[tuple[int | slice, ...]]:
    """Indices that cut an array into blocks of at most `most` items, each a run in row-major order."""
    axis, inner = len(shape) - 1, 1
    while axis > 0 and inner * shape[axis] <= most:
        axis, inner = axis - 1, inner * shape[axis]
    step = most // inner
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*outer, slice(start, start + step))


class _Piece:
    def __init__(self, target: Array, source: Array) -> None:
        self._arrays = [target, source]
        self.errors: list[Exception] = []
        self.unfinished = threading.Lock()
        self.unfinished.acquire()

    def copy(self) -> None:
        try:
            np.copyto(self._arrays[0], self._arrays[1], casting="unsafe")
        except Exception as error:
            self.errors.append(error)
        finally:
            self._arrays.clear()  # the caller's array must die when the caller drops it
            self.unfinished.release()

    def wait(self) -> None:
        with self.unfinished:
            pass


def _copy_next(waiting: deque[_Piece]) -> bool:
    try:
        piece = waiting.popleft()
    except IndexError:
        return False
    piece.copy()
    return True


def _copy_rest(waiting: deque[_Piece]) -> None:
    while _copy_next(waiting):
        pass


class _Helpers:
    """Threads that sleep between copies. A caller copies too, so it never depends on one that is busy."""

    def __init__(self) -> None:
        self._reset()
        system.at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._requests: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._started = 0

    @functools.cached_property
    def _cores(self) -> int:
        return host.thread_count()

    def _serve(self) -> None:
        while True:
            self._requests.get()()

    def help_with(self, waiting: deque[_Piece]) -> None:
        worthwhile = max(len(waiting) // PIECES_FOR_A_THREAD, MOST_THREADS // 2)
        wanted = min(MOST_THREADS, self._cores, len(waiting), worthwhile) - 1
        with contextlib.suppress(RuntimeError):  # there are too many threads, or Python is ending
            while self._started < wanted:
                threading.Thread(target=self._serve, name="demitasse-copy", daemon=True).start()
                self._started += 1
        for _ in range(min(wanted, self._started)):
            # NumPy's `errstate` is in the context.
            self._requests.put(functools.partial(contextvars.copy_context().run, _copy_rest, waiting))


_helpers = _Helpers()


def _pieces(target: Array, source: Array) -> list[_Piece]:
    if target.flags.c_contiguous and source.flags.c_contiguous:
        target, source = target.reshape(-1), source.reshape(-1)
    most = PIECE // max(target.itemsize, source.itemsize)
    return [_Piece(target[index], source[index]) for index in blocks(target.shape, most)]


def copy_each(pairs: Sequence[tuple[Array, Array]], then: Callable[[int], None] = lambda _: None) -> None:
    """Fill targets from sources of their shapes, which they must not overlap, converting the values.

    `then` is called with each pair's number, in order, while later ones are still being copied.
    """
    groups = [_pieces(target, source) for target, source in pairs]
    pieces = [piece for group in groups for piece in group]
    waiting = deque(pieces)
    with interrupts.held():
        try:
            if sum(max(target.nbytes, source.nbytes) for target, source in pairs) >= LEAST_SHARED:
                _helpers.help_with(waiting)
            for number, group in enumerate(groups):
                for piece in group:
                    while piece.unfinished.locked() and _copy_next(waiting):
                        pass
                    piece.wait()
                    if piece.errors:
                        raise piece.errors.pop()
                then(number)
        finally:  # no thread may touch the arrays after this
            _copy_rest(waiting)
            for piece in pieces:
                piece.wait()


def copy(target: Array, source: Array) -> None:
    """As `target[...] = source`, for arrays of one shape."""
    if max(target.nbytes, source.nbytes) < LEAST_SHARED or np.may_share_memory(target, source):
        target[...] = source
    else:
        copy_each([(target, source)])


def contiguous(array: Array, dtype: np.dtype) -> Array:
    """As np.ascontiguousarray."""
    if array.dtype == dtype and array.flags.c_contiguous:
        return array
    converted = np.empty(array.shape, dtype)
    copy(converted, array)
    return converted
