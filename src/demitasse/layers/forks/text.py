"""Layers around the nets that read text. Their loss is in ctc_loss.py."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demitasse import ops
from demitasse.blob import Blob
from demitasse.errors import ModelError
from demitasse.layers.forks.checks import sequence_sizes
from demitasse.layers.layer import HostLayer, Layer, Trace
from demitasse.layers.ranges import within
from demitasse.layers.registry import register
from demitasse.ops import Tensor, describe


def _read(best: NDArray[Any], blank: int, merges: bool = True) -> list[list[int]]:
    """The text of each stream, from the best class by stream and step."""
    counts = best != blank
    if merges:
        counts[:, 1:] &= best[:, 1:] != best[:, :-1]
    return [row[kept].tolist() for row, kept in zip(best, counts)]


def _true_texts(labels: Blob, blank: int) -> list[list[int]]:
    """A negative label ends one."""
    rows = np.rint(labels.values.read()).reshape(labels.shape[0], -1)
    return [row[(row != blank) & np.logical_and.accumulate(row >= 0)].tolist() for row in rows]


def _edit_distance(one: Sequence[int], other: Sequence[int]) -> int:
    distances = list(range(len(other) + 1))
    for letter in one:
        above, distances = distances, [distances[0] + 1]
        for place, wanted in enumerate(other):
            distances.append(min(above[place] + (letter != wanted), above[place + 1] + 1, distances[-1] + 1))
    return distances[-1]


@register("CTCGreedyDecoder")
class CtcGreedyDecoder(HostLayer):
    """For each stream, the best class of each step without repeats and blanks, and then -1.

    Given labels too, it has two accuracies instead: of letters, by edit distance, and of whole texts.
    """

    bottoms = (1, 2)
    in_place = False

    def reshape_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        steps, streams, classes = sequence_sizes(*(blob.shape for blob in bottom))
        blank = int(within(self.spec.ctc_decoder_param, "blank_index", -math.inf, classes - 1))
        self.blank = blank if blank >= 0 else classes - 1
        top[0].reshape(*(1, 2) if len(bottom) == 2 else (streams, steps), 1, 1)

    def forward_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        best = bottom[0].values.read().reshape(bottom[0].shape[:3]).argmax(2).T
        texts = _read(best, self.blank, self.spec.ctc_decoder_param.ctc_merge_repeated)
        if len(bottom) == 1:
            top[0].values.write(np.array([text + [-1] * (best.shape[1] - len(text)) for text in texts]))
            return
        pairs = zip(texts, _true_texts(bottom[1], self.blank))
        errors = np.array([_edit_distance(text, true) / max(len(text), len(true), 1) for text, true in pairs])
        top[0].values.write(np.array([1 - errors.mean(), (errors == 0).mean()]))

    def allows_forced_backward(self, bottom: int) -> bool:
        return False


@register("LabelsequenceAccuracy")
class LabelsequenceAccuracy(HostLayer):
    """The share of texts that are read without a fault, from scores of streams x time x classes."""

    bottoms = (2, 2)
    in_place = False

    def reshape_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        scores, labels = (blob.shape for blob in bottom)
        if len(scores) != 3 or not all(scores):
            raise ModelError(f"it takes scores of streams x time x classes, not {describe(scores)}")
        sequence_sizes((scores[1], scores[0], scores[2]), labels)
        self.blank = int(within(self.spec.labelsequence_accuracy_param, "blank_label", 0, scores[2] - 1))
        top[0].reshape()

    def forward_blobs(self, bottom: list[Blob], top: list[Blob]) -> None:
        texts = _read(bottom[0].values.read().reshape(bottom[0].shape).argmax(2), self.blank)
        pairs = zip(texts, _true_texts(bottom[1], self.blank))
        top[0].values.write(float(np.mean([text == true for text, true in pairs])))

    def allows_forced_backward(self, bottom: int) -> bool:
        return False


@register("ContinuationIndicator")
class ContinuationIndicator(Layer):
    """The second bottom of an LSTM whose streams all begin at the first step: `time_step` x `batch_size`."""

    bottoms = (0, 0)

    def setup(self) -> None:
        options = self.spec.continuation_indicator_param
        self.shape = tuple(int(within(options, name, 1)) for name in ("time_step", "batch_size"))

    def forward(self, trace: Trace) -> Tensor:
        return (ops.positions(self.shape, 0) > 0).broadcast(*self.shape)
