"""Allocating and uploading without waiting for the card. Callers hold the device's lock."""

import ctypes
from collections import defaultdict, deque
from typing import Any, NamedTuple

from demitasse.devices.cuda_like.api import (
    EVENT_DISABLE_TIMING,
    OUT_OF_MEMORY,
    STREAM_NON_BLOCKING,
    CallError,
)
from demitasse.devices.cuda_like.stream import Stream
from demitasse.devices.kernel import Buffer
from demitasse.errors import DeviceError

_GRAIN = 512  # bytes
_IDLE_ALLOWED = 256 << 20  # or as much as is in use, if that is more
_CHUNK = 8 << 20
_CHUNKS = 8
_LEAST_OVERLAPPED = 2 << 20  # bytes; a smaller copy takes less time than waiting for another stream


class _Lease:
    """Gives a block back. The collector may call at any time and in any thread, so that takes no lock."""

    def __init__(self, returned: deque[tuple[int, int]], size: int, address: int) -> None:
        self._returned, self._block = returned, (size, address)

    def __del__(self) -> None:
        self._returned.append(self._block)


class Pool:
    """Freeing waits for the card, so blocks are kept. One stream orders all work, so reuse needs no wait."""

    def __init__(self, driver: Any, stream: int) -> None:
        self._driver, self._stream = driver, stream
        self._returned: deque[tuple[int, int]] = deque()
        self._idle: defaultdict[int, list[int]] = defaultdict(list)
        self._idle_bytes = self._used_bytes = 0

    def allocate(self, size: int) -> Buffer:
        while self._returned:
            block_size, address = self._returned.pop()
            self._idle[block_size].append(address)
            self._idle_bytes += block_size
            self._used_bytes -= block_size
        grain = max(_GRAIN, (1 << size.bit_length()) >> 5)  # sixteen sizes for each doubling
        block_size = -(-max(size, 1) // grain) * grain
        if self._idle[block_size]:
            address = self._idle[block_size].pop()
            self._idle_bytes -= block_size
        else:
            address = self._new_block(block_size, size)
        self._used_bytes += block_size
        return Buffer(size, address, _Lease(self._returned, block_size, address))

    def _new_block(self, block_size: int, wanted: int) -> int:
        if self._idle_bytes > max(_IDLE_ALLOWED, self._used_bytes):
            self._free_idle()
        while True:
            try:
                return int(self._driver.allocate(block_size))
            except CallError as error:
                if error.status != OUT_OF_MEMORY:
                    raise
            if not self._idle_bytes:
                free, total = self._driver.free_and_total()
                raise DeviceError(
                    f"out of memory: {wanted:,} bytes were asked for, {free:,} of {total:,} are free, "
                    f"and this process uses {self._used_bytes:,}"
                )
            self._free_idle()

    def _free_idle(self) -> None:
        self._driver.await_stream(self._stream)
        for block_size, addresses in self._idle.items():
            while addresses:
                self._idle_bytes -= block_size
                self._driver.free(addresses.pop())


class _Chunk(NamedTuple):
    address: int
    drained: int  # the event after its last copy


class Staging:
    """A ring of pinned host memory. Uploads are copied into it, and the card fetches them in its own time.

    The host waits only when it is a whole ring ahead. A large upload crosses to a twin of the ring on the
    card while earlier work still runs, and only the short way from there waits for its turn.
    """

    def __init__(self, queue: Stream, pool: Pool) -> None:
        self._queue, self._driver, self._stream, self._pool = queue, queue.driver, queue.handle, pool
        self._side = queue.driver.create_stream(STREAM_NON_BLOCKING)
        self._twins: dict[int, Buffer] = {}
        self._chunks: deque[_Chunk] = deque()  # the last is being filled
        self._filled = _CHUNK

    def upload(self, target: int, source: int, size: int) -> None:
        for start in range(0, size, _CHUNK):
            part = min(_CHUNK, size - start)
            if self._filled + part > _CHUNK:
                self._advance()
            staged = self._chunks[-1].address + self._filled
            self._filled += -(-part // _GRAIN) * _GRAIN
            ctypes.memmove(staged, source + start, part)
            if part < _LEAST_OVERLAPPED:
                self._driver.upload(target + start, staged, part, self._stream)
            else:
                self._upload_beside(target + start, staged, part)

    def _upload_beside(self, target: int, staged: int, size: int) -> None:
        chunk = self._chunks[-1].address
        if chunk not in self._twins:
            self._twins[chunk] = self._pool.allocate(_CHUNK)
            self._queue.order(self._stream, self._side)  # earlier work may still use that block
        twin = self._twins[chunk].handle + staged - chunk
        self._driver.upload(twin, staged, size, self._side)
        self._queue.order(self._side, self._stream)
        self._driver.copy(target, twin, size, self._stream)

    def _advance(self) -> None:
        driver, chunks = self._driver, self._chunks
        if chunks:
            driver.record_event(chunks[-1].drained, self._stream)
        if len(chunks) < _CHUNKS:  # pinning is slow, so the ring grows only as it is used
            chunks.append(
                _Chunk(driver.allocate_pinned(_CHUNK, 0), driver.create_event(EVENT_DISABLE_TIMING))
            )
        else:
            driver.await_event(chunks[0].drained)
            chunks.rotate(-1)
        self._filled = 0
