"""What a device is asked to compile and run."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.resources import files
from typing import Any, NamedTuple, Protocol

from demitasse.errors import UnsupportedError


class Parameter(NamedTuple):
    name: str
    type: str  # "float", "int", or for arrays also "unsigned char" and the types of cuda_like/sixteen_bit.h
    writable: bool = False


class TensorMap(NamedTuple):
    """A parameter that describes an array to the copy engine of NVIDIA's cards.

    What varies is among the kernel's scalars, in elements and from the innermost axis on: NAME_offset,
    NAME_sizes_0, ..., and for all axes but the innermost NAME_strides_0, ... For im2col, the axes of an image
    also have `lower`, `upper` and `steps`.
    """

    name: str
    array: str
    type: str  # the array's, or "tf32"
    rank: int
    box: tuple[int, ...]  # what one copy takes: a size on each axis, or for im2col channels and pixels
    is_im2col: bool = False


class StreamCall(NamedTuple):
    run: Callable[..., None]  # takes a stream, the addresses of the arrays, and that of the workspace
    workspace_bytes: int


class NativeCall(NamedTuple):
    """A compiled kernel that takes the address of `context` after the routine's own arrays."""

    function: int
    context: Any  # a ctypes structure
    scratch: int


class Routine(Protocol):
    """A call into a vendor's library. Equal ones are prepared once."""

    def prepare(self, device: Any) -> StreamCall | NativeCall:
        """The first is for CUDA, and the second for the CPU. May raise UnsupportedError."""


@dataclass(frozen=True)
class Kernel:
    """C source in which `ENTRY { ... }` is the function to run. The device supplies its signature.

    On a CPU the function runs once for each `task`, and may use that thread's `scratch`. Its first
    float is zero, unless the thread's last task was of the same call: then it holds what that task left.
    On a GPU the function runs in blocks of `threads`, numbered by BLOCK_INDEX, with THREAD_INDEX counting
    inside a block. A driver may allow one kernel fewer threads than the device has. A source that names its
    `fewest_threads` is then built again with HALVINGS defined, and each of its blocks runs as 2 ** HALVINGS
    neighbouring ones, which share its threads out. The arguments stay as they are.

    On a CPU, kernels can share code that is slow to compile. A library is a kernel with no ENTRY that
    defines a table of functions under its own name. Its users find that table at the address `library`.

    A kernel with a `routine` has no source.
    """

    name: str
    source: str
    arrays: tuple[Parameter, ...]
    scalars: tuple[Parameter, ...]
    threads: int = 1
    library: "Kernel | None" = None
    shared_bytes: int = 0  # of dynamic shared memory, which only kernels for tensor cores use
    routine: Routine | None = None
    fewest_threads: int | None = None
    halvings: int = 0
    tensor_maps: tuple[TensorMap, ...] = ()
    residents: int = 0  # if known, the blocks that will share the registers of a multiprocessor

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """A plan looks up one kernel for many launches."""
        return hash((self.name, self.source, self.arrays, self.routine))

    @cached_property
    def declarations(self) -> list[str]:
        arrays = [
            f"GLOBAL {'' if array.writable else 'const '}{array.type} *{array.name}" for array in self.arrays
        ]
        return arrays + [f"{scalar.type} {scalar.name}" for scalar in self.scalars]

    def within(self, limit: int) -> "Kernel":
        """The same work in blocks of at most `limit` threads."""
        halvings = ((self.threads - 1) // max(limit, 1)).bit_length()
        fewest = self.fewest_threads or self.threads
        if self.threads >> halvings < fewest:
            raise UnsupportedError(f"it needs blocks of {fewest} threads, and the driver allows {limit}")
        return replace(self, threads=self.threads >> halvings, halvings=self.halvings + halvings)


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory on a device. It is freed when `owner` is no longer referred to."""

    size: int  # in bytes
    handle: Any  # what the device passes to a kernel: an address, or its library's object
    owner: Any = None


class Call(NamedTuple):
    kernel: Kernel
    buffers: tuple[Buffer, ...]
    scalars: tuple[float, ...]
    tasks: int  # on a GPU, blocks
    scratch: int = 0  # floats for each CPU thread
    # What each buffer holds. Calls that only write one value write different parts of it.
    values: tuple[Hashable, ...] = ()


def read_source(package: str, name: str) -> str:
    return files(package).joinpath(name).read_text(encoding="utf-8")
