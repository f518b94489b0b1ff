"""All that differs between Linux, macOS and Windows. Its twin for C is devices/cpu/system.h."""

import contextlib
import ctypes
import functools
import math
import mmap
import os
import platform
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from io import FileIO
from pathlib import Path
from typing import NamedTuple, NoReturn

if sys.platform == "win32":
    import winreg

WINDOWS, MACOS = sys.platform == "win32", sys.platform == "darwin"

# Compilers and libraries

CUDA_DRIVER = "nvcuda.dll" if WINDOWS else "libcuda.so.1"
KEEPS_LOADED_FILES = WINDOWS  # whether a library cannot be deleted until its process ends


# What system.h and dialect.h declare, and what a compiler may turn that into.
_WINDOWS_IMPORTS = {
    "ucrtbase": "malloc free memcpy memmove memset "
    "expf exp2f logf log1pf powf tanhf erff sinf cosf sqrtf floorf ceilf fmodf ldexp",
    "kernel32": "CreateThread SwitchToThread "
    "InitializeSRWLock AcquireSRWLockExclusive ReleaseSRWLockExclusive "
    "InitializeConditionVariable SleepConditionVariableSRW WakeAllConditionVariable",
    "ntdll": "__chkstk",
}


class Toolchain(NamedTuple):
    compilers: tuple[str, ...]  # the system's own, the most wanted first
    zig: str  # its arguments. They name the system, so that zig relies on nothing that is installed.
    libraries: tuple[str, ...] = ()  # Linux finds the C library's functions at load time
    imports: tuple[tuple[str, str], ...] = ()  # DLLs and their functions. With any, linking is a step apart.


def toolchain(target: str = sys.platform) -> Toolchain:
    if target == "win32":  # gcc misaligns vectors on the stack there, and Microsoft's C has no vectors
        zig = "clang --target={}-windows-gnu -Qunused-arguments"
        return Toolchain((), zig, imports=tuple(_WINDOWS_IMPORTS.items()))
    # zig builds for this very processor unless told otherwise, which would defeat an ISA cap.
    if target == "darwin":
        return Toolchain(("cc", "clang"), "cc -target {}-macos.11.0 -mcpu=baseline", ("-lSystem",))
    return Toolchain(("cc", "gcc", "clang"), "cc -target {}-linux-gnu -mcpu=baseline")


def load_ahead(path: Path) -> None:
    """Load a large library while other threads run. `ctypes.CDLL` would hold the GIL meanwhile."""
    if not WINDOWS:  # where it does not
        ctypes.CDLL(None).dlopen(os.fsencode(path), os.RTLD_NOW)


def unload(library: ctypes.CDLL) -> None:
    close = ctypes.CDLL("kernel32").FreeLibrary if WINDOWS else ctypes.CDLL(None).dlclose
    close(ctypes.c_void_p(library._handle))


# The machine


def _text(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _container_limit(*places: str) -> list[int]:
    """From the files that either version of Linux's control groups has. Empty if there is no limit."""
    words = " ".join(_text(f"/sys/fs/cgroup/{place}") for place in places).split()
    return list(map(int, words)) if all(map(str.isdecimal, words)) else []


def cores() -> list[int]:
    """Those that this process may run on."""
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def core_count() -> int:
    """How many cores this process can keep busy, given its container's quota."""
    quota = _container_limit("cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return min(len(cores()), math.ceil(quota[0] / quota[1])) if len(quota) == 2 else len(cores())


@functools.cache
def memory_bytes() -> int:
    """The machine's memory, or its container's if that is less."""
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX: its own size, and then the total
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *_container_limit("memory.max", "memory/memory.limit_in_bytes")])


def processor_fact(field: str) -> str:
    """What Linux's /proc/cpuinfo says of the first core. Elsewhere, nothing."""
    try:
        with open("/proc/cpuinfo", encoding="utf-8", errors="replace") as lines:
            return next(line for line in lines if line.startswith(field)).partition(":")[2].strip()
    except (OSError, StopIteration):
        return ""


def processor_name() -> str:
    if sys.platform == "win32":
        place = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
        with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, place) as key:
            return winreg.QueryValueEx(key, "ProcessorNameString")[0].strip()
    if MACOS:
        name, size = ctypes.create_string_buffer(256), ctypes.c_size_t(256)
        ctypes.CDLL(None).sysctlbyname(b"machdep.cpu.brand_string", name, ctypes.byref(size), None, None)
        return name.value.decode(errors="replace") or platform.machine()
    return processor_fact("model name") or platform.machine()


def zeroed_pages(size: int) -> mmap.mmap:
    """Memory that goes back to the system when it is dropped, and that a fork's child does not share."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size)
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):  # only Linux has them, and only if so configured
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


# Files

# Windows cannot replace a file that is mapped, and users save over what they loaded. No message is this big.
SMALLEST_MAPPED_FILE = 1 << 31 if WINDOWS else 1

# What goes into a file or a pipe. Windows would use a code page that lacks most of the world's letters.
OUTPUT_ENCODING = "utf-8" if WINDOWS else None

_seeking = threading.Lock()


def read_at(file: FileIO, size: int, offset: int) -> bytes:
    """Threads, and the children of a fork, may share the file."""
    if sys.platform == "win32":
        with _seeking:
            file.seek(offset)
            return file.read(size)
    return os.pread(file.fileno(), size, offset)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of files, is on the disk."""
    if WINDOWS and path.is_dir():
        return  # it has no such call
    descriptor = os.open(path, os.O_RDWR if WINDOWS else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_private(status: os.stat_result) -> bool:
    """Whether only this user can write to a file. Windows does not tell, but a user's folders are so."""
    if sys.platform == "win32":
        return True
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


# Processes and signals

# Ctrl-Break is the only signal besides Ctrl-C that Windows sends. Closing the console sends it too.
HANGUP: signal.Signals = getattr(signal, "SIGBREAK" if WINDOWS else "SIGHUP")
USER_SIGNALS: list[signal.Signals] = [getattr(signal, f"SIGUSR{n}") for n in (1, 2) if not WINDOWS]


def at_fork(**hooks: Callable[[], object]) -> None:
    """As os.register_at_fork. Windows never forks."""
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


def command_line(words: list[str]) -> str:
    """As a user would type them into this system's shell."""
    return subprocess.list2cmdline(words) if WINDOWS else shlex.join(words)


def lower_thread_priority() -> None:
    """For good, and for the threads and programs that this thread starts. Only Linux has that."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.nice(10)  # any lower, and on a busy machine the end of the process would wait for long


def become(command: list[str]) -> NoReturn:
    """Give way to another program, which then gets the signals and decides the exit status."""
    if WINDOWS:
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)


def signal_main_thread(number: int) -> None:
    """From another thread. It ends a sleep or a wait there."""
    if sys.platform == "win32":
        signal.raise_signal(number)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, number)


def survived_signals() -> set[signal.Signals]:
    """The signals that people and schedulers send, less those that would end what this process is doing."""
    ending = signal.SIG_DFL, signal.default_int_handler
    sent = signal.SIGINT, signal.SIGTERM, HANGUP, *USER_SIGNALS
    return {number for number in sent if signal.getsignal(number) not in ending}


@contextlib.contextmanager
def sheltering_children() -> Iterator[None]:
    """Programs that this thread starts in the block survive the signals that this process survives.

    A terminal signals the whole process group, and Slurm every process of a job. Children inherit the mask.
    """
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, survived_signals())
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


# Windows shelters a child by giving it a console of its own, unseen, which the user's keys do not reach.
CHILD_FLAGS: int = getattr(subprocess, "CREATE_NO_WINDOW", 0)
