"""`train`: run a solver."""

import argparse
import contextlib
import signal

from demitasse import system
from demitasse.cli import caffe_flags, ranks, watching
from demitasse.cli.flags import Parser, chosen_names
from demitasse.devices import selection
from demitasse.devices.base import Device
from demitasse.errors import ModelError
from demitasse.formats import prototxt, schema
from demitasse.formats.schema import Message
from demitasse.log import log
from demitasse.solvers import signals
from demitasse.solvers.parallel.communicator import Communicator
from demitasse.solvers.parallel.mpi import launched_ranks
from demitasse.solvers.signals import Request
from demitasse.solvers.snapshots import newest_first
from demitasse.solvers.solver import Solver

_EFFECTS = {"stop": Request.STOP, "snapshot": Request.SNAPSHOT, "none": Request.NONE}


def _parser() -> Parser:
    parser = Parser(
        "train",
        "Train or fine-tune a model. SIGTERM writes a snapshot and stops.\n"
        "With several devices, or under mpiexec or srun, the ranks train together.",
        "demitasse train -solver solver.prototxt -snapshot latest",
    )
    parser.flag("solver", "the solver's definition", metavar="FILE", required=True)
    parser.flag("snapshot", "a .solverstate to resume from, or `latest`", metavar="FILE")
    parser.device_flags(several=True)
    parser.flag("tensorboard", "a folder to write TensorBoard's events to", metavar="DIR")
    parser.flag("sigint_effect", "what Ctrl-C does (default stop)", choices=_EFFECTS, default="stop")
    parser.flag("sighup_effect", "what SIGHUP does (default snapshot)", choices=_EFFECTS, default="snapshot")
    caffe_flags.add(parser)
    return parser


def _device(names: list[str], settings: Message, communicator: Communicator) -> Device:
    """The flags decide, and otherwise the solver file."""
    if names:
        return selection.named(names[communicator.local_rank % len(names)])
    if schema.enum_name(settings, "solver_mode") == "GPU":
        if selection.has_gpu() and communicator.size > 1:
            return selection.gpu(communicator.local_rank % len(selection.gpu_names()))
        if selection.has_gpu():
            return selection.gpu(settings.device_id)
        if settings.HasField("solver_mode"):
            log.warning("The solver asks for a GPU, but none was found. See `demitasse devices`.")
    return selection.named("cpu")


def _solver(flags: argparse.Namespace, names: list[str], communicator: Communicator) -> Solver:
    settings = prototxt.read_solver(flags.solver)
    device = caffe_flags.announce(_device(names, settings, communicator))
    state = settings.train_state
    state.MergeFrom(schema.NetState(level=flags.level, stage=flags.stage))
    resumes = bool(newest_first(settings) if flags.snapshot == "latest" else flags.snapshot)
    if flags.snapshot == "latest" and not resumes:
        log.warning(f"There is no snapshot of the prefix {settings.snapshot_prefix!r} yet: starting afresh.")
    weights = [] if resumes else flags.weights or list(settings.weights)
    for path in weights:
        log.info(f"Finetuning from {path}")
    solver = Solver(
        flags.solver,
        device,
        rank=communicator.rank,
        ranks=communicator.size,
        weights=weights,
        train_state=state,
        precision=flags.precision,
        keep=(),
    )
    if resumes:
        solver.restore(flags.snapshot)
    if communicator.size > 1:
        log.info(f"Training on {communicator.size} ranks: {', '.join(communicator.gather(device.name))}")
        solver.connect(communicator)
        solver.broadcast()
    return solver


def _train(flags: argparse.Namespace, names: list[str], communicator: Communicator) -> None:
    effects = {
        signal.SIGINT: _EFFECTS[flags.sigint_effect],
        system.HANGUP: _EFFECTS[flags.sighup_effect],
        **dict.fromkeys(system.USER_SIGNALS[:1], Request.SNAPSHOT),  # launchers pass this on, and not SIGHUP
        signal.SIGTERM: Request.SNAPSHOT | Request.STOP,
    }
    with contextlib.ExitStack() as stack:
        if not communicator.rank:
            stack.enter_context(caffe_flags.logging_as_asked(flags))
        requests = signals.Requests()
        stack.enter_context(signals.listening(effects, requests))  # setting up compiles kernels too
        solver = _solver(flags, names, communicator)
        # Again, because the LLVM in an OpenCL driver puts in its own handlers when it first compiles.
        stack.enter_context(signals.listening(effects, requests))
        solver.requests = requests
        if not communicator.rank:
            stack.enter_context(watching.progress_bar(solver))
            if flags.tensorboard:
                stack.enter_context(watching.tensorboard(solver, flags.tensorboard))
        log.info("Starting Optimization")
        solver.solve()
        log.info("Optimization Done.")


def main(arguments: list[str]) -> int:
    flags = _parser().parse(arguments)
    if flags.weights and flags.snapshot and flags.snapshot != "latest":
        raise ModelError("give -snapshot to resume or -weights to fine-tune, not both")
    names = chosen_names(flags)
    if launched_ranks() > 1:
        with ranks.as_rank() as communicator:
            _train(flags, names, communicator)
    elif len(names) > 1:
        ranks.launch(len(names), ["train", *arguments])
    else:
        _train(flags, names, Communicator())
    return 0
