"""rnn. The steps are unrolled, and all that lies between its inputs and its results is float32."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.ops.tensor import Shape, Tensor, Values
from demitasse.workloads.benchdnn import attributes, options, tags
from demitasse.workloads.benchdnn.case import EPSILON, Case, Memory, Tolerance
from demitasse.workloads.benchdnn.descriptors import Sizes, parse_sizes
from demitasse.workloads.benchdnn.drivers.cells import GATES, Activation, Cell
from demitasse.workloads.benchdnn.drivers.gradients import gradients
from demitasse.workloads.benchdnn.fills import Fill, between
from demitasse.workloads.benchdnn.outcome import invalid

MAX_CELLS = 4096

_ACTIVATIONS: dict[str, Activation] = {
    "RELU": lambda x: ops.maximum(x, 0),
    "LOGISTIC": ops.sigmoid,
    "TANH": ops.tanh,
}
_DIRECTIONS = {
    "left2right": "unidirectional_left2right",
    "right2left": "unidirectional_right2left",
    "concat": "bidirectional_concat",
    "sum": "bidirectional_sum",
}
# Whole numbers would saturate the gates. Positive ones take their place, whose sums do not cancel.
_POSITIVE = (0.25, 0.75)
_UNIT = Fill(-1, 1, kind="real", design=between(*_POSITIVE))
_STEPS_IN_ONE = 100  # of a state that is kept in bytes
_ZERO_POINTS = {"u8": 128, "s8": 0}


class _Sizes(NamedTuple):
    layers: int
    steps: int
    batch: int
    state: int  # sic
    source: int  # slc
    hidden: int  # dhc
    target: int  # dic

    @classmethod
    def of(cls, problem: Sizes, chosen: Mapping[str, str]) -> "_Sizes":
        state, hidden = problem["sic"], problem["dhc"] or problem["sic"]
        layers, steps = (int(chosen[key]) or problem[key] for key in "lt")
        own = cls(
            layers, steps, problem["mb"], state, problem["slc"] or state, hidden, problem["dic"] or hidden
        )
        algorithm = chosen["alg"]
        if layers * steps > MAX_CELLS:
            raise ModelError(f"the layers times the steps are limited to {MAX_CELLS:,}")
        if algorithm != "VANILLA_LSTM" and "true" in (chosen["with-peephole"], chosen["with-projection"]):
            raise invalid("only an LSTM has peepholes or a projection")
        if "AUGRU" in algorithm and (layers > 1 or chosen["direction"] != "left2right"):
            raise invalid("an AUGRU has one layer, and runs from left to right")
        needs = {"dhc": (hidden, chosen["with-projection"] == "false"), "slc": (own.source, layers > 1)}
        for key, (size, is_needed) in (needs | {"sic": (state, steps > 1 or "GRU" in algorithm)}).items():
            if is_needed and size != own.target:
                raise invalid(f"here {key} must equal dic")
        return own


def _sparse(unit: float, shape: Shape, generator: np.random.Generator) -> Values:
    """One weight for each output, so that no sum is long, and so small that the states do not grow."""
    weights, outputs = np.zeros(shape, np.float32), (*shape[:2], 1, *shape[3:])
    places = generator.integers(shape[2], size=outputs)
    np.put_along_axis(weights, places, unit * generator.uniform(0.25, 0.45, outputs), 2)
    return weights


def _tolerance(case: Case, sizes: _Sizes) -> Tolerance:
    """The threshold grows with the logarithm of benchdnn's count of terms."""
    algorithm, terms = case.options["alg"], sizes.steps * sizes.batch + sizes.source + sizes.state
    count = sizes.steps * (2 * GATES[algorithm] + 1)
    count *= sizes.state if algorithm in ("VANILLA_GRU", "VANILLA_AUGRU") else 1
    unit = 4 * EPSILON * (2 if case.options["direction"] == "sum" else 1)
    if case.is_forward:
        return Tolerance(unit * math.ceil(math.log2(count)), terms)
    count *= max(GATES[algorithm] * sizes.hidden, sizes.batch)
    scale: Literal["norm", "one"] = "norm" if algorithm == "VANILLA_AUGRU" else "one"
    return Tolerance(2 * unit * math.ceil(math.log2(count)), terms, scale)


class _Arrays:
    """The inputs, as real numbers, by their roles."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self.values: dict[str, Tensor] = {}
        self.memories: dict[str, Memory] = {}
        own = case.options["cfg"].split(":")
        if len(own) == 5:  # oneDNN's converter of logs also names an LSTM's memory
            del own[1]
        if len(own) not in (1, 2, 4):
            raise ModelError("--cfg is like f32, bf16f32 or u8u8u8f32")
        self.source_state, self.source, self.target_state, self.target = own if len(own) == 4 else own[:1] * 4
        self.is_int8 = self.source in _ZERO_POINTS
        self.weights, self.bias = ("s8", "f32") if self.is_int8 else (self.source, own[-1])

    def memory(self, role: str, shape: Shape, type: str, tag: str = tags.PLAIN) -> Memory:
        strides = ""
        if role.endswith("layer") and len(shape) == 3 and self._case.options["trivial-strides"] == "false":
            order, pitches = tags.Format.of(tags.PLAIN if tag in tags.FREE else tag, shape).tag, [1, 1, 1]
            for inner, outer in ((2, 1), (1, 0)):
                pitches[outer] = pitches[inner] * shape["abc".index(order[inner].lower())] + 1
            strides = "x".join(str(pitches[order.lower().index(letter)]) for letter in "abc")
        return self._case.memory(role, shape, type, tag, tags.PLAIN, strides)

    def add(self, role: str, shape: Shape, type: str, tag: str = tags.PLAIN, fill: Fill = _UNIT) -> None:
        self.memories[role] = memory = self.memory(role, shape, type, tag)
        if type in _ZERO_POINTS:
            fill = fill._replace(design=between(*(_ZERO_POINTS[type] + _STEPS_IN_ONE * x for x in _POSITIVE)))
        x = self._case.input(memory, fill)
        self.values[role] = (x - _ZERO_POINTS[type]) * (1 / _STEPS_IN_ONE) if type in _ZERO_POINTS else x

    def add_weights(self, role: str, shape: Shape, tag: str, scaling: str) -> None:
        case, gain = self._case, 1 / math.sqrt(shape[2])
        self.memories[role] = memory = self.memory(role, shape, self.weights, tag)
        fill = _UNIT._replace(gain=gain, design=partial(_sparse, 127 if self.is_int8 else 1))
        x = case.input(memory, fill, constant=memory.is_chosen)
        if self.is_int8 and case.options[scaling] == "per_oc":
            x *= case.input(case.memory("", shape[3:]), Fill(-1, 1, kind="powers"), constant=True)
        self.values[role] = x * (gain / 127) if self.is_int8 else x

    def part(self, role: str, layer: int, direction: int, rows: int = 0) -> Tensor | None:
        """As a matrix."""
        if role not in self.values:
            return None
        x = self.values[role].slice(0, layer, layer + 1).slice(1, direction, direction + 1)
        return x.reshape(rows or x.shape[2], x.size // (rows or x.shape[2]))


def _inputs(case: Case, sizes: _Sizes, directions: int) -> _Arrays:
    arrays, chosen, (source_tag, tag, _) = _Arrays(case), case.options, case.each("tag", 3)
    algorithm, each, hidden = chosen["alg"], (sizes.layers, directions), sizes.hidden
    arrays.add("src_layer", (sizes.steps, sizes.batch, sizes.source), arrays.source, source_tag)
    arrays.add("src_iter", (*each, sizes.batch, sizes.state), arrays.source_state)
    if algorithm == "VANILLA_LSTM":
        arrays.add("src_iter_c", (*each, sizes.batch, hidden), arrays.bias)
    if "AUGRU" in algorithm:
        arrays.add("src_attention", (sizes.steps, sizes.batch, 1), arrays.bias, fill=_UNIT._replace(low=0))
    arrays.add_weights("wei_layer", (*each, sizes.source, GATES[algorithm], hidden), tag, "scaling")
    arrays.add_weights("wei_iter", (*each, sizes.state, GATES[algorithm], hidden), tag, "scaling")
    if chosen["with-peephole"] == "true":
        arrays.add("wei_peephole", (*each, 3, hidden), "f32")
    if chosen["with-projection"] == "true":
        arrays.add_weights("wei_proj", (*each, hidden, sizes.target), tags.ANY, "scaling-proj")
    arrays.add("bias", (*each, GATES[algorithm] + algorithm.startswith("LBR"), hidden), arrays.bias)
    return arrays


def _layer(case: Case, arrays: _Arrays, x: Tensor, layer: int, direction: int) -> list[Tensor]:
    """From the rows of all steps, to those of its output, and its last states."""
    algorithm, part = case.options["alg"], partial(arrays.part, layer=layer, direction=direction)
    weights, own, state, bias = part("wei_layer"), part("wei_iter"), part("src_iter"), part("bias", rows=1)
    assert weights is not None and own is not None and state is not None and bias is not None
    activation = (
        _ACTIVATIONS.get(case.options["activation"], ops.tanh) if algorithm == "VANILLA_RNN" else ops.tanh
    )
    functions = (
        [lambda x: x * 0.25] * 2 if case.options["skip-nonlinear"] == "true" else [ops.sigmoid, activation]
    )
    inner_bias = bias.slice(1, weights.shape[1], bias.size) if algorithm.startswith("LBR") else None
    cell = Cell(own, functions[0], functions[1], part("wei_peephole", rows=1), part("wei_proj"), inner_bias)
    given, memory = ops.matmul(x, weights) + bias.slice(1, 0, weights.shape[1]), part("src_iter_c")
    attention, batch, outputs = arrays.values.get("src_attention"), state.shape[0], {}
    steps = range(x.shape[0] // batch)
    for step in reversed(steps) if direction or case.options["direction"] == "right2left" else steps:
        rows = given.slice(0, step * batch, (step + 1) * batch)
        if memory is not None:
            state, memory = cell.lstm(rows, state, memory)
        elif "GRU" in algorithm:
            share = None if attention is None else attention.slice(0, step, step + 1).reshape(batch, 1)
            state = cell.gru(rows, state, share)
        else:
            state = cell.plain(rows, state)
        outputs[step] = state
    return [
        ops.concatenate([outputs[step] for step in steps], 0),
        state,
        *([] if memory is None else [memory]),
    ]


def _recurrent(case: Case, problem: Sizes) -> None:
    chosen, sizes = case.options, _Sizes.of(problem, case.options)
    directions, rows = 2 if chosen["direction"] in ("concat", "sum") else 1, sizes.steps * sizes.batch
    arrays = _inputs(case, sizes, directions)
    if arrays.is_int8 and not case.is_forward:
        raise invalid("int8 has no backward pass")
    stacks, states = [arrays.values["src_layer"].reshape(rows, sizes.source)] * directions, []
    for layer in range(sizes.layers):
        for direction in range(directions):
            stacks[direction], *last = _layer(case, arrays, stacks[direction], layer, direction)
            states.append(last)
    top = stacks[0] + stacks[1] if chosen["direction"] == "sum" else ops.concatenate(stacks, 1)
    results = [
        (
            arrays.memory(
                "dst_layer", (sizes.steps, sizes.batch, top.shape[1]), arrays.target, case.each("tag", 3)[2]
            ),
            top,
        )
    ]
    for role, type, parts in zip(
        ("dst_iter", "dst_iter_c"), (arrays.target_state, arrays.bias), zip(*states)
    ):
        results.append(
            (
                arrays.memory(role, (sizes.layers, directions, *parts[0].shape), type),
                ops.concatenate(parts, 0),
            )
        )
    weights = sum(
        arrays.values[role].size for role in ("wei_layer", "wei_iter", "wei_proj") if role in arrays.values
    )
    case.operations = 2 * rows * weights * (1 if case.is_forward else 2)
    tolerance = _tolerance(case, sizes)
    if case.is_forward:
        for memory, y in results:
            zero_point = _ZERO_POINTS.get(memory.type.name)
            stages = (
                [] if zero_point is None else attributes.times(_STEPS_IN_ONE) + attributes.plus(zero_point)
            )
            case.result(memory.role.upper(), memory, y, tolerance, stages)
        return
    given: dict[Tensor, Tensor] = {}
    for memory, y in results:  # with one cell, two of them are the same tensor
        diff = case.input(case.memory("", memory.shape, "f32", memory.tag), _UNIT).reshape(*y.shape)
        given[y] = given[y] + diff if y in given else diff
    for role, diff in zip(arrays.values, gradients(given, list(arrays.values.values()))):
        memory = case.memory("", diff.shape, "f32", arrays.memories[role].tag)
        accumulates = not role.startswith("src") and chosen["flags"] != "O"
        stages = attributes.plus(case.input(memory, _UNIT)) if accumulates else []
        case.result(f"DIFF_{role.upper()}", memory, diff, tolerance, stages)


def _auxiliary(chosen: Mapping[str, str]) -> str:
    activation = f"eltwise_{chosen['activation'].lower()}" if chosen["alg"] == "VANILLA_RNN" else "undef"
    direction = _DIRECTIONS[chosen["direction"]]
    return (
        f"alg:{chosen['alg'].lower()} direction:{direction} activation:{activation} flags:{chosen['flags']}"
    )


_SCALING = options.one_of("", "common", "per_oc", none="")
RECURRENT = options.Driver(
    "rnn",
    {
        "prop": options.one_of("FWD_I", "FWD_D", "BWD_DW"),
        "cfg": options.data_type(),
        "tag": options.tag(tags.ANY),
        "alg": options.one_of(*GATES),
        "direction": options.spelt_out(_DIRECTIONS, ""),
        "activation": options.one_of(*_ACTIVATIONS, "UNDEF", prefix="eltwise_"),
        "scaling": _SCALING,
        "scaling-proj": _SCALING,
        "flags": options.one_of("", "O", undef=""),
        "trivial-strides": options.FLAG._replace(default="true"),
        **dict.fromkeys(("skip-nonlinear", "with-peephole", "with-projection"), options.FLAG),
        **dict.fromkeys(("l", "t", "mb"), options.whole_number(0)),
    },
    partial(
        parse_sizes, keys={"l": 1, "t": 1, "mb": 2, "sic": None, "slc": 0, "dhc": 0, "dic": 0}, fields=()
    ),
    _recurrent,
    _auxiliary,
)
