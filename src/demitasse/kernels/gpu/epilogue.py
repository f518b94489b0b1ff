"""A step's epilogue for kernels that see their result as a matrix, and finish WIDTH columns at a time.

    float operands[OPERANDS][WIDTH];
    FETCH(operands, row, column);
    FINISH(results, operands, row, column);

An output may be an operand, so a compiler never moves a load above a store. With FETCH apart, a kernel can
have the loads of several rows in flight before it stores the first.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from demitasse.kernels.epilogue import SCALAR_FUNCTIONS, epilogue_arguments, macro, statements
from demitasse.kernels.gpu.template import Divisor, Prelude, given
from demitasse.kernels.step import Step, defines
from demitasse.kernels.view import StridedView, merged_shape
from demitasse.ops import free
from demitasse.ops.formula import Formula
from demitasse.ops.types import FLOATS, INTEGERS

_ROUGH = {"sigmoid": "rough_sigmoid({})", "sqrt": "rough_sqrt({})", "divide": "rough_divide({}, {})"}
FUNCTIONS = SCALAR_FUNCTIONS | {f"rough_{name}": text for name, text in _ROUGH.items()}
_JUMPS = {"floor", "byte", "less", "less_equal", "equal", "where"}


def roughened(step: Step) -> Formula:
    """The epilogue. If it stores only 16 bits, functions may be off in the last of float32's."""
    formula = step.epilogue
    if not all(view.is_16_bit for view in step.outputs):
        return formula
    instructions, exact = list(formula.instructions), set[int]()  # the values on which a jump depends
    first = formula.inputs + len(formula.constants)
    for index, (function, operands) in reversed(list(enumerate(instructions))):
        if first + index in exact:
            exact.update(operands)
        elif function in _JUMPS:
            exact.update(operands[:1] if function == "where" else operands)
        elif function in _ROUGH:
            instructions[index] = f"rough_{function}", operands
    return replace(formula, instructions=tuple(instructions))


class Epilogue(NamedTuple):
    prelude: Prelude
    width: int
    rows_at_once: int  # how many rows of operands are worth their registers


def starts_vectors(view: StridedView, axis: int) -> bool:
    """Whether every fourth element along an axis starts a vector of four real numbers."""
    others = [stride for number, stride in enumerate(view.strides) if number != axis]
    aligned = all(free.is_multiple(distance, 4) for distance in (view.offset, *others))
    return aligned and view.strides[axis] == 1 and view.buffer.dtype in FLOATS


def _merged(step: Step, columns: int) -> tuple[Step, int]:
    """The step with as few axes as possible, and how many of them count rows."""
    rank = len(step.shape)
    split = next(axis for axis in range(rank + 1) if math.prod(step.shape[axis:]) == columns)
    row_shape = merged_shape(step.epilogue_views, range(split)) or (1,)
    column_shape = merged_shape(step.epilogue_views, range(split, rank)) or (1,)
    merged = step.reshape(row_shape + column_shape)
    assert merged
    return merged, len(row_shape)


def _coordinates(index: str, axes: range) -> list[str]:
    digits = [
        f"Divisor base{axis} = EPILOGUE_SIZE{axis}; int at{axis} = take_digit(&at{axes[0]}, base{axis});"
        for axis in reversed(axes[1:])
    ]
    return [f"int at{axes[0]} = {index};", *digits]


def matrix_epilogue(step: Step, columns: int, *, wide: bool = True) -> Epilogue:
    """The step's last axes count the columns. `wide` says that the kernel could finish four at a time."""
    step, row_axes = _merged(step, columns)
    rank, formula = len(step.shape), roughened(step)
    wide = wide and free.is_multiple(step.shape[-1], 4)
    wide = wide and all(
        starts_vectors(view, rank - 1) or not view.strides[-1] for view in step.epilogue_views
    )

    def address(name: str, view: StridedView, by_row: bool) -> str:
        axes = range(0 if by_row else row_axes, rank - 1 if wide else rank)
        terms = [f"{name}_offset", *(f"at{axis} * {name}_stride{axis}" for axis in axes)]
        return f"{name} + ({' + '.join(terms + [f'at{rank - 1}'] * (wide and view.strides[-1]))})"

    coordinates = _coordinates("row", range(row_axes)) + _coordinates("column", range(row_axes, rank))
    by_row = [any(view.strides[:row_axes]) for view in step.operands]
    loads = []
    for index, view in enumerate(step.operands):
        source = address(f"operand{index}", view, by_row[index])
        loads.append(
            f"load_vector((fetched)[{index}], {source}, 4);"
            if wide and view.strides[-1]
            else f"fill_vector((fetched)[{index}], (float)*({source}), WIDTH);"
        )
    values = ["(results)[part_]"] if step.op else []
    values += [f"(fetched)[{index}][part_]" for index in range(len(step.operands))]
    values += [f"constant{index}" for index in range(len(formula.constants))]
    finish = [
        f"float finished[{len(step.outputs)}][WIDTH];",
        "UNROLL for (int part_ = 0; part_ < WIDTH; part_++) {",
        *statements(formula, "float", values, FUNCTIONS),
        *(f"finished[{index}][part_] = epilogue{value};" for index, value in enumerate(formula.outputs)),
        "}",
        *(
            f"*({address(f'output{index}', view, True)}) = finished[{index}][0];"
            if view.buffer.dtype in INTEGERS
            else f"store_vector({address(f'output{index}', view, True)}, finished[{index}], WIDTH);"
            for index, view in enumerate(step.outputs)
        ),
    ]
    width, rows_at_once = 4 if wide else 1, 4 if sum(by_row) <= 2 else 2 if sum(by_row) <= 4 else 1
    source = defines(WIDTH=width, OPERANDS=max(len(loads), 1), ROWS_AT_ONCE=rows_at_once)
    source += macro("FETCH(fetched, row, column)", coordinates + loads)
    source += macro("FINISH(results, fetched, row, column)", coordinates + finish)
    inner = [axis for axis in range(1, rank) if axis != row_axes]
    sizes = given(**{f"epilogue_size{axis}": Divisor.of(step.shape[axis]) for axis in inner})
    return Epilogue(sizes | Prelude(source, epilogue_arguments(step)), width, rows_at_once)
