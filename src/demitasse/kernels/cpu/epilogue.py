"""A step's epilogue as C macros that work on vectors."""

import numpy as np

from demitasse.kernels.epilogue import OPERATORS, macro, statements
from demitasse.kernels.step import Step
from demitasse.kernels.view import StridedView
from demitasse.ops.formula import Formula
from demitasse.ops.types import FLOAT32, UINT8

_FUNCTIONS = OPERATORS | {
    "power": "BY_LANE(powf({}[lane], {}[lane]))",
    "absolute": "absolute({})",
    "floor": "BY_LANE(floorf({}[lane]))",
    "byte": "nearest_byte({})",
    "sqrt": "square_root({})",
    "exp": "exponential({})",
    "log": "BY_LANE(logf({}[lane]))",
    "log1p": "BY_LANE(log1pf({}[lane]))",
    "tanh": "hyperbolic_tangent({})",
    "sigmoid": "sigmoid({})",
    "sin": "BY_LANE(sinf({}[lane]))",
    "cos": "BY_LANE(cosf({}[lane]))",
    "erf": "error_function({})",
    "maximum": "maximum({}, {})",
    "minimum": "minimum({}, {})",
    "less": "truth({} < {})",
    "less_equal": "truth({} <= {})",
    "equal": "truth({} == {})",
    "where": "choose({} != 0, {}, {})",
}


def _is_packed(view: StridedView, dtype: np.dtype = FLOAT32) -> bool:
    return view.buffer.dtype == dtype and (view.strides[-1] == 1 or view.shape[-1] == 1)


def _is_packed_bfloat(view: StridedView) -> bool:
    return view.is_16_bit and _is_packed(view, view.buffer.dtype)


def unrounded(formula: Formula, value: int) -> int:
    """A store of bytes rounds by itself."""
    index = value - formula.inputs - len(formula.constants)
    return (
        formula.instructions[index][1][0]
        if index >= 0 and formula.instructions[index][0] == "byte"
        else value
    )


def _address(name: str, view: StridedView) -> str:
    """Only what does not change with the size of an image is compiled in: broadcasts, and packed vectors."""
    axes = [axis for axis, size in enumerate(view.shape) if view.strides[axis] or size == 1]
    terms = [f"(int64_t)(at{axis}) * {name}_stride{axis}" for axis in axes]
    if _is_packed(view) or _is_packed(view, UINT8) or _is_packed_bfloat(view):
        terms[-1] = f"(int64_t)(at{axes[-1]})"
    return " + ".join([name, f"{name}_offset", *terms])


def vector_epilogue(step: Step, prefix: str = "") -> str:
    """FINISH(result, count, at0, at1, ...) finishes `count` neighbours on the last axis.

    FETCH(at0, at1, ...) asks for the memory that FINISH will touch there. After a loop that needs all the
    registers, RELOAD() reads the constants again, which keeps the compiler from holding them meanwhile.
    """
    last, formula = len(step.shape) - 1, step.epilogue
    values, stores, fetches = ["(result)"] if step.op else [], [], []
    for index, view in enumerate(step.operands):
        address = _address(f"{prefix}operand{index}", view)
        if _is_packed(view) or _is_packed_bfloat(view):
            values.append(f"LOAD_FLOATS({address}, count)")
            fetches += [address] * (view.strides[0] != 0 or view.shape[0] == 1)
        elif view.is_16_bit:
            values.append(f"load_spread_bfloats({address}, {prefix}operand{index}_stride{last}, count)")
        elif _is_packed(view, UINT8):
            values.append(f"load_bytes({address}, count)")
        elif view.strides[-1]:
            values.append(f"LOAD_SPREAD({address}, {prefix}operand{index}_stride{last}, count)")
        else:
            values.append(f"splat(*({address}))")
    for index, (view, value) in enumerate(zip(step.outputs, formula.outputs)):
        address = _address(f"{prefix}output{index}", view)
        if _is_packed(view, UINT8):
            stores.append(f"store_bytes({address}, epilogue{unrounded(formula, value)}, count);")
        elif view.buffer.dtype == UINT8:
            stride = f"{prefix}output{index}_stride{last}"
            stores.append(
                f"store_spread_bytes({address}, {stride}, epilogue{unrounded(formula, value)}, count);"
            )
        elif _is_packed_bfloat(view):
            stores.append(f"store_bfloats({address}, epilogue{value}, count);")
            fetches.append(address)
        elif view.is_16_bit:
            stride = f"{prefix}output{index}_stride{last}"
            stores.append(f"store_spread_bfloats({address}, {stride}, epilogue{value}, count);")
        elif view.buffer.dtype != FLOAT32:
            stores.append(
                f"STORE_SPREAD({address}, {prefix}output{index}_stride{last}, epilogue{value}, count);"
            )
        elif not _is_packed(view):
            stores.append(
                f"store_spread({address}, {prefix}output{index}_stride{last}, epilogue{value}, count);"
            )
        elif view.buffer in step.unread:
            stores.append(f"store_past_caches({address}, epilogue{value}, count);")
        else:
            stores.append(f"store_some({address}, epilogue{value}, count);")
            fetches.append(address)
    values += [f"splat({prefix}constant{index})" for index in range(len(formula.constants))]
    coordinates = ", ".join(f"at{axis}" for axis in range(last + 1))
    finish = macro(
        f"{prefix}FINISH(result, count, {coordinates})",
        statements(formula, "Vector", values, _FUNCTIONS) + stores,
    )
    fetch = macro(f"{prefix}FETCH({coordinates})", [f"prefetch({address});" for address in fetches])
    reloads = [f"RELOADED({prefix}constant{index});" for index in range(len(formula.constants))]
    return finish + fetch + macro(f"{prefix}RELOAD()", reloads)
