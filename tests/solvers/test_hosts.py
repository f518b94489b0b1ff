"""Training across machines, for which network namespaces stand."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from devices.drivers import require, require_packages
from solvers.runs import MPIEXEC, command, set_up, stored, train, wait_for

from demitasse.solvers.solver import Solver

pytestmark = pytest.mark.slow

DELAY = 0.003  # seconds, each way
PATIENCE = 5


@pytest.fixture
def hosts(monkeypatch):
    require(sys.platform == "linux" and os.geteuid() == 0, "root on Linux")
    require(shutil.which("ip"), "iproute2")
    require_packages("mpi4py", "mpich")
    require(MPIEXEC, "mpiexec")
    from solvers.hosts import Hosts

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    try:
        made = Hosts(2, DELAY)
    except (OSError, subprocess.CalledProcessError) as error:
        require(False, f"the right to make network namespaces and TAP devices ({error})")
    with made:
        yield made


def start(hosts, ranks, *flags):
    with open("train.log", "w") as log:
        job = [*hosts.launcher(*ranks), *command(*flags)]
        return subprocess.Popen(job, stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def finish(job):
    status, log = job.wait(180), Path("train.log").read_text()
    assert not status, log
    return log


def test_hosts_train_as_one_process_with_their_batches_together(hosts):
    set_up("max_iter: 10", batch=24, smooth=True)
    Solver("solver.prototxt", "cpu", snapshot_prefix="alone").solve()
    expected = stored("alone_iter_10.caffemodel")
    set_up("max_iter: 10 test_iter: 4 test_interval: 10", batch=8, smooth=True)
    assert "Training on 3 ranks" in finish(start(hosts, (1, 2)))
    np.testing.assert_allclose(stored("out/run_iter_10.caffemodel"), expected, rtol=0, atol=1e-6)
    assert hosts.bytes > 10 * expected.nbytes  # the gradients crossed the switch


@pytest.mark.parametrize("death", ["killed", "silent", "silent and killed"])
def test_a_dead_host_ends_the_job_and_it_resumes(death, hosts, monkeypatch):
    set_up("max_iter: 1000000 snapshot: 5", random=True)
    with monkeypatch.context() as settings:
        settings.setenv("DEMITASSE_RANK_TIMEOUT", str(PATIENCE))
        job = start(hosts, (1, 1))
    wait_for("run_iter_10.solverstate", job)
    if "silent" in death:
        hosts.silent.add(2)
    if "killed" in death:
        hosts.kill(2)
    deadline = time.monotonic() + PATIENCE + 30
    while job.poll() is None or hosts.processes(1) or hosts.processes(2):
        assert time.monotonic() < deadline, "processes are left waiting"
        time.sleep(0.2)
    assert job.returncode
    # A closed connection is seen by the launcher first, which then kills the ranks.
    words = "rank 1 on host2 has not answered" if "silent" in death else "mpiexec@host1"
    assert words in Path("train.log").read_text()

    hosts.silent.clear()
    reached = max(int(path.stem.rpartition("_")[2]) for path in Path("out").glob("run*.solverstate"))
    set_up(f"max_iter: {reached + 3} snapshot: 5", random=True)
    assert f"Resuming from out/run_iter_{reached}." in finish(start(hosts, (1, 1), "-snapshot", "latest"))
    resumed = stored(f"out/run_iter_{reached + 3}.caffemodel")
    train(ranks=2)
    np.testing.assert_array_equal(resumed, stored(f"out/run_iter_{reached + 3}.caffemodel"))
