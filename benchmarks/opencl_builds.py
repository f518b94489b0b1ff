"""How an OpenCL driver's compiler scales, on the first guesses for some of the selftest's cases.

python benchmarks/opencl_builds.py opencl:0
"""

import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
from rounds import header, row

from demitasse.devices import bundles, selection
from demitasse.devices.opencl.library import binary_of
from demitasse.selftest import steps, suite

_EMPTY = "__kernel void empty(__global int *x) { x[0] = %d; }"


def _build(name: str, source: str) -> bytes:
    device = selection.named(name)
    return binary_of(cl.Program(device._context, source).build(device._options, cache_dir=False))


def _build_all(name: str, sources: list[str]) -> None:
    for source in sources:
        _build(name, source)


def _timed(what: str, function, *arguments):
    start, result = time.perf_counter(), function(*arguments)
    row(what, f"{time.perf_counter() - start:.3f}")
    return result


def _in_processes(name: str, sources: list[str]) -> None:
    context = multiprocessing.get_context("spawn")
    processes = [context.Process(target=_build_all, args=(name, sources[first::4])) for first in range(4)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


def _longest_wait(name: str, sources: list[str]) -> float:
    device, longest = selection.named(name), 0.0
    kernel = cl.Kernel(cl.Program(device._context, _EMPTY % 2).build(cache_dir=False), "empty")
    buffer, queue = device.allocate(4).handle, cl.CommandQueue(device._context)
    builder = threading.Thread(target=_build_all, args=(name, sources))
    builder.start()
    while builder.is_alive():
        start = time.perf_counter()
        kernel(queue, (1,), None, buffer)
        cl.enqueue_copy(queue, np.empty(1, np.int32), buffer)
        longest = max(longest, time.perf_counter() - start)
    return longest


def main(name: str) -> None:
    os.environ.update(CUDA_CACHE_DISABLE="1", POCL_KERNEL_CACHE="0")
    header(f"Building kernels on {name}", "Seconds")
    device = _timed("opening the device", selection.named, name)
    cases = list(steps.CASES.values())
    kernels = [
        kernel
        for build in cases[:: len(cases) // 8][:8]
        for kernel in suite.kernels(build, device.traits)[:1]
    ]
    texts = {kernel: device.translate(kernel) for kernel in kernels}
    sources = list(texts.values())
    for number in range(2):
        _timed("an empty kernel", _build, name, _EMPTY % number)
    binaries = [_timed(kernel.name, _build, name, text) for kernel, text in texts.items()]
    programs = [cl.Program(device._context, [device._handle], [binary]) for binary in binaries]
    _timed("all, from their binaries", lambda: [program.build(device._options) for program in programs])
    with ThreadPoolExecutor(len(sources)) as threads:
        _timed("all, in threads", lambda: list(threads.map(_build, [name] * len(sources), sources)))
    _timed("all, in four new processes", _in_processes, name, sources)
    row("the longest launch and copy beside a build", f"{_longest_wait(name, sources[:3]):.3f}")
    _timed("all, as one program", _build, name, bundles.joined(device.prelude, texts)[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
