"""Checks of one OpenCL or SYCL device that several threads use: threads_run.py DEVICE CHECK"""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from demitasse.devices import selection
from demitasse.devices.kernel import Call, Kernel, Parameter

SLOW_INCREMENT = Kernel(
    "slow_increment",
    """ENTRY {
        float before = count[0], fading = before;
        for (int turn = 0; turn < turns; turn++) fading = fading * 0.5f + 0.25f;
        count[0] = before + 1.0f + (fading < 0.0f);
    }""",
    (Parameter("count", "float", writable=True),),
    (Parameter("turns", "int"),),
)


def counter(device, turns):
    buffer = device.allocate(4)
    device.upload(buffer, np.zeros(1, np.float32))
    return buffer, device.record([Call(SLOW_INCREMENT, (buffer,), (turns,), 1)])


def read(device, buffer):
    value = np.empty(1, np.float32)
    device.download(buffer, value)
    return value[0]


def a_buffer_keeps_its_order_from_thread_to_thread(device):
    buffer, increment = counter(device, 3_000_000)
    with ThreadPoolExecutor(1) as other:
        for turn in range(5):
            increment()
            other.submit(increment).result()
            assert read(device, buffer) == 10 * turn + 2
            increment()
            other.submit(device.upload, buffer, np.full(1, 10 * turn + 10, np.float32)).result()


def a_short_pass_overtakes_a_long_one(device):
    (long_count, long), (short_count, short) = counter(device, 1_000_000_000), counter(device, 1)
    short()
    assert read(device, short_count) == 1
    long()
    done = []
    waiter = threading.Thread(target=lambda: done.append(read(device, long_count)))
    waiter.start()
    with ThreadPoolExecutor(1) as other:
        assert other.submit(lambda: short() or read(device, short_count)).result() == 2
    assert not done
    waiter.join()
    assert done == [1]


def threads_that_come_and_go_share_a_queue(device):
    buffer, increment = counter(device, 1)
    for _ in range(40):
        thread = threading.Thread(target=increment)
        thread.start()
        thread.join()
    assert read(device, buffer) == 40
    assert len(device._queues._all) == 2


def memory_goes_with_its_last_reference(device):
    gc.disable()
    buffer, increment = counter(device, 3_000_000)
    increment()
    memory, alone = buffer.handle, object()
    del buffer, increment
    assert sys.getrefcount(memory) == sys.getrefcount(alone)


CHECKS = [
    a_buffer_keeps_its_order_from_thread_to_thread,
    a_short_pass_overtakes_a_long_one,
    threads_that_come_and_go_share_a_queue,
    memory_goes_with_its_last_reference,
]

if __name__ == "__main__":
    globals()[sys.argv[2]](selection.named(sys.argv[1]))
