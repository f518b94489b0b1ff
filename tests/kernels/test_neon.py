"""NEON's inner loops keep their vectors in registers, under gcc and under clang."""

import re
import shutil
from dataclasses import replace

import pytest
from devices.drivers import require

from demitasse import ops
from demitasse.devices.base import CpuTraits
from demitasse.devices.cpu import host
from demitasse.devices.cpu.compiler import Compiler, zig_command
from demitasse.devices.cpu.device import CpuDevice
from demitasse.kernels import registry
from demitasse.selftest import step_checks, steps, suite

pytestmark = pytest.mark.slow

TRAITS = CpuTraits(host.NEON.lanes, host.NEON.registers, 1)
END_OF_BLOCK = re.compile(
    r"^(?:\S+:|\s+(?:b|b\.?(?:eq|ne|[lg][te]|h[is]|l[os]|c[cs]|mi|pl)|[ct]bn?z|blr|ret)\b).*$", re.MULTILINE
)
ARITHMETIC = re.compile(r"\b(?:fmla|fcmgt)\s+v")
# A block that stores results is an epilogue, which runs once for a tile.
RESULT = re.compile(r"\bst\w+\s+q\d.*\[x")
VECTOR_ON_STACK = re.compile(r"\b(?:ld|st)\w+\s+q\d.*\[sp\b")


def first_kernel(name, tensors):
    return next(kernel for kernel in suite.kernels(lambda: tensors[:1], TRAITS) if kernel.name == name)


def tile(width):
    """The sum is short, so the kernel has a tile of its own beside the library's."""
    return first_kernel("product", steps.convolution((1, 32, 12, 12), width * TRAITS.lanes, (1, 1)))


def few_weights(width):
    return first_kernel("few_weights", steps.convolution((1, 3, 24, 24), width * TRAITS.lanes, (3, 3), pad=1))


def sparse_tile(width):
    return first_kernel("sparse", steps.convolution((1, 512, 12, 12), width * TRAITS.lanes, (1, 1)))


def depthwise(size, stride):
    return first_kernel("slide", steps.convolution((1, 32, 12, 12), 32, (size, size), stride, groups=32))


def inverted_bottleneck():
    wide = ops.maximum(steps.convolution((1, 16, 56, 56), 96, (1, 1))[0], 0)
    second = steps.convolution(wide.shape, 96, (3, 3), pad=1, groups=96)[0]
    anchors = [step for tensor in (wide, second) for step in step_checks.lower([tensor], TRAITS) if step.op]
    return registry.fused_candidates(replace(anchors[1], producer=anchors[0]), TRAITS)[0].build()[-1].kernel


KERNELS = {
    "every tile of the library": lambda: tile(4).library,
    "tile of width 2": lambda: tile(2),
    "tile of width 3": lambda: tile(3),
    "tile of width 4": lambda: tile(4),
    "few weights of width 2": lambda: few_weights(2),
    "few weights of width 3": lambda: few_weights(3),
    "few weights of width 4": lambda: few_weights(4),
    "sparse tile of width 3": lambda: sparse_tile(3),
    "sparse tile of width 4": lambda: sparse_tile(4),
    "depthwise 3x3": lambda: depthwise(3, 1),
    "depthwise 3x3, strided": lambda: depthwise(3, 2),
    "depthwise 5x5": lambda: depthwise(5, 1),
    "depthwise 5x5, strided": lambda: depthwise(5, 2),
    "inverted_bottleneck": inverted_bottleneck,
    "max pooling": lambda: first_kernel("slide", steps.pooling((1, 32, 13, 13), (3, 3), 2)),
}


@pytest.fixture(params=["gcc", "clang"])
def spills(request):
    """From a source to its blocks of arithmetic that move a vector to or from the stack."""
    command = (
        [shutil.which("aarch64-linux-gnu-gcc")] if request.param == "gcc" else zig_command("aarch64", "linux")
    )
    require(all(command), "gcc for AArch64")
    compiler = Compiler([*host.NEON.flags, "-S"], command, "linux")

    def find(source):
        blocks = END_OF_BLOCK.split(compiler.build(source).decode())
        busy = [
            block for block in blocks if len(ARITHMETIC.findall(block)) >= 12 and not RESULT.search(block)
        ]
        assert busy
        return [block for block in busy if VECTOR_ON_STACK.search(block)]

    return find


@pytest.mark.parametrize("name", KERNELS)
def test_no_inner_loop_spills(name, spills):
    assert not spills(CpuDevice().translate(KERNELS[name]()))


def test_a_tile_that_is_too_tall_would_be_found(spills):
    source = CpuDevice().translate(tile(4))
    assert spills(re.sub(r"#define HEIGHT \d+", "#define HEIGHT 8", source))
