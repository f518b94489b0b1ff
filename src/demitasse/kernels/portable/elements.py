"""Running a function of the kernel language, and an epilogue, once for each element of a step."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from demitasse.devices.base import GpuTraits, Traits
from demitasse.devices.kernel import read_source
from demitasse.errors import CompileError
from demitasse.kernels.epilogue import epilogue_arguments, scalar_epilogue
from demitasse.kernels.language import MAX_ARRAY_RANK, translate
from demitasse.kernels.step import Arguments, Launch, Step, defines
from demitasse.kernels.view import StridedView
from demitasse.ops import free
from demitasse.ops.tensor import Shape

_TEMPLATE = read_source("demitasse.kernels.portable", "elements.c")
_LANGUAGE = read_source("demitasse.kernels.language", "language.h")
_OPERATIONS_PER_TASK = 8192
_THREADS = 128


def _launch(
    name: str,
    step: Step,
    traits: Traits,
    source: str,
    anchor: str,
    arrays: str,
    arguments: Arguments,
    cost: int,
) -> Launch:
    rank, elements = len(step.shape), math.prod(step.shape)
    inner_first = sorted(range(rank), key=lambda axis: (step.shape[axis] == 1, step.outputs[0].strides[axis]))
    coordinates = " ".join(f"int at{a} = rest % size{a}; rest /= size{a};" for a in inner_first)
    threads = min(_THREADS, 1 << traits.threads.bit_length() - 1) if isinstance(traits, GpuTraits) else 0
    task_size = threads or max(1, _OPERATIONS_PER_TASK // max(cost, 1))
    finish = ", ".join([anchor, *(f"at{axis}" for axis in range(rank))])
    source += scalar_epilogue(step, converts=not threads)
    source += defines(
        THREADS=threads, COORDINATES=coordinates, ARRAYS=arrays, FINISH_ANCHOR=f"FINISH({finish})"
    )
    source += defines(NEXT_IN_ROW=f"++at{inner_first[0]} < size{inner_first[0]}" if rank else 0)
    sizes = {f"size{axis}": size for axis, size in enumerate(step.shape)}
    arguments |= epilogue_arguments(step) | Arguments(
        numbers={"elements": elements, "task_size": task_size, **sizes}
    )
    tasks = -(-elements // task_size)
    return arguments.launch(name, source + _TEMPLATE, tasks, threads=threads or 1, fewest_threads=1)


def run_map(step: Step, traits: Traits) -> list[Launch]:
    return [_launch("map", step.simplified(), traits, "", "0", "", Arguments(), 1)]


def _declare_array(name: str, view: StridedView, arguments: Arguments) -> str:
    if len(view.shape) > MAX_ARRAY_RANK:
        raise CompileError(f"a kernel's arrays have at most {MAX_ARRAY_RANK} axes, not {len(view.shape)}")
    sizes = {f"{name}_size{axis}": size for axis, size in enumerate(view.shape)}
    strides = {f"{name}_stride{axis}": stride for axis, stride in enumerate(view.strides)}
    arguments.reads[f"{name}_values"] = view.buffer
    arguments.numbers |= {f"{name}_offset": view.offset, **sizes, **strides}
    lists = ", ".join("{" + (", ".join(names) or "0") + "}" for names in (sizes, strides))
    return f"Array {name} = {{{name}_values + {name}_offset, OF_{view.buffer.dtype.name.upper()}, {lists}}}; "


def each_element(
    step: Step, traits: Traits, function: Callable[..., float], given: Sequence[Any], cost: int = 16
) -> list[Launch]:
    """The anchor's result at (i, j, ...) is `function(i, j, ..., *given)`, for about `cost` operations."""
    translation, rank = translate(function), len(step.shape)
    arguments, arrays = Arguments(), ""
    names = [f"given{index}" for index in range(len(given))]
    for position, (name, value, kind) in enumerate(zip(names, given, translation.parameters[rank:]), rank):
        if isinstance(value, StridedView) != (kind == "Array"):
            raise CompileError(f"{function.__name__} is given {value!r} where it takes {kind}")
        if isinstance(value, StridedView):
            arrays += _declare_array(name, value, arguments)
            translation.check_rank(position, len(value.shape))
        else:
            arguments.numbers[name] = free.as_float(value) if kind == "float" else free.as_int(value)
    anchor = f"{translation.name}({', '.join([*(f'at{axis}' for axis in range(rank)), *names])})"
    source = _LANGUAGE + "".join(translation.definitions)
    name = "each_" + re.sub(r"\W", "_", function.__name__.strip("_"), flags=re.ASCII)
    return [_launch(name, step, traits, source, anchor, arrays, arguments, cost)]


def in_shape(step: Step, shape: Shape, traits: Traits, build: Callable[[Step], list[Launch]]) -> list[Launch]:
    """Build a step whose kernel sees its result in another shape, with a separate epilogue if it must be."""
    reshaped = step.reshape(shape)
    if reshaped:
        return build(reshaped)
    anchor, epilogue = step.split(StridedView.dense(step.shape))
    return in_shape(anchor, shape, traits, build) + run_map(epilogue, traits)


def reshaped(view: StridedView, shape: Shape, traits: Traits) -> tuple[StridedView, list[Launch]]:
    """A view in another shape, and the copy that this takes, if any."""
    if result := view.reshape(shape):
        return result, []
    copy = StridedView.dense(view.shape)
    return StridedView.dense(shape, copy.buffer), run_map(Step.copy(view, copy), traits)
