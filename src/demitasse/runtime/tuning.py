"""Choosing among a step's candidates: by a stored result, by the best guess, or by timing them."""

import statistics
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

from demitasse.devices import cache
from demitasse.devices.base import Device
from demitasse.devices.kernel import Buffer
from demitasse.devices.precision import PRECISIONS, TOLERANCES, Precision
from demitasse.errors import DeviceError, ModelError, UnsupportedError
from demitasse.kernels import loops, registry
from demitasse.kernels.fingerprint import fingerprint
from demitasse.kernels.step import Candidate, Choice, Launch, Step
from demitasse.kernels.view import VirtualBuffer
from demitasse.ops.quantization import IntegerConvolution
from demitasse.ops.reference import relative_error
from demitasse.ops.types import INTEGERS
from demitasse.runtime import inspection, twins
from demitasse.runtime.pacing import Compile, Compute, Work, before_filling, finish, hurries
from demitasse.runtime.trial import Neighbours, Trial

RUNS_BEFORE_TUNING = 10  # a one-off run does not pay for tuning
_SMALLEST_TUNED = 200_000  # operations; the timing of less work is mostly noise
# Past either of these, the best guess stands in for the float64 reference.
_MOST_REFERENCE_OPERATIONS, _MOST_REFERENCE_ELEMENTS = 100_000_000, 1 << 20
_ROUNDS = 9
_ENOUGH_SECONDS = 0.1  # for one step, after three rounds
_VENDORS_TOLL = 1e-6  # seconds; a smaller gain is not worth loading a library at each start
_HOPELESS = 1.4  # times the best time so far; squared for a single sample, which may have been interrupted


@dataclass(frozen=True)
class Options:
    # "never" also ignores stored results, so that the same kernels run every time.
    tune: Literal["recurring", "now", "never"] = "recurring"
    # Narrows or reorders a step's candidates. It must leave at least one.
    choose: Callable[[Step, list[Candidate]], list[Candidate]] | None = None
    precision: Precision = "fp32"

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise ModelError(f"the precision must be one of {', '.join(PRECISIONS)}, not {self.precision!r}")


def _problem(step: Step) -> object:
    inputs = [
        (r.shape, r.strides, r.buffer.dtype.name, r.buffer in step.constant_buffers) for r in step.inputs
    ]
    epilogue = [(view.strides, view.buffer.dtype.name) for view in step.epilogue_views]
    return step.op, step.shape, step.precision, inputs, epilogue, step.producer and _problem(step.producer)


def _key(
    step: Step, device: Device, candidates: Sequence[Candidate], neighbours: Neighbours
) -> tuple[str, ...]:
    problem = repr((_problem(step), device.traits, neighbours.bytes))
    return "tuning", device.identity, fingerprint(), problem, *(candidate.name for candidate in candidates)


def _compile(device: Device, launches: Iterable[Launch]) -> Compile:
    return Compile(device, [launch.kernel for launch in launches])


def _median_times(
    trial: Trial, built: Mapping[str, list[Launch]], neighbours: Neighbours
) -> Work[dict[str, float]]:
    helpers = trial.helpers() + neighbours.helpers(trial.step)
    yield Compile(trial.device, [*trial.device.timing_kernels, *(launch.kernel for launch in helpers)])
    trial.filled()
    replays = {}
    for name, launches in built.items():
        yield before_filling(trial.device, trial.bytes_to_fill(launches))
        try:
            replays[name] = trial.replay(launches)
        except DeviceError:  # its scratch does not fit
            if not replays:
                raise
    yield before_filling(trial.device, neighbours.bytes_to_fill())
    samples: dict[str, list[float]] = {name: [] for name in replays}
    disturb = neighbours.before(trial)
    for done in range(1, _ROUNDS + 1):
        for name, replay in replays.items():
            yield None
            trial.filled()
            disturb(replay)
            samples[name].append(trial.device.time(replay))
        limit = _HOPELESS ** (2 if done == 1 else 1) * min(map(min, samples.values()))
        replays = {name: replay for name, replay in replays.items() if min(samples[name]) <= limit}
        if len(replays) == 1 or (done >= 3 and sum(map(sum, samples.values())) > _ENOUGH_SECONDS):
            break
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def tolerance(step: Step) -> float:
    """How far a kernel may be from the reference. Sums of integers must be exact."""
    is_exact = isinstance(step.op, IntegerConvolution) and not step.epilogue.instructions
    return 0.0 if is_exact else TOLERANCES[step.precision]


def _is_exact(step: Step, device: Device, name: str, guess: str, spare: Sequence[Buffer]) -> Work[bool]:
    """Check the anchor alone, since an epilogue may not suit random data, unless the kernel needs it."""
    result = step.outputs[0]
    if result.buffer.dtype in INTEGERS:  # which could not hold the anchor's values
        result = replace(result, buffer=VirtualBuffer(result.buffer.size))
    for checked in (step.split(result)[0], step):
        builds = {
            candidate.name: candidate.build for candidate in registry.candidates(checked, device.traits)
        }
        if name in builds:
            break
    trial, elements = Trial(checked, device, spare), max(view.size for view in step.inputs + step.outputs)
    launches = builds[name]()
    is_small = step.operations <= _MOST_REFERENCE_OPERATIONS and elements <= _MOST_REFERENCE_ELEMENTS
    if is_small or len(checked.outputs) > 1:  # the device compares only one output
        yield _compile(device, launches + trial.helpers())
        expected = yield Compute(Trial(checked, device).expected)  # one that holds no memory
        actual = trial.run(launches)
        yield None
        error = relative_error(actual[0], expected[0])
    else:
        others = builds[guess]()
        yield _compile(device, launches + others + trial.helpers(comparing=True))
        error = trial.difference(launches, others)
    return error <= tolerance(step)


def supported(step: Step, device: Device) -> list[Candidate]:
    """The step's candidates, without those that a vendor's library or the driver turns down."""
    found = []
    for candidate in registry.candidates(step, device.traits):
        doubtful = [item.kernel for item in candidate.build() if device.may_turn_down(item.kernel)]
        if not any(isinstance(error, UnsupportedError) for error in device.compile(doubtful).values()):
            found.append(candidate)
    return found


def _fastest(
    step: Step,
    device: Device,
    candidates: Sequence[Candidate],
    neighbours: Neighbours,
    spare: Sequence[Buffer],
) -> Work[str]:
    built = {}
    for candidate in candidates:
        yield None
        built[candidate.name] = candidate.build()
    failures = yield _compile(device, (launch for launches in built.values() for launch in launches))
    built = {name: own for name, own in built.items() if all(item.kernel not in failures for item in own)}
    if not built:
        return candidates[0].name
    times = yield from _median_times(Trial(step, device, spare), built, neighbours)
    winner = guess = next(iter(built))
    costs = {c.name: times[c.name] + _VENDORS_TOLL * c.is_vendors for c in candidates if c.name in times}
    faster = [name for name in sorted(costs, key=costs.__getitem__) if costs[name] < 0.98 * costs[guess]]
    for name in faster:
        yield None
        if (yield from _is_exact(step, device, name, guess, spare)):
            winner = name
            break
    inspection.report_timing(device, step, [candidate.name for candidate in candidates], times, winner)
    return winner


class _Contest:
    """The candidates of one step. A pair's include its two steps apart, each with its own best kernel."""

    def __init__(self, step: Step, device: Device, options: Options, neighbours: Neighbours) -> None:
        self.step, self._device, self._neighbours = step, device, neighbours
        inner = [step.producer, step.alone()] if step.producer else step.body.steps if step.body else []
        self.parts = [_Contest(part, device, options, neighbours) for part in inner]
        if step.producer:
            apart = partial(_by_ranking, self.parts)
            self._offered = registry.with_apart(registry.fused_candidates(step, device.traits), apart)
        else:
            self._offered = registry.candidates(step, device.traits)
        self._allowed = options.choose(step, self._offered) if options.choose else self._offered
        self.tuned = [candidate for candidate in self._allowed if candidate.contends]
        is_worthwhile = step.op and len(self.tuned) > 1 and step.operations >= _SMALLEST_TUNED
        is_held = is_worthwhile and options.tune != "never"
        self._key = _key(step, device, self.tuned, neighbours) if is_held else None
        self._winner = cache.read(self._key) if self._key else None
        self._timing = "stored" if self._winner else None

    def undecided(self) -> list["_Contest"]:
        """In the order in which they must be decided."""
        if self._winner and self._winner != registry.APART.encode():
            return []
        own = [self] if self._key and not self._winner else []
        return [contest for part in self.parts for contest in part.undecided()] + own

    def decide(self, spare: Sequence[Buffer]) -> Work[None]:
        assert self._key
        self._winner = cache.read(self._key)  # a step with another epilogue may have come first
        self._timing = "stored"
        if not self._winner:
            name = yield from _fastest(self.step, self._device, self.tuned, self._neighbours, spare)
            self._winner, self._timing = name.encode(), "new"
            cache.write(self._key, self._winner)

    @property
    def ranking(self) -> list[Candidate]:
        return sorted(self._allowed, key=lambda candidate: candidate.name.encode() != self._winner)

    def outcome(self) -> list[tuple[Step, list[Candidate]]]:
        ranking = self.ranking
        inspection.report_ranking(self._device, self.step, self._offered, ranking, self._timing)
        if self.step.body:
            names = [part.outcome()[0][1][0].name for part in self.parts]
            ranking.insert(0, loops.with_names(self.step, names, self._device.traits))
        elif self.parts and ranking[0].name == registry.APART:
            return [item for part in self.parts for item in part.outcome()]
        return [(self.step, ranking)]


def _by_ranking(contests: Sequence[_Contest]) -> list[Launch]:
    return [launch for contest in contests for launch in contest.ranking[0].build()]


def _built(outcomes: Sequence[tuple[Step, list[Candidate]]], device: Device) -> Work[list[Choice]]:
    """A candidate that fails to build gives way to the next."""
    rankings = [iter(ranking) for _, ranking in outcomes]
    choices: dict[int, Choice] = {}
    waiting = dict.fromkeys(range(len(outcomes)), DeviceError("no kernel can run a step"))
    while waiting:
        for number, reason in waiting.items():
            candidate = next(rankings[number], None)
            if candidate is None:
                raise reason
            yield None
            choices[number] = Choice(outcomes[number][0], candidate, candidate.build())
        kernels = [(number, launch.kernel) for number in waiting for launch in choices[number].launches]
        failures = yield Compile(device, [kernel for _, kernel in kernels])
        waiting = {number: failures[kernel] for number, kernel in kernels if failures and kernel in failures}
        for number, reason in waiting.items():
            inspection.report_loss(device, choices[number].step, choices[number].candidate.name, str(reason))
    return list(choices.values())


def _choose_each(contests: Sequence[_Contest], device: Device) -> Work[list[list[Choice]]]:
    outcomes = [contest.outcome() for contest in contests]
    choices = iter((yield from _built([item for outcome in outcomes for item in outcome], device)))
    return [[next(choices) for _ in outcome] for outcome in outcomes]


def _deciding(contests: Sequence[_Contest], device: Device, spare: Sequence[Buffer]) -> Work[None]:
    undecided = [item for contest in contests for item in contest.undecided()]
    launches = []
    for candidate in (candidate for contest in undecided for candidate in contest.tuned):
        yield None
        launches += candidate.build()
    yield _compile(device, launches)  # all at once, which keeps the cores busy
    for contest in undecided:
        yield from contest.decide(spare)


class Chosen(NamedTuple):
    choices: list[Choice]
    is_final: bool  # whether nothing is left to time


def choose(steps: Sequence[Step], device: Device, options: Options, *, measure: bool) -> list[Choice]:
    """A compiled candidate for each step, or two for a pair that runs apart."""
    return finish(choosing(steps, device, options, measure=measure)).choices


def choosing(
    steps: Sequence[Step],
    device: Device,
    options: Options,
    *,
    measure: bool,
    spare: Sequence[Buffer] | None = None,
) -> Work[Chosen]:
    """The work of `choose`. Beside a running plan, trials borrow its `spare` blocks, which may be overwritten
    at any yield."""
    neighbours, numbers = Neighbours(steps, device), dict[Hashable, int]()
    contests: list[_Contest] = []
    firsts: list[dict[VirtualBuffer, int]] = []  # the buffers of the steps that have contests
    places = []
    for step in steps:
        buffers: dict[VirtualBuffer, int] = {}
        number = numbers.setdefault(twins.form(step, buffers), len(contests))
        if number == len(contests):
            yield None
            contests.append(_Contest(step, device, options, neighbours))
            firsts.append(buffers)
        places.append((step, number, buffers))
    undecided = [contest for contest in contests if contest.undecided()]
    if measure:
        # A process may end at any time, so the heaviest steps come first, in groups that start small.
        uses = Counter(contests[number] for _, number, _ in places)
        undecided.sort(key=lambda contest: -uses[contest] * contest.step.operations)
        count = len(undecided) if spare is None or hurries(device) else 1
        while undecided:
            yield from _deciding(undecided[:count], device, spare or ())
            undecided, count = undecided[count:], 2 * count
    chosen, choices = (yield from _choose_each(contests, device)), []
    for step, number, buffers in places:
        is_first = buffers is firsts[number]
        choices += (
            chosen[number]
            if is_first
            else twins.moved(chosen[number], step, dict(zip(firsts[number], buffers)))
        )
    return Chosen(choices, not undecided)
