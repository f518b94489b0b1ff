"""Links the CPU's kernels and its thread pool for macOS, with the options that a Mac would use.

    link_for_macos.py PATH_OF_APPLES_LINKER [all]

One kernel of each family is linked, or with `all` each one of the selftest, for every instruction set.
"""

import os
import re
import struct
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from demitasse.devices.base import CpuTraits
from demitasse.devices.cpu import host
from demitasse.devices.cpu.compiler import Compiler, zig_command
from demitasse.devices.cpu.device import POOL_SOURCE, CpuDevice
from demitasse.selftest import steps, suite

CPU_TYPES = {"aarch64": 0x100000C, "x86_64": 0x1000007}
MAGIC, DYLIB = 0xFEEDFACF, 6
SYMBOLS, LOADED_LIBRARY, SIGNATURE = 0x2, 0xC, 0x1D  # load commands
DEFINED_AND_EXTERNAL = 0xF


def check(binary, machine, name):
    """What dlopen and dlsym need of a Mach-O file."""
    magic, cpu_type, _, file_type, count = struct.unpack_from("<5I", binary)
    assert (magic, cpu_type, file_type) == (MAGIC, CPU_TYPES[machine], DYLIB), name
    commands, start = {}, 32
    for _ in range(count):
        kind, size = struct.unpack_from("<2I", binary, start)
        commands[kind], start = binary[start + 8 : start + size], start + size
    assert b"/usr/lib/libSystem.B.dylib" in commands[LOADED_LIBRARY], name
    assert SIGNATURE in commands or machine == "x86_64", name
    table, symbols, texts, _ = struct.unpack("<4I", commands[SYMBOLS])
    entries = struct.iter_unpack("<IB11x", binary[table : table + 16 * symbols])
    exported = [
        binary[texts + at :].split(b"\0", 1)[0] for at, kind in entries if kind == DEFINED_AND_EXTERNAL
    ]
    assert f"_{name}".encode() in exported, name


def sources(instructions, every):
    """Each source, and the name that is looked up in it."""
    traits = CpuTraits(instructions.lanes, instructions.registers, 4)
    kernels = [kernel for build in steps.CASES.values() for kernel in suite.kernels(build, traits)]
    parts = [part for kernel in kernels for part in (kernel, kernel.library) if part]
    chosen = {part if every else part.name: part for part in parts}
    translate = CpuDevice().translate
    return {translate(kernel): kernel.name for kernel in chosen.values()} | {POOL_SOURCE: "pool_run"}


def apples_tools(machine, linker, sdk):
    """Clang's own driver, as Apple's cc is, with Apple's linker. The SDK is zig's list of libSystem."""
    zig = zig_command()[0]
    stub = Path(sdk, "usr/lib/libSystem.tbd")
    stub.parent.mkdir(parents=True, exist_ok=True)
    listing = Path(zig).parent.joinpath("lib/libc/darwin/libSystem.tbd").read_bytes()
    stub.write_bytes(re.sub(rb"arm64e\.\w+", b"arm64e", listing))  # processors newer than this linker
    target = f"--target={machine.replace('aarch64', 'arm64')}-apple-macos11"
    return [zig, "clang", target, "-isysroot", sdk, f"--ld-path={linker}", "-mlinker-version=900"]


def main(linker, every=None):
    x86 = [instructions for instructions in host.X86 if every or instructions.name == "avx2"]
    with tempfile.TemporaryDirectory() as sdk, ThreadPoolExecutor(os.cpu_count()) as threads:
        for machine, instructions in [("aarch64", host.NEON), *(("x86_64", item) for item in x86)]:
            names = sources(instructions, every)
            tools = {"ld64": apples_tools(machine, linker, sdk), "zig": zig_command(machine, "darwin")}
            for tool, command in tools.items():
                compiler = Compiler(instructions.flags, command, "darwin")
                for binary, name in zip(threads.map(compiler.build, names), names.values()):
                    check(binary, machine, name)
                print(f"macOS, {instructions.name}, {tool}: {len(names)} libraries link", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
