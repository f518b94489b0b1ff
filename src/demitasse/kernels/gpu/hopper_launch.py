"""Launching hopper.c."""

import math
from dataclasses import replace
from typing import Literal, NamedTuple

from demitasse.devices.base import GpuTraits
from demitasse.kernels.gpu import hopper_maps
from demitasse.kernels.gpu.hopper_epilogue import StagedEpilogue
from demitasse.kernels.gpu.hopper_tiles import MOST_STAGES, HopperTiling, Work, schedule, shared_bytes
from demitasse.kernels.gpu.template import Divisor, Prelude, Template, arrays, given
from demitasse.kernels.step import Launch
from demitasse.kernels.view import StridedView, divide_up
from demitasse.ops import free
from demitasse.ops.tensor import Shape
from demitasse.ops.window import Window

_HOPPER = Template("hopper", "hopper.h", "hopper_sums.h")
_LARGEST_PREFETCH = 1 << 23  # bytes
# By the name of the left operand's type: K and the types, as the instruction spells them.
_INSTRUCTIONS = {
    "bfloat16": "k16.f32.bf16.bf16",
    "float16": "k16.f32.f16.f16",
    "float32": "k8.f32.tf32.tf32",
    "uint8": "k32.s32.u8.s8",
}


class Factor(NamedTuple):
    """An operand. Its view is (MN, taps, K) along K, (K, taps, MN) across it, or images with channels last.

    On the left, the windows of images are M, and on the right they are K.
    """

    kind: Literal["ALONG_K", "ACROSS_K", "WINDOWS"]
    view: StridedView
    window: Window = hopper_maps.PIXEL
    outputs: Shape = (1, 1)  # positions of the window

    def mapped(self, name: str, mn: int, k: int, *, is_across: bool) -> Prelude:
        element = "tf32" if self.view.buffer.dtype.itemsize == 4 else ""
        outer, inner = (k, 64) if is_across else (mn, k)
        if self.kind == "WINDOWS":
            return hopper_maps.im2col(name, self.view, self.window, self.outputs, (outer, inner), element)
        return hopper_maps.tiled(name, self.view, (outer, 1, inner), element)

    def axis(self, axis: int) -> tuple[object, ...]:
        """The struct WindowAxis."""
        window = self.window
        divisors = Divisor.of(self.outputs[axis]), Divisor.of(window.size[axis])
        return *divisors, window.stride[axis], window.pad[axis], window.dilation[axis]


def _instruction(left: Factor, right: Factor, columns: int) -> str:
    """The macro that adds 32 bytes of K to 64 rows of sums, or with `adds` at zero starts them."""
    dtype, count = left.view.buffer.dtype, columns // 2
    transposes = f", {int(left.kind == 'ACROSS_K')}, {int(right.kind != 'ALONG_K')}"
    options = {1: "", 2: f", 1, 1{transposes}", 4: ", 1, 1"}[dtype.itemsize]
    element, register = ("int", "r") if dtype.itemsize == 1 else ("float", "f")
    places = ", ".join(f"%{index}" for index in range(count))
    sums = ", ".join(f'"+{register}"((sums)[{index}])' for index in range(count))
    text = f"m64n{columns}{_INSTRUCTIONS[dtype.name]} {{{places}}}, %{count}, %{count + 1}, p{options}"
    call = f'WARPGROUP_PRODUCT("{text}", "%{count + 2}", sums, left, right, adds, {sums})'
    return f"typedef {element} Sum;\n#define MULTIPLY(sums, left, right, adds) {call}\n"


@free.guessed
def _goes_backwards(inputs: int, outputs: int) -> int:
    """The end of a large input is what its writer has left in the cache."""
    return int(inputs > outputs)


def multiply(
    left: Factor, right: Factor, epilogue: StagedEpilogue, work: Work, tiling: HopperTiling, traits: GpuTraits
) -> Launch:
    tile, plan = tiling.tile, schedule(work, tiling, traits)
    assert plan.stages >= 2, "a stage is given back only once the next is in use"
    k, sliding = work.strip // left.view.buffer.dtype.itemsize, right if right.kind == "WINDOWS" else left
    tap_turns = divide_up(right.view.shape[-1], 64) if sliding is right else work.turns // left.window.taps
    # Weights are needed by all blocks, and are seldom in the cache.
    is_shared = left.kind != "ACROSS_K" and right.view.buffer.bytes <= _LARGEST_PREFETCH
    prefetched = right.view.buffer.bytes // 16 * 16 if is_shared else 0
    prelude = (
        arrays({"left_values": left.view.buffer, "right_values": right.view.buffer})
        | left.mapped("left", tile.rows, k, is_across=left.kind == "ACROSS_K")
        | right.mapped("right", tile.columns, k, is_across=right.kind != "ALONG_K")
        | given(
            rows=work.rows,
            columns=work.columns,
            row_tiles=divide_up(work.rows, tile.rows),
            tile_step=plan.tile_step,
            column_tiles=Divisor.of(divide_up(work.columns, tile.columns)),
            splits=Divisor.of(tiling.split_k),
            split_turns=work.turns // tiling.split_k,
            spare_turns=work.turns % tiling.split_k,
            tap_turns=Divisor.of(tap_turns),
            y_axis=sliding.axis(0),
            x_axis=sliding.axis(1),
            stages=plan.stages,
            stays=plan.stays,
            backwards=_goes_backwards(left.view.size, math.prod(epilogue.step.shape)),
            prefetch_share=divide_up(prefetched, 128 * plan.blocks) * 128,
            prefetch_end=prefetched,
        )
        | epilogue.prelude(tile)
    )
    return _HOPPER.launch(
        replace(prelude, source=prelude.source + _instruction(left, right, tile.columns)),
        plan.blocks,
        PLANNED_THREADS=32 * (tile.warps + 1),
        FEWEST_THREADS=32 * (tile.warps + 1),
        DYNAMIC_SHARED_BYTES=shared_bytes(tile, traits),
        RESIDENT_BLOCKS=tile.residents,
        LEFT=left.kind,
        RIGHT=right.kind,
        WARPGROUPS=tile.warpgroups,
        TEAMS=tile.teams,
        SLABS=tile.slabs,
        TILE_COLUMNS=tile.columns,
        TILE_K=k,
        STRIP=work.strip,
        MOST_STAGES=MOST_STAGES,
        BARRIERS=epilogue.staging.barriers_at(tile),
        INBOX=epilogue.staging.inbox_at(tile),
        RING=epilogue.staging.inbox_at(tile) + tiling.inbox_bytes,
        CLUSTER=tiling.split_k // tiling.parts,
    )
