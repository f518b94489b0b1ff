"""Threads, interrupts and the return of memory on CUDA and HIP. With `--device`, some run on a card."""

import gc
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import numpy as np
import pytest
from devices.drivers import count, mock_device, mock_set

from demitasse.devices.cuda_like import recording
from demitasse.devices.cuda_like.device import CudaLikeDevice
from demitasse.devices.kernel import Call, Kernel, Parameter, StreamCall
from demitasse.errors import DeviceError

MEGABYTE = 1 << 20
TOTAL = Parameter("total", "float", writable=True)
INCREMENT = Kernel("increment", "ENTRY { total[0] += 1.0f; }", (TOTAL,), ())
ADD = Kernel("add", "ENTRY { total[0] += other[0]; }", (TOTAL, Parameter("other", "float")), ())
SPIN = Kernel(
    "spin",
    "ENTRY { float x = total[0]; for (int i = 0; i < turns; i++) x = x * 0.5f + 1.0f; total[0] = x; }",
    (TOTAL,),
    (Parameter("turns", "int"),),
)


@pytest.fixture(autouse=True)
def _without_the_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(params=["cuda", "hip"])
def mock(request):
    return mock_device(request.param)


@pytest.fixture(params=["cuda", "hip"])
def card(request, device):
    """The device under test in place of the mock of its kind."""
    return device if device.name.startswith(request.param) else mock_device(request.param)


@pytest.fixture
def other_thread():
    with ThreadPoolExecutor(1) as thread:
        yield thread


def number(card, value=0, size=4):
    buffer = card.allocate(size)
    card.upload(buffer, np.float32([value]))
    return buffer


def value_of(card, buffer):
    result = np.empty(1, np.float32)
    card.download(buffer, result)
    return result[0]


def counting(card, *totals):
    """A replay that adds 2 to each, on a branch for each."""
    return card.record([Call(INCREMENT, (total,), (), 1) for total in totals] * 2)


def used(card):
    with card.queue:
        free, total = card.queue.driver.free_and_total()
    return total - free


@contextmanager
def waiting_for_a_long_pass(mock, thread):
    total = number(mock)
    replay, held_up = counting(mock, total), count("held_up")
    with mock_set("slow_stream", thread.submit(lambda: mock.stream).result()):
        answer = thread.submit(lambda: replay() or value_of(mock, total))
        while count("held_up") == held_up and not answer.done():
            time.sleep(0.001)
        yield
        assert not answer.done()
    assert answer.result() == 2


def test_a_tiny_pass_does_not_wait_for_a_long_one(mock, other_thread):
    def tiny_passes():
        total = number(mock, 1)
        replay = counting(mock, total)
        replay(), replay(), mock.time(replay), mock.synchronize()
        return value_of(mock, total)  # and its memory and graph go

    tiny_passes()
    before = count("bytes"), count("graphs")
    with ThreadPoolExecutor(1) as third_thread, waiting_for_a_long_pass(mock, other_thread):
        kernels = count("kernels_run")
        assert third_thread.submit(tiny_passes).result(timeout=60) == 7
        assert count("kernels_run") == kernels + 7  # six of its own, and the stopwatch's delay
    assert (count("bytes"), count("graphs")) == before


def test_a_tiny_pass_does_not_wait_on_a_real_card(device, other_thread):
    if not isinstance(device, CudaLikeDevice) or "Mock" in device.description:
        pytest.skip("this needs a real card")
    slow_total, total = number(device), number(device)
    slow, quick = device.record([Call(SPIN, (slow_total,), (400_000_000,), 1)]), counting(device, total)
    for replay in (slow, quick) * 2:
        replay()
    seconds, waits = device.time(slow), []
    answer = other_thread.submit(lambda: slow() or value_of(device, slow_total))
    while not answer.done():
        start = time.perf_counter()
        device.upload(total, np.float32([1]))
        quick()
        assert value_of(device, total) == 3
        waits.append(time.perf_counter() - start)
    assert max(waits) < seconds / 4


def test_work_stays_in_order_as_it_passes_between_threads(card):
    first, second = number(card), number(card)
    expected, draw = {first: 0, second: 0}, random.Random(0)
    count_first, count_second = counting(card, first), counting(card, second)
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as two:
        for turn in range(300):
            thread, buffer = draw.choice([one, two]), draw.choice([first, second])
            match draw.randrange(8):
                case 0:
                    thread.submit(card.upload, buffer, np.float32([turn])).result()
                    expected[buffer] = turn
                case 1:
                    assert thread.submit(value_of, card, buffer).result() == expected[buffer]
                case 2 if turn > 100:  # which joins two histories
                    thread.submit(card.record([Call(ADD, (first, second), (), 1)])).result()
                    expected[first] += expected[second]
                case _:
                    thread.submit(count_first if buffer is first else count_second).result()
                    expected[buffer] += 2
    assert {buffer: value_of(card, buffer) for buffer in expected} == expected


def test_threads_do_everything_at_once_while_the_collector_frees(card):
    def work(seed):
        for turn in range(25):
            totals = [number(card, seed + turn) for _ in range(3)]
            replay = counting(card, *totals)
            replay(), replay(), card.time(replay), replay()
            assert [value_of(card, total) for total in totals] == [seed + turn + 8] * 3
            replay()
            garbage = [totals, replay]
            garbage.append(garbage)

    card.program(INCREMENT)
    thresholds, interval = gc.get_threshold(), sys.getswitchinterval()
    gc.enable(), gc.set_threshold(20, 2, 1000), sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(work, range(4)))
    finally:
        gc.set_threshold(*thresholds), sys.setswitchinterval(interval)


def test_threads_that_end_leave_their_streams_to_new_ones(mock):
    streams = set()
    for _ in range(10):
        thread = threading.Thread(target=lambda: (value_of(mock, number(mock)), streams.add(mock.stream)))
        thread.start(), thread.join()
    assert len(streams) == 1


def test_memory_goes_back_to_the_driver_with_its_last_reference(card):
    value_of(card, number(card)), card.program(INCREMENT), counting(card, number(card))()
    with suppress(DeviceError):  # which gives back what earlier tests have left for later
        card.allocate(1 << 50)
    before = used(card)
    replay = counting(card, number(card, size=512 * MEGABYTE))
    replay(), replay()
    with suppress(DeviceError):  # whose traceback must hold nothing
        card.allocate(1 << 50)
    assert used(card) >= before + 500 * MEGABYTE
    del replay
    assert used(card) < before + 12 * MEGABYTE


def test_much_memory_goes_back_even_while_another_thread_works(mock, other_thread):
    total, before = number(mock, size=100 * MEGABYTE), count("bytes")
    kept = number(mock)
    busy = counting(mock, kept)
    other_thread.submit(busy).result()
    other_thread.submit(counting(mock, total)).result()
    del total
    other_thread.submit(lambda: None).result()
    assert count("bytes") < before - 99 * MEGABYTE
    assert value_of(mock, kept) == 2


class Library:
    """A routine that runs a function when it is launched."""

    def __init__(self, action=lambda workspace: None, workspace_bytes=0):
        self.action, self.workspace_bytes = action, workspace_bytes

    def prepare(self, device):
        return StreamCall(lambda stream, total, workspace: self.action(workspace), self.workspace_bytes)

    def call(self, total):
        return Call(Kernel("library", "", (TOTAL,), (), routine=self), (total,), (), 1)


def test_a_workspace_belongs_to_one_net_and_goes_with_it(mock):
    before, workspaces = count("bytes"), []
    library, one, other = Library(workspaces.append, 100 * MEGABYTE), number(mock), number(mock)
    replays = [mock.record([library.call(total)]) for total in (one, one, other)]
    [replay() for replay in replays]
    assert workspaces[0] == workspaces[1] != workspaces[2]
    del replays
    assert count("bytes") < before + MEGABYTE


@pytest.mark.parametrize("in_other_thread", [False, True])
def test_what_is_dropped_during_a_capture_goes_back_after_it(mock, other_thread, in_other_thread):
    total, doomed = number(mock), [number(mock, size=100 * MEGABYTE)]

    def drop(workspace):
        if in_other_thread:
            assert other_thread.submit(lambda: doomed.clear() or value_of(mock, total)).result(60) == 0
        doomed.clear()

    replay = mock.record([Library(drop).call(total), Call(INCREMENT, (total,), (), 1)])
    before, frees = count("bytes"), count("frees_in_captures")
    mock.warm(replay)
    assert (count("bytes"), count("frees_in_captures")) == (before - 100 * MEGABYTE, frees)
    replay()
    assert value_of(mock, total) == 1


def test_freeing_leaves_the_threads_current_card_alone(mock):
    other_card = mock_device(mock.name.partition(":")[0], 1)
    buffer, before = number(other_card), count("bytes")
    with mock.queue:
        del buffer
        assert mock.queue.context.get() == mock.queue.context.ours
    assert count("bytes") < before


@pytest.mark.parametrize("error", [KeyboardInterrupt, DeviceError])
def test_an_exception_in_a_capture_leaves_the_card_usable(card, other_thread, monkeypatch, error):
    totals = [number(card) for _ in range(3)]
    replay, enqueue = counting(card, *totals), recording.KernelLaunch.enqueue
    replay()
    for failing in range(6):
        launches = iter(range(6))

        def fail(launch, stream, launches=launches, failing=failing, **options):
            if next(launches) == failing:
                raise error("planted")
            enqueue(launch, stream, **options)

        with monkeypatch.context() as patch, pytest.raises(error, match="planted"):
            patch.setattr(recording.KernelLaunch, "enqueue", fail)
            replay()
    other_thread.submit(replay).result(60)
    assert [value_of(card, total) for total in totals] == [4] * 3


@contextmanager
def interrupted_at(moment):
    """Raises KeyboardInterrupt where Python can: as the nth of the back end's functions starts or returns."""
    state = SimpleNamespace(left=moment)

    def watch(frame, event, argument):
        if event != "c_call" and "cuda_like" in frame.f_code.co_filename:
            state.left -= 1
            if state.left == -1 and frame.f_code.co_name != "__del__":
                raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        sys.setprofile(watch)
        try:
            yield state
        finally:
            sys.setprofile(None)


def test_ctrl_c_at_any_moment_leaves_the_card_usable(card, other_thread):
    totals, zero = [number(card), number(card)], np.float32([0])

    def from_zero(replay):
        for total in totals:
            card.upload(total, zero)
        replay(), replay()
        return [value_of(card, total) for total in totals]

    for moment in range(10_000):
        replay = counting(card, *totals)
        with interrupted_at(moment) as state:
            from_zero(replay)
        assert other_thread.submit(from_zero, replay).result(60) == from_zero(replay) == [4, 4], moment
        if state.left >= 0:
            break
    assert 100 < moment < 9_999


def test_ctrl_c_is_not_lost_while_memory_is_freed(mock, monkeypatch):
    def interrupt(address):
        raise KeyboardInterrupt

    buffer = number(mock)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(mock.queue.driver, "free", interrupt)
        del buffer
        for _ in range(3000):
            time.sleep(0.01)
