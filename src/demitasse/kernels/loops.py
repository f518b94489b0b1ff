"""A loop's launches. From turn to turn only offsets change, so a few turns are built, and the rest follow."""

from collections.abc import Iterable, Sequence
from functools import cache, partial

from demitasse.devices.base import Traits
from demitasse.kernels import registry
from demitasse.kernels.step import Candidate, Launch, Step
from demitasse.kernels.view import StridedView, VirtualBuffer
from demitasse.ops.loop import Loop

_WIDEST_VECTOR = 8  # elements. Which kernels a step may have depends on its offsets' remainders by this


def _repeated(samples: Sequence[list[Launch]], count: int) -> list[list[Launch]] | None:
    """All of `count` lists of launches, from the first, the second and the last, if they lie on one line."""
    first, second, last = samples
    forms = [[(item.kernel, item.tasks, item.scratch) for item in sample] for sample in samples]
    if forms[1:] != forms[:2]:
        return None
    columns = []
    for start, following, end in zip(first, second, last):
        slopes = [(at, b - a) for at, (a, b) in enumerate(zip(start.scalars, following.scalars)) if a != b]
        column, scalars = [start], list(start.scalars)
        for _ in range(count - 1):
            for at, slope in slopes:
                scalars[at] += slope
            column.append(Launch(start.kernel, start.buffers, tuple(scalars), start.tasks, start.scratch))
        if column[-1].scalars != end.scalars:
            return None
        columns.append(column)
    return [[column[number] for column in columns] for number in range(count)]


def _in_turns(steps: Sequence[Step], count: int, wanted: str, traits: Traits) -> list[list[Launch]]:
    """`steps` are one step of the body in the first, the second and the last of some turns."""
    offers = [{item.name: item for item in registry.candidates(step, traits)} for step in steps]
    for name in sorted(offers[0], key=lambda name: name != wanted):
        samples = [offer[name].build() for offer in offers if name in offer]
        if len(samples) == len(offers) and (found := _repeated(samples, count)):
            return found
    raise AssertionError("a portable kernel takes its offsets as arguments")


def _without_constant(turns: list[list[Launch]], step: Step, hoisted: list[Launch]) -> list[list[Launch]]:
    """What follows from the weights alone, such as their packing, is done once, before the loop."""
    changing = {view.buffer for view in step.sources + step.outputs} - step.constant_buffers
    kept = []
    for number, launch in enumerate(turns[0]):
        if changing.isdisjoint(launch.buffers):
            hoisted.append(launch)
        else:
            changing.update(launch.writes)
            kept.append(number)
    return [[launches[number] for number in kept] for launches in turns]


def _first_states(step: Step, loop: Loop, whole: VirtualBuffer) -> Iterable[Step]:
    for state, source in enumerate(step.inputs[: loop.states]):
        if source.size:
            yield Step.copy(source, StridedView(whole, source.shape, source.strides, loop.read_at(state, 0)))


def build(step: Step, names: Sequence[str], traits: Traits) -> list[Launch]:
    """`names` has the candidate that each step of the body would like."""
    loop = step.op
    assert isinstance(loop, Loop) and step.body
    turn, sizes = (
        cache(step.body.in_turn),
        [view.size // loop.turns for view in step.inputs[loop.states :][: loop.sequences]],
    )
    is_aligned = all(size % _WIDEST_VECTOR == 0 for size in [*sizes, *(item.size for item in loop.results)])
    period = 1 if is_aligned else _WIDEST_VECTOR
    # The first row of a sequence is at 0, where a kernel may take it for a whole array.
    first_row = loop.row_of(0)
    others = range(not loop.backwards, loop.turns - loop.backwards)
    classes = [
        range(first_row, first_row + 1),
        *filter(None, (others[start::period] for start in range(period))),
    ]
    before = registry.by_guess(*_first_states(step, loop, step.outputs[0].buffer), traits=traits)
    by_turn: list[list[Launch]] = [[] for _ in range(loop.turns)]
    for turns in classes:
        samples = [turn(turns[at]) for at in (0, min(1, len(turns) - 1), -1)]
        for wanted, *steps in zip(names, *samples):
            launches = _without_constant(_in_turns(steps, len(turns), wanted, traits), steps[0], before)
            for number, own in zip(turns, launches):
                by_turn[number] += own
    return before + [launch for launches in by_turn for launch in launches]


def candidates(step: Step, op: Loop, traits: Traits) -> list[Candidate]:
    assert step.body
    return [
        with_names(step, [registry.candidates(inner, traits)[0].name for inner in step.body.steps], traits)
    ]


def with_names(step: Step, names: Sequence[str], traits: Traits) -> Candidate:
    return Candidate("+".join(["loop", *names]), "direct", partial(build, step, names, traits))
