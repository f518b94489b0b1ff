"""The interface that every back end implements."""

import contextlib
import hashlib
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demitasse import system
from demitasse.devices import bundles, cache, copying
from demitasse.devices.kernel import Buffer, Call, Kernel
from demitasse.devices.precision import Precision
from demitasse.devices.workers import Workers
from demitasse.errors import CompileError, DeviceError, FileError

Replay = Callable[[], None]


@dataclass(frozen=True)
class CpuTraits:
    """What CPU kernels are sized by."""

    lanes: int  # floats in a vector register
    registers: int
    threads: int
    precisions: tuple[Precision, ...] = ("fp32",)
    libraries: tuple[str, ...] = ()  # the vendor's that may be used
    byte_products: tuple[str, ...] = ()  # the instructions that add up products of bytes
    has_bfloat_tiles: bool = False  # AMX's


@dataclass(frozen=True)
class GpuTraits:
    """What GPU kernels are sized by."""

    threads: int  # the most in one block
    shared_bytes: int
    multiprocessors: int
    precisions: tuple[Precision, ...] = ("fp32",)
    libraries: tuple[str, ...] = ()  # the vendor's that may be used
    dynamic_shared_bytes: int = 0  # the most for a block of a kernel for tensor cores


@dataclass(frozen=True)
class HopperTraits(GpuTraits):
    """Those of NVIDIA's compute capability 9.0, which has kernels of its own."""


Traits = CpuTraits | GpuTraits


class _Binary(NamedTuple):
    contents: bytes
    seconds: float
    cached: bool
    member: bundles.Member | None = None


def _dump_folder() -> str | None:
    return os.environ.get("DEMITASSE_JIT_DUMP")


class Device(ABC):
    """Work runs in the order in which it is given. Only `download` and `synchronize` wait for it.

    Any thread may call any method at any time. Two threads' work may overlap if it shares no buffer.
    """

    name: str  # such as "cpu" or "cuda:0"
    description: str  # the hardware's own name
    traits: Traits
    identity: str  # hardware, compiler and options: all that cached binaries and timings depend on
    shares_host_memory = False  # whether `borrow` works
    overlaps_calls = False  # whether a replay runs calls side by side if they share no buffer
    source_suffix, binary_suffix = ".c", ".so"  # of the files that DEMITASSE_JIT_DUMP saves
    # Where other libraries can share memory: DLPack's device type and ordinal, and this thread's stream.
    dlpack: tuple[int, int] | None = None
    stream: int | None = None
    timing_kernels: tuple[Kernel, ...] = ()  # those that `time` compiles
    # If kernels may be built in bundles: how many builds can run at once, and how every source starts.
    bundle_compilers, prelude = 0, ""

    def __init__(self) -> None:
        self._programs: dict[Kernel, Any] = {}  # if threads race to load one, all use the first
        self._building: dict[Kernel, threading.Lock] = {}
        system.at_fork(after_in_child=self._building.clear)

    @abstractmethod
    def allocate(self, size: int) -> Buffer:
        """`size` bytes, with any contents."""

    def borrow(self, array: NDArray[Any]) -> Buffer | None:
        """A buffer over the array's own memory, if this device works in host memory."""
        return None

    @abstractmethod
    def upload(self, buffer: Buffer, array: NDArray[Any]) -> None:
        """Copy a contiguous array to the start of a buffer. The array may be reused at once."""

    def upload_as(self, buffer: Buffer, array: NDArray[Any], dtype: np.dtype) -> None:
        """Likewise for an array of any strides and type. The buffer gets its values row-major, as `dtype`."""
        self.upload(buffer, copying.contiguous(array, dtype))

    def copy_on_host(self, target: NDArray[Any], source: NDArray[Any]) -> None:
        """As `target[...] = source`, for an array of the same shape that the device will read in place."""
        copying.copy(target, source)

    @abstractmethod
    def download(self, buffer: Buffer, array: NDArray[Any]) -> None:
        """Fill a contiguous array from the start of a buffer."""

    @abstractmethod
    def translate(self, kernel: Kernel) -> str:
        """The kernel as a whole source file in this device's dialect."""

    @abstractmethod
    def build(self, kernel: Kernel, source: str) -> bytes:
        """Compile to a binary, or raise CompileError with the log. Called from several threads at once."""

    @abstractmethod
    def load(self, kernel: Kernel, binary: bytes) -> Any:
        """Make a binary ready to launch. `program` hands the result back."""

    def load_member(self, kernel: Kernel, binary: bytes, member: bundles.Member) -> Any:
        """Likewise from the binary of a bundle."""
        raise NotImplementedError

    @abstractmethod
    def record(self, calls: Sequence[Call]) -> Replay:
        """A function that runs these calls in order, as often as wanted, and keeps their buffers alive."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for the work that this thread has given."""

    def properties(self) -> dict[str, str]:
        """Facts for `device_query` and for bug reports."""
        return {"Name": self.description}

    def require(self, precision: Precision) -> None:
        if precision not in self.traits.precisions:
            raise DeviceError(
                f"{self.name} ({self.description}) cannot compute in {precision}, "
                f"only in {', '.join(self.traits.precisions)}"
            )

    def may_turn_down(self, kernel: Kernel) -> bool:
        """Whether only compiling tells if this sound kernel can run here."""
        return kernel.routine is not None

    def warm(self, replay: Replay) -> None:  # noqa: B027
        """Do now what would slow down a recording's first runs."""

    def time(self, replay: Replay) -> float:
        """The seconds that one replay takes."""
        self.synchronize()
        start = time.perf_counter()
        replay()
        self.synchronize()
        return time.perf_counter() - start

    @property
    def builds_in_turn(self) -> bool:
        return self.bundle_compilers == 1

    def missing(self, kernels: Iterable[Kernel]) -> list[Kernel]:
        """Those that are not ready, each after its library."""
        needed = dict.fromkeys(item for kernel in kernels for item in (kernel.library, kernel) if item)
        return [kernel for kernel in needed if kernel not in self._programs]

    def compile(self, kernels: Iterable[Kernel]) -> dict[Kernel, CompileError]:
        """Make kernels ready, in parallel and through the disk cache. Returns those that failed."""
        new, failures = self.missing(kernels), {}
        groups = bundles.grouped([kernel for kernel in new if not kernel.routine], self.bundle_compilers)
        group_of = {kernel: group for group in groups for kernel in group}
        built: dict[Kernel, _Binary | CompileError] = {}
        with Workers(self._binaries, groups) as binaries:
            for kernel in new:
                try:
                    if kernel.routine:
                        self._programs.setdefault(kernel, kernel.routine.prepare(self))
                        continue
                    if kernel not in built:
                        built |= binaries.result(group_of[kernel])
                    if isinstance(binary := built[kernel], CompileError):
                        raise type(binary)(str(binary))  # if kept, it forms a cycle with its traceback
                    self._install(kernel, binary)
                except CompileError as error:
                    failures[kernel] = type(error)(
                        f"{self.name} ({self.description}) could not build the kernel {kernel.name}: {error}"
                    )
        return failures

    def program(self, kernel: Kernel) -> Any:
        if kernel not in self._programs:
            failures = self.compile([kernel])
            if failures:
                raise failures.pop(next(iter(failures)))  # if kept, it forms a cycle with its traceback
        return self._programs[kernel]

    def _binaries(self, kernels: Sequence[Kernel]) -> dict[Kernel, _Binary | CompileError]:
        sources = {kernel: self.translate(kernel) for kernel in kernels}
        for kernel, source in sources.items():
            self._dump(kernel, source, self.source_suffix, source.encode())
        found: dict[Kernel, _Binary | CompileError] = {}
        with contextlib.ExitStack() as held:
            # Of threads that need the same kernel, one builds it and the others find it in the cache.
            for lock in sorted(
                (self._building.setdefault(item, threading.Lock()) for item in kernels), key=id
            ):
                held.enter_context(lock)
            found |= {kernel: own for kernel in kernels if (own := self._cached(kernel, sources[kernel]))}
            lacking = {kernel: source for kernel, source in sources.items() if kernel not in found}
            if len(lacking) > 1 and not _dump_folder():
                with contextlib.suppress(CompileError):  # one by one, each will give its own log
                    return found | self._bundled(lacking)
            for kernel, source in lacking.items():
                try:
                    found[kernel] = self._built_alone(kernel, source)
                except CompileError as error:
                    found[kernel] = type(error)(str(error))
        return found

    def _cached(self, kernel: Kernel, source: str) -> _Binary | None:
        start, contents = time.perf_counter(), cache.read((self.identity, source))
        if member := bundles.Member.parse(contents or b""):
            contents = cache.read((self.identity, member.bundle.name))
        if not contents:
            return None
        self._dump(kernel, source, self.binary_suffix, contents)
        return _Binary(contents, time.perf_counter() - start, True, member)

    def _built_alone(self, kernel: Kernel, source: str) -> _Binary:
        start = time.perf_counter()
        contents = cache.rebuilt(kernel.name, (self.identity, source), lambda: self.build(kernel, source))
        self._dump(kernel, source, self.binary_suffix, contents)
        return _Binary(contents, time.perf_counter() - start, False)

    def _bundled(self, sources: dict[Kernel, str]) -> dict[Kernel, _Binary]:
        start = time.perf_counter()
        whole, members = bundles.joined(self.prelude, sources)
        bundle = next(iter(members.values())).bundle
        contents = cache.rebuilt(bundle.name, (self.identity, bundle.name), lambda: self.build(bundle, whole))
        for kernel, member in members.items():
            cache.write((self.identity, sources[kernel]), bytes(member))
        seconds = (time.perf_counter() - start) / len(members)
        return {kernel: _Binary(contents, seconds, False, member) for kernel, member in members.items()}

    def _install(self, kernel: Kernel, binary: _Binary) -> None:
        start, (contents, _, _, member) = time.perf_counter(), binary
        try:
            program = self.load_member(kernel, contents, member) if member else self.load(kernel, contents)
            self._programs.setdefault(kernel, program)
        except CompileError:
            if not binary.cached and not member:
                raise
            # A driver can change under the same version, and then refuse its own old binaries.
            return self._install(kernel, self._built_alone(kernel, self.translate(kernel)))
        for observer in compile_observers:
            observer(self, kernel, binary.seconds + time.perf_counter() - start, binary.cached)

    def _dump(self, kernel: Kernel, source: str, suffix: str, contents: bytes) -> None:
        folder = _dump_folder()
        if not folder:
            return
        variant = hashlib.sha256((self.identity + source).encode()).hexdigest()[:8]
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
            Path(folder, f"{kernel.name}.{self.name.partition(':')[0]}.{variant}{suffix}").write_bytes(
                contents
            )
        except OSError as error:
            raise FileError(f"DEMITASSE_JIT_DUMP names a folder that cannot be written: {error}") from None


# Each is told of every kernel that becomes ready: the seconds that took, and whether the cache had it.
compile_observers: list[Callable[[Device, Kernel, float, bool], None]] = []
