"""How processes that a script started itself, as pycaffe's multi-GPU scripts do, find each other.

They share a token, made before they were started. It is no NCCL session yet, since a parent that had touched
CUDA would spoil it for the children that it forks: it names a folder where rank 0 leaves the session.
"""

import os
import tempfile
import time
from pathlib import Path

from demitasse.devices.base import Device
from demitasse.errors import DeviceError, ModelError
from demitasse.formats.files import atomic_write
from demitasse.solvers.parallel import mpi, nccl
from demitasse.solvers.parallel.communicator import Communicator

_PATIENCE = 600  # seconds for rank 0 to build its nets


def new_token() -> bytes:
    return os.fsencode(tempfile.mkdtemp(prefix="demitasse-ranks-"))


def _nccl_communicator(token: bytes | str, rank: int, ranks: int, device: Device) -> Communicator:
    path = Path(os.fsdecode(token), "session")
    if not path.parent.is_dir():
        raise ModelError("the uid must come from NCCL.new_uid() on this machine, and serves once")
    if rank == 0:
        with atomic_write(path) as file:
            file.write(nccl.new_session())
    deadline = time.monotonic() + _PATIENCE
    while not path.exists():
        if time.monotonic() > deadline:
            raise DeviceError(f"rank 0 has not come in {_PATIENCE} seconds")
        time.sleep(0.02)
    communicator = nccl.NcclCommunicator(path.read_bytes(), rank, ranks, device)
    communicator.gather(None)  # now all have read it
    if rank == 0:
        path.unlink()
        path.parent.rmdir()
    return communicator


def meet(token: bytes | str, rank: int, ranks: int, device: Device) -> Communicator:
    if ranks > 1 and mpi.launched_ranks() > 1:
        communicator = mpi.MpiCommunicator()
        if (communicator.rank, communicator.size) != (rank, ranks):
            raise ModelError(
                f"this is MPI's rank {communicator.rank} of {communicator.size}, but solver {rank} of {ranks}"
            )
        return communicator
    if nccl.card_of(device) and (ranks > 1 or nccl.is_installed()):
        return _nccl_communicator(token, rank, ranks, device)
    if ranks > 1:
        raise DeviceError(
            f"NCCL joins CUDA devices, and this solver is on {device.name}. "
            f"Start the script with `mpiexec -n {ranks}`, or use `caffe train`, to train on any back end"
        )
    return Communicator()
