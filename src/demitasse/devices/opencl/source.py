"""Kernels as OpenCL C. The SYCL back end compiles the same text, so nothing here imports pyopencl."""

from dataclasses import replace

from demitasse.devices.kernel import Kernel, Parameter, read_source

OPTIONS = "-cl-single-precision-constant -w"

PRELUDE = read_source("demitasse.devices.opencl", "dialect.h") + read_source("demitasse.devices", "common.h")


def translate(kernel: Kernel) -> str:
    # A block's size lets the compiler budget its registers, so that the launch cannot be refused.
    size = f"__attribute__((reqd_work_group_size({kernel.threads}, 1, 1)))"
    entry = f"__kernel {size} void {kernel.name}({', '.join(kernel.declarations)})"
    return f"{PRELUDE}\n#define ENTRY {entry}\n#define HALVINGS {kernel.halvings}\n{kernel.source}\n"


def with_scalars_in_an_array(kernel: Kernel) -> Kernel:
    """For a kernel with more arguments than a driver takes. The array comes last, and holds their bits."""
    reads = "".join(
        f" {scalar.type} {scalar.name} = as_{scalar.type}(scalar_bits[{index}]);"
        for index, scalar in enumerate(kernel.scalars)
    )
    source = kernel.source.replace("ENTRY {", "ENTRY {" + reads)
    arrays = (*kernel.arrays, Parameter("scalar_bits", "int"))
    return replace(kernel, source=source, arrays=arrays, scalars=())
