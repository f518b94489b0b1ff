"""What NVIDIA's compiler makes of the tuned GPU kernels. Needs no GPU.

    pip install ".[cuda]" nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm
    python benchmarks/gpu_assembly.py [--tools FOLDER] [--capability 90] [--precision bf16] [PATTERN]

For each distinct kernel of a few typical layers it prints the registers, the bytes of stack (anything but 0
is a spill) and of shared memory, and of the loop with the most multiplications: its instructions, the share
of those that multiply, and its global and shared loads, of which how many are 16 bytes wide.
"""

import argparse
import os
import re
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from demitasse.devices.base import GpuTraits, HopperTraits
from demitasse.devices.cuda import compiler_for, load_nvrtc
from demitasse.devices.cuda_like.compiler import translate
from demitasse.devices.precision import PRECISIONS
from demitasse.kernels import registry
from demitasse.selftest import step_checks, steps

H100 = GpuTraits(threads=1024, shared_bytes=48 * 1024, multiprocessors=132, dynamic_shared_bytes=227 * 1024)
MULTIPLIES = "FFMA|HMMA|[HI]GMMA"
LAYERS = {
    "3x3": partial(steps.convolution, (64, 128, 28, 28), 128, (3, 3), pad=1),
    "1x1": partial(steps.convolution, (64, 256, 14, 14), 1024, (1, 1)),
    "picture": partial(steps.convolution, (64, 3, 224, 224), 64, (7, 7), stride=2, pad=3),
    "depthwise": partial(steps.convolution, (64, 192, 28, 28), 192, (3, 3), pad=1, groups=192),
    "small": partial(steps.convolution, (1, 160, 10, 10), 176, (3, 3)),
    "one filter": partial(steps.convolution, (1, 48, 22, 22), 1, (7, 7)),
    "wide": partial(steps.convolution, (1, 1024, 18, 18), 2000, (3, 3)),
    "product": partial(steps.product, 4096, 4096, 4096),
    "pooling": partial(steps.pooling, (64, 64, 112, 112), (3, 3), 2),
}


def busiest_loop(assembly: str) -> list[str]:
    """The shortest loop of those with the most multiplications, or the whole kernel if no loop has any."""
    code = {int(at, 16): text for at, text in re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?);", assembly)}
    jumps = [(at, re.search(r"BRA.* 0x([0-9a-f]+)", text)) for at, text in code.items()]
    loops = [[code[at] for at in range(int(jump[1], 16), end + 1, 16)] for end, jump in jumps if jump]
    best = max(loops, key=lambda loop: (count(loop, MULTIPLIES), -len(loop)))
    return best if count(best, MULTIPLIES) else [text for text in code.values() if text != "NOP"]


def count(instructions: list[str], pattern: str) -> int:
    return sum(bool(re.search(pattern, text)) for text in instructions)


def report(binary: bytes, tools: str) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(binary)
        path = {"PATH": tools + os.pathsep + os.environ["PATH"]}
        text = subprocess.check_output(["cuobjdump", "-sass", "-res-usage", file.name], text=True, env=path)
    usage, loop = dict(re.findall(r"(REG|STACK|SHARED):(\d+)", text)), busiest_loop(text)
    loads = [f"{count(loop, rf'{kind}.*128 ')}/{count(loop, kind)}" for kind in (r"\bLDG\b", r"\bLDS\b")]
    share = count(loop, MULTIPLIES) / len(loop)
    figures = [usage["REG"], usage["STACK"], usage["SHARED"], len(loop), f"{share:.0%}", *loads]
    return "".join(f"{figure:>8}" for figure in figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that selects lines")
    parser.add_argument("--tools", default="", help="the folder of cuobjdump and nvdisasm, if not on PATH")
    parser.add_argument("--capability", type=int, default=90)
    parser.add_argument("--precision", choices=PRECISIONS, default="fp32")
    arguments = parser.parse_args()
    compiler, seen = compiler_for(load_nvrtc(), arguments.capability), set()
    traits = HopperTraits(**vars(H100)) if arguments.capability == 90 else H100
    headings = ("regs", "stack", "shared", "loop", "FMA", "global", "shared")
    print(" " * 76 + "".join(f"{heading:>8}" for heading in headings))
    for layer, build in LAYERS.items():
        for step in step_checks.lower(build(), traits, arguments.precision):
            for candidate in registry.candidates(step, traits):
                for kernel in (launch.kernel for launch in candidate.build()):
                    op = type(step.op).__name__.removeprefix("Convolution") or "Forward"
                    title = f"{layer}, {op}, {candidate.name}, {kernel.name.removeprefix('tuned_')}"
                    if kernel not in seen and re.search(arguments.pattern, title):
                        seen.add(kernel)
                        binary = compiler.build(kernel.name, translate(kernel))
                        print(f"{title:76}{report(binary, arguments.tools)}", flush=True)


if __name__ == "__main__":
    main()
