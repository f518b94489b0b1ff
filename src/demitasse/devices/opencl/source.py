"""Kernels as OpenCL C. The SYCL back end compiles the same text, so nothing here imports pyopencl."""

from demitasse.devices.kernel import Kernel, read_source

OPTIONS = "-cl-single-precision-constant -w"

_PRELUDE = read_source("demitasse.devices.opencl", "dialect.h") + read_source("demitasse.devices", "common.h")


def translate(kernel: Kernel) -> str:
    # A block's size lets the compiler budget its registers, so that the launch cannot be refused.
    size = f"__attribute__((reqd_work_group_size({kernel.threads}, 1, 1)))"
    entry = f"__kernel {size} void {kernel.name}({', '.join(kernel.declarations)})"
    return f"{_PRELUDE}\n#define ENTRY {entry}\n#define HALVINGS {kernel.halvings}\n{kernel.source}\n"
