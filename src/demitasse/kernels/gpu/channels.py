"""For kernels in which a thread keeps to one vector of channels: their blocks, and their formulas as macros.

NAME_HOLD(column);                        declares and loads the operands that are alike for all pixels
NameOperands operands;                    the others, as they are stored, which takes the fewest registers
NAME_FETCH(operands, pixel, column);
float values[NAME_VALUES][WIDTH];
NAME_COMPUTE(values, results, operands);  `results` are the anchor's
NAME_STORE(values, pixel, column);
"""

import math
from dataclasses import replace
from typing import NamedTuple

from demitasse.kernels.epilogue import epilogue_arguments, macro, statements
from demitasse.kernels.gpu.epilogue import FUNCTIONS, roughened, starts_vectors
from demitasse.kernels.gpu.template import THREADS, Divisor, Prelude, given
from demitasse.kernels.step import Arguments, Step, defines
from demitasse.kernels.view import StridedView, divide_up
from demitasse.ops import free
from demitasse.ops.types import FLOATS, c_type

_MOST_LANES = THREADS // 3
_LINE = 8  # lanes, whose 16-bit values fill the 64 bytes in which memory is read


class Seating(NamedTuple):
    """See channels.h."""

    vectors: int
    lanes: int

    @classmethod
    def of(cls, vectors: int) -> "Seating":
        if vectors <= _MOST_LANES:
            return cls(vectors, vectors)
        return cls(vectors, _LINE * divide_up(vectors, _LINE * divide_up(vectors, THREADS // 4)))

    @property
    def shares(self) -> int:
        return THREADS // self.lanes

    @property
    def blocks(self) -> int:
        """For each part."""
        return divide_up(self.vectors, self.lanes)

    @property
    def prelude(self) -> Prelude:
        return given(
            vectors=self.vectors,
            channel_blocks=Divisor.of(self.blocks),
            planned_lanes=self.lanes,
            planned_shares=self.shares,
        )


def by_pixel(step: Step) -> Step | None:
    """The epilogue with the axes (pixels, channels), if it has real numbers with their channels last."""
    if len(step.shape) < 2 or step.shape[1] < 2:
        return None
    flat = step.channels_last().reshape((step.shape[0] * math.prod(step.shape[2:]), step.shape[1]))
    fits = flat and all(view.buffer.dtype in FLOATS and view.strides[1] <= 1 for view in flat.epilogue_views)
    return flat if fits else None


def widest(*steps: Step) -> int:
    """The width of the vectors that suit some steps `by_pixel`."""
    views = [view for step in steps for view in step.epilogue_views if view.strides[1]]
    return 4 if free.is_multiple(steps[0].shape[1], 4) and all(starts_vectors(v, 1) for v in views) else 1


def fetched(step: Step) -> list[StridedView]:
    """The operands that change from pixel to pixel."""
    return [view for view in step.operands if view.strides[0]]


def formula(name: str, step: Step, width: int, stored: int) -> Prelude:
    """Of a step `by_pixel`, of which only some first outputs are `stored`.

    If a later value is also one of those, it is rounded to that one's type.
    """

    def address(key: str, view: StridedView) -> str:
        terms = [f"{name}_{key}_offset"]
        terms += [f"(pixel) * {name}_{key}_stride0"] * bool(view.strides[0]) + ["(column)"] * view.strides[1]
        return f"({name}_{key} + ({' + '.join(terms)}))"

    held, members, loads, unpacking, values = [], [], [], [], ["(results)[c]"] if step.op else []
    for index, view in enumerate(step.operands):
        key, kind, is_vector = f"operand{index}", c_type(view.buffer.dtype), width > 1 and view.strides[1]
        own, source = f"{name}_values{index}", address(key, view)
        values.append(f"{own}[c]")
        if not view.strides[0]:
            load = (
                f"load_vector({own}, {source}, 4);" if is_vector else f"fill_vector({own}, *{source}, WIDTH);"
            )
            held.append(f"float {own}[WIDTH]; {load}")
            continue
        packed, member = "uint2" if view.is_16_bit else "float4", f"(operands).{key}"
        members.append(f"{packed if is_vector else kind} {key};")
        loads.append(f"{member} = *(GLOBAL const {packed if is_vector else kind} *){source};")
        four = f"load_four((const {kind} *)&{member})" if view.is_16_bit else member
        unpack = f"unpack({own}, {four});" if is_vector else f"fill_vector({own}, {member}, WIDTH);"
        unpacking.append(f"float {own}[WIDTH]; {unpack}")
    values += [f"{name}_constant{index}" for index in range(len(step.epilogue.constants))]
    numbers = step.epilogue.outputs
    types = {number: c_type(view.buffer.dtype) for number, view in zip(numbers, step.outputs[:stored])}
    results = [
        f"{{ {types[number]} rounded; rounded = epilogue{number}; (values)[{index}][c] = rounded; }}"
        if index >= stored and number in types
        else f"(values)[{index}][c] = epilogue{number};"
        for index, number in enumerate(numbers)
    ]
    computing = [
        "EACH_CHANNEL {",
        *statements(roughened(step), "float", values, FUNCTIONS),
        *results,
        "}",
    ]
    stores = [
        f"store_vector({address(f'output{index}', view)}, (values)[{index}], WIDTH);"
        for index, view in enumerate(step.outputs[:stored])
    ]
    upper = name.upper()
    source = defines(**{f"{upper}_VALUES": str(len(step.outputs)), f"{upper}_HOLD(column)": " ".join(held)})
    source += f"typedef struct {{ {' '.join(members) or 'int none;'} }} {name.title()}Operands;\n"
    source += macro(f"{upper}_FETCH(operands, pixel, column)", loads)
    source += macro(f"{upper}_COMPUTE(values, results, operands)", unpacking + computing)
    source += macro(f"{upper}_STORE(values, pixel, column)", stores)
    plain = epilogue_arguments(replace(step, outputs=step.outputs[:stored]))
    arguments = Arguments(
        {f"{name}_{key}": buffer for key, buffer in plain.reads.items()},
        {f"{name}_{key}": buffer for key, buffer in plain.writes.items()},
        {f"{name}_{key}": number for key, number in plain.numbers.items() if not key.endswith("stride1")},
    )
    return Prelude(source, arguments)
