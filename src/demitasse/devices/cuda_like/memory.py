"""A card's memory and graphs, which go back to the driver when the last reference to them goes."""

import _thread
import contextlib
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from demitasse.devices.cuda_like.api import OUT_OF_MEMORY, CallError
from demitasse.devices.cuda_like.stream import History, Queue
from demitasse.devices.kernel import Buffer
from demitasse.errors import DeviceError

GRAIN = 512  # bytes
# Freeing waits for all of the card's work. So up to this much is put off while another thread's work runs.
_MOST_PUT_OFF = 64 << 20


class Resource(NamedTuple):
    handle: int
    release: Callable[[int], object]
    history: History
    size: int = 0


class Lease:
    """Gives a resource back. That may be at any time, in any thread, and in the middle of any other call."""

    def __init__(self, memory: "Memory", resource: Resource) -> None:
        self.resource, self._memory = resource, memory

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        try:
            if not is_finalizing() and hasattr(self, "_memory"):  # Ctrl-C may have cut __init__ short
                self._memory.retire(self.resource)
        except KeyboardInterrupt:  # which Python would swallow here, and freeing can take long
            threading.Timer(0.01, _thread.interrupt_main).start()


def history_of(buffer: Buffer) -> History:
    """Memory that another library lends has none: DLPack orders the work on it."""
    return buffer.owner.resource.history if isinstance(buffer.owner, Lease) else History()


class Memory:
    def __init__(self, queue: Queue) -> None:
        self._queue, self._driver, self._process = queue, queue.driver, os.getpid()
        self._sizes: dict[int, int] = {}  # by address
        self._retired: deque[Resource] = deque()
        # Nothing is freed by others while this is held. Whoever has held it calls `collect` afterwards.
        self.undisturbed = threading.Lock()

    def allocate(self, size: int) -> Buffer:
        rounded = -(-max(size, 1) // GRAIN) * GRAIN
        address = self._new_block(rounded)
        if address is None:
            with self.undisturbed:
                self._release_retired()
            self.collect()
            address = self._new_block(rounded)
        if address is None:
            free, total = self._driver.free_and_total()
            raise DeviceError(
                f"out of memory: {size:,} bytes were asked for, {free:,} of {total:,} are free, "
                f"and this process uses {sum(self._sizes.copy().values()):,}"
            )
        self._sizes[address] = rounded
        return Buffer(size, address, Lease(self, Resource(address, self._free, History(), rounded)))

    def _new_block(self, size: int) -> int | None:
        try:
            return int(self._driver.allocate(size))
        except CallError as error:
            if error.status != OUT_OF_MEMORY:
                raise
            return None

    def _free(self, address: int) -> None:
        del self._sizes[address]
        self._driver.free(address)

    def retire(self, resource: Resource) -> None:
        if os.getpid() == self._process:  # the driver does not survive a fork
            self._retired.append(resource)
            self.collect()

    def collect(self) -> None:
        """Give back what has been retired. It leaves the thread's current card as it finds it."""
        context = self._queue.context
        while self._retired and not self.undisturbed.locked():
            before = context.get()
            try:
                context.set(context.ours)
                is_little = sum(resource.size for resource in list(self._retired)) <= _MOST_PUT_OFF
                if is_little and self._queue.others_are_busy():
                    return  # until the next wait of any thread
                with self.undisturbed:
                    self._release_retired()
            finally:
                context.set(before)

    def _release_retired(self) -> None:
        """Errors come from an earlier kernel's fault, and the next wait reports that."""
        while self._retired:
            for stream, end in self._retired[0].history.ends().items():
                if end > stream.done:
                    with contextlib.suppress(CallError):
                        stream.wait()
            resource = self._retired.popleft()
            with contextlib.suppress(CallError):
                resource.release(resource.handle)
