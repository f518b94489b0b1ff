"""Running a command as several processes: starting them, and being one of them."""

import contextlib
import logging
import os
import shutil
import signal
import sys
import sysconfig
import time
import traceback
from collections.abc import Iterator
from typing import NoReturn

from demitasse import system
from demitasse.data import workers
from demitasse.devices.cpu import host
from demitasse.errors import Error, MissingExtraError, concerning, import_extra
from demitasse.log import log
from demitasse.solvers.parallel.mpi import MpiCommunicator

_HEAD_START = 2  # seconds; if rank 0 has the same error, it is the only one to tell


def launch(count: int, arguments: list[str]) -> NoReturn:
    """Become an mpiexec that runs `count` copies of this command. `arguments` start with its name."""
    with concerning(f"training on {count} devices needs MPI"):
        import_extra("mpi4py", "mpi")
        folders = [sysconfig.get_path("scripts"), *os.get_exec_path()]
        mpiexec = shutil.which("mpiexec", path=os.pathsep.join(folders))
        if not mpiexec:
            raise MissingExtraError("there is no mpiexec. Load your cluster's MPI, or `pip install mpich`")
    signal.signal(system.HANGUP, signal.SIG_IGN)  # mpiexec would die of it, and does not pass it on
    # Without -P, a file in the current folder could stand in for one of our imports.
    system.become([mpiexec, "-n", str(count), sys.executable, "-P", "-m", "demitasse", *arguments])


def _share_cores(communicator: MpiCommunicator) -> None:
    """Ranks that may run on the same cores divide them, unless the user has set their numbers of threads."""
    cores = system.cores()
    everyone = communicator.gather(cores)
    rivals = sum(not set(cores).isdisjoint(everyone[rank]) for rank in communicator.neighbours)
    os.environ[workers.WORKERS_VARIABLE] = str(workers.worker_count(rivals))
    os.environ.setdefault("OMP_NUM_THREADS", str(max(host.thread_count() // rivals, 1)))


@contextlib.contextmanager
def as_rank() -> Iterator[MpiCommunicator]:
    """Only rank 0 logs. A failure on any rank ends them all."""
    communicator = MpiCommunicator()
    try:
        _share_cores(communicator)
        if communicator.rank:
            log.setLevel(logging.ERROR)
        yield communicator
    except BaseException as error:
        try:
            time.sleep(_HEAD_START if communicator.rank else 0)
            if isinstance(error, Error | OSError | MemoryError):
                print(
                    f"demitasse: error: rank {communicator.rank}: {str(error) or 'out of memory'}",
                    file=sys.stderr,
                )
            elif not isinstance(error, KeyboardInterrupt):
                traceback.print_exc()
        finally:
            communicator.abort()
