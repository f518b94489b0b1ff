"""The names of Caffe's compiled module, through which some scripts reach the classes."""

from caffe import __version__
from caffe._net import Net
from caffe._runtime import (
    Timer,
    init_log,
    layer_type_list,
    log,
    set_device,
    set_mode_cpu,
    set_mode_gpu,
    set_random_seed,
)
from caffe._solvers import (
    NCCL,
    AdaDeltaSolver,
    AdaGradSolver,
    AdamSolver,
    NesterovSolver,
    RMSPropSolver,
    SGDSolver,
    Solver,
    get_solver,
    has_nccl,
    set_multiprocess,
    set_solver_count,
    set_solver_rank,
    solver_count,
    solver_rank,
)
from caffe._solvers import _Parameters as SolverParameter
from demitasse.blob import Blob
from demitasse.formats.schema import LayerParameter
from demitasse.layers.python import UserLayer as Layer

__all__ = [
    "NCCL", "AdaDeltaSolver", "AdaGradSolver", "AdamSolver", "Blob", "BlobVec", "BoolVec", "DtypeVec",
    "IntVec", "Layer", "LayerParameter", "LayerVec", "NesterovSolver", "Net", "NetVec", "RMSPropSolver",
    "RawBlobVec", "SGDSolver", "Solver", "SolverParameter", "StringVec", "Timer", "__version__", "get_solver",
    "has_nccl", "init_log", "layer_type_list", "log", "set_device", "set_mode_cpu", "set_mode_gpu",
    "set_multiprocess", "set_random_seed", "set_solver_count", "set_solver_rank", "solver_count",
    "solver_rank",
]  # fmt: skip

# Where Caffe returns a C++ vector, we return a list.
BlobVec = BoolVec = DtypeVec = IntVec = LayerVec = NetVec = RawBlobVec = StringVec = list
