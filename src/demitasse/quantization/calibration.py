"""Choosing the grids, and the layers that stay in float, by what they do to the answers for some samples."""

import bisect
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from demitasse.errors import DataError, ModelError, suggestion
from demitasse.formats import schema
from demitasse.formats.weights import SavedLayer
from demitasse.net.loading import StoredModel, load_net
from demitasse.net.net import Net
from demitasse.net.weights import WeightsFile
from demitasse.ops import Grid
from demitasse.ops.tensor import Values
from demitasse.quantization import rewriting
from demitasse.quantization.ranges import Observed
from demitasse.quantization.rewriting import Place, Rewritten
from demitasse.runtime.tuning import Options

TOLERANCE = 0.25
_CLIPPINGS = {
    "whole": None,
    "lightly clipped": 3,
    "clipped": 2,
}  # and the power of the errors that they lessen
_PASSES_TO_CHOOSE, _PASSES_TO_RANK = 32, 8
_COST_OF_SMALL_PAIRS = 1.1  # the most times as far that the answers may move
_UNTUNED = Options(tune="never")
# A small change before one of these may be a large one after it, or another shape.
_DECISIONS = ("Softmax", "ArgMax", "TopK", "NonMaxSuppression", "CTCGreedyDecoder")

Batch = Mapping[str, Values]  # for each of the net's inputs
Answers = list[list[Values]]  # for each pass, each of the blobs that are compared


class Report(NamedTuple):
    int8: list[str]  # the layers' names
    spoiling: list[str]  # those left in float for the answers' sake
    ranges: str
    errors: dict[
        str, float
    ]  # by blob: the root mean square of the change, over the values' standard deviation
    same_class: (
        tuple[int, int] | None
    )  # for so many of so many samples, if the answer is a score for each class


def _compared_blobs(places: list[Place], outputs: Sequence[str]) -> list[str]:
    writers = {top: place.spec for place in places for top in place.spec.top}
    names, waiting = dict[str, None](), list(outputs)
    while waiting:
        spec = writers[name := waiting.pop(0)]
        if (spec.type in _DECISIONS or spec.type.endswith("DetectionOutput")) and name not in spec.bottom:
            waiting += spec.bottom[: 2 if spec.type == "DetectionOutput" else None]  # not its prior boxes
        else:
            names[name] = None
    return list(names)


def _passes(net: Net, batches: Sequence[Batch], names: Collection[str]) -> Iterator[list[Values]]:
    for batch in batches:
        with net.running():
            for name, values in batch.items():
                net.blobs[name].reshape(*values.shape)
                net.blobs[name].values.write(values)
            net.forward()
            found = [net.blobs[name].values.copy().reshape(net.blobs[name].shape) for name in names]
        yield found


def _errors(answers: Answers, expected: Answers) -> list[float]:
    errors = []
    for own, wanted in zip(zip(*answers), zip(*expected)):
        if any(a.shape != b.shape for a, b in zip(own, wanted)):
            errors.append(math.inf)
            continue
        change = sum(np.square(a - b, dtype=np.float64).sum() for a, b in zip(own, wanted))
        values = np.concatenate([b.ravel() for b in wanted], dtype=np.float64)
        size = (values.size and values.var() * values.size) or np.square(values).sum()
        errors.append(math.sqrt(change / max(size, 1e-60)) if np.isfinite(change) else math.inf)
    return errors


def _same_class(answers: Answers, expected: Answers) -> tuple[int, int] | None:
    first = expected[0][0]
    if len(expected[0]) > 1 or first.ndim < 2 or first.shape[1] < 2 or math.prod(first.shape[2:]) > 1:
        return None
    own, wanted = (np.concatenate([blobs[0].argmax(1) for blobs in each]) for each in (answers, expected))
    return int((own == wanted).sum()), wanted.size


class Calibration:
    def __init__(self, net: Net, batches: Sequence[Batch], say: Callable[[str], None]) -> None:
        """`net` is in float and keeps its blobs."""
        self._net, self._batches, self._say = net, batches, say
        self._places = places = rewriting.places_of(net)
        if any(place.spec.HasField("quantization_param") for place in places):
            raise ModelError("the model is in int8 already: give the float model that it was made from")
        if not any(place.can_be_int8 for place in places):
            raise ModelError("the model has no Convolution or InnerProduct layer that can run in int8")
        self._compared = _compared_blobs(places, net.outputs)
        watched = [
            name for place in places if place.can_be_int8 or place.is_sum for name in place.spec.bottom
        ]
        self._observed = {name: Observed(len(batches)) for name in watched}
        self._expected: Answers = []
        say("Measuring the ranges")
        names = [*self._observed, *self._compared]
        for number, found in enumerate(_passes(net, batches, names)):
            for name, values in zip(names, found):
                if not np.isfinite(values).all():
                    sample = number * len(batches[0][net.inputs[0]]) + 1
                    raise DataError(f"in float, the blob {name!r} is not finite for sample {sample}")
            for observed, values in zip(self._observed.values(), found):
                observed.add(values)
            self._expected.append(found[len(self._observed) :])
        self._in_bytes = self._rounded(small_pairs=False)

    def _rounded(self, *, small_pairs: bool) -> dict[int, SavedLayer]:
        return {
            number: rewriting.in_bytes(place, self._observed[place.spec.bottom[0]].mean, small_pairs)
            for number, place in enumerate(self._places)
            if place.can_be_int8
        }

    def _grids(self, power: int | None) -> dict[str, Grid]:
        grids = {name: observed.grid(power) for name, observed in self._observed.items()}
        return rewriting.shared_grids(self._places, grids)

    def _rewritten(self, chosen: Collection[int], grids: Mapping[str, Grid]) -> Rewritten:
        layers = {number: self._in_bytes[number] for number in chosen}
        return rewriting.rewritten(
            self._net.name, list(self._net.definition.output), self._places, layers, grids
        )

    def _answers(self, model: Rewritten, passes: int) -> tuple[Answers, Answers]:
        """Its own and the float net's, for about so many passes from all over the samples."""
        stored = StoredModel("", model.definition, [WeightsFile("", model.stored)])
        net = load_net(stored, schema.TEST, device=self._net.device, options=_UNTUNED, keep=self._compared)
        numbers = range(0, len(self._batches), max(len(self._batches) // passes, 1))
        own = list(_passes(net, [self._batches[number] for number in numbers], self._compared))
        return own, [self._expected[number] for number in numbers]

    def _error(
        self, chosen: Collection[int], grids: Mapping[str, Grid], passes: int = _PASSES_TO_CHOOSE
    ) -> float:
        return max(_errors(*self._answers(self._rewritten(chosen, grids), passes)))

    def _allowed(self, in_float: Collection[str]) -> list[int]:
        names = [self._places[number].spec.name for number in self._in_bytes]
        for name in in_float:
            if name not in names:
                raise ModelError(
                    f"there is no layer {name!r} that could run in int8.{suggestion(name, names)}"
                )
        return [number for number, name in zip(self._in_bytes, names) if name not in in_float]

    def _narrow_weights(self, chosen: Collection[int], grids: Mapping[str, Grid], most_error: float) -> None:
        """Small pairs are faster on AVX2, and cost part of a bit. They stay if that hardly shows."""
        wide, self._in_bytes = self._in_bytes, self._rounded(small_pairs=True)
        if self._error(chosen, grids) > most_error:
            self._in_bytes = wide

    def quantized(
        self, tolerance: float = TOLERANCE, in_float: Collection[str] = ()
    ) -> tuple[Rewritten, Report]:
        chosen, spoiling = self._allowed(in_float), []
        self._say("Choosing how far to clip them")
        options = {name: self._grids(power) for name, power in _CLIPPINGS.items()}
        errors = {name: self._error(chosen, grids) for name, grids in options.items()}
        grids = options[ranges := min(errors, key=errors.__getitem__)]
        if errors[ranges] > tolerance:
            self._say(f"The answers move by {errors[ranges]:.1%}: looking for the layers that cause it")
            worst = sorted(chosen, key=lambda number: -self._error([number], grids, _PASSES_TO_RANK))
            count = bisect.bisect_left(
                range(len(worst)), True, 1, key=lambda count: self._error(worst[count:], grids) <= tolerance
            )
            chosen, spoiling = sorted(worst[count:]), sorted(worst[:count])
        if not chosen:
            raise ModelError(
                f"no layer is left to run in int8 with the answers moving by at most {tolerance:g}"
            )
        error = self._error(chosen, grids) if spoiling else errors[ranges]
        self._narrow_weights(chosen, grids, min(_COST_OF_SMALL_PAIRS * error, tolerance))
        model = self._rewritten(chosen, grids)
        answers = self._answers(model, len(self._batches))
        int8, left = ([self._places[number].spec.name for number in own] for own in (chosen, spoiling))
        return model, Report(
            int8, left, ranges, dict(zip(self._compared, _errors(*answers))), _same_class(*answers)
        )
