"""Which kernels can run a step. `catalog.py` fills this with ours; any module may add an op of its own."""

import enum
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from demitasse.devices.base import Traits
from demitasse.kernels.step import Candidate, Launch, Step
from demitasse.kernels.view import StridedView
from demitasse.ops.tensor import Op
from demitasse.ops.types import FLOATS

APART = "apart"

# The op; before it, that of the step that gives it its first input, or NoneType for a map; or nothing.
Pattern = tuple[type[Op] | type[None], ...]


class Signature(NamedTuple):
    """What every kernel of an op takes. The passes cast and copy to suit."""

    types: Container[np.dtype] = FLOATS  # of the inputs
    # If not empty, the inputs are dense: images with their channels last, and others row-major.
    images: tuple[bool, ...] = ()
    gives_images: bool = False
    is_row_major: bool = False  # all of the inputs, however many
    keeps_first: bool = False  # whether a kernel for a pair can also store the input that it computes


class Rank(enum.IntEnum):
    TUNED = 0
    VENDORS = 1  # offered only beside a tuned kernel
    PORTABLE = 2


class Entry(NamedTuple):
    patterns: Sequence[Pattern]
    candidates: Callable[
        [Step, Any, Any], list[Candidate]
    ]  # given its op and the traits; the best guess first
    target: type | tuple[type, ...] = object  # of the traits
    rank: Rank = Rank.TUNED
    library: str = ""  # that the device must have
    takes: Callable[[Step, Any], bool] | None = None
    # Whether one of the inputs may stay row-major, and which.
    takes_planar: Callable[[Op, StridedView], bool] | None = None
    planar_input: int = 0


_ANY_STRIDES = Signature()
_signatures: dict[type, Signature] = {}
_entries: dict[Pattern, list[Entry]] = defaultdict(list)


def declare(signature: Signature, *ops: type[Op]) -> None:
    _signatures.update(dict.fromkeys(ops, signature))


def register(*entries: Entry) -> None:
    for entry in entries:
        for pattern in entry.patterns:
            _entries[pattern] = sorted([*_entries[pattern], entry], key=lambda item: item.rank)


def signature(op: type[Op]) -> Signature:
    return _signatures.get(op, _ANY_STRIDES)


def _matching(pattern: Pattern, traits: Traits) -> list[Entry]:
    return [
        entry
        for entry in _entries.get(pattern, ())
        if isinstance(traits, entry.target) and (not entry.library or entry.library in traits.libraries)
    ]


def input_layouts(op: Op, inputs: Sequence[StridedView], traits: Traits) -> list[bool]:
    """Whether each input must have its channels last. Empty if any strides will do."""
    own = signature(type(op))
    wanted = [False] * len(inputs) if own.is_row_major else list(own.images)
    for entry in _matching((type(op),), traits) if wanted else ():
        view = inputs[entry.planar_input]
        if entry.takes_planar and view.is_dense() and entry.takes_planar(op, view):
            wanted[entry.planar_input] = False
    return wanted


def _offered(pattern: Pattern, step: Step, traits: Traits) -> list[Candidate]:
    found: list[Candidate] = []
    is_empty = any(view.size == 0 for view in step.inputs)
    for entry in _matching(pattern, traits):
        if (entry.rank != Rank.PORTABLE and is_empty) or (entry.takes and not entry.takes(step, traits)):
            continue
        if entry.rank != Rank.VENDORS:
            found += entry.candidates(step, step.op, traits)
        elif found:
            is_fair = not any(item.skips_zeros for item in found)
            found += [
                item._replace(is_vendors=True, contends=item.contends and is_fair)
                for item in entry.candidates(step, step.op, traits)
            ]
    return found


def knows_pair(producer: Step, step: Step) -> bool:
    return (type(producer.op), type(step.op)) in _entries


def fused_candidates(step: Step, traits: Traits) -> list[Candidate]:
    """The kernels that run a step together with its producer."""
    assert step.producer and step.op
    return _offered((type(step.producer.op), type(step.op)), step, traits)


def candidates(step: Step, traits: Traits) -> list[Candidate]:
    """The best guess comes first. A kernel that can run anything comes last."""
    if step.producer:
        apart = partial(by_guess, step.producer, step.alone(), traits=traits)
        return with_apart(fused_candidates(step, traits), apart)
    return _offered((type(step.op),) if step.op else (), step, traits)


def with_apart(fused: Sequence[Candidate], build: Callable[[], list[Launch]]) -> list[Candidate]:
    """Running a pair as two steps is a candidate like the others."""
    return sorted([*fused, Candidate(APART, "direct", build)], key=lambda candidate: candidate.is_doubtful)


def by_guess(*steps: Step, traits: Traits) -> list[Launch]:
    return [launch for step in steps for launch in candidates(step, traits)[0].build()]
