"""Turning C into a shared library."""

import importlib.util
import os
import platform
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from functools import cache, cached_property, partial
from pathlib import Path

from demitasse import system
from demitasse.devices.cpu import host
from demitasse.devices.cpu.loading import in_temporary_folder, try_loading
from demitasse.devices.kernel import read_source
from demitasse.errors import CompileError, DeviceError

SYSTEM_HEADER = read_source("demitasse.devices.cpu", "system.h")  # every source starts with it

# The compiler's own libraries are not linked, which saves most of the time: the process has libc and libm.
_FLAGS = ("-O2", "-g0", "-fPIC", "-shared", "-nostdlib", "-fno-math-errno", "-ffp-contract=fast", "-pipe")
_MORE_FLAGS = ("-fno-stack-protector", "-fno-strict-aliasing", "-fomit-frame-pointer")
# Whatever a compiler writes goes with its folder. zig would otherwise need a home, and fill it.
_FOLDER_SETTINGS = ("TMPDIR", "ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR")


def zig_command(machine: str = host.MACHINE, target: str = sys.platform) -> list[str]:
    """Empty if the ziglang package is not installed."""
    package = importlib.util.find_spec("ziglang")
    program = package and package.origin and shutil.which("zig", path=Path(package.origin).parent)
    return [program, *system.toolchain(target).zig.format(machine).split()] if program else []


def _installed() -> list[list[str]]:
    own = next(filter(None, map(shutil.which, system.toolchain().compilers)), None)
    if commands := list(filter(None, [[own] if own else [], zig_command()])):
        return commands
    raise CompileError("no C compiler was found: install gcc or clang, or run: pip install ziglang")


def _run(command: Sequence[str], folder: Path) -> str:
    try:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | dict.fromkeys(_FOLDER_SETTINGS, str(folder)),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            creationflags=system.CHILD_FLAGS,
        )
    except OSError as error:
        raise CompileError(f"{command[0]} cannot be run: {error.strerror}") from None
    try:
        output = process.communicate()[0].decode(errors="replace").strip()
    except BaseException:
        process.communicate()  # killing a compiler would leave its own children running
        raise
    if process.returncode == -signal.SIGINT and signal.SIGINT not in system.survived_signals():
        raise DeviceError(f"{command[0]} was interrupted")  # no reason to start another compiler
    if process.returncode:
        raise CompileError(f"{command[0]} ended with {process.returncode}:\n{output}".strip(":\n"))
    return output


@cache
def _import_library(zig: str, name: str, functions: str) -> bytes:
    """What a linker for Windows needs to know of a DLL."""

    def make(folder: Path) -> bytes:
        (folder / "dll.def").write_bytes(f"LIBRARY {name}.dll\nEXPORTS\n{functions}\n".encode())
        machine = {"x86_64": "i386:x86-64", "aarch64": "arm64"}[host.MACHINE]
        _run([zig, "dlltool", "-m", machine, "-d", "dll.def", "-l", "dll.lib"], folder)
        return (folder / "dll.lib").read_bytes()

    return in_temporary_folder(make)


def _link_dll(zig: str, imports: Sequence[tuple[str, str]], folder: Path) -> None:
    """With no entry and no runtime of its own, and with every name exported, as on the other systems."""
    for name, functions in imports:
        (folder / f"{name}.lib").write_bytes(_import_library(zig, name, functions))
    options = ["-lldmingw", "-dll", "-noentry", "-nodefaultlib", "-export-all-symbols", "-out:kernel.so"]
    _run([zig, "lld-link", *options, "kernel.o", *(f"{name}.lib" for name, _ in imports)], folder)


def _compile(command: Sequence[str], source: str, toolchain: system.Toolchain, folder: Path) -> bytes:
    (folder / "kernel.c").write_bytes(source.encode())
    if toolchain.imports:
        _run([*command, "-c", "kernel.c", "-o", "kernel.o"], folder)
        _link_dll(command[0], toolchain.imports, folder)
    else:
        _run([*command, "kernel.c", "-o", "kernel.so"], folder)
    if not (folder / "kernel.so").exists():
        raise CompileError(f"{command[0]} wrote no library")
    return (folder / "kernel.so").read_bytes()


class Compiler:
    """The system's C compiler or, if there is none or it fails, the one in the ziglang package."""

    def __init__(
        self, flags: Sequence[str], command: Sequence[str] | None = None, target: str = sys.platform
    ) -> None:
        self._toolchain = system.toolchain(target)
        options = [*_FLAGS, *_MORE_FLAGS, *flags, *self._toolchain.libraries]
        self._commands = [[*start, *options] for start in ([command] if command else _installed())]
        program = os.stat(self.command[0])
        self.identity = f"{platform.machine()} {self.command} {program.st_size} {program.st_mtime}"

    @property
    def command(self) -> list[str]:
        """The one that is tried first."""
        return self._commands[0]

    def build(self, source: str) -> bytes:
        commands, failures = self._commands, []
        for index, command in enumerate(commands):
            try:
                binary = in_temporary_folder(partial(_compile, command, source, self._toolchain))
                if command is not commands[-1]:
                    try_loading(binary)  # it may be for another machine, or need a library that is missing
            except CompileError as error:
                failures.append(str(error))
            else:
                if failures:  # the fault was the compiler's, and not the source's
                    self._commands = commands[index:]
                return binary
        raise CompileError("\n".join(failures))

    @cached_property
    def description(self) -> str:
        """The program that does the work, which takes a trial to know, and its version."""
        try:
            self.build(f"{SYSTEM_HEADER}\nvoid nothing(void) {{}}\n")
            version = in_temporary_folder(partial(_run, [*self.command, "--version"]))
        except DeviceError as error:
            return f"none works: {' '.join(str(error).split())}"
        return f"{self.command[0]} ({''.join(version.splitlines()[:1])})"
