"""The training loop."""

import os
import time
from collections.abc import Callable, Collection
from contextlib import nullcontext
from typing import Any

import numpy as np

from demitasse import interrupts
from demitasse.devices.base import Device
from demitasse.devices.precision import Precision
from demitasse.errors import DataError, FileError, concerning
from demitasse.formats.files import FilePath
from demitasse.formats.schema import Message
from demitasse.layers import randomness
from demitasse.log import log
from demitasse.net import weights
from demitasse.net.net import Net
from demitasse.runtime import pacing
from demitasse.solvers import positions
from demitasse.solvers import settings as solver_settings
from demitasse.solvers.iteration import Callback, Iteration
from demitasse.solvers.losses import Losses
from demitasse.solvers.parallel import copies
from demitasse.solvers.parallel.communicator import Communicator
from demitasse.solvers.parallel.exchange import Exchange
from demitasse.solvers.plateau import MOST_UNSEEN
from demitasse.solvers.reporting import Observer, output_lines
from demitasse.solvers.rules import rule_for
from demitasse.solvers.schedules import Schedule
from demitasse.solvers.scoring import Scorer, outputs_of
from demitasse.solvers.signals import Request, Requests
from demitasse.solvers.snapshots import Snapshots, newest_first
from demitasse.solvers.update import Update

_SECONDS_BETWEEN_CHECKS = 0.25


def _keep_only(nets: list[Net], names: Collection[str]) -> None:
    for name in names:
        if not any(name in net.blobs for net in nets):
            nets[0].blob(name)  # which says so
    for net in nets:
        net.keep_only([name for name in names if name in net.blobs])


class Solver:
    """Trains the net of a solver file or a SolverParameter. With no device, each step takes the thread's."""

    def __init__(
        self,
        source: FilePath | Message,
        device: Device | str | None = None,
        *,
        rank: int = 0,
        ranks: int = 1,
        precision: Precision = "fp32",
        keep: Collection[str] | None = None,
        **changes: Any,
    ) -> None:
        """`changes` replace fields of the solver, as in `Solver("solver.prototxt", base_lr=0.1)`.

        One of several `ranks` reads its share of the records. It meets the others in `connect`.
        With `keep`, the nets store only those blobs, their outputs, and what the backward pass needs.
        """
        self.settings = settings = solver_settings.read(source)
        with concerning(str(source)) if isinstance(source, str | os.PathLike) else nullcontext():
            solver_settings.change(settings, changes)
            solver_settings.check(settings)
            rule_for(settings)
            self._schedule = Schedule(settings)
        if settings.random_seed >= 0:
            randomness.seed(settings.random_seed)
        self.net, self.test_nets = solver_settings.build_nets(settings, device, precision)
        if keep is not None:
            _keep_only([self.net, *self.test_nets], [keep] if isinstance(keep, str) else keep)
        self.iteration = 0  # how many updates the weights have had
        self.observers: list[Observer] = []
        self.requests: Requests | None = None
        self._rank, self._ranks, self._communicator = rank, ranks, Communicator()
        if ranks > 1:
            positions.take_share(self.net, rank, ranks)
        self._update = Update(self.net, settings)
        kept_losses = max(settings.average_loss, MOST_UNSEEN if self._schedule.plateau else 1)
        self._losses = Losses(self.net, kept_losses, settings.iter_size)
        self._program = Iteration(self.net, settings, self._update, self._losses)
        self._scorers = [
            Scorer(net, batches, settings) for net, batches in zip(self.test_nets, settings.test_iter)
        ]
        self._snapshots = Snapshots(
            settings, [self.net, *self.test_nets], self._update, self._schedule.plateau
        )
        if settings.snapshot and not rank:
            self._snapshots.prepare()
        self.rate = 0.0  # the learning rate of the last iteration
        self._stopping = False
        self._saved: int | None = None  # the iteration of the last snapshot
        self._started = self._displayed = 0  # the iterations at which `step` was called and the loss shown
        self._displayed_at = self._checked_at = 0.0

    def add_callback(self, on_start: Callback, on_gradients_ready: Callback) -> None:
        """Call the first before each iteration's passes, and the second before its update."""
        with self.net.running():
            self._program.add_callbacks(on_start, on_gradients_ready)

    def connect(self, communicator: Communicator) -> None:
        """From now on average the gradients and share out the tests."""
        overlap = self.settings.layer_wise_reduce
        with self.net.running(), interrupts.allowed():
            self._communicator = communicator
            self._program.average_with(
                Exchange(self.net, self._update.receivers, communicator, overlap=overlap)
            )
            for scorer in self._scorers:
                scorer.share_out(communicator)

    def broadcast(self) -> None:
        """Take the weights of rank 0, and the order in which it reads its records."""
        with self.net.running(), interrupts.allowed():
            copies.require_same_iteration(self._communicator, self.iteration)
            for net in (self.net, *self.test_nets):
                copies.broadcast_weights(self._communicator, net, None if net is self.net else self.net)
            if not self.iteration:  # a snapshot has given each rank its own already
                self._snapshots.resume(self._communicator.gather(self._snapshots.positions())[0])

    def step(self, count: int) -> None:
        """Run `count` iterations, with the tests and snapshots that fall among them.

        Other threads and Ctrl-C get their turn between two iterations.
        """
        with interrupts.held():
            self._stopping, self._started = False, self.iteration
            self._checked_at = time.monotonic()
            self._displayed_at = self._displayed_at or self._checked_at
            for left in reversed(range(count)):
                with self.net.turn:
                    self._advance(is_last=not left)
                if self._stopping:
                    break
                interrupts.pause()

    def tune(self) -> None:
        """Tune the iteration and the tests now. No weight, blob or position in the data changes."""
        with self.net.running():
            self.net.debug_info = False
            self._program.tune()
        for net in self.test_nets:
            net.tune()

    def _advance(self, *, is_last: bool) -> None:
        settings = self.settings
        if self._is_due(settings.test_interval, settings.test_offset) and (
            self.iteration or settings.test_initialization
        ):
            self._test()
        with self.net.ownership.taken(for_pass=True):
            if not self._stopping:
                self._iterate()
                if self.requests:
                    interrupts.pause()  # which is when signals become requests
                self._answer(self._is_due(settings.snapshot))
            if is_last or self._stopping or time.monotonic() > self._checked_at + _SECONDS_BETWEEN_CHECKS:
                self._check()

    def solve(self) -> None:
        """Train up to max_iter."""
        settings, self._saved = self.settings, None
        if settings.snapshot_after_train and not self._rank:
            self._snapshots.prepare()
        log.info(f"Solving {self.net.name}")
        log.info(f"Learning Rate Policy: {settings.lr_policy}")
        with pacing.as_one_call():
            self.step(settings.max_iter - self.iteration)
        if settings.snapshot_after_train:
            with self.net.running():
                self._snapshot_together()
        if self._stopping:
            log.info("Optimization stopped early.")
            return
        if self._is_due(settings.display):
            with self.net.running():
                self.net.debug_info = False
                self.net.forward()
                loss = self._mean_over_ranks(self._smoothed_loss(self.net.loss()))
            log.info(f"Iteration {self.iteration}, loss = {loss:g}")
        if self._is_due(settings.test_interval, settings.test_offset):
            with interrupts.held(), self.net.turn:
                self._test()
        log.info("Optimization Done.")

    def apply_update(self) -> None:
        """Finish an iteration whose gradients the caller has computed."""
        with self.net.running():
            self._pass_losses_on()
            self._update_by(self._program.apply)
            if self._schedule.plateau:
                self._schedule.observe([self.net.loss()])

    def snapshot(self) -> None:
        """Write the weights and the state now. Rank 0 does it alone, and others do nothing."""
        with self.net.running():
            if self._communicator.size == 1:
                self._pass_losses_on()
            self._write_snapshot([self._snapshots.positions()])

    def restore(self, path: FilePath) -> None:
        """Go on from a .solverstate, ours or Caffe's. "latest" is the newest whole one with this prefix."""
        with self.net.running():
            self._restore(path)

    def _restore(self, path: FilePath) -> None:
        paths = newest_first(self.settings) if path == "latest" else [path]
        if not paths:
            raise FileError(f"there is no snapshot of the prefix {self.settings.snapshot_prefix!r}")
        for candidate in paths:
            log.info(f"Resuming from {candidate}")
            try:
                state = self._snapshots.read(candidate, self._rank, self._ranks)
                break
            except FileError as error:
                if candidate == paths[-1]:
                    raise
                log.warning(f"{str(error).rstrip('.')}. Trying the snapshot before it.")
        self.iteration = self._started = self._displayed = state.iteration
        self._schedule.step, self._saved = state.current_step, None
        if self._update.average:
            self._share_weights()

    def _share_weights(self) -> None:
        for net in self.test_nets:
            weights.share(net, self.net, self._update.averages())

    def _pass_losses_on(self) -> None:
        """To a plateau. All ranks do this together, and it waits for the device."""
        if (plateau := self._schedule.plateau) and (unseen := self.iteration - plateau.seen) > 0:
            self._schedule.observe(self._communicator.mean({"": self._losses.recent(unseen)[::-1]})[""])

    def _is_due(self, interval: int, offset: int = 0) -> bool:
        return bool(interval) and (self.iteration - offset) % interval == 0

    def _update_by(self, run: Callable[[], None]) -> bool:
        """Count an iteration, unless `run` raises. Returns whether a stepvalue was passed."""
        step, dropped = self._schedule.step, self._schedule.advance(self.iteration)
        try:
            rate = self._schedule.rate(self.iteration)
            self._update.set_rate(rate, self.iteration)
            run()
        except BaseException:
            self._schedule.step = step
            raise
        self.rate, self.iteration = rate, self.iteration + 1
        if average := self._update.average:
            average.count += 1
            if average.count == 1:
                self._share_weights()
        return dropped

    def _iterate(self) -> None:
        number, shown = self.iteration, self._is_due(self.settings.display)
        self.net.debug_info = shown and self.settings.debug_info
        if self._schedule.plateau and self._schedule.plateau.needs_losses(number):
            self._pass_losses_on()
        dropped = self._update_by(self._program.run)
        if shown:
            self._check()
            self._display(number)
        if dropped:
            log.info(f"MultiStep Status: Iteration {number}, step = {self._schedule.step}")
        if shown:
            log.info(f"Iteration {number}, lr = {self.rate:g}")
            self._update.log_clipping()

    def _smoothed_loss(self, *newer: float) -> float:
        """As in Caffe, the mean goes no further back than the call of `step`."""
        losses = [*newer, *self._losses.recent(self.iteration - self._started)][: self.settings.average_loss]
        return sum(losses) / max(len(losses), 1)

    def _mean_over_ranks(self, value: float) -> float:
        return sum(self._communicator.gather(value)) / self._communicator.size

    def _display(self, number: int) -> None:
        loss, outputs = (
            self._mean_over_ranks(self._smoothed_loss()),
            self._communicator.mean(outputs_of(self.net)),
        )
        now = time.monotonic()
        seconds = now - self._displayed_at
        speed = (number - self._displayed) / (seconds or 1)
        pace = f"{speed:g} iter/s, {seconds:g}s/{self.settings.display} iters"
        self._displayed, self._displayed_at = number, now
        log.info(f"Iteration {number} ({pace}), loss = {loss:g}")
        for index, line in enumerate(output_lines(self.net, outputs)):
            log.info(f"    Train net output #{index}: {line}")
        for observer in self.observers:
            observer.displayed(number, loss, self.rate, outputs)

    def _require_finite_weights(self, finding: str) -> None:
        for parameter in self._update.receivers:
            if not np.isfinite(parameter.blob.values.read()).all():
                raise DataError(
                    f"training has diverged: {finding}the weights of layer {parameter.node.name!r} hold "
                    "NaN or infinity. Lower base_lr, set clip_gradients, or check the scale of the data"
                )

    def _check(self) -> None:
        """Look at what the device has found since the last look."""
        self.net.raise_faults()
        if spoilt := self._losses.take_spoilt():
            finding = f"the loss was not finite at iteration {self.iteration - spoilt}"
            self._require_finite_weights(f"{finding}, and now ")
            log.warning(f"Training goes on because the weights are still finite, but {finding}.")
        if self.iteration > self._started:
            for observer in self.observers:
                observer.checked(self.iteration, self._smoothed_loss(), self.rate)
        self._checked_at = time.monotonic()

    def _test(self) -> None:
        """The ownership is given up between batches. Tests that are cut short start again when resumed."""
        if not self._scorers:
            return
        with self.net.ownership.taken():
            self._check()
            copies.average_statistics(self._communicator, self.net, self._update.averages())
            before = self._snapshots.positions()
        is_whole = False
        try:
            is_whole = all(self._score(index, scorer) for index, scorer in enumerate(self._scorers))
        finally:
            if not is_whole:
                with self.net.ownership.taken():
                    self._snapshots.resume(before)
        if not is_whole:
            log.info("Test interrupted.")
            with self.net.ownership.taken():
                self._answer(False)

    def _score(self, index: int, scorer: Scorer) -> bool:
        log.info(f"Iteration {self.iteration}, Testing net (#{index})")
        weights.share(scorer.net, self.net, self._update.averages())
        scorer.net.debug_info = self.settings.debug_info
        scores = scorer.score(self.requests.wants_stop if self.requests else bool)
        if scores is None:
            return False
        if self.settings.test_compute_loss:
            log.info(f"Test loss: {scores.loss:g}")
        for number, line in enumerate(output_lines(scorer.net, scores.outputs)):
            log.info(f"    Test net output #{number}: {line}")
        for observer in self.observers:
            observer.tested(self.iteration, index, scores.outputs)
        return True

    def _answer(self, snapshot_is_due: bool) -> None:
        """Do what any rank has been asked to, on all of them at the same iteration."""
        request = copies.agree(self._communicator, self.requests.take()) if self.requests else Request.NONE
        if snapshot_is_due or Request.SNAPSHOT in request:
            self._snapshot_together()
        self._stopping = Request.STOP in request

    def _snapshot_together(self) -> None:
        if self._saved != self.iteration:
            self._check()
            copies.average_statistics(self._communicator, self.net, self._update.averages())
            self._pass_losses_on()
            places = self._communicator.gather(self._snapshots.positions())
            self._write_snapshot(places[:1] if all(place == places[0] for place in places) else places)
            self._saved = self.iteration

    def _write_snapshot(self, places: list[list[positions.Positions]]) -> None:
        if not self._rank:
            self._require_finite_weights(f"no snapshot is written at iteration {self.iteration}, because ")
            self._snapshots.write(self.iteration, self._schedule.step, places)
