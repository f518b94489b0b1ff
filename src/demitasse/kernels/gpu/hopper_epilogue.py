"""A step's epilogue for hopper.c. Its arrays pass through shared memory, in chunks of 16 rows.

An operand that is the same in all rows is kept in a table instead.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from demitasse.kernels.epilogue import macro, statements
from demitasse.kernels.gpu import hopper_maps
from demitasse.kernels.gpu.epilogue import FUNCTIONS, roughened
from demitasse.kernels.gpu.hopper_tiles import HopperTile, Staging
from demitasse.kernels.gpu.template import Divisor, Prelude, arrays, given
from demitasse.kernels.step import Arguments, Step, defines
from demitasse.kernels.view import StridedView, VirtualBuffer
from demitasse.ops import free
from demitasse.ops.formula import Formula
from demitasse.ops.types import FLOATS_AND_BYTES, UINT8, c_type

# One instruction each, in place of a comparison and a choice.
_FUNCTIONS = FUNCTIONS | {
    "at_least": "at_least({}, {})",
    "at_most": "at_most({}, {})",
}
_BOUNDS = {"maximum": "at_least", "minimum": "at_most"}


def _with_bounds(formula: Formula) -> Formula:
    numbers = {index for index, value in enumerate(formula.constants, formula.inputs) if value == value}
    instructions = tuple(
        (_BOUNDS.get(function, function) if operands[-1] in numbers else function, operands)
        for function, operands in formula.instructions
    )
    return replace(formula, instructions=instructions)


def _before_rounding(formula: Formula, value: int) -> str:
    """What gives this value when a store rounds it to a byte."""
    number = value - formula.inputs - len(formula.constants)
    function, operands = formula.instructions[number] if number >= 0 else ("", ())
    return f"epilogue{operands[0]}" if function == "byte" else f"floorf(epilogue{value})"


def _varies(view: StridedView) -> bool:
    return any(view.strides[:-1])


class ZeroPoint(NamedTuple):
    """What the left operand's bytes are too large by."""

    value: int
    totals: VirtualBuffer  # of each column's weights, which floats hold exactly


class StagedEpilogue(NamedTuple):
    """The step's shape is (parts, rows, columns), or if the rows are scattered that of images."""

    step: Step
    zero_point: ZeroPoint | None = None
    # Where BatchNorm's sums of its one output go. Unless they are moments, it has two more operands than its
    # formula: the partner and the centre of hopper_sums.h.
    sums: Prelude | None = None

    @classmethod
    def of(cls, step: Step, columns: int, zero_point: ZeroPoint | None) -> "StagedEpilogue | None":
        """None if the copy engine cannot reach its arrays."""
        for own in (step.reshape((1, math.prod(step.shape) // columns, columns)), step):
            if own and own.shape[-1] == columns and len(own.shape) == (4 if own is step else 3):
                staged = [*own.outputs, *filter(_varies, own.operands)]
                if all(hopper_maps.is_mappable(v) and v.buffer.dtype in FLOATS_AND_BYTES for v in staged):
                    return cls(own, zero_point)
        return None

    @property
    def staging(self) -> Staging:
        operands = [view.buffer.dtype.itemsize for view in self.step.operands if _varies(view)]
        outputs = [view.buffer.dtype.itemsize for view in self.step.outputs]
        return Staging(
            tuple(operands), tuple(outputs), len(self.step.operands) - len(operands) + bool(self.zero_point)
        )

    def _map(self, name: str, view: StridedView, columns: int) -> Prelude:
        if len(view.shape) == 3:
            return hopper_maps.tiled(name, view, (1, 16, columns))
        return hopper_maps.im2col(name, view, hopper_maps.PIXEL, view.shape[1:3], (16, columns))

    def prelude(self, tile: HopperTile) -> Prelude:
        step, staging, formula = self.step, self.staging, roughened(self.step)
        width, place = staging.chunk_columns(tile), 0
        prelude = Prelude(
            "",
            Arguments(
                {f"operand{index}_values": view.buffer for index, view in enumerate(step.operands)},
                {f"output{index}_values": view.buffer for index, view in enumerate(step.outputs)},
                {f"constant{index}": free.as_float(value) for index, value in enumerate(formula.constants)},
            ),
        )
        loads, fills, fetches, stores, results = (list[str]() for _ in range(5))
        for index, view in enumerate(step.operands):
            name, element = f"operand{index}", c_type(view.buffer.dtype)
            if _varies(view):
                prelude |= self._map(name, view, width)
                loads.append(f"LOAD_CHUNK(CHUNK_AT({place}, {element}, index), {name}, row, column);")
                source = f"PAIR_AT({place}, {element}, index, row, column)"
                place += staging.ahead * tile.teams * tile.rows * tile.columns * view.buffer.dtype.itemsize
            else:
                prelude |= given(**{f"{name}_offset": view.offset, f"{name}_stride": view.strides[-1]})
                source = f"COLUMN_VALUES({len(fills)}) + (own)"
                fills.append(f"*({source}) = {name}_values[{name}_offset + (column) * {name}_stride];")
            fetches.append(f"(fetched)[{index}] = load_two({source});")
        output_at = place
        for index, view in enumerate(step.outputs):
            name, element = f"output{index}", c_type(view.buffer.dtype)
            prelude |= self._map(name, view, width)
            stores.append(f"STORE_CHUNK(CHUNK_AT({place}, {element}, index), {name}, row, column);")
            target = f"PAIR_AT({place}, {element}, index, row, column)"
            results.append(f"store_two({target}, finished[{index}][0], finished[{index}][1]);")
            place += tile.warps * staging.slots(tile) * 16 * width * view.buffer.dtype.itemsize

        fetched = [f"(part_ ? (fetched)[{n}].y : (fetched)[{n}].x)" for n in range(len(step.operands) + 1)]
        total = "(sums)[part_]"
        if self.zero_point:
            prelude |= arrays({"totals": self.zero_point.totals}) | given(zero_point=self.zero_point.value)
            source = f"COLUMN_VALUES({len(fills)}) + (own)"
            fills.append(f"*({source}) = __int_as_float(zero_point * (int)totals[column]);")
            fetches.append(f"(fetched)[{len(fetches)}] = load_two({source});")
            total = f"({total} - __float_as_int{fetched[-1]})"
        values = [
            f"(float){total}",
            *fetched[: formula.inputs - 1],
            *(f"constant{n}" for n in range(len(formula.constants))),
        ]
        stored = [
            _before_rounding(formula, value) if view.buffer.dtype == UINT8 else f"epilogue{value}"
            for value, view in zip(formula.outputs, step.outputs)
        ]
        finish = [
            f"float finished[{len(step.outputs)}][2];",
            "UNROLL for (int part_ = 0; part_ < 2; part_++) {",
            *statements(_with_bounds(formula), "float", values, _FUNCTIONS),
            *(f"finished[{index}][part_] = {value};" for index, value in enumerate(stored)),
            "}",
        ]
        is_scattered = len(step.shape) == 4
        if is_scattered:
            prelude |= given(result_height=Divisor.of(step.shape[1]), result_width=Divisor.of(step.shape[2]))
        source = defines(
            SCATTERED=int(is_scattered),
            CHUNK_COLUMNS=width,
            AHEAD=staging.ahead,
            SLOTS=staging.slots(tile),
            OPERANDS=max(len(fetches), 1),
            PAIRS_AT_ONCE=4 if tile.slabs * tile.columns > 128 or len(fetches) > 3 else 8,
            OPERAND_BYTES=16 * width * sum(staging.operands),
            COLUMN_OPERANDS=len(fills),
            COLUMN_TABLE=place,
            SUMS=int(bool(self.sums)),
            ARE_MOMENTS=int(formula.inputs > len(step.operands)),
            OUTPUT=output_at,
            PARTNER=output_at - staging.ahead * tile.teams * tile.rows * tile.columns * 2,
            Output=c_type(step.outputs[0].buffer.dtype),
        )
        source += macro("PREFETCH_MAPS()", [f"prefetch_map({item.name});" for item in prelude.maps])
        source += macro("LOAD_OPERANDS(index, row, column)", loads)
        source += macro("FILL_COLUMN(own, column)", fills)
        source += macro("FETCH(fetched, index, row, column, own)", fetches)
        source += macro("FINISH(sums, fetched, index, row, column)", finish + results)
        source += macro("STORE_OUTPUTS(index, row, column)", stores)
        return prelude | (self.sums or Prelude()) | Prelude(source)
