"""One device object in several threads, and under Ctrl-C."""

import gc
import itertools
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from devices import threads_run
from devices.drivers import installed, run_python
from devices.opencl_drivers import opencl_device

from demitasse import system
from demitasse.devices import base, workers
from demitasse.devices.cpu.device import CpuDevice
from demitasse.devices.kernel import Kernel
from demitasse.errors import CompileError

KERNELS = [Kernel(name, f"ENTRY {{ {name} }}", (), ()) for name in ("first", "broken", "last")]
FIRST, BROKEN, LAST = KERNELS


class Instant(CpuDevice):
    """Its compiler takes no time, unless `gate` is shut, which holds up the first kernel."""

    def __init__(self):
        super().__init__()
        self.built, self.started, self.gate = [], threading.Event(), threading.Event()
        self.gate.set()
        self.bundle_compilers = 0

    def build(self, kernel, source):
        if kernel == BROKEN:
            raise CompileError("broken")
        if kernel == FIRST:
            self.started.set()
            assert self.gate.wait(60)
        self.built.append(kernel)
        return kernel.name.encode()

    def load(self, kernel, binary):
        return [binary]


@pytest.fixture
def instant(monkeypatch, tmp_path):
    monkeypatch.setenv("DEMITASSE_CACHE", str(tmp_path / "cache"))
    return Instant()


def test_a_kernel_is_built_once_and_holds_up_no_other(instant):
    instant.gate.clear()
    with ThreadPoolExecutor(3) as threads:
        programs = [threads.submit(instant.program, FIRST) for _ in range(3)]
        assert instant.started.wait(60)
        assert instant.program(LAST) == [b"last"]
        instant.gate.set()
    assert instant.built == [LAST, FIRST]
    assert all(program.result() is instant.program(FIRST) for program in programs)


def test_ctrl_c_at_any_line_of_compiling_leaves_the_device_usable(instant):
    def interrupting(lines):
        def trace(frame, event, _):
            if frame.f_code.co_filename not in (base.__file__, workers.__file__):
                return None
            if event == "line" and not next(lines):
                raise KeyboardInterrupt
            return trace

        return trace

    for line in itertools.count():
        instant._programs.clear()
        sys.settrace(interrupting(itertools.count(line, -1)))
        try:
            instant.compile(KERNELS)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        assert list(instant.compile(KERNELS)) == [BROKEN]
        assert (instant.program(FIRST), instant.program(LAST)) == ([b"first"], [b"last"])
    assert line > 30


def test_leaving_early_drops_the_items_that_have_not_begun(monkeypatch):
    monkeypatch.setattr(system, "core_count", lambda: 1)
    begun, gate = [], threading.Event()
    with workers.Workers(lambda item: begun.append(item) or not item or gate.wait(60), range(5)) as work:
        work.result(0)
    gate.set()
    assert begun in ([0], [0, 1])
    assert all(outcome.empty() for outcome in list(work._outcomes.values())[2:])


def test_a_failure_keeps_nothing_of_its_callers_alive(instant):
    def caller():
        held = threading.Event()
        instant.compile(KERNELS)
        try:
            instant.program(BROKEN)
        except CompileError:
            return weakref.ref(held)

    gc.disable()
    try:
        assert caller()() is None
    finally:
        gc.enable()


def test_a_thread_compiles_after_the_main_one_has_ended():
    script = """
import threading
from demitasse.devices import selection
from demitasse.devices.kernel import Kernel
def late():
    threading.main_thread().join()
    print(device.compile([Kernel("empty", "ENTRY {}", (), ())]))
device = selection.named("cpu")
threading.Thread(target=late).start()
"""
    result = run_python("-c", script)
    assert (result.stdout, result.stderr) == ("{}\n", "")


@pytest.mark.slow
@pytest.mark.parametrize("check", [check.__name__ for check in threads_run.CHECKS])
@pytest.mark.parametrize("name", ["opencl:0", "sycl:0"])
def test_queues(name, check):
    if "overtakes" in check and system.core_count() < 2:
        pytest.skip("a driver for the CPU needs two cores for this")
    python = installed("sycl") / "bin" / "python" if name == "sycl:0" else opencl_device() and sys.executable
    result = run_python(threads_run.__file__, name, check, python=python)
    assert not result.returncode, result.stderr
