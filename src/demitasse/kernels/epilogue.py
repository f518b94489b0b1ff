"""A step's epilogue as the C macro FINISH, which every kernel calls in place of a store."""

from collections.abc import Mapping

from demitasse.kernels.step import Arguments, Step
from demitasse.kernels.view import StridedView
from demitasse.ops import free
from demitasse.ops.formula import Formula

# These are written alike for scalars and for vectors.
OPERATORS = {
    "copy": "{}",
    "negate": "-{}",
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
}
SCALAR_FUNCTIONS = OPERATORS | {
    "power": "powf({}, {})",
    "absolute": "fabsf({})",
    "floor": "floorf({})",
    "byte": "MIN(MAX(0.0f, {}), 255.0f) + 12582912.0f - 12582912.0f",  # beside 1.5 * 2^23 no fraction is left
    "sqrt": "sqrtf({})",
    "exp": "expf({})",
    "log": "logf({})",
    "log1p": "log1pf({})",
    "tanh": "tanhf({})",
    "sigmoid": "1.0f / (1.0f + expf(-{}))",
    "sin": "sinf({})",
    "cos": "cosf({})",
    "erf": "erff({})",
    "maximum": "MAX({}, {})",
    "minimum": "MIN({}, {})",
    "less": "{} < {} ? 1.0f : 0.0f",
    "less_equal": "{} <= {} ? 1.0f : 0.0f",
    "equal": "{} == {} ? 1.0f : 0.0f",
    "where": "{} != 0.0f ? {} : {}",
}


def epilogue_arguments(step: Step) -> Arguments:
    """Sizes and constants are arguments, so that one compiled kernel serves many steps."""
    arguments = Arguments(
        {f"operand{index}": view.buffer for index, view in enumerate(step.operands)},
        {f"output{index}": view.buffer for index, view in enumerate(step.outputs)},
        {f"constant{index}": free.as_float(value) for index, value in enumerate(step.epilogue.constants)},
    )
    for name, view in zip([*arguments.reads, *arguments.writes], step.operands + step.outputs):
        arguments.numbers[f"{name}_offset"] = view.offset
        arguments.numbers |= {f"{name}_stride{axis}": stride for axis, stride in enumerate(view.strides)}
    return arguments


def position(name: str, rank: int) -> str:
    """Where in an operand or an output the macro's coordinates at0, at1, ... point."""
    return " + ".join([f"{name}_offset", *(f"(at{axis}) * {name}_stride{axis}" for axis in range(rank))])


def statements(
    formula: Formula, type_name: str, values: list[str], functions: Mapping[str, str]
) -> list[str]:
    """Declarations of epilogue0, epilogue1, ..., given the expressions for the inputs and the constants."""
    computed = [
        functions[function].format(*(f"epilogue{index}" for index in operands))
        for function, operands in formula.instructions
    ]
    return [f"{type_name} epilogue{index} = {value};" for index, value in enumerate(values + computed)]


def macro(signature: str, lines: list[str]) -> str:
    return " \\\n    ".join([f"#define {signature} do {{", *lines, "} while (0)\n"])


def scalar_epilogue(step: Step, *, converts: bool = False) -> str:
    """FINISH(result, at0, at1, ...) takes the anchor's result, which a map ignores, and its coordinates.

    It `converts` bfloat16 for a dialect in which an assignment does not.
    """

    def through(function: str, view: StridedView, value: str) -> str:
        return f"{function}({value})" if converts and view.is_16_bit else value

    rank, formula = len(step.shape), step.epilogue
    values = ["(result)"] if step.op else []
    values += [
        through("from_bfloat", view, f"operand{i}[{position(f'operand{i}', rank)}]")
        for i, view in enumerate(step.operands)
    ]
    values += [f"constant{index}" for index in range(len(formula.constants))]
    stores = [
        f"output{i}[{position(f'output{i}', rank)}] = {through('to_bfloat', view, f'epilogue{value}')};"
        for i, (view, value) in enumerate(zip(step.outputs, formula.outputs))
    ]
    signature = ", ".join(["result", *(f"at{axis}" for axis in range(rank))])
    return macro(f"FINISH({signature})", statements(formula, "float", values, SCALAR_FUNCTIONS) + stores)
