"""Checks every candidate of some small steps on an OpenCL driver that allows each kernel few threads.

    small_blocks_run.py LIMIT

It prints the kernels that ran in smaller blocks than planned.
"""

import sys

import pyopencl

from demitasse.devices import base, selection
from demitasse.selftest import step_checks, steps

CASES = [
    lambda: steps.convolution((1, 20, 4, 5), 6, (3, 3), pad=1)[:1],
    lambda: steps.product(37, 40, 21)[:2],
    lambda: steps.reduction((2, 12, 9, 11), (0, 2, 3), channels_last=True),
    lambda: steps.reduction((3, 1100), (1,), channels_last=False),
    steps.CASES["softmax"],
    steps.CASES["pooling, flattened"],
    lambda: steps.batch_norm((2, 12, 5, 3))[:2],
    lambda: steps.depthwise_in_training((1, 12, 4, 5), 3, 2, 1)[1::5],
]


def main(limit):
    pyopencl.Kernel.get_work_group_info = lambda *_: limit
    halved = set()
    base.compile_observers.append(lambda _, kernel, *__: kernel.halvings and halved.add(kernel.name))
    for build in CASES:
        for _, check in step_checks.checks(build, selection.named("opencl:0")):
            check()
    print(*halved)


if __name__ == "__main__":
    main(int(sys.argv[1]))
