"""Which launches need to run only once, and where the values between launches live."""

import bisect
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from demitasse.devices.base import CpuTraits, Device
from demitasse.devices.kernel import Buffer, Call
from demitasse.kernels.step import Launch
from demitasse.kernels.view import VirtualBuffer

# Two buffers in the same memory put their launches in order. So where launches could overlap, buffers share
# only within their class, and memory rests for some launches. A launch on large ones fills the device anyway.
_CLASS_BYTES, _RESTS = (1 << 18, 1 << 25), (64, 12, 0)
# A CPU thread writes the same fraction of every buffer. In memory that held one of another size, it would
# have to take that memory from the caches of other cores. Larger buffers than this have left the caches.
_CACHED_BYTES, _CLASSES_IN_AN_OCTAVE = 1 << 23, 3


def split_launches(
    launches: Sequence[Launch], constant_buffers: Collection[VirtualBuffer], bound: Collection[VirtualBuffer]
) -> tuple[list[Launch], list[Launch]]:
    """The preparation, whose results change only when the constant buffers do, and the rest."""
    changing = {buffer for buffer in bound if buffer not in constant_buffers}
    numbers = set(range(len(launches)))
    while True:  # a buffer with several writers can be found to change after its first writer was passed
        before = len(numbers)
        for number in sorted(numbers):
            if not changing.isdisjoint(launches[number].buffers):
                changing.update(launches[number].writes)
                numbers.remove(number)
        if len(numbers) == before:
            rest = [launch for number, launch in enumerate(launches) if number not in numbers]
            return [launches[number] for number in sorted(numbers)], rest


def _class_and_rest(buffer: VirtualBuffer, device: Device) -> tuple[int, int]:
    """Which buffers this one may share memory with, and for how many launches that memory then rests."""
    if device.overlaps_calls:
        kind = bisect.bisect_left(_CLASS_BYTES, buffer.bytes)
        return kind, _RESTS[kind]
    if (
        isinstance(device.traits, CpuTraits)
        and device.traits.threads > 1
        and 0 < buffer.bytes < _CACHED_BYTES
    ):
        return round(_CLASSES_IN_AN_OCTAVE * math.log2(buffer.bytes)), 0
    return 0, 0


def assign_memory(
    device: Device,
    launches: Sequence[Launch],
    placed: Collection[VirtualBuffer],
    block: Callable[[int], Buffer] | None = None,
) -> dict[VirtualBuffer, Buffer]:
    """Memory for the buffers that are not placed yet. Buffers that are never needed together share theirs."""
    last_use = {buffer: number for number, launch in enumerate(launches) for buffer in launch.buffers}
    unshared: dict[VirtualBuffer, Buffer] = {}
    sizes: list[int] = []  # of the shared blocks, which grow until all buffers are dealt with
    shares: dict[VirtualBuffer, int] = {}
    free: dict[int, list[tuple[int, int]]] = defaultdict(list)
    released = defaultdict(list)
    for number, launch in enumerate(launches):
        for buffer in launch.buffers:
            if buffer in placed or buffer in unshared or buffer in shares:
                continue
            if buffer.contents is not None:
                unshared[buffer] = own_memory(device, buffer)
                continue
            kind, rest = _class_and_rest(buffer, device)
            if not (own := free[kind]):
                own.append((0, len(sizes)))
                sizes.append(0)
            _, share = own.pop(min(bisect.bisect_left(own, (buffer.bytes, 0)), len(own) - 1))
            shares[buffer], sizes[share] = share, max(sizes[share], buffer.bytes)
            released[last_use[buffer] + rest].append((own, share))
        for own, share in released.pop(number, ()):
            bisect.insort(own, (sizes[share], share))
    shared = [(block or device.allocate)(max(size, 1)) for size in sizes]
    return unshared | {buffer: shared[share] for buffer, share in shares.items()}


def take_block(blocks: list[Buffer], least: int, most: float = math.inf) -> Buffer | None:
    """Take the smallest that has so many bytes out of the list."""
    fitting = [block for block in blocks if least <= block.size <= most]
    if found := min(fitting, key=lambda block: block.size, default=None):
        blocks.remove(found)
    return found


def own_memory(device: Device, buffer: VirtualBuffer) -> Buffer:
    memory = device.allocate(max(buffer.bytes, 1))
    if buffer.contents is not None and buffer.size:
        device.upload(memory, buffer.contents)
    return memory


def bind(launches: Sequence[Launch], memory: dict[VirtualBuffer, Buffer]) -> list[Call]:
    return [
        Call(
            launch.kernel,
            tuple([memory[buffer] for buffer in launch.buffers]),
            launch.scalars,
            launch.tasks,
            launch.scratch,
            launch.buffers,
        )
        for launch in launches
        if launch.tasks
    ]
