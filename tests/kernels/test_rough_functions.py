"""Where a GPU's epilogue may give up float32's last bits."""

import pytest

from demitasse.kernels.gpu.epilogue import roughened
from demitasse.kernels.step import Step
from demitasse.kernels.view import StridedView
from demitasse.ops.formula import Formula
from demitasse.ops.types import FLOAT16, FLOAT32

ROOT, RATIO = ("sqrt", (0,)), ("divide", (0, 1))


@pytest.mark.parametrize(
    ("instructions", "types", "rough"),
    [
        ([ROOT, RATIO], [FLOAT16], ["sqrt", "divide"]),
        ([ROOT, RATIO], [FLOAT32], []),
        ([ROOT, RATIO], [FLOAT16, FLOAT32], []),
        ([ROOT, RATIO, ("floor", (2,)), ("sigmoid", (3,))], [FLOAT16], ["sigmoid"]),
        ([ROOT, ("sigmoid", (0,)), ("where", (1, 2, 0))], [FLOAT16], ["sigmoid"]),
    ],
)
def test_only_for_16_bits_and_never_before_a_jump(instructions, types, rough):
    outputs = tuple(StridedView.dense((4,), dtype=dtype) for dtype in types)
    formula = Formula(1, (), tuple(instructions), (len(instructions),) * len(types))
    step = Step(None, (), (4,), outputs, formula, (StridedView.dense((4,)),))
    names = [function for function, _ in roughened(step).instructions]
    assert [name.removeprefix("rough_") for name in names if name.startswith("rough_")] == rough
