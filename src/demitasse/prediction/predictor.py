"""Running a classifier or a detector over batches of images."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from demitasse.errors import ModelError, listing
from demitasse.net.net import Net
from demitasse.ops import describe
from demitasse.prediction.preparation import Floats


class Finding(NamedTuple):
    label: int
    score: float
    box: Floats | None = None  # left, top, right and bottom, as shares of the input


class Predictor:
    def __init__(self, net: Net, blob: str | None = None) -> None:
        """`blob` names the answer, where the net has several outputs."""
        if blob is None and len(net.outputs) != 1:
            raise ModelError(
                f"the net has the outputs {listing(net.outputs)}: choose one with -blob"
                if net.outputs
                else "the net has no outputs: name the blob with the answer with -blob"
            )
        self._net, self.input, self._output = net, net.blobs[net.inputs[0]], net.blob(blob or net.outputs[0])
        writer = [node for node in net.nodes if self._output in node.tops][-1]
        self.detects = writer.layer.type == "DetectionOutput"
        self.gives_probabilities = self.detects or writer.layer.type in ("Softmax", "Sigmoid")
        shape = self._output.shape
        if not self.detects and (not shape or sum(size > 1 for size in shape[1:]) > 1):
            raise ModelError(
                f"the blob {self._output.name!r} is {describe(shape)}, which is neither a score for each "
                "class nor a DetectionOutput. Read it with demitasse.load in Python"
            )
        options = writer.layer.spec.detection_output_param
        self.classes = options.num_classes or math.prod(shape[1:])
        has_background = self.detects and 0 <= options.background_label_id < self.classes
        self.background: int | None = options.background_label_id if has_background else None

    def takes(self, batch: int) -> bool:
        """Some nets have their batch size written into a Reshape layer."""
        try:
            self.input.reshape(batch, *self.input.shape[1:])
            self._net.reshape()
        except ModelError:
            return False
        return self.detects or (self._output.shape[0], self._output.count) == (batch, batch * self.classes)

    def __call__(self, inputs: Sequence[Floats], most: int | None, least: float) -> list[list[Finding]]:
        """For each input its `most` best findings that score at least `least`, the best first."""
        self.input.reshape(len(inputs), *self.input.shape[1:])
        self.input.values.write(np.stack(inputs))
        self._net.forward()
        output = self._output.values.read().copy()
        if self.detects:
            rows = output.reshape(-1, 7)
            found = [
                [Finding(int(row[1]), float(row[2]), row[3:]) for row in rows if row[0] == i and row[1] >= 0]
                for i in range(len(inputs))
            ]
        else:
            found = [
                list(map(Finding, range(len(row)), row.tolist())) for row in np.split(output, len(inputs))
            ]
        ranked = [sorted(findings, key=lambda finding: -finding.score)[:most] for findings in found]
        return [[finding for finding in findings if not finding.score < least] for findings in ranked]
