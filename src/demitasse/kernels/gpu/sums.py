"""BatchNorm's two sums for each channel, as a kernel takes them beside its other work. See sums.h."""

from typing import NamedTuple

from demitasse.kernels.gpu import channels
from demitasse.kernels.gpu.channels import Seating
from demitasse.kernels.gpu.epilogue import matrix_epilogue
from demitasse.kernels.gpu.template import Prelude, Template, arrays, given
from demitasse.kernels.merging import merged
from demitasse.kernels.step import Launch, Step, defines
from demitasse.kernels.view import VirtualBuffer
from demitasse.ops.formula import Formula
from demitasse.ops.reduction import Moments, SumAndDot

HEADERS = "channels.h", "sums.h"
_SUMS = Template("sums", *HEADERS)
_JOINING_LANES = 2


class Terms(NamedTuple):
    """A step `by_pixel`, whose first outputs are `stored`. If it has `sums`, their x and y follow."""

    step: Step
    stored: int
    sums: Step | None = None

    @classmethod
    def of(cls, step: Step) -> "Terms | None":
        """From a step of sums, perhaps with its producer, or from any other."""
        if not isinstance(step.op, SumAndDot | Moments):
            flat = channels.by_pixel(step)
            return cls(flat, len(step.outputs)) if flat else None
        x = step.inputs[0]
        if len(x.shape) < 2 or any(
            size > 1 and (axis in step.op.axes) == (axis == 1) for axis, size in enumerate(x.shape)
        ):
            return None
        whole = Step(None, (), x.shape, (x, x), _terms(step.op, len(step.inputs)), step.inputs)
        if step.producer:
            whole = merged(step.producer, whole, step.kept)
        flat = channels.by_pixel(whole)
        return cls(flat, len(step.kept), step) if flat else None

    def prelude(self, width: int) -> Prelude:
        kinds = defines(SUMS=int(bool(self.sums)), ARE_MOMENTS=int(self._are_moments))
        return Prelude(kinds) | channels.formula("result", self.step, width, self.stored)

    @property
    def _are_moments(self) -> bool:
        return bool(self.sums and isinstance(self.sums.op, Moments))

    def joining(self, parts: int) -> tuple[Prelude, list[Launch]]:
        """Where a kernel stores its parts of the sums, and what finishes their step from there."""
        if not self.sums:
            return Prelude(), []
        count = self.step.shape[1]
        partial, epilogue = VirtualBuffer(3 * parts * count), matrix_epilogue(self.sums, count)
        seating = Seating(count // epilogue.width, _JOINING_LANES * 4 // epilogue.width)
        prelude = arrays({"partial": partial}) | given(parts=parts) | seating.prelude | epilogue.prelude
        if isinstance(self.sums.op, Moments):
            prelude |= given(eps=self.sums.op.eps)
        launch = _SUMS.launch(prelude, seating.blocks, SUMS=1, ARE_MOMENTS=int(self._are_moments))
        return arrays({}, {"partial": partial}), [launch]


def _terms(op: SumAndDot | Moments, inputs: int) -> Formula:
    if isinstance(op, Moments):
        return Formula(1, outputs=(0, 0))
    if op.centred:
        return Formula(2, (), (("subtract", (0, 1)),), (2, 2))
    return Formula(3, (), (("subtract", (1, 2)),), (0, 3)) if inputs > 2 else Formula(2, outputs=(0, 1))
