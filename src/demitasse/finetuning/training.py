"""Running the epochs that a run folder still lacks, and keeping the best weights in it."""

import math
import time
from collections.abc import Callable
from pathlib import Path

from demitasse.devices.base import Device
from demitasse.devices.precision import Precision
from demitasse.errors import FileError
from demitasse.finetuning import pictures, run_folder
from demitasse.finetuning.reading import FilePreparer
from demitasse.finetuning.run_folder import Epoch, RunFolder, best_of
from demitasse.finetuning.start import outputs
from demitasse.formats import model_folder, prototxt
from demitasse.formats.schema import TEST
from demitasse.net import weights
from demitasse.net.loading import StoredModel, load_net
from demitasse.prediction.predictor import Predictor
from demitasse.solvers.parallel.communicator import Communicator
from demitasse.solvers.reporting import Observer
from demitasse.solvers.signals import Request, Requests
from demitasse.solvers.snapshots import newest_first
from demitasse.solvers.solver import Solver

_SECONDS_BETWEEN_SNAPSHOTS = 300  # within a long epoch


class Stops(Requests):
    """Remembers a request to stop after the solver has taken it."""

    was_asked = False

    def add(self, request: Request) -> None:
        self.was_asked |= Request.STOP in request
        super().add(request)


class Training(Observer):
    """All ranks do everything together, and rank 0 alone writes."""

    def __init__(
        self, run: RunFolder, device: Device, precision: Precision, communicator: Communicator, stops: Stops
    ) -> None:
        self._run, self._communicator, self._stops = run, communicator, stops
        self._epochs = run.epochs()
        path = run.path / run_folder.SOLVER
        resumes = bool(newest_first(prototxt.read_solver(path)))
        # The solver's own tests would count some pictures twice, to fill their last batch.
        self.solver = solver = Solver(
            path,
            device,
            rank=communicator.rank,
            ranks=communicator.size,
            precision=precision,
            keep=(),
            weights=[],
            test_iter=[],
            test_interval=0,
            display=0,
        )
        if resumes:
            solver.restore("latest")
        else:
            weights.load(solver.net, run.path / model_folder.WEIGHTS)  # `weights` would split it at commas
        if communicator.size > 1:
            solver.connect(communicator)
            solver.broadcast()
        solver.requests = stops
        solver.observers.append(self)
        folder = model_folder.read(run.path)
        if not folder.metadata.preparation:
            raise FileError(f'{run.path / model_folder.MANIFEST} has lost its "preparation"')
        deploy = StoredModel(str(folder.deploy), prototxt.read_net(folder.deploy))
        self._deployed = load_net(
            deploy, TEST, device=device, options=solver.net.options, keep=(), shares=solver.net
        )
        self._preparer = FilePreparer(folder.metadata.preparation)
        held_out = run.path / run_folder.VALIDATION
        self._held_out = pictures.read_examples(held_out) if held_out.exists() else []
        self._loss: float | None = None
        self._saved_at = time.monotonic()

    def checked(self, iteration: int, loss: float, rate: float) -> None:
        self._loss = loss if math.isfinite(loss) else None
        if time.monotonic() > self._saved_at + _SECONDS_BETWEEN_SNAPSHOTS:
            self._saved_at = time.monotonic()
            self._stops.add(Request.SNAPSHOT)
            self._drop_snapshots(keep=2)

    def _accuracy(self) -> float | None:
        if not self._held_out:
            return None
        own = self._held_out[self._communicator.rank :: self._communicator.size]
        batch = self.solver.net.nodes[0].tops[0].shape[0]
        scores = outputs(Predictor(self._deployed), self._preparer, own, batch, None)
        right = sum(int(row.argmax()) == example.label for row, example in zip(scores, own))
        return sum(self._communicator.gather(right)) / len(self._held_out)

    def _drop_snapshots(self, keep: int) -> None:
        for state in [] if self._communicator.rank else newest_first(self.solver.settings)[keep:]:
            state.unlink()
            Path(state.parent, state.name.replace(".solverstate", ".caffemodel")).unlink(missing_ok=True)

    def _finish(self, number: int) -> Epoch:
        """The epoch's snapshot is written by now, so after a kill this is simply done again."""
        epoch = Epoch(number, self._loss, self._accuracy())
        self._epochs.append(epoch)
        if not self._communicator.rank:
            if number and best_of(self._epochs) is epoch:
                weights.save(self._deployed, self._run.path / model_folder.WEIGHTS)
            self._run.write_record(self._epochs)
        self._drop_snapshots(keep=1)
        self._saved_at = time.monotonic()
        return epoch

    def run(self, count: int, report: Callable[[Epoch], None]) -> bool:
        """Up to epoch `count`. False if a signal has stopped it."""
        solver = self.solver
        for number in range(len(self._epochs), count + 1):
            end = number * solver.settings.max_iter // count
            if any(self._communicator.gather(self._stops.was_asked)):
                return False
            solver.step(max(end - solver.iteration, 0))
            if solver.iteration < end:
                return False
            report(self._finish(number))
        return True
