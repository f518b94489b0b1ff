"""What all CPU kernels are built from: a C template, vectors, and an epilogue."""

import functools
from collections.abc import Mapping

import numpy as np

from demitasse.devices.base import CpuTraits
from demitasse.devices.kernel import Kernel, read_source
from demitasse.kernels.cpu.epilogue import vector_epilogue
from demitasse.kernels.epilogue import epilogue_arguments
from demitasse.kernels.step import Arguments, Launch, Step, defines
from demitasse.kernels.view import VirtualBuffer
from demitasse.ops import free
from demitasse.ops.tensor import Shape

LINE = 16  # floats in a cache line, as in vector.h
_SMALLEST_TASK = 1024  # in vector operations; handing out a task costs about a tenth of this
_TASKS_PER_THREAD = 16


def given(**numbers: int) -> Arguments:
    return Arguments(numbers={name: free.as_int(number) for name, number in numbers.items()})


@free.computed
def task_count(pieces: int, operations: int, traits: CpuTraits) -> int:
    """How many tasks to make of some pieces of work that take so many vector operations in all."""
    most = min(pieces, operations // _SMALLEST_TASK, _TASKS_PER_THREAD * traits.threads)
    return max(most - most % traits.threads, min(most, traits.threads), 1)


@functools.cache
def source(*names: str) -> str:
    return "".join(read_source("demitasse.kernels.cpu", name) for name in names)


@free.computed
@functools.lru_cache(128)
def offsets(shape: Shape, strides: Shape) -> VirtualBuffer:
    """A table of where the elements of some axes are, in row-major order."""
    table = np.zeros(1, np.int32)
    for size, stride in zip(shape, strides):
        table = np.add.outer(table, np.arange(size, dtype=np.int32) * np.int32(stride)).ravel()
    return VirtualBuffer.holding(table)


def launch(
    name: str,
    traits: CpuTraits,
    arguments: Arguments,
    tasks: int,
    constants: Mapping[str, int | str] | None = None,
    *,
    epilogue: Step | None = None,
    scratch: int = 0,
    library: Kernel | None = None,
    library_header: str = "library.h",
    header: str = "",
) -> Launch:
    """The template NAME.c. Constants are compiled in, so sizes that change with the image are arguments."""
    text = defines(LANES=traits.lanes, **(constants or {})) + source("vector.h")
    if epilogue:
        text += source("functions.h") + vector_epilogue(epilogue)
        arguments |= epilogue_arguments(epilogue)
    if library:
        text += source(library_header) + "const Library *library;\n"
    text += header + source(f"{name}.c")
    return arguments.launch(name, text, tasks, scratch=scratch, library=library)
