"""Ranks that mpiexec or srun started."""

import atexit
import functools
import os
import socket
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NoReturn

from numpy.typing import NDArray

from demitasse.devices.base import Device
from demitasse.errors import DeviceError, MissingExtraError, concerning, import_extra
from demitasse.log import log
from demitasse.runtime.variable import Variable
from demitasse.solvers.parallel import heartbeat, nccl
from demitasse.solvers.parallel.communicator import Communicator

# Set by Open MPI, by MPICH and its family, and by srun. A batch script has SLURM_NTASKS, but is one process.
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_SECONDS_TO_ABORT = 5  # MPI itself may wait for a machine that is gone


def launched_ranks() -> int:
    """How many copies of this process a launcher started."""
    sizes = (os.environ.get(name, "") for name in _SIZE_VARIABLES)
    return next((int(size) for size in sizes if size.isdecimal()), 1)


def _abort(mpi: Any) -> NoReturn:
    sys.stderr.flush()
    time.sleep(0.1)  # for the launcher to pass a message on
    threading.Thread(target=mpi.COMM_WORLD.Abort, args=(1,), daemon=True).start()
    time.sleep(_SECONDS_TO_ABORT)
    os._exit(1)


@functools.cache
def _end_together(mpi: Any, machines: tuple[str, ...]) -> None:
    """End the job if a rank falls silent or dies of an exception, for as long as this process uses MPI."""
    seconds = heartbeat.patience()
    if mpi.Query_thread() < mpi.THREAD_MULTIPLE:
        log.warning("This MPI lacks MPI_THREAD_MULTIPLE, so a machine that falls silent will hang the job.")
        return

    def on_silence(rank: int) -> None:
        print(
            f"demitasse: error: rank {mpi.COMM_WORLD.rank}: rank {rank} on {machines[rank]} has not "
            f"answered for {seconds} seconds: a machine or the network is down. "
            "The job can resume from its last snapshot",
            file=sys.stderr,
        )
        _abort(mpi)

    def on_exit() -> None:
        if not mpi.Is_finalized():
            if hasattr(sys, "last_value"):  # Python has printed an exception that nobody caught
                _abort(mpi)
            mpi.COMM_SELF.Delete_attr(key)

    beats = heartbeat.Heartbeat(mpi, seconds, on_silence)
    # MPI deletes this attribute first when a script calls Finalize itself.
    key = mpi.Comm.Create_keyval(delete_fn=lambda *_: beats.leave())
    mpi.COMM_SELF.Set_attr(key, True)
    atexit.register(on_exit)


class MpiCommunicator(Communicator):
    def __init__(self) -> None:
        launched = launched_ranks()
        with concerning(f"this process is one of {launched} ranks, which need MPI"):
            try:
                self._mpi = import_extra("mpi4py.MPI", "mpi")
            except RuntimeError as error:
                reason = str(error).partition("\n")[0]
                raise MissingExtraError(
                    f"{reason}. Load your cluster's MPI, or `pip install mpich`"
                ) from None
        self._world = self._mpi.COMM_WORLD
        self.rank, self.size = self._world.rank, self._world.size
        if self.size != launched:
            raise DeviceError(
                f"{launched} ranks were started, but MPI sees {self.size}. Use the mpiexec of the MPI that "
                f"mpi4py loads ({self._mpi.get_vendor()[0]}), or give srun --mpi=pmi2 or --mpi=pmix"
            )
        self._machine = socket.gethostname()
        machines = self.gather(self._machine)
        _end_together(self._mpi, tuple(machines))
        self.neighbours = [rank for rank, name in enumerate(machines) if name == self._machine]
        self.local_rank = self.neighbours.index(self.rank)
        # MPI moves data only while it is being called, so overlap takes a thread.
        self._summer = ThreadPoolExecutor(1, "gradient sums")
        self._pending: list[Future[None]] = []

    def sum(self, array: NDArray[Any]) -> None:
        self._world.Allreduce(self._mpi.IN_PLACE, array)

    def broadcast(self, array: NDArray[Any]) -> None:
        self._world.Bcast(array)

    def gather(self, value: Any) -> list[Any]:
        return list(self._world.allgather(value))

    def for_gradients(self, device: Device) -> Communicator:
        cards = self.gather(nccl.card_of(device))
        if None in cards or len(set(cards)) < self.size:
            return self
        if not all(self.gather(nccl.is_installed())):
            log.warning("NCCL is missing, so gradients go through host memory: pip install nvidia-nccl-cu13")
            return self
        session = self._world.bcast(None if self.rank else nccl.new_session())
        return nccl.NcclCommunicator(session, self.rank, self.size, device)

    def start_sum(self, variable: Variable, device: Device) -> None:
        self._pending.append(self._summer.submit(self.sum, variable.view()))

    def finish_sums(self) -> None:
        while self._pending:
            self._pending.pop().result()

    def abort(self) -> NoReturn:
        """End every rank, since the others would wait for this one for ever."""
        _abort(self._mpi)
