"""Compiling with NVRTC or hiprtc. Neither needs a card or a driver."""

import ctypes
from collections.abc import Sequence
from typing import Any

from demitasse.devices.cuda_like.api import CallError
from demitasse.devices.kernel import Kernel, read_source
from demitasse.errors import CompileError

_DIALECT, _NVIDIA, _SIXTEEN_BIT, _HOPPER = (
    read_source("demitasse.devices.cuda_like", f"{name}.h")
    for name in ("dialect", "nvidia", "sixteen_bit", "hopper")
)
_PRELUDE = _DIALECT + read_source("demitasse.devices", "common.h") + _NVIDIA


def translate(kernel: Kernel) -> str:
    # With the block's size the compiler budgets registers so that the launch cannot be refused.
    bounds = f"{kernel.threads}, {kernel.residents}" if kernel.residents else kernel.threads
    head = f'extern "C" __global__ void __launch_bounds__({bounds})'
    parameters = ", ".join(kernel.declarations)
    names = ", ".join(parameter.name for parameter in kernel.arrays + kernel.scalars)
    sixteen_bit = _SIXTEEN_BIT if any(array.type in ("Bfloat", "Half") for array in kernel.arrays) else ""
    if kernel.tensor_maps:  # such a kernel defines its ATTRIBUTES, and calls await_inputs itself
        parameters += "".join(
            f", const __grid_constant__ TensorMap {item.name}" for item in kernel.tensor_maps
        )
        entry = f'#define ENTRY extern "C" __global__ void ATTRIBUTES {kernel.name}({parameters})'
        return f"{_PRELUDE}{sixteen_bit}\n{_HOPPER}\n{entry}\n{kernel.source}"
    return (
        f"{_PRELUDE}{sixteen_bit}\n#define ENTRY FUNCTION void entry({parameters})\n{kernel.source}\n"
        f"{head} {kernel.name}({parameters}) {{ await_inputs(); entry({names}); }}\n"
    )


class Compiler:
    """Turns source into a binary for one kind of card."""

    def __init__(self, library: Any, options: Sequence[str]) -> None:
        self._library, self._options = library, [option.encode() for option in options]
        major, minor = library.version()
        self.identity = (
            f"{'NVRTC' if library.vendor == 'cuda' else 'hiprtc'} {major}.{minor} {' '.join(options)}"
        )

    def build(self, name: str, source: str) -> bytes:
        library = self._library
        program = library.create(source.encode(), f"{name}.cu".encode(), 0, None, None)
        try:
            library.compile(
                program, len(self._options), (ctypes.c_char_p * len(self._options))(*self._options)
            )
            binary = ctypes.create_string_buffer(library.binary_size(program))
            library.binary(program, binary)
            return binary.raw
        except CallError as error:
            log = ctypes.create_string_buffer(
                library.log_size(program) + 1
            )  # hiprtc leaves out the final zero
            library.log(program, log)
            raise CompileError(log.value.decode(errors="replace").strip() or str(error)) from None
        finally:
            library.destroy(ctypes.byref(ctypes.c_void_p(program)))
