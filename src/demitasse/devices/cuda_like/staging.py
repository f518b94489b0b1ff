"""Uploading without waiting for the card."""

import ctypes
from collections import deque
from typing import Any, NamedTuple

from demitasse.devices.cuda_like.api import EVENT_DISABLE_TIMING, STREAM_NON_BLOCKING
from demitasse.devices.cuda_like.memory import GRAIN, Memory, history_of
from demitasse.devices.cuda_like.stream import Stream
from demitasse.devices.kernel import Buffer

_CHUNK = 8 << 20
_CHUNKS = 8
_LEAST_OVERLAPPED = 2 << 20  # bytes; a smaller copy takes less time than waiting for another stream


class _Chunk(NamedTuple):
    address: int
    drained: int  # the event after its last copy


class Staging:
    """A stream's ring of pinned host memory. Uploads are copied into it, and the card fetches them later.

    The host waits only when it is a whole ring ahead. A large upload crosses to a twin of the ring on the
    card while earlier work still runs, and only the short way from there waits for its turn.
    """

    def __init__(self, driver: Any, stream: Stream, memory: Memory) -> None:
        self._driver, self._stream, self._memory = driver, stream, memory
        self._side = driver.create_stream(STREAM_NON_BLOCKING)
        self._twins: dict[int, Buffer] = {}
        self._chunks: deque[_Chunk] = deque()  # the last is being filled
        self._filled = _CHUNK

    def upload(self, target: Buffer, source: int, size: int) -> None:
        if self._chunks and self._stream.done == self._stream.given:
            self._filled = 0  # so a thread that waits for each answer does not grow its ring
        for start in range(0, size, _CHUNK):
            part = min(_CHUNK, size - start)
            if self._filled + part > _CHUNK:
                self._advance()
            staged = self._chunks[-1].address + self._filled
            self._filled += -(-part // GRAIN) * GRAIN
            ctypes.memmove(staged, source + start, part)
            copy = self._driver.upload if part < _LEAST_OVERLAPPED else self._upload_beside
            self._stream.give(history_of(target), copy, target.handle + start, staged, part)

    def _upload_beside(self, target: int, staged: int, size: int, stream: int) -> None:
        chunk = self._chunks[-1].address
        if chunk not in self._twins:
            self._twins[chunk] = self._memory.allocate(_CHUNK)
        twin = self._twins[chunk].handle + staged - chunk
        self._driver.upload(twin, staged, size, self._side)
        self._stream.order(self._side, stream)
        self._driver.copy(target, twin, size, stream)

    def _advance(self) -> None:
        driver, chunks = self._driver, self._chunks
        if chunks:
            driver.record_event(chunks[-1].drained, self._stream.handle)
        if len(chunks) < _CHUNKS:  # pinning is slow, so the ring grows only as it is used
            chunks.append(
                _Chunk(driver.allocate_pinned(_CHUNK, 0), driver.create_event(EVENT_DISABLE_TIMING))
            )
        else:
            driver.await_event(chunks[0].drained)
            chunks.rotate(-1)
        self._filled = 0
