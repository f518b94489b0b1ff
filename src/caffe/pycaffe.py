"""The module that holds these classes in Caffe, from which some scripts import them."""

from caffe._net import Net
from caffe._runtime import Timer
from caffe._solvers import (
    NCCL,
    AdaDeltaSolver,
    AdaGradSolver,
    AdamSolver,
    NesterovSolver,
    RMSPropSolver,
    SGDSolver,
)

__all__ = [
    "NCCL", "AdaDeltaSolver", "AdaGradSolver", "AdamSolver", "NesterovSolver", "Net", "RMSPropSolver",
    "SGDSolver", "Timer",
]  # fmt: skip
