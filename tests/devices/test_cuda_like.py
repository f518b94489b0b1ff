"""The host code of CUDA and HIP, on the mock driver."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from devices.drivers import count, mock_card, mock_device, mock_library, mock_set, mock_settings, run_python

from demitasse.devices import cache, cuda
from demitasse.devices.cuda_like.api import bind_driver
from demitasse.devices.cuda_like.card import count_cards
from demitasse.devices.kernel import Call, Kernel, Parameter
from demitasse.errors import CompileError, DeviceError
from demitasse.selftest import interface, step_checks, steps, training

MEGABYTE = 1 << 20
CUDA_12 = "Install demitasse with its 'cuda12' extra"
TOTAL = (Parameter("total", "float", writable=True),)
INCREMENT = Kernel("increment", "ENTRY { total[0] += 1.0f; }", TOTAL, ())


@pytest.fixture(params=["cuda", "hip"])
def card(request):
    return mock_device(request.param)


@pytest.mark.parametrize("check", interface.CHECKS)
def test_the_interface(card, check):
    check(card)


def test_kernels_give_the_reference(card):
    for _, check in step_checks.checks(steps.CASES["neighbour sums"], card):
        check()


@pytest.mark.slow
@pytest.mark.parametrize("case", steps.CASES)
def test_the_cuda_source_of_every_kernel_gives_the_reference(case):
    for _, check in step_checks.checks(steps.CASES[case], mock_device("cuda")):
        check()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "precision"),
    [("convolution, in vectors", "tf32"), ("convolution with epilogues", "bf16"), ("product", "fp16")],
)
def test_the_tensor_cores_give_the_reference(case, precision):
    checks = step_checks.checks(steps.CASES[case], mock_device("cuda"), precision)
    assert len([check() for name, check in checks if "tensor" in name]) > 10


def test_a_recording_becomes_one_graph_and_frees_it(card):
    card.program(INCREMENT)
    total, values = card.allocate(4), np.zeros(1, np.float32)
    card.upload(total, values)
    launches, graph_launches, graphs = count("launches"), count("graph_launches"), count("graphs")
    replay = card.record([Call(INCREMENT, (total,), (), 1)] * 7)
    for _ in range(10):
        replay()
    assert (count("launches") - launches, count("graph_launches") - graph_launches) == (7, 9)
    assert count("graphs") == graphs + 1
    del replay
    card.download(total, values)
    assert values[0] == 70
    assert count("graphs") == graphs


def test_a_branching_net_trains_past_capture_and_tuning(card, monkeypatch):
    graph_launches, timed, time = count("graph_launches"), [], card.time
    monkeypatch.setattr(card, "time", lambda replay: timed.append(None) or time(replay))
    read = cache.read
    monkeypatch.setattr(cache, "read", lambda key: None if key[0] == "tuning" else read(key))
    training.check(card)
    assert timed
    assert count("graph_launches") > graph_launches + training.STEPS // 2


def test_the_training_check_notices_one_lost_step(card, monkeypatch):
    solver = training.solver_on(card)
    step, calls = solver.step, iter(range(training.STEPS))
    monkeypatch.setattr(solver, "step", lambda steps: next(calls) == training.STEPS - 1 or step(steps))
    assert training.error_of(solver) > 10 * training.TOLERANCE


def test_a_training_loop_neither_waits_nor_allocates(card):
    batch, values = card.allocate(MEGABYTE), np.zeros(MEGABYTE, np.uint8)
    replay = card.record([Call(INCREMENT, (batch,), (), 1)] * 2)
    waits, allocations = count("waits"), count("allocations")
    for _ in range(50):
        card.upload(batch, values)
        replay()
    assert (count("waits"), count("allocations")) == (waits, allocations)
    card.synchronize()


def test_running_out_of_memory_says_how_much_there_is():
    card = mock_device("cuda", 1)
    held = card.allocate(2048 * MEGABYTE)
    card.allocate(1024 * MEGABYTE)
    larger = card.allocate(1536 * MEGABYTE)
    with pytest.raises(
        DeviceError, match=r"cuda:1 \(Mock card\): out of memory: 1,000,000,000 .* 4,294,967,296"
    ):
        card.allocate(10**9)
    del held, larger
    card.allocate(3072 * MEGABYTE)


@pytest.mark.parametrize("back_end", ["cuda", "hip"])
def test_any_thread_may_use_any_card(back_end):
    cards = [mock_device(back_end, ordinal) for ordinal in (0, 1)]
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(interface.replays, cards * 4))


def test_a_binary_that_the_driver_refuses(card):
    with pytest.raises(CompileError, match="ModuleLoadData failed with CUDA_ERROR_INVALID_IMAGE"):
        card.load(INCREMENT, b"rubbish")


def test_properties_are_caffes_and_agree_between_the_back_ends():
    cuda, hip = (mock_device(back_end).properties() for back_end in ("cuda", "hip"))
    assert list(cuda.items())[:17] == list(hip.items())[:17]
    assert cuda["Maximum dimension of grid"] == "2147483647, 65535, 32767"
    assert (cuda["Concurrent copy and execution"], cuda["Kernel execution timeout"]) == ("Yes", "No")
    assert cuda["Texture alignment"] == "unknown"
    assert mock_card("cuda", 1).address == mock_card("hip", 1).address == "0001:3c:02"


@pytest.mark.parametrize(
    ("setting", "value", "problem"),
    [
        ("version", 12040, "the driver (CUDA 12.4) is too old for NVRTC 13.3. " + CUDA_12),
        ("version", 11080, "the driver (CUDA 11.8) is too old: update it"),
        ("major", 7, "the card (sm_70) is too old for NVRTC 13.3. " + CUDA_12),
        ("major", 6, "the card (sm_60) is too old for NVRTC 13.3. " + CUDA_12),
        ("major", 3, "the card (sm_30) is too old for CUDA 12"),
        ("major", 15, "cannot compile for sm_150: pip install --upgrade nvidia-cuda-nvrtc"),
        ("broken_card", 0, "cuDeviceGetName failed with error 999"),
    ],
)
def test_a_card_that_cannot_be_used_says_why(setting, value, problem, monkeypatch):
    monkeypatch.setattr(cuda, "load_nvrtc_12", lambda: None)
    with mock_set(setting, value):
        assert problem in mock_card("cuda").problem
    assert not mock_card("cuda").problem


@pytest.mark.parametrize(("status", "reason"), [(100, "sees no card"), (803, "SYSTEM_DRIVER_MISMATCH")])
def test_a_driver_that_does_not_start_says_why(status, reason):
    with mock_set("start_status", status), pytest.raises(DeviceError, match=reason):
        count_cards(bind_driver(mock_library(), "cuda"))


def test_a_library_without_a_call_is_named():
    with pytest.raises(DeviceError, match=r"libcuda\.so\.1 is too old: it lacks hip"):
        bind_driver(mock_library(), "hip")


FAULT = """
import sys
from demitasse.devices import selection
from demitasse.devices.kernel import Call, Kernel, Parameter
card = selection.gpu(0)
kernel = Kernel("fault", sys.argv[1], (Parameter("total", "float", True),), (), threads=2)
card.record([Call(kernel, (card.allocate(64),), (), 1)])()
card.synchronize()
"""


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("*(float4 *)(total + 1) = make_float4(0, 0, 0, 0);", "MISALIGNED_ADDRESS"),
        ("if (THREAD_INDEX) BARRIER();", "LAUNCH_FAILED"),
    ],
)
def test_a_fault_in_a_kernel_is_an_exception(body, error):
    """In a child, because a fault spoils the context for good."""
    result = run_python("-c", FAULT, f"ENTRY {{ {body} }}", **mock_settings())
    assert f"cuda:0 (Mock card): cuStreamSynchronize failed with CUDA_ERROR_{error}" in result.stderr
