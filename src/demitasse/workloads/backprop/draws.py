"""The numbers of glibc's rand() as an op, drawn in parallel on any device.

The generator is linear, so a power of its matrix jumps to any place in the sequence.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from demitasse.devices.base import GpuTraits, Traits
from demitasse.devices.kernel import read_source
from demitasse.kernels.epilogue import epilogue_arguments, scalar_epilogue
from demitasse.kernels.registry import Entry, Rank, register
from demitasse.kernels.step import Arguments, Candidate, Launch, Step, defines
from demitasse.kernels.view import VirtualBuffer
from demitasse.ops.tensor import Op, Shape, Tensor, Values

MAX_SEED = 2**31 - 1

_TEMPLATE = read_source("demitasse.workloads.backprop", "draws.c")
_LONG_LAG, _SHORT_LAG, _DISCARDED = 31, 3, 310
_CPU_RUNS, _GPU_RUNS, _THREADS = 64, 4096, 32


def _seeded(seed: int) -> list[int]:
    """The generator's words, oldest first, before it has discarded any."""
    words = [seed or 1]
    while len(words) < _LONG_LAG:
        words.append(16807 * words[-1] % MAX_SEED)
    return words[_SHORT_LAG:] + words[:_SHORT_LAG]


@dataclass(frozen=True)
class Draws(Op):
    """A matrix of rand() / 2^31, filled column by column, after `skipped` earlier calls."""

    seed: int
    skipped: int

    def reference(self, shape: Shape, *inputs: Values) -> Values:
        words, count = _seeded(self.seed), math.prod(shape)
        for _ in range(_DISCARDED + self.skipped + count):
            words.append((words[-_SHORT_LAG] + words[-_LONG_LAG]) % 2**32)
        rounded = (np.array(words[len(words) - count :]) >> 1).astype(np.float32)
        return rounded.reshape(shape, order="F").astype(np.float64) / 2**31


def draws(rows: int, columns: int, seed: int, skipped: int) -> Tensor:
    return Tensor(Draws(seed, skipped), [], (rows, columns))


def _jump(distance: int) -> Values:
    """The matrix that advances a row of words by `distance` draws, modulo 2^32."""
    one = np.eye(_LONG_LAG, k=-1, dtype=np.uint32)
    one[[0, -_SHORT_LAG], -1] = 1
    return np.linalg.matrix_power(one, distance)


def _states(op: Draws, runs: int, distance: int) -> Values:
    states = np.array([_seeded(op.seed)], np.uint32) @ _jump(_DISCARDED + op.skipped)
    jump = _jump(distance)
    while len(states) < runs:
        states, jump = np.concatenate([states, states @ jump]), jump @ jump
    return states[:runs].view(np.int32)


def _build(step: Step, op: Draws, traits: Traits) -> list[Launch]:
    rows, columns = step.shape
    threads = min(_THREADS, traits.threads) if isinstance(traits, GpuTraits) else 0
    run_length = -(-columns // (_GPU_RUNS if threads else _CPU_RUNS))
    runs = -(-columns // run_length)
    arguments = epilogue_arguments(step) | Arguments(
        reads={"states": VirtualBuffer.holding(_states(op, runs, rows * run_length))},
        numbers={"rows": rows, "columns": columns, "runs": runs, "run_length": run_length},
    )
    source = defines(THREADS=threads) + scalar_epilogue(step) + _TEMPLATE
    return [arguments.launch("draws", source, -(-runs // (threads or 1)), threads=threads or 1)]


def _candidates(step: Step, op: Draws, traits: Traits) -> list[Candidate]:
    return [Candidate("draws", "direct", partial(_build, step, op, traits))]


register(Entry([(Draws,)], _candidates, rank=Rank.PORTABLE))
