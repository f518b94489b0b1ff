"""Work on blobs whose shapes keep changing: traced with free sizes, and only evaluated for each shape."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from demitasse import interrupts
from demitasse.blob import Blob
from demitasse.devices.base import Device
from demitasse.layers.custom import CompiledLayer
from demitasse.net import capacity
from demitasse.net.node import Node, Tape
from demitasse.ops import Shape, symbols
from demitasse.runtime import inspection
from demitasse.runtime.free_plan import Arena, FreePlan, Sizes
from demitasse.runtime.tuning import Options
from demitasse.runtime.variable import Variable

_TRACED_FIRST = 2  # many nets never meet a third shape
_FORMS_KEPT = 16
# Recording costs several tracings, and is of no use if each size fails a guard. So it must be earned.
_FIRST_CREDIT, _MOST_CREDIT, _CREDIT_FOR_HIT, _CREDIT_FOR_MISS = 4.0, 8.0, 1 / 4, 1 / 50
_SIMILAR = 4  # kernels that were guessed for one size serve inputs so many times larger or smaller
RECURRING, _RECENT = 8, 256  # a shape that has so many of the recent runs is worth a plan of its own

_Result = TypeVar("_Result")
Trace = Callable[[Tape], None]


class FreeTape(Tape):
    def __init__(
        self, unstored: frozenset[Variable], axes: Mapping[Blob, set[int]], recording: symbols.Recording
    ) -> None:
        super().__init__(unstored)
        self.recording, self._axes = recording, axes
        self.free: dict[Blob, Shape] = {}  # of the assumed blobs

    def shape(self, blob: Blob) -> Shape:
        if blob in self.shaped:
            return self.shaped[blob]
        shape = super().shape(blob)
        if blob in self._axes and blob not in self.free:
            sizes = enumerate(self.recording.read(getattr, blob, "shape"))
            self.free[blob] = tuple(n if axis in self._axes[blob] else symbols.pinned(n) for axis, n in sizes)
        return self.free.get(blob, shape)

    def reshape(self, blob: Blob, shape: Shape) -> None:
        blob.reshape(*symbols.sample(shape))
        self.shaped[blob] = shape


def _are_as_assumed(assumed: Mapping[Blob, tuple[Shape | None, Variable, Variable]]) -> bool:
    return all(
        blob.values is values and blob.gradients is gradients and shape in (None, blob.shape)
        for blob, (shape, values, gradients) in assumed.items()
    )


class _Form(NamedTuple, Generic[_Result]):
    evaluate: Callable[[], tuple[tuple[Shape, ...], _Result] | None]
    shaped: list[Blob]
    losses: list[Node]

    def apply(self) -> _Result | None:
        """If the guards hold, do to the blobs what tracing would."""
        try:
            answer = self.evaluate()
        except Exception:  # tracing in full meets it too, and names the layer
            return None
        if answer is None:
            return None
        for blob, shape in zip(self.shaped, answer[0]):
            blob.reshape(*shape)
        for node in self.losses:
            node.weigh_tops()
        return answer[1]


class _Forms(Generic[_Result]):
    """The recordings of one piece of work. An axis is free once it has been seen to change."""

    def __init__(self, unstored: frozenset[Variable] = frozenset()) -> None:
        self._unstored, self._traced, self._credit = unstored, 0, _FIRST_CREDIT
        self._first_shapes: dict[Blob, Shape] = {}
        self.axes: dict[Blob, set[int]] = {}
        self.forms: list[_Form[_Result]] = []  # the one used last comes first

    def note(self, tape: Tape) -> None:
        """The work has been traced in full."""
        if any(isinstance(node.layer, CompiledLayer) for node in tape.nodes):
            return  # a user's layer is called for each new shape, and may keep what it sees
        self._traced += 1
        for blob, (shape, *_) in tape.assumed.items():
            self._first_shapes.setdefault(blob, shape)
        self._find_axes()

    def _find_axes(self) -> None:
        for blob, first in self._first_shapes.items():
            if first != blob.shape:
                changed = (axis for axis, (old, new) in enumerate(zip(first, blob.shape)) if old != new)
                self.axes.setdefault(blob, set()).update(changed)

    def apply(self, trace: Trace, finish: Callable[[FreeTape], _Result]) -> _Result | None:
        """None if the work must be traced in full. `finish` gives the result, with symbols in it."""
        for place, form in enumerate(self.forms):
            if (result := form.apply()) is not None:
                self.forms.insert(0, self.forms.pop(place))
                self._credit = min(self._credit + _CREDIT_FOR_HIT, _MOST_CREDIT)
                return result
        self._credit += _CREDIT_FOR_MISS
        if self._traced < _TRACED_FIRST or self._credit < 1:
            return None
        self._credit -= 1
        self._find_axes()
        try:
            form = self._record(trace, finish)
        except Exception:  # if the fault is the net's, tracing in full meets it too
            return None
        self.forms = [form, *self.forms[: _FORMS_KEPT - 1]]
        return form.apply()

    def _record(self, trace: Trace, finish: Callable[[FreeTape], _Result]) -> _Form[_Result]:
        with symbols.recording() as recording:
            tape = FreeTape(self._unstored, self.axes, recording)
            trace(tape)
            assumed = {
                blob: (None if blob in tape.free else shape, values, gradients)
                for blob, (shape, values, gradients) in tape.assumed.items()
            }
            if not recording.read(_are_as_assumed, assumed):
                raise ValueError("the work changes the shapes that it starts from")
            result = finish(tape)
            losses = [node for node in tape.nodes if any(node.loss_weights)]
            return _Form(recording.function(((*tape.shaped.values(),), result)), [*tape.shaped], losses)


class Shaping:
    """Carries shapes through layers that run on the device."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._nodes, self._forms = list(nodes), _Forms[bool]()

    def _trace(self, tape: Tape) -> None:
        for node in self._nodes:
            node.trace_forward(tape)

    def reshape(self) -> None:
        if not self._forms.apply(self._trace, lambda _: True):
            self._trace(tape := Tape())
            self._forms.note(tape)


def _are_similar(counts: Shape, samples: Shape) -> bool:
    return all(a <= _SIMILAR * b and b <= _SIMILAR * a for a, b in zip(counts, samples))


class FreePlans:
    """Runs a partition at the shapes that have no plan of their own."""

    def __init__(self, options: Options, unstored: frozenset[Variable]) -> None:
        self._options, self._forms = options, _Forms[tuple[FreePlan, Sizes]](unstored)
        self._arena: Arena | None = None
        self._recent = deque[int](maxlen=_RECENT)
        self._most_values = 0
        self.note = self._forms.note

    def _finish(self, arena: Arena, tape: FreeTape) -> tuple[FreePlan, Sizes]:
        counts = tuple(count for shape in tape.free.values() for count in (*shape, math.prod(shape)))
        tape.recording.read(_are_similar, counts, symbols.sample(counts))  # which becomes a guard
        plan, stored = FreePlan(arena), tape.stored()
        capacity.check(stored, arena.device)
        return plan, plan.record(stored, self._options.precision, tape.recording)

    def _recurs(self) -> bool:
        key, recent = hash(tuple([blob.shape for blob in self._forms.axes])), self._recent
        recent.append(key)
        if recent.count(key) < RECURRING:
            return False
        if self._arena and set(list(recent)[-RECURRING:]) == {key}:  # the sizes have stopped changing
            self._arena.release()
        self._recent = deque((other for other in recent if other != key), _RECENT)
        return True

    def select(
        self, trace: Trace, device: Device, on_growth: Callable[[], None]
    ) -> Callable[[], None] | None:
        """Shape the blobs and give what runs the work, or else None: then it should be planned in full."""
        options = self._options
        if not self._forms.axes or options.tune != "recurring" or options.choose:
            return None
        if inspection.is_watching() or self._recurs():
            return None
        if not self._arena or self._arena.device is not device:
            device.require(options.precision)
            self._arena, self._forms.forms, self._most_values = Arena(device), [], 0
        found = self._forms.apply(trace, partial(self._finish, self._arena))
        if not found or not found[0].fits(found[1]):
            return None
        plan, sizes = found
        with interrupts.allowed():
            if not plan.compiles:  # in a full plan, another kernel takes the place of one that fails
                return None
        if (values := sum(sizes.variables)) > self._most_values:
            capacity.check(plan.writes, device)
            self._most_values = values
            on_growth()
        return partial(plan.run, sizes)
