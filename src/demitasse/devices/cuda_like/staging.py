"""Transfers through pinned memory, which the card reads and writes by itself."""

import ctypes
import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demitasse.devices import copying
from demitasse.devices.cuda_like.api import EVENT_DISABLE_TIMING, STREAM_NON_BLOCKING
from demitasse.devices.cuda_like.memory import GRAIN, Memory, history_of
from demitasse.devices.cuda_like.stream import Stream
from demitasse.devices.kernel import Buffer

_CHUNK = 4 << 20
_CHUNKS = 16
_LEAST_OVERLAPPED = 2 << 20  # bytes; a smaller copy takes less time than waiting for another stream
_MOST_FOR_THE_DRIVER = 6 << 20  # bytes that its one thread stages sooner than ours wake up and share them


class _Chunk(NamedTuple):
    address: int
    memory: NDArray[np.uint8]
    drained: int  # the event after its last copy


class _Part(NamedTuple):
    """A block of a host array, and its places in the ring and on the card."""

    block: NDArray[Any]
    chunk: _Chunk
    start: int  # in the chunk
    staged: NDArray[Any]
    on_card: int


class Staging:
    """A stream's ring of pinned host memory. Uploads are copied into it, and the card fetches them later.

    The card fetches one part of an array while the host's threads copy the next ones.
    The host waits only when it is a whole ring ahead. A large upload crosses to a twin of the ring on the
    card while earlier work still runs, and only the short way from there waits for its turn.
    """

    def __init__(self, driver: Any, stream: Stream, memory: Memory) -> None:
        self._driver, self._stream, self._memory = driver, stream, memory
        self._side = driver.create_stream(STREAM_NON_BLOCKING)
        self._twins: dict[int, Buffer] = {}
        self._chunks: deque[_Chunk] = deque()  # the last is being filled
        self._filled = _CHUNK

    def upload(self, target: Buffer, array: NDArray[Any], dtype: np.dtype) -> None:
        """The array may have any strides and type. The buffer gets its values row-major, as `dtype`."""
        is_idle, size = self._start_over_if_idle(), array.size * dtype.itemsize
        is_ready = array.dtype == dtype and array.flags.c_contiguous
        if is_idle and is_ready and _LEAST_OVERLAPPED <= size <= _MOST_FOR_THE_DRIVER:
            try:
                places = target.handle, array.ctypes.data
                self._stream.give(history_of(target), self._driver.upload, *places, size)
            finally:
                self._stream.wait()  # the array may be pinned, and is then read after the call
        elif size >= _LEAST_OVERLAPPED:
            for parts in self._laps(target, array, dtype):
                self._upload_parts(target, parts, is_idle=is_idle)
        elif size:
            chunk, start = self._reserve(size)
            np.ndarray(array.shape, dtype, chunk.memory, start)[...] = array
            self._stream.give(
                history_of(target), self._driver.upload, target.handle, chunk.address + start, size
            )

    def download(self, source: Buffer, array: NDArray[Any]) -> None:
        """For a large array, which the driver would fill on one thread."""
        self._start_over_if_idle()
        for parts in self._laps(source, array, array.dtype):
            for part in parts:
                places = part.chunk.address + part.start, part.on_card
                self._stream.give(history_of(source), self._driver.download, *places, part.staged.nbytes)
            self._stream.wait()
            copying.copy_each([(part.block, part.staged) for part in parts])

    def _start_over_if_idle(self) -> bool:
        is_idle = self._stream.done == self._stream.given
        if is_idle and self._chunks:
            self._filled = 0  # so a thread that waits for each answer does not grow its ring
        return is_idle

    def _laps(self, buffer: Buffer, array: NDArray[Any], dtype: np.dtype) -> Iterator[list[_Part]]:
        """The array's parts, as many at a time as the ring is sure to hold."""
        array = array.reshape(-1) if array.flags.c_contiguous else array
        indices, on_card = copying.blocks(array.shape, _CHUNK // dtype.itemsize), buffer.handle
        while blocks := [array[index] for index in itertools.islice(indices, _CHUNKS)]:
            parts = []
            for block in blocks:
                chunk, start = self._reserve(block.size * dtype.itemsize)
                staged = np.ndarray(block.shape, dtype, chunk.memory, start)
                parts.append(_Part(block, chunk, start, staged, on_card))
                on_card += staged.nbytes
            yield parts

    def _upload_parts(self, target: Buffer, parts: list[_Part], *, is_idle: bool) -> None:
        def send(number: int) -> None:
            part = parts[number]
            self._stream.give(history_of(target), self._send if is_idle else self._send_beside, part)
            self._driver.record_event(part.chunk.drained, self._stream.handle)

        copying.copy_each([(part.staged, part.block) for part in parts], send)

    def _send(self, part: _Part, stream: int) -> None:
        self._driver.upload(part.on_card, part.chunk.address + part.start, part.staged.nbytes, stream)

    def _send_beside(self, part: _Part, stream: int) -> None:
        if part.chunk.address not in self._twins:
            self._twins[part.chunk.address] = self._memory.allocate(_CHUNK)
        twin = self._twins[part.chunk.address].handle + part.start
        self._send(part._replace(on_card=twin), self._side)
        self._stream.order(self._side, stream)
        self._driver.copy(part.on_card, twin, part.staged.nbytes, stream)

    def _reserve(self, size: int) -> tuple[_Chunk, int]:
        if self._filled + size > _CHUNK:
            self._advance()
        start = self._filled
        self._filled += -(-size // GRAIN) * GRAIN
        return self._chunks[-1], start

    def _advance(self) -> None:
        driver, chunks = self._driver, self._chunks
        if chunks:
            driver.record_event(chunks[-1].drained, self._stream.handle)
        if len(chunks) < _CHUNKS:  # pinning is slow, so the ring grows only as it is used
            address = driver.allocate_pinned(_CHUNK, 0)
            memory = np.ctypeslib.as_array((ctypes.c_uint8 * _CHUNK).from_address(address))
            chunks.append(_Chunk(address, memory, driver.create_event(EVENT_DISABLE_TIMING)))
        else:
            driver.await_event(chunks[0].drained)
            chunks.rotate(-1)
        self._filled = 0
