"""No way of stopping a run loses it."""

import errno
import os
import random
import re
import shutil
import signal
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from devices.drivers import run_python
from solvers.runs import set_up, start, stored, train, wait_for

import caffe
from demitasse.cli.main import main
from demitasse.errors import DataError, FileError
from demitasse.solvers.solver import Solver

FORMATS = {"BINARYPROTO": "", "HDF5": ".h5"}


def run(*flags):
    return main(["train", "-solver", "solver.prototxt", *flags])


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize("form", FORMATS)
def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit(form, kind):
    set_up(
        f'max_iter: 50 snapshot: 13 snapshot_format: {form} type: "{kind}" test_iter: 2 test_interval: 10',
        random=True,
    )
    assert run() == 0
    unbroken = stored(f"out/run_iter_50.caffemodel{FORMATS[form]}")
    for iteration in (13, 39):
        os.remove(f"out/run_iter_50.caffemodel{FORMATS[form]}")
        assert run("-snapshot", f"out/run_iter_{iteration}.solverstate{FORMATS[form]}") == 0
        np.testing.assert_array_equal(stored(f"out/run_iter_50.caffemodel{FORMATS[form]}"), unbroken)


def test_a_seed_fixes_the_weights_whatever_the_cache_holds(tmp_path, monkeypatch):
    set_up("max_iter: 30", batch=32, random=True)
    monkeypatch.setenv("DEMITASSE_CACHE", str(tmp_path / "cache"))
    results = []
    for _ in ("empty", "warm"):
        train()
        results.append(stored("out/run_iter_30.caffemodel"))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("kills", [3, pytest.param(50, marks=pytest.mark.slow)])
@pytest.mark.parametrize("form", FORMATS)
def test_a_run_that_is_killed_at_any_moment_resumes(form, kills, device):
    set_up(f"max_iter: 1000000 snapshot: 1 snapshot_format: {form}", random=True)
    draw, reached = random.Random(kills), 0
    for _ in range(kills):
        process = start("-snapshot", "latest", "-device", device.name)
        wait_for(f"run_iter_{reached + 2}.solverstate", process)
        time.sleep(0.05 * draw.random())
        process.kill()
        process.wait()
        assert "Trying the snapshot before it" not in Path("train.log").read_text()
        states = {
            int(re.findall(r"\d+", path.name)[0]): path for path in Path("out").glob("run*.solverstate*")
        }
        assert max(states) > reached
        reached = max(states)
        solver = Solver("solver.prototxt")
        solver.restore(states[reached])
        assert solver.iteration == reached
    # What is kept decides how BatchNorm's gradient is rounded.
    unbroken = Solver("solver.prototxt", snapshot=0, keep=())
    unbroken.step(reached)
    for ours, other in zip(solver.net.parameters, unbroken.net.parameters, strict=True):
        np.testing.assert_array_equal(ours.blob.data, other.blob.data)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_stop_leaves_a_snapshot(number):
    set_up("max_iter: 1000000 display: 5")
    process = start()
    wait_for("Iteration 5,", process)
    process.send_signal(number)
    assert process.wait(60) == 0
    solver = Solver("solver.prototxt")
    solver.restore("latest")
    assert solver.iteration > 5


def test_sighup_takes_a_snapshot_and_goes_on():
    set_up("max_iter: 1000000 display: 5")
    process = start()
    wait_for("Iteration 5,", process)
    process.send_signal(signal.SIGHUP)
    wait_for("Snapshotting solver state", process)
    taken = int(re.findall(r"run_iter_(\d+)", Path("train.log").read_text())[0])
    wait_for(f"Iteration {taken // 5 * 5 + 20},", process)
    process.kill()
    process.wait()
    assert Path(f"out/run_iter_{taken}.solverstate").exists()


@pytest.mark.parametrize("form", FORMATS)
def test_a_full_disk_leaves_earlier_snapshots_whole(form, monkeypatch):
    set_up(f"snapshot: 2 snapshot_format: {form}")
    solver = caffe.get_solver("solver.prototxt")
    solver.step(2)
    before = {path: path.read_bytes() for path in Path("out").iterdir()}

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    for action in (solver.snapshot, lambda: solver.step(2)):
        with pytest.raises(FileError, match="No space left"):
            action()
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


def test_a_moved_folder_uses_its_own_weights():
    set_up("max_iter: 3")
    run()
    expected = stored("out/run_iter_3.caffemodel")
    shutil.move("out", "déjà vu")
    solver = Solver("solver.prototxt")
    solver.restore("déjà vu/run_iter_3.solverstate")
    np.testing.assert_array_equal(
        np.concatenate([p.blob.data.ravel() for p in solver.net.parameters]), expected
    )


def test_latest_passes_over_a_damaged_state(warned):
    set_up("max_iter: 10 snapshot: 9")
    run()
    os.truncate("out/run_iter_10.solverstate", 1000)
    solver = Solver("solver.prototxt")
    solver.restore("latest")
    assert solver.iteration == 9
    assert "run_iter_10" in warned[0]


def test_weights_that_diverged_are_not_saved():
    set_up("max_iter: 40")
    with pytest.raises(DataError, match="diverged"):
        Solver("solver.prototxt", base_lr=1e9).solve()
    assert not list(Path("out").iterdir())


@pytest.mark.parametrize("steps", [5000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_memory_is_flat_over_many_steps(steps):
    """In a new process, whose heap has no holes for a leak to hide in."""
    script = f"""
import re
from demitasse.solvers.solver import Solver
solver = Solver("solver.prototxt", base_lr=1e-4)
for count in (2000, {steps}):
    solver.step(count)
    print(re.search("VmData:(.*)kB", open("/proc/self/status").read())[1])
"""
    set_up("test_iter: 1 test_interval: 500 average_loss: 10", batch=1, hidden=8, random=True)
    before, after = map(int, run_python("-c", script).stdout.split())
    assert after - before <= 1024  # kilobytes


@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
def test_the_loss_scale_is_resumed(form):
    def solver():
        """The CPU has no fp16, but a scale works in any precision."""
        with mock.patch("demitasse.solvers.update.needs_loss_scale", return_value=True):
            return Solver("solver.prototxt")

    set_up(f"snapshot_format: {form}")
    first, second = solver(), solver()
    first._update.loss_scale.resume([64.0, 998.0])
    first.step(3)
    first.snapshot()
    second.restore("latest")
    assert second._update.loss_scale.state() == [128.0, 1.0]


def test_a_snapshot_too_big_for_a_binary_proto_is_written_in_hdf5(monkeypatch):
    monkeypatch.setattr("demitasse.solvers.snapshots.MAX_BINARY_BYTES", 0)
    set_up()
    Solver("solver.prototxt").snapshot()
    assert sorted(os.listdir("out")) == ["run_iter_0.caffemodel.h5", "run_iter_0.solverstate.h5"]
