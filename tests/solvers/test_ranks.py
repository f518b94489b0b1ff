"""Data-parallel training under a real mpiexec."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from devices.drivers import require, require_packages, run_python
from solvers.runs import MPIEXEC, command, set_up, start, stored, train, wait_for

from demitasse.solvers.solver import Solver


@pytest.fixture(autouse=True)
def _mpi():
    require_packages("mpi4py")
    require(MPIEXEC, "mpiexec")


def alone(batch, iterations=20, **net):
    set_up(f"max_iter: {iterations}", batch=batch, **net)
    Solver("solver.prototxt", snapshot_prefix="alone").solve()
    return stored(f"alone_iter_{iterations}.caffemodel")


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_train_as_one_process_with_their_batches_together(ranks, device):
    expected = alone(16 * ranks, smooth=True)
    set_up("max_iter: 20", batch=16, smooth=True)
    assert f"ranks: {device.name}, {device.name}" in train("-device", device.name, ranks=ranks)
    assert_close(stored("out/run_iter_20.caffemodel"), expected)


@pytest.mark.parametrize("ranks", [2, 4])
def test_lenet_too_step_by_step(ranks):
    """Now and then rounding puts a value on the other side of a kink, and from there two runs drift apart.
    So one process repeats each step from the ranks' own snapshot.
    """
    set_up("max_iter: 21 snapshot: 1 display: 20 test_iter: 5 test_interval: 20", batch=16, hidden=500)
    log = train(ranks=ranks)
    assert log.count("Iteration 20, Testing net") == 1 and log.count("Snapshotting solver state") == 21
    set_up(batch=16 * ranks, hidden=500)
    solver, errors = Solver("solver.prototxt", snapshot_prefix="alone"), []
    for iteration in range(2, 22):
        solver.restore(f"out/run_iter_{iteration - 1}.solverstate")
        solver.step(1)
        solver.snapshot()
        one, several = (stored(f"{prefix}_iter_{iteration}.caffemodel") for prefix in ("alone", "out/run"))
        errors.append(np.abs(one - several).max())
    assert sorted(errors)[-4] < 1e-7, errors  # up to three of the steps may meet a kink


def test_a_list_of_devices_starts_the_ranks():
    expected = alone(16, smooth=True)
    set_up("max_iter: 20", batch=8, smooth=True)
    assert "Training on 2 ranks" in train("-device", "cpu,cpu")
    assert_close(stored("out/run_iter_20.caffemodel"), expected)


def test_a_snapshot_resumes_with_another_number_of_ranks():
    expected = alone(16, smooth=True)
    set_up("max_iter: 10", batch=8, smooth=True)
    train(ranks=2)
    set_up("max_iter: 20", batch=16, smooth=True)
    train("-snapshot", "latest")
    assert_close(stored("out/run_iter_20.caffemodel"), expected)


def descendants(pid):
    children = [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    return children + [item for child in children for item in descendants(child)]


def test_a_killed_rank_ends_the_job_and_it_resumes():
    set_up("max_iter: 1000000 snapshot: 10", random=True)
    job = start(ranks=2)
    wait_for("run_iter_30.solverstate", job)
    os.kill(descendants(job.pid)[-1], signal.SIGKILL)
    assert job.wait(30) != 0
    reached = max(int(path.stem.rpartition("_")[2]) for path in Path("out").glob("run*.solverstate"))
    set_up(f"max_iter: {reached + 5} snapshot: 10", random=True)
    assert f"Resuming from out/run_iter_{reached}." in train("-snapshot", "latest", ranks=2)
    resumed = stored(f"out/run_iter_{reached + 5}.caffemodel")
    train(ranks=2)
    np.testing.assert_array_equal(resumed, stored(f"out/run_iter_{reached + 5}.caffemodel"))


def test_an_error_on_one_rank_ends_the_job_with_its_message():
    set_up("max_iter: 1000000")
    result = subprocess.run(
        command("-device", "cpu,cuda:99", ranks=2), capture_output=True, text=True, timeout=60
    )
    assert result.returncode
    assert "rank 1" in result.stderr
    assert "cuda:99" in result.stderr


def test_a_launch_without_mpi4py_is_an_error():
    set_up("max_iter: 1")
    script = "import sys; sys.modules['mpi4py'] = None; from demitasse.cli.main import main; sys.exit(main())"
    result = run_python("-c", script, "train", "-solver", "solver.prototxt", PMI_SIZE="2")
    assert result.returncode
    assert "'mpi' extra" in result.stderr
    assert not Path("out").exists()


SCRIPT = """
import time
import caffe
from mpi4py import MPI
world = MPI.COMM_WORLD
caffe.set_solver_count(world.size)
caffe.set_solver_rank(world.rank)
caffe.set_multiprocess(True)
solver = caffe.SGDSolver("solver.prototxt")
nccl = caffe.NCCL(solver, world.bcast(None if world.rank else caffe.NCCL.new_uid()))
nccl.bcast()
solver.add_callback(nccl)
if solver.param.layer_wise_reduce:
    solver.net.after_backward(nccl)
{before}
solver.step(solver.param.max_iter)
solver.snapshot()
{after}
"""


def run_script(before="", after="", **settings):
    set_up("max_iter: 20", batch=8, smooth=True)
    job = [MPIEXEC, "-n", "2", sys.executable, "-c", SCRIPT.format(before=before, after=after)]
    return subprocess.run(job, env=os.environ | settings, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("after", ["", pytest.param("MPI.Finalize(); time.sleep(2)", marks=pytest.mark.slow)])
def test_pycaffes_script_for_several_gpus(after):
    expected = alone(16, smooth=True)
    result = run_script(after=after)
    assert not result.returncode, result.stderr
    assert_close(stored("out/run_iter_20.caffemodel"), expected)


@pytest.mark.slow
def test_an_exception_on_one_rank_of_a_script_ends_the_job():
    result = run_script("assert not world.rank, 'only here'")
    assert result.returncode
    assert "only here" in result.stderr


@pytest.mark.slow
def test_a_slow_rank_is_not_taken_for_dead():
    result = run_script(
        "time.sleep(8 * world.rank)", "time.sleep(8 * world.rank)", DEMITASSE_RANK_TIMEOUT="5"
    )
    assert not result.returncode, result.stderr


def add_recipes(transform):
    net = Path("net.prototxt")
    text = net.read_text().replace("backend: LMDB", "backend: LMDB shuffle: true")
    net.write_text(text.replace("scale: 0.00390625", f"scale: 0.00390625 {transform}"))
    solver = Path("solver.prototxt")
    recipes = (
        'lr_policy: "plateau" gamma: 0.5 plateau_winsize: [1, 2, 2] type: "AdamW" delta: 0.01 ema_decay: 0.9'
    )
    solver.write_text(solver.read_text().replace('lr_policy: "inv" gamma: 0.01', recipes))


def test_ranks_follow_todays_recipes_as_one_process_does():
    transform = "crop_size: 24 random_aspect_ratio_param {} max_rotation_angle: 10 erase_param {}"
    set_up("max_iter: 20", batch=16, smooth=True)
    add_recipes(transform)
    Solver("solver.prototxt", snapshot_prefix="alone").solve()
    set_up("max_iter: 20", batch=8, smooth=True)
    add_recipes(transform)
    assert "Plateau Status" in train(ranks=2)
    assert_close(stored("out/run_iter_20.caffemodel"), stored("alone_iter_20.caffemodel"))


@pytest.mark.slow
def test_ranks_resume_todays_recipes_exactly():
    set_up("max_iter: 12 snapshot: 5 test_iter: 2 test_interval: 4", random=True)
    add_recipes("erase_param {}")
    train(ranks=2)
    expected = stored("out/run_iter_12.caffemodel")
    train("-snapshot", "out/run_iter_5.solverstate", ranks=2)
    np.testing.assert_array_equal(stored("out/run_iter_12.caffemodel"), expected)
