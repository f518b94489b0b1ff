"""Several callers of the CPU's pool at once. Each script has a new process, as a pool is sized once."""

import os
import threading
import time

import numpy as np
import pytest
from devices.drivers import run_python

import demitasse

# `occupy` starts a call that keeps the workers until it is let go.
_START = """
import faulthandler, os, threading, time
import numpy as np
from demitasse.devices import selection
from demitasse.devices.kernel import Call, Kernel, Parameter
faulthandler.dump_traceback_later(120, exit=True)
device = selection.named("cpu")

def recorded(body, cells, tasks=1, scratch=0, calls=1):
    source = f"ENTRY {{ volatile int *cells = shared; {body} }}"
    kernel = Kernel("body", source, (Parameter("shared", "int", True),), ())
    return device.record([Call(kernel, (device.borrow(cells),), (), tasks, scratch)] * calls)

def started(replay, cells):
    thread = threading.Thread(target=replay)
    thread.start()
    while not cells[0]:
        time.sleep(0.001)
    return thread

def occupy():
    cells = np.zeros(2, np.int32)
    thread = started(recorded("cells[0] = 1; while (!cells[1]);", cells), cells)
    return lambda: (cells.fill(1), thread.join())
"""


def script(text, threads):
    result = run_python("-c", _START + text, OMP_NUM_THREADS=threads)
    assert not result.returncode, result.stderr
    return result.stdout.split()


@pytest.mark.parametrize("threads", ["1", "3"])
def test_a_caller_does_not_wait_for_another(threads):
    text = """
let_go, cells = occupy(), np.zeros(5, np.int32)
recorded("cells[task] += ++scratch[0];", cells, tasks=5, scratch=1, calls=2)()
let_go()
print(*cells)
"""
    assert script(text, threads) == ["2", "4", "6", "8", "10"]


def test_a_caller_gets_the_workers_in_the_middle_of_a_call():
    """Its second and third tasks end only if they run at the same time."""
    text = """
let_go, cells = occupy(), np.zeros(4, np.int32)
body = "cells[task]++; while (!cells[task ? 3 - task : 3]);"
thread = started(recorded(body, cells, tasks=3), cells)
let_go()
cells[3] = 1
thread.join()
print(*cells)
"""
    assert script(text, "2") == ["1"] * 4


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="this reads Linux's count of pages")
def test_a_lone_callers_scratch_is_freed():
    text = """
def megabytes():
    return int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE") >> 20
let_go, replay = occupy(), recorded("scratch[1 << 20] = 1;", np.zeros(1, np.int32), scratch=16 << 20)
before = megabytes()
for _ in range(20):
    replay()
print(megabytes() - before)
let_go()
"""
    assert int(script(text, "2")[0]) < 32


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_child_gets_workers_that_were_busy_at_the_fork():
    text = """
import signal
cells = np.zeros(2, np.int32)
let_go, together = occupy(), recorded("cells[task] = 1; while (!cells[1 - task]);", cells, tasks=2)
if not (child := os.fork()):
    signal.alarm(60)
    together()
    os._exit(0)
let_go()
print(os.waitpid(child, 0)[1])
"""
    assert script(text, "2") == ["0"]


def test_callers_of_the_same_kernels_each_get_their_own_answer():
    """Among the candidates is oneDNN's, if it is installed, whose primitives the callers share."""
    text = """
from concurrent.futures import ThreadPoolExecutor
from demitasse.kernels import registry
from demitasse.passes import allocate
from demitasse.selftest import step_checks, steps
step = step_checks.lower(steps.convolution((1, 16, 4, 4), 16, (3, 3), pad=1)[:1], device.traits)[-1]

def caller(launches, seed):
    buffers = dict.fromkeys(buffer for launch in launches for buffer in launch.buffers)
    placed = {buffer: allocate.own_memory(device, buffer) for buffer in buffers}
    for view in step.inputs:
        device.upload(placed[view.buffer], np.random.default_rng(seed).random(view.buffer.size, "f"))
    result = step.outputs[0].buffer
    answers = np.zeros((500, result.size), "f")
    calls = [allocate.bind(launches, placed | {result: device.borrow(row)}) for row in answers]
    replay = device.record([call for some in calls for call in some])
    replay()
    alone = answers[0].copy()
    def agrees():
        answers.fill(0)
        replay()
        return alone.any() and (answers == alone).all()
    return lambda: all(agrees() for _ in range(20))

families = {item.name.partition("_")[0]: item for item in registry.candidates(step, device.traits)}
for candidate in families.values():
    callers = [caller(candidate.build(), seed) for seed in range(3)]
    with ThreadPoolExecutor(3) as threads:
        print(all(threads.map(lambda check: check(), callers)))
"""
    assert set(script(text, "2")) == {"True"}


def test_a_small_model_answers_during_a_large_ones_pass(tmp_path):
    path = tmp_path / "net.prototxt"
    path.write_text("""
        layer { name: "in" type: "Input" top: "x" input_param { shape { dim: [1, 64, 8, 8] } } }
        layer { name: "c" type: "Convolution" bottom: "x" top: "y"
                convolution_param { num_output: 64 kernel_size: 13 pad: 6 stride: 2 } }""")
    slow, quick = demitasse.load(path, device="cpu"), demitasse.load(path, device="cpu")
    large, small = np.ones((1, 64, 300, 300), "f"), np.ones((1, 64, 2, 2), "f")

    def span(model, images):
        start = time.perf_counter()
        model(images)
        return start, time.perf_counter()

    slow(large), [quick(small) for _ in range(12)]
    long_spans, short_spans = [], []
    thread = threading.Thread(target=lambda: long_spans.append(span(slow, large)))
    thread.start()
    while thread.is_alive():
        short_spans.append(span(quick, small))
        time.sleep(0.001)
    _, early, _, late, _ = np.linspace(*long_spans[0], 5)
    assert any(early < start and stop < late for start, stop in short_spans)
