"""Running a classifier or a detector over batches of images."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from demitasse.errors import ModelError, listing
from demitasse.formats import schema
from demitasse.formats.labels import Names
from demitasse.layers.forks.yolo import YoloOutput
from demitasse.net.net import Net
from demitasse.ops import Shape, describe
from demitasse.prediction.preparation import Floats


class Finding(NamedTuple):
    label: int
    score: float
    box: Floats | None = None  # left, top, right and bottom, as shares of the input


def image_shape(net: Net) -> Shape:
    """The channels, height and width of a net's one input."""
    if len(net.inputs) != 1:
        raise ModelError(f"pictures need a net with one Input, and this has {len(net.inputs)}")
    shape = net.blobs[net.inputs[0]].shape
    if len(shape) != 4 or shape[1] not in (1, 3):
        raise ModelError(f"an image goes into an input of N x (1 or 3) x H x W, not {describe(shape)}")
    return shape[1:]


class Predictor:
    def __init__(self, net: Net, blob: str | None = None, shape: Shape | None = None) -> None:
        """`blob` names the answer, where the net has several outputs. `shape` is that of one input."""
        if blob is None and len(net.outputs) != 1:
            raise ModelError(
                f"the net has the outputs {listing(net.outputs)}: choose one with -blob"
                if net.outputs
                else "the net has no outputs: name the blob with the answer with -blob"
            )
        with net.running():
            declared = image_shape(net)
            self._net, self._input, self._shape = net, net.blobs[net.inputs[0]], shape or declared
            self._output = net.blob(blob or net.outputs[0])
            self._reshape(self._input.shape[0])
            shape = self._output.shape
        writer = [node for node in net.nodes if self._output in node.tops][-1]
        self.detects = writer.layer.type.endswith("DetectionOutput")
        self.gives_probabilities = self.detects or writer.layer.type in ("Softmax", "Sigmoid")
        if not self.detects and (not shape or sum(size > 1 for size in shape[1:]) > 1):
            raise ModelError(
                f"the blob {self._output.name!r} is {describe(shape)}, which is neither a score for each "
                "class nor a DetectionOutput. Read it with demitasse.load in Python"
            )
        options = writer.layer.spec.detection_output_param
        if isinstance(writer.layer, YoloOutput):  # its labels start at 1, after a background as in SSD
            options = schema.DetectionOutputParameter(num_classes=writer.layer.options.num_classes + 1)
        self.classes = options.num_classes or math.prod(shape[1:])
        self.least_score: float = options.confidence_threshold  # of the boxes that a detector gives
        has_background = self.detects and 0 <= options.background_label_id < self.classes
        self.background: int | None = options.background_label_id if has_background else None

    def named(self, classes: Sequence[str]) -> Names:
        if classes and len(classes) != self.classes:
            raise ModelError(f"the model names {len(classes)} classes, but its net has {self.classes}")
        return dict(enumerate(classes))

    def _reshape(self, batch: int) -> None:
        self._input.reshape(batch, *self._shape)
        self._net.reshape()

    def _takes(self, batch: int) -> bool:
        try:
            self._reshape(batch)
        except ModelError:
            return False
        return self.detects or (self._output.shape[0], self._output.count) == (batch, batch * self.classes)

    def batch_size(self, wanted: int) -> int:
        """Some nets have their batch size written into a Reshape layer."""
        with self._net.running():
            for size in (wanted, self._input.shape[0], 1):
                if self._takes(size):
                    return size
        raise ModelError("the net cannot run on one image. Give its batch size as -batch")

    def __call__(self, inputs: Sequence[Floats], batch: int) -> list[Floats]:
        """For each input its scores, or its rows of a DetectionOutput.

        Too few inputs are padded to `batch`, since another size would need other kernels.
        """
        with self._net.running():
            self._input.reshape(batch, *self._shape)
            self._input.values.write(np.stack([*inputs, *[inputs[-1]] * (batch - len(inputs))]))
            self._net.forward()
            output = self._output.values.read().copy()
        if self.detects:
            rows = output.reshape(-1, 7)
            return [rows[(rows[:, 0] == index) & (rows[:, 1] >= 0)] for index in range(len(inputs))]
        return np.split(output, batch)[: len(inputs)]

    def ranked(self, output: Floats, most: int | None, least: float) -> list[Finding]:
        """The `most` best findings in one input's output that score at least `least`, the best first."""
        if self.detects:
            found = [Finding(int(row[1]), float(row[2]), row[3:]) for row in output]
        else:
            found = list(map(Finding, range(len(output)), output.tolist()))
        best = sorted(found, key=lambda finding: -finding.score)[:most]
        return [finding for finding in best if not finding.score < least]
