"""pycaffe's solvers, and its calls for training on several GPUs."""

import threading
from collections.abc import Callable, Collection
from typing import Any, ClassVar

from caffe._net import wrap
from demitasse.devices.precision import Precision
from demitasse.errors import ModelError
from demitasse.formats.files import FilePath
from demitasse.formats.schema import Message
from demitasse.net import weights
from demitasse.solvers import solver as engine
from demitasse.solvers.parallel import nccl, rendezvous

__all__ = [
    "NCCL", "AdaDeltaSolver", "AdaGradSolver", "AdamSolver", "AdamWSolver", "NesterovSolver", "RMSPropSolver",
    "SGDSolver", "get_solver", "has_nccl", "set_multiprocess", "set_solver_count", "set_solver_rank",
    "solver_count", "solver_rank",
]  # fmt: skip


class _Place(threading.local):
    rank, count = 0, 1


_place = _Place()


def set_solver_count(count: int) -> None:
    if count < 1:
        raise ModelError(f"there must be at least one solver, not {count}")
    _place.count = count


def solver_count() -> int:
    return _place.count


def set_solver_rank(rank: int) -> None:
    _place.rank = rank


def solver_rank() -> int:
    return _place.rank


def set_multiprocess(several: bool) -> None:
    """Ranks meet in the same way whether they are threads or processes, so there is nothing to set."""


def has_nccl() -> bool:
    return nccl.is_installed()


class _Parameters:
    """A solver's settings. Most are compiled into its step, so only `base_lr` can be changed."""

    def __init__(self, settings: Message) -> None:
        vars(self)["_settings"] = settings

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_settings"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "base_lr":
            raise AttributeError(f"{name} cannot be changed once the solver is made; only base_lr can")
        self._settings.base_lr = value


class Solver:
    """`device` names where it runs, such as "cuda:0". Without one it follows `set_mode_cpu` and its like.

    With `keep`, its nets store only those blobs and their inputs and outputs, which saves most of the memory.
    """

    _type: ClassVar[str | None] = None  # as in Caffe, the class overrides the file

    def __init__(
        self,
        solver_file: FilePath,
        *,
        device: str | None = None,
        precision: Precision = "fp32",
        keep: Collection[str] | None = None,
    ) -> None:
        if not 0 <= _place.rank < _place.count:
            raise ModelError(f"the solver rank is {_place.rank}, but the solver count is {_place.count}")
        self._rank, self._count = _place.rank, _place.count
        self._solver = engine.Solver(
            solver_file,
            device,
            type=self._type,
            rank=self._rank,
            ranks=self._count,
            precision=precision,
            keep=keep,
        )
        self.net = wrap(self._solver.net)
        self.test_nets = [wrap(net) for net in self._solver.test_nets]
        self.param = _Parameters(self._solver.settings)

    @property
    def iter(self) -> int:
        return self._solver.iteration

    @property
    def lr(self) -> float:
        """The learning rate of the last iteration."""
        return self._solver.rate

    def step(self, count: int) -> None:
        self._solver.step(count)

    def tune(self) -> None:
        """Find the fastest kernels now, and not bit by bit from the tenth iteration on."""
        self._solver.tune()

    def solve(self, resume_file: FilePath | None = None) -> None:
        if resume_file is not None:
            self.restore(resume_file)
        self._solver.solve()

    def apply_update(self) -> None:
        """Update the weights from the diffs as they are, and count an iteration."""
        self._solver.apply_update()

    def snapshot(self) -> None:
        self._solver.snapshot()

    def restore(self, state_file: FilePath) -> None:
        self._solver.restore(state_file)

    def share_weights(self, net: Any) -> None:
        """Make `net` use this solver's weights."""
        weights.share(net._net, self._solver.net)

    def add_callback(
        self, on_start: "Callable[[], object] | NCCL", on_gradients_ready: Callable[[], object] | None = None
    ) -> None:
        """Two functions to call in each iteration, or an NCCL, which averages gradients in any case."""
        if isinstance(on_start, NCCL):
            return
        if not callable(on_start) or not callable(on_gradients_ready):
            raise ModelError("add_callback takes two functions: on_start and on_gradients_ready")
        self._solver.add_callback(on_start, on_gradients_ready)


class SGDSolver(Solver):
    _type = "SGD"


class NesterovSolver(SGDSolver):
    _type = "Nesterov"


class AdaGradSolver(SGDSolver):
    _type = "AdaGrad"


class RMSPropSolver(SGDSolver):
    _type = "RMSProp"


class AdaDeltaSolver(SGDSolver):
    _type = "AdaDelta"


class AdamSolver(SGDSolver):
    _type = "Adam"


class AdamWSolver(SGDSolver):
    _type = "AdamW"


def get_solver(
    solver_file: FilePath,
    *,
    device: str | None = None,
    precision: Precision = "fp32",
    keep: Collection[str] | None = None,
) -> Solver:
    """A solver of the class that the file's `type` names."""
    solver = Solver(solver_file, device=device, precision=precision, keep=keep)
    classes = SGDSolver, NesterovSolver, AdaGradSolver, RMSPropSolver, AdaDeltaSolver, AdamSolver, AdamWSolver
    solver.__class__ = next(kind for kind in classes if kind._type == solver.param.type)
    return solver


class NCCL:
    """Joins the solvers that were given the same `uid`. From then on they average their gradients."""

    def __init__(self, solver: Solver, uid: bytes | str) -> None:
        self._solver = solver._solver
        self._solver.connect(rendezvous.meet(uid, solver._rank, solver._count, self._solver.net.device))

    @staticmethod
    def new_uid() -> bytes:
        return rendezvous.new_token()

    def bcast(self) -> None:
        """Give every rank the weights of rank 0."""
        self._solver.broadcast()
