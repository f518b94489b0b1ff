"""The Python API of Caffe, on demitasse."""

import importlib
from typing import TYPE_CHECKING, Any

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
from demitasse.formats.schema import TEST, TRAIN
from demitasse.layers.python import UserLayer as Layer

if TYPE_CHECKING:
    from caffe import classifier, coord_map, detector, draw, io, net_spec, proto, pycaffe
    from caffe._solvers import (
        NCCL,
        AdaDeltaSolver,
        AdaGradSolver,
        AdamSolver,
        AdamWSolver,
        NesterovSolver,
        RMSPropSolver,
        SGDSolver,
        get_solver,
        has_nccl,
        set_multiprocess,
        set_solver_count,
        set_solver_rank,
        solver_count,
        solver_rank,
    )
    from caffe.classifier import Classifier
    from caffe.detector import Detector
    from caffe.net_spec import NetSpec, layers, params, to_proto

__version__ = "1.0.0"  # of the API, which is what scripts test for. demitasse has a version of its own.

__all__ = [
    "NCCL", "TEST", "TRAIN", "AdaDeltaSolver", "AdaGradSolver", "AdamSolver", "AdamWSolver", "Classifier",
    "Detector", "Layer", "NesterovSolver", "Net", "NetSpec", "RMSPropSolver", "SGDSolver", "Timer",
    "classifier", "coord_map", "detector", "draw", "get_solver", "has_nccl", "init_log", "io",
    "layer_type_list", "layers", "log", "net_spec", "params", "proto", "pycaffe", "set_device",
    "set_mode_cpu", "set_mode_gpu", "set_multiprocess", "set_random_seed", "set_solver_count",
    "set_solver_rank", "solver_count", "solver_rank", "to_proto",
]  # fmt: skip

# What inference does not need is imported on first use. The names that are not listed belong to the solvers.
_MODULES = ("_caffe", "classifier", "coord_map", "detector", "draw", "io", "net_spec", "proto", "pycaffe")
_HOMES = {"Classifier": "classifier", "Detector": "detector"}
_HOMES |= dict.fromkeys(("NetSpec", "layers", "params", "to_proto"), "net_spec")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"caffe.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'caffe' has no attribute {name!r}")
    return getattr(importlib.import_module(f"caffe.{_HOMES.get(name, '_solvers')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_MODULES})
