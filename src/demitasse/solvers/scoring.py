"""The means of a test net's outputs over its batches, summed on the device. A detector gets its mAP."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demitasse import interrupts
from demitasse.blob import Blob
from demitasse.formats.schema import Message
from demitasse.layers.forks.detection_evaluate import DetectionEvaluate, average_precisions
from demitasse.layers.forks.masks import SegmentationEvaluate
from demitasse.log import log
from demitasse.net.net import Net
from demitasse.net.node import Tape
from demitasse.net.program import Program, Traced
from demitasse.solvers import positions
from demitasse.solvers.losses import add_loss
from demitasse.solvers.parallel.communicator import Communicator

Outputs = dict[str, list[float]]


class Scores(NamedTuple):
    outputs: Outputs
    loss: float


def outputs_of(net: Net) -> Outputs:
    """Those of the last forward pass. This waits for the device."""
    return {name: net.blobs[name].values.read().tolist() for name in net.outputs}


def warn_of_resizing(name: str) -> None:
    log.warning(f"The test output {name!r} changes its size from batch to batch, so it has no mean.")


def _trace_sums(net: Net, totals: dict[str, Blob], loss: Blob, tape: Tape) -> None:
    for name, total in totals.items():
        values = tape.values(net.blobs[name]).reshape(total.count)
        tape.set_values(total, tape.values(total) + values)
    add_loss(net, tape, loss)


def _mean_overlaps(rows: NDArray[Any]) -> list[float]:
    """Of each class, over the batches that do not give it -1."""
    means: list[float] = (rows.clip(0).sum(0) / (rows >= 0).sum(0).clip(1)).tolist()
    for number, mean in enumerate(means):
        log.info(f"Seg Classes {number} IOU : {mean:g}")
    log.info(f"Seg mIOU : {sum(means) / max(len(means), 1):g}")
    return means


class Detections:
    """Gathers the outputs that are verdicts on a detector's boxes or masks."""

    def __init__(self, net: Net, settings: Message) -> None:
        """`settings` is a SolverParameter."""
        self._net, self._settings = net, settings
        self.names = [name for name in net.outputs if self._holds_verdicts(net.blobs[name])]
        self._batches: dict[str, list[NDArray[Any]]] = {name: [] for name in self.names}

    def _is_from(self, blob: Blob, kind: type) -> bool:
        return any(blob in node.tops and isinstance(node.layer, kind) for node in self._net.nodes)

    def _holds_verdicts(self, blob: Blob) -> bool:
        if self._is_from(blob, DetectionEvaluate) or self._is_from(blob, SegmentationEvaluate):
            return True
        return self._settings.eval_type != "classification" and blob.shape[3:] == (5,)

    def clear(self) -> None:
        for batches in self._batches.values():
            batches.clear()

    def add(self) -> None:
        """Those of the last forward pass."""
        for name, batches in self._batches.items():
            batches.append(self._net.blobs[name].values.read().copy())

    def means(self, communicator: Communicator) -> Outputs:
        """From the batches of all ranks: a mAP, or each class's overlap."""
        means = {}
        for name, batches in self._batches.items():
            rows = np.concatenate([np.empty(0, np.float32), *batches])
            if communicator.size > 1:
                rows = np.array([row for part in communicator.gather(rows.tolist()) for row in part])
            if self._is_from(blob := self._net.blobs[name], SegmentationEvaluate):
                means[name] = _mean_overlaps(rows.reshape(-1, blob.count))
                continue
            precisions = average_precisions(rows.reshape(-1, 5), self._settings.ap_version)
            if self._settings.show_per_class_result:
                for label, precision in precisions.items():
                    log.info(f"class{label}: {precision:g}")
            if precisions:
                means[name] = [sum(precisions.values()) / len(precisions)]
        return means


class Scorer:
    def __init__(self, net: Net, batches: int, settings: Message) -> None:
        self.net = net
        self._batches = self._own_batches = batches
        self._communicator = Communicator()
        self._detections = Detections(net, settings)
        self._totals = {name: Blob() for name in net.outputs if name not in self._detections.names}
        self._loss = Blob((1,))
        self._add = self._adding()

    def share_out(self, communicator: Communicator) -> None:
        """Only as many ranks take part as divide the batches evenly, so the records are one process's."""
        self._communicator = communicator
        ranks = max(count for count in range(1, communicator.size + 1) if self._batches % count == 0)
        self._own_batches = self._batches // ranks if communicator.rank < ranks else 0
        positions.take_share(self.net, communicator.rank % ranks, ranks)

    def _adding(self) -> Program:
        return Program([Traced(partial(_trace_sums, self.net, self._totals, self._loss))], self.net.options)

    def _clear(self) -> None:
        for name, total in self._totals.items():
            total.reshape(self.net.blobs[name].count)
            total.values.write(0)
        self._loss.values.write(0)

    def _drop_resized(self) -> None:
        for name in [
            name for name, total in self._totals.items() if total.count != self.net.blobs[name].count
        ]:
            warn_of_resizing(name)
            del self._totals[name]
            self._add = self._adding()

    def _sum_batches(self, interrupted: Callable[[], bool]) -> bool:
        net, device = self.net, self.net.device
        share = 0.25 / max(self._own_batches, 1)  # a whole test falls within one call
        self._detections.clear()
        for batch in range(self._own_batches):
            interrupts.pause()
            if interrupted():
                return False
            with net.running():
                net.program("forward").run(device, share)
                if batch:
                    self._drop_resized()
                else:
                    self._clear()
                self._add.run(device, share)
                self._detections.add()
        with net.running():
            net.raise_faults()
        return True

    def score(self, interrupted: Callable[[], bool]) -> Scores | None:
        """None if it was interrupted on any rank."""
        if not all(self._communicator.gather(self._sum_batches(interrupted))):
            return None
        means = self._mean(self._totals) | self._detections.means(self._communicator)
        outputs = {name: means[name] for name in self.net.outputs if name in means}
        return Scores(outputs, self._mean({"loss": self._loss}).get("loss", [0.0])[0])

    def _mean(self, totals: dict[str, Blob]) -> Outputs:
        count = self._own_batches
        return self._communicator.mean(
            {name: (b.values.read() / count).tolist() for name, b in totals.items() if count}
        )
