"""A product for hopper.c with all the launches around it, and the tilings that it is offered in."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from demitasse.devices.base import GpuTraits
from demitasse.kernels.gpu.epilogue import matrix_epilogue
from demitasse.kernels.gpu.hopper_epilogue import StagedEpilogue, ZeroPoint
from demitasse.kernels.gpu.hopper_launch import Factor, multiply
from demitasse.kernels.gpu.hopper_tiles import HopperTiling, Staging, Work, hopper_tilings, schedule
from demitasse.kernels.gpu.maps import run_map
from demitasse.kernels.gpu.reduction import add_parts
from demitasse.kernels.gpu.sums import Terms
from demitasse.kernels.gpu.template import Divisor, given
from demitasse.kernels.step import Candidate, Kind, Launch, Step
from demitasse.kernels.view import StridedView, divide_up
from demitasse.ops.formula import COPY


class Product(NamedTuple):
    """The step's last axes count the columns."""

    left: Factor
    right: Factor
    step: Step
    columns: int
    before: Sequence[Launch]
    after: Sequence[Launch] = ()
    zero_point: ZeroPoint | None = None

    @property
    def epilogue(self) -> StagedEpilogue | None:
        return StagedEpilogue.of(self.step, self.columns, self.zero_point)

    @property
    def work(self) -> Work:
        left, epilogue, item = self.left, self.epilogue, self.left.view.buffer.dtype.itemsize
        k_bytes = item * left.view.shape[0 if left.kind == "ACROSS_K" else -1]
        across = left.kind == "ACROSS_K", self.right.kind != "ALONG_K"
        strip = 128 if any(across) or k_bytes > 64 else 64 if k_bytes > 32 else 32
        turns, rows = left.window.taps * divide_up(k_bytes, strip), math.prod(self.step.shape) // self.columns
        return Work(rows, self.columns, turns, strip, across[1], epilogue and epilogue.staging, item == 1)

    def launches(self, tiling: HopperTiling, traits: GpuTraits) -> list[Launch]:
        work, epilogue, after = self.work, self.epilogue, list[Launch]()
        # The tiling may have been chosen for another phase of a data gradient.
        tiling = tiling if tiling.split_k <= work.turns else HopperTiling(tiling.tile)
        if not epilogue or tiling.parts > 1 or schedule(work, tiling, traits).stages < 2 + (work.turns > 8):
            parts, after = self._in_parts(tiling.parts, work.rows, traits)
            epilogue = StagedEpilogue(Step(self.step.op, (), parts.shape, (parts,)), self.zero_point)
        work = work._replace(staging=epilogue.staging)
        return [
            *self.before,
            multiply(self.left, self.right, epilogue, work, tiling, traits),
            *after,
            *self.after,
        ]

    def _in_parts(self, count: int, rows: int, traits: GpuTraits) -> tuple[StridedView, list[Launch]]:
        """Where sums in float go, and what finishes them."""
        pitch, step = divide_up(self.columns, 4) * 4, self.step
        parts, after = StridedView.dense((count, rows, pitch)), []
        total = StridedView.dense((rows, pitch), parts.buffer if count == 1 else None)
        if count == 1 or pitch != self.columns:
            source = total.slice(1, 0, self.columns).reshape(step.shape)
            assert source
            step, after = Step(step.op, (), total.shape, (total,)), run_map(step.split(source)[1], traits)
        if count > 1:
            after.insert(0, add_parts(parts.buffer, count, rows, pitch, matrix_epilogue(step, pitch)))
        return parts.slice(2, 0, self.columns), after

    def with_sums(self, terms: Terms, traits: GpuTraits) -> list[Candidate]:
        """Those that also take BatchNorm's sums of the result."""
        epilogue, work, channels = self.epilogue, self.work._replace(takes_sums=True), terms.step.shape[1]
        if not epilogue:
            return []

        def build(tiling: HopperTiling) -> list[Launch]:
            target, joining = terms.joining(
                schedule(work, tiling, traits).tile_step * self.columns // channels
            )
            own = epilogue._replace(sums=target | given(channels=Divisor.of(channels)))
            return [*self.before, multiply(self.left, self.right, own, work, tiling, traits), *joining]

        return [
            Candidate(tiling.name, "implicit_gemm", partial(build, tiling), is_doubtful=True)
            for tiling in hopper_tilings(work, traits)
        ]

    def candidates(self, kind: Kind, traits: GpuTraits) -> list[Candidate]:
        return [
            Candidate(tiling.name, kind, partial(self.launches, tiling, traits), contends)
            for tiling, contends in offered(self.work, self.step, 4, traits).items()
        ]


def offered(work: Work, step: Step, item: int, traits: GpuTraits) -> dict[HopperTiling, bool]:
    """The tilings, and whether each contends. `item` is the size of a result.

    Tuning checks a winner on the anchor alone, which must therefore offer all that any epilogue might. So
    epilogues count only as light, or as heavy if they take room for more than one array.
    """
    light, heavy = (
        hopper_tilings(work._replace(staging=Staging(operands, (item,))), traits)
        for operands in ((), (item,))
    )
    if len(step.outputs) > 1 or any(sum(map(bool, view.strides)) > 1 for view in step.operands):
        return dict.fromkeys(heavy, True)
    return {tiling: tiling in light for tiling in light + (heavy if step.epilogue == COPY else [])}
