"""Storage that outlives a run, kept in step between the host and devices."""

import itertools
import math
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from demitasse import interrupts
from demitasse.devices import copying
from demitasse.devices.base import Device, GpuTraits
from demitasse.devices.cpu.memory import aligned_zeros
from demitasse.devices.kernel import Buffer
from demitasse.errors import DeviceError, concerning
from demitasse.ops.types import FLOAT32
from demitasse.passes.graph import ChannelsLast, Layout, Port
from demitasse.runtime import widening

_HOST = None
_FEWEST_SENT = 1 << 16  # values; with fewer, the host's copy costs less than avoiding it
_Memory = TypeVar("_Memory")


class _Owner:
    """The base of every array that is handed out. While it lives, someone may write through a view."""

    def __init__(self, memory: NDArray[Any]) -> None:
        self.memory = memory
        self.__array_struct__ = memory.__array_struct__


def _no_owner() -> None:
    return None


class Variable:
    """A flat array that starts as zeros. As in Caffe, shrinking keeps its memory and growing clears it.

    A plan must not look at each of its hundreds of variables in each run. So it leaves a `Watch` in `readers`
    or `writers`, which is told when `before_reading` or `after_writing` has work to do. Those in `planners`
    are told of what can outdate a plan.

    A large array that is written goes straight to a device, if that device alone took the one before it.
    """

    def __init__(self, size: int = 0, dtype: DTypeLike = np.float32, *, constant: bool = False) -> None:
        self.size = self._capacity = size
        self.dtype = np.dtype(dtype)
        self.constant = constant  # it rarely changes, so what follows from it is worth keeping
        self.layout: Layout = None  # how a plan last stored it. Plans that read it are made for that
        self.name = "a working array"  # for messages
        self.version = 0
        self.readers: dict[int, set[Variable]] = {}
        self.writers: dict[int, set[Variable]] = {}
        self.planners: dict[int, set[Variable]] = {}
        self._takers: set[Device | None] = set()  # who has asked for the values since the last `write`
        self._forget()

    def port(self, image_type: np.dtype) -> Port:
        """How a plan with images of this type would take it now."""
        layout = self.layout
        if layout and layout.dtype != image_type:
            layout = layout._replace(dtype=FLOAT32)
        return Port(self.name, self.size, self.dtype, layout, self.constant)

    def outdate(self) -> None:
        self._tell(self.planners)

    def discard(self) -> None:
        """Give back the memory."""
        self._forget()
        self.layout = None
        self._changed()
        self.outdate()

    def _forget(self) -> None:
        self._host: NDArray[Any] | None = None
        self._buffers: dict[tuple[Device, np.dtype | None], Buffer] = {}  # None is for row-major
        self._current: dict[Buffer | None, tuple[Device, Layout] | None] = {_HOST: None}  # who has the value
        self._owner: Any = _no_owner
        self._borrowed: tuple[Device, Buffer] | None = None
        self._came_as_bytes = False  # whether the host's values did, and the next ones may be widened
        self._widening: widening.Widening | None = None
        self._last_seen: bytes | None = None  # what a constant variable with a live view held at the last run

    def _tell(self, plans: dict[int, set["Variable"]]) -> None:
        for touched in tuple(plans.values()):  # a plan may come or go in another thread
            touched.add(self)

    def _changed(self) -> None:
        self.version += 1
        self._last_seen = None
        for touched in (*self.readers.values(), *self.writers.values()):
            touched.add(self)

    def _allocated(self, allocate: Callable[[int], _Memory], size: int) -> _Memory:
        try:
            return allocate(size)
        except (DeviceError, MemoryError):
            with concerning(f"{self.name} ({size:,} bytes)"):
                raise

    def resize(self, size: int) -> None:
        if size > self._capacity:
            self._capacity = size
            self._forget()
        if size != self.size:
            self._note_extent()
            self.size, self.layout = size, None
            self._changed()

    def _note_extent(self) -> None:
        """A card's copy ends at the present size. A layout can say so: with one channel it is row-major."""
        if not self.size:
            return self._changed_on_host()
        for buffer, place in self._current.items():
            if place and not place[1] and not place[0].shares_host_memory and not self._borrowed:
                self._current[buffer] = place[0], ChannelsLast(1, 1, self.size, self.dtype)

    def _memory(self) -> NDArray[Any]:
        if self._host is None:
            self._host = self._allocated(aligned_zeros, self._capacity * self.dtype.itemsize).view(self.dtype)
        return self._host

    def _download(self, target: NDArray[Any]) -> None:
        buffer, place = next(iter(self._current.items()))
        assert buffer and place
        device, layout = place
        if layout:
            stored = np.empty((layout.batch, layout.positions, layout.channels), layout.dtype)
            device.download(buffer, stored)
            copying.copy(target[: stored.size].reshape(layout.shape), stored.swapaxes(1, 2))
        elif self.size:
            device.download(buffer, target[: self.size])

    def read(self) -> NDArray[Any]:
        """The values, to look at now and not to change."""
        self._takers.add(_HOST)
        return self._fetched()

    def copy(self) -> NDArray[Any]:
        """The values, in a new array."""
        fresh, place = np.empty(self.size, self.dtype), next(iter(self._current.values()))
        layout = place[1] if place else None
        if _HOST in self._current or (layout and math.prod(layout.shape) != self.size):
            copying.copy(fresh, self.read())
        else:
            self._download(fresh)
        return fresh

    def _fetched(self) -> NDArray[Any]:
        memory = self._memory()
        if _HOST not in self._current:
            self._download(memory)
            self._current[_HOST] = None
            self._tell(self.writers)
        return memory[: self.size]

    def write(self, values: NDArray[Any] | float) -> None:
        """Replace all the values. The array may have any strides and type, and may be reused at once."""
        if self.size >= _FEWEST_SENT and isinstance(values, np.ndarray) and values.size == self.size:
            return self._write_large(np.asarray(values))
        self._memory()[: self.size].reshape(getattr(values, "shape", None) or np.shape(values) or -1)[...] = (
            values
        )
        self._changed_on_host()

    def _write_large(self, values: NDArray[Any]) -> None:
        device = self._takers.pop() if len(self._takers) == 1 else _HOST
        self._takers.clear()
        is_bytes = widening.is_worthwhile(values, self.dtype)
        copy: Callable[[NDArray[Any], NDArray[Any]], None] = copying.copy
        with interrupts.held():
            if device and device.shares_host_memory:
                copy = device.copy_on_host
            elif device and not self.constant and not self.is_viewed and values.dtype.kind in "biuf":
                return self._send(device, values, is_bytes=is_bytes)
            copy(self._memory()[: self.size].reshape(values.shape), values)
            self._changed_on_host()
            self._came_as_bytes = is_bytes and not self.constant

    def _send(self, device: Device, values: NDArray[Any], *, is_bytes: bool) -> None:
        if self._borrowed:
            self._changed_on_host()
        buffer = self.buffer(device, None)
        widener = self._widener(device, buffer) if is_bytes else None
        self._current = {buffer: (device, None)}
        self._changed()
        if widener:
            widener.send(values)
        else:
            device.upload_as(buffer, values, self.dtype)

    def _widener(self, device: Device, buffer: Buffer) -> widening.Widening | None:
        if not isinstance(device.traits, GpuTraits):
            return None
        if not self._widening or self._widening.target is not buffer:
            self._widening = widening.Widening(device, buffer)
        return self._widening

    def view(self) -> NDArray[Any]:
        """The values as an array that its holder may read and write at any time. Its `base` is new too."""
        self._takers.add(_HOST)
        if _HOST not in self._current:
            self._fetched()
        self._changed_on_host()
        owner = self._owner() or _Owner(self._memory())
        self._owner = weakref.ref(owner)
        return np.asarray(owner)[: self.size]

    def borrow(self, device: Device, buffer: Buffer) -> None:
        """Take the values from another library's row-major memory. No plan may write to this variable."""
        if self._borrowed and (self._borrowed[1].handle, self._borrowed[1].size) == (
            buffer.handle,
            buffer.size,
        ):
            buffer = self._borrowed[1]  # another object would make plans record their launches again
        self._borrowed = device, buffer
        self._buffers[device, None] = buffer
        self._current = {buffer: (device, None)}
        self._changed()

    def _changed_on_host(self) -> None:
        if self._borrowed:
            del self._buffers[self._borrowed[0], None]
            self._borrowed = None
        self._current, self._came_as_bytes = {_HOST: None}, False
        self._changed()

    @property
    def is_viewed(self) -> bool:
        return self._owner is not _no_owner

    def _notice_writes(self) -> None:
        """A view was alive at some time since the last run, and NumPy's writes cannot be seen."""
        if self._owner() is None:
            self._owner = _no_owner
            self._changed_on_host()
        elif self.constant:
            # Comparing costs far less than redoing all that follows from the constant variables.
            if (contents := self.read().tobytes()) != self._last_seen:
                self._changed_on_host()
            self._last_seen = contents
            self._tell(self.readers)
        else:
            self._changed_on_host()

    def buffer(self, device: Device, layout: Layout) -> Buffer:
        """Where a plan keeps this variable. It stays the same until the variable grows."""
        key = device, layout.dtype if layout else None
        if key not in self._buffers:
            borrowed = device.borrow(self._memory()) if layout is None and device.shares_host_memory else None
            size = max(self._capacity, 1) * (layout.dtype if layout else self.dtype).itemsize
            self._buffers[key] = borrowed or self._allocated(device.allocate, size)
        return self._buffers[key]

    def holds(self, buffer: Buffer) -> bool:
        return buffer in self._buffers.values()

    def before_reading(self, device: Device, layout: Layout) -> Buffer:
        """Bring the plan's buffer up to date."""
        buffer = self.buffer(device, layout)
        self._takers.add(_HOST if layout else device)
        if self.is_viewed:
            self._notice_writes()
        if self._current.get(buffer) != (device, layout):
            values = self._fetched()
            if layout:
                with np.errstate(over="ignore"):
                    device.upload_as(buffer, values.reshape(layout.shape).swapaxes(1, 2), layout.dtype)
            elif self.size and not device.shares_host_memory:
                device.upload(buffer, values)
                if self._came_as_bytes:
                    self._widener(device, buffer)  # so that the first run compiles it, and no later one
            if buffer in self._current:
                self._tell(self.readers)  # they expect another layout there
            self._current[buffer] = device, layout
            self._tell(self.writers)
        elif self.constant:
            self._tell(self.writers)  # this reader must hear of their next write
        return buffer

    def after_writing(
        self, device: Device, layout: Layout, buffer: Buffer, *, was_read: bool = False
    ) -> None:
        current: dict[Buffer | None, tuple[Device, Layout] | None] = {buffer: (device, layout)}
        if layout is None and device.shares_host_memory:
            current[_HOST] = None
        seen = self._last_seen if was_read and _HOST not in current else None
        if self.constant or current != self._current:
            self._current = current
            self._changed()
        if layout != self.layout:
            self.layout = layout
            self.outdate()
        is_dropped = self._owner() is None  # asked first, because it may be written and dropped any moment
        if seen is not None:
            self._take_unedited(np.frombuffer(seen, self.dtype))
        if is_dropped:
            self._owner = _no_owner
        else:
            self.read()

    def _take_unedited(self, seen: NDArray[Any]) -> None:
        """Download the values, except those that another thread has written through a view during the run."""
        fresh, memory = np.empty_like(seen), self._memory()[: self.size]
        self._download(fresh)
        is_unedited = memory.view(f"u{seen.itemsize}") == seen.view(f"u{seen.itemsize}")
        np.copyto(memory, fresh, where=is_unedited)
        if is_unedited.all():
            self._current[_HOST] = None
        else:
            self._changed_on_host()


class Watch:
    """`touched` gathers the variables that have told one of their lists of something, while this lives."""

    _keys = itertools.count()

    def __init__(self, lists: Iterable[dict[int, set[Variable]]]) -> None:
        self.touched: set[Variable] = set()
        key, lists = next(self._keys), list(lists)
        for watchers in lists:
            watchers[key] = self.touched
        weakref.finalize(self, _leave, key, lists).atexit = False

    def drain(self) -> list[Variable]:
        drained = [*self.touched]
        self.touched.clear()
        return drained


def _leave(key: int, lists: list[dict[int, set[Variable]]]) -> None:
    for watchers in lists:
        watchers.pop(key, None)
