"""A map as part of the epilogue of an earlier step."""

from collections.abc import Sequence
from dataclasses import replace

from demitasse.kernels.step import Step
from demitasse.kernels.view import StridedView
from demitasse.ops.formula import Formula


def merged(first: Step, second: Step, kept: Sequence[StridedView]) -> Step:
    """Its outputs are those `kept` of the first step, and then the map's.

    Both have one shape. What the map reads of the first step's outputs, it reads through the very same views.
    """
    operands: list[StridedView] = []
    for view in first.operands + second.operands:
        operands += [view] * (view not in operands and view not in first.outputs)
    anchor = [0] if first.op else []
    constants = first.epilogue.constants + second.epilogue.constants
    inputs = len(anchor) + len(operands)
    instructions: list[tuple[str, tuple[int, ...]]] = []

    def append(formula: Formula, values: list[int], first_constant: int) -> list[int]:
        values += range(first_constant, first_constant + len(formula.constants))
        for function, arguments in formula.instructions:
            values.append(inputs + len(constants) + len(instructions))
            instructions.append((function, tuple([values[number] for number in arguments])))
        return [values[number] for number in formula.outputs]

    own = append(
        first.epilogue, anchor + [len(anchor) + operands.index(view) for view in first.operands], inputs
    )

    def number(view: StridedView) -> int:
        return own[first.outputs.index(view)] if view in first.outputs else len(anchor) + operands.index(view)

    later = append(second.epilogue, [*map(number, second.operands)], inputs + len(first.epilogue.constants))
    return replace(
        first,
        outputs=(*kept, *second.outputs),
        epilogue=Formula(inputs, constants, (*instructions,), (*map(number, kept), *later)),
        operands=(*operands,),
        constant_buffers=first.constant_buffers | second.constant_buffers,
        unread=first.unread | second.unread,
    )


def large_operands(step: Step) -> list[StridedView]:
    """Those that are not broadcast."""
    return [v for v in step.operands if all(stride or size == 1 for size, stride in zip(v.shape, v.strides))]
