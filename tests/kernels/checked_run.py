"""Runs kernels in buffers of their exact sizes, for a memory checker.

    checked_run.py asan|asan-amx|oclgrind|cuda:N [planted]

It prints the number of candidates that ran.
"""

import ctypes
import sys
from dataclasses import replace

import numpy as np
from imitated_amx import ImitatedAmx

from demitasse.devices import selection
from demitasse.devices.cpu.compiler import Compiler
from demitasse.devices.cpu.device import CpuDevice
from demitasse.devices.kernel import Buffer
from demitasse.devices.precision import TOLERANCES
from demitasse.kernels import registry
from demitasse.ops.reference import relative_error
from demitasse.passes import allocate
from demitasse.runtime.trial import Trial
from demitasse.selftest import step_checks, steps, suite


class SanitizedCpu(CpuDevice):
    def __init__(self):
        super().__init__()
        flags = [*self.instruction_set.flags, "-fsanitize=address", "-O1"]
        self.compiler = Compiler(flags, [self.compiler.command[0]])
        self.identity = self.compiler.identity

    def allocate(self, size):
        """From malloc, which the sanitizer watches, on a cache line, and with nothing after the end."""
        address = ctypes.c_void_p()
        ctypes.CDLL(None).posix_memalign(ctypes.byref(address), 64, ctypes.c_size_t(max(size, 1)))
        return self.borrow(np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address.value)))


class SanitizedAmx(ImitatedAmx):
    """The sanitizer sees what imitated tiles touch, and would not see real ones."""

    allocate = SanitizedCpu.allocate

    def __init__(self):
        super().__init__("-fsanitize=address")


def card_without_a_pool(name):
    card = selection.named(name)

    def allocate(size):
        with card.queue:
            return Buffer(size, card.queue.driver.allocate(size))

    card.allocate = allocate
    return card


def run(trial, candidate, planted):
    device, launches = trial.device, candidate.build()
    buffers = dict.fromkeys(buffer for launch in launches for buffer in launch.buffers)
    memory = trial.inputs | {
        buffer: allocate.own_memory(device, buffer) for buffer in buffers if buffer not in trial.inputs
    }
    if planted:
        buffer = trial.step.inputs[0].buffer
        memory[buffer] = replace(device.allocate(buffer.bytes - 4), size=buffer.bytes)
    device.record(allocate.bind(launches, memory))()
    for view, expected in zip(trial.step.outputs, trial.expected()):
        values = np.empty(view.buffer.size, view.buffer.dtype)
        device.download(memory[view.buffer], values)
        assert (
            planted
            or relative_error(view.within(values.astype(np.float32)), expected)
            <= TOLERANCES[trial.step.precision]
        ), candidate.name


def every_candidate(device):
    for build in steps.CASES.values():
        device.compile(suite.kernels(build, device.traits))
        for step in step_checks.lower(build(), device.traits):
            trial = Trial(step, device)
            yield from ((trial, candidate) for candidate in registry.candidates(step, device.traits))


def amx_or_first_guesses(device):
    for name, build in steps.CASES.items():
        for step in step_checks.lower(build(), device.traits, "bf16") if not name.startswith("int8") else ():
            trial, candidates = (
                Trial(replace(step, precision="bf16"), device),
                registry.candidates(step, device.traits),
            )
            yield trial, next((item for item in candidates if item.name.startswith("amx")), candidates[0])


def smallest_of_each_family(device):
    """Oclgrind interprets, so all of them would take hours."""
    found = {}
    every_step = [
        step for build in steps.CASES.values() for step in step_checks.lower(build(), device.traits)
    ]
    for step in sorted(every_step, key=lambda step: step.operations):
        for candidate in registry.candidates(step, device.traits):
            names = tuple(launch.kernel.name for launch in candidate.build())
            found.setdefault((type(step.op), names, "side_by_side" in candidate.name), (step, candidate))
    return ((Trial(step, device), candidate) for step, candidate in found.values())


def each_family_and_tile(card):
    """Our own kernels in every precision. Those for tensor cores differ in their tiles."""
    found = {}
    for precision in card.traits.precisions:
        for step in (s for b in steps.CASES.values() for s in step_checks.lower(b(), card.traits, precision)):
            for candidate in registry.candidates(step, card.traits):
                names = tuple(launch.kernel.name for launch in candidate.build() if launch.tasks)
                kind = candidate.name.partition("_")[0]
                is_tiled = kind in ("tensor", "hopper", "staged") or "side_by_side" in candidate.name
                tile = candidate.name.partition("_split")[0] if is_tiled else ""
                if not candidate.is_vendors:
                    found.setdefault((precision, type(step.op), names, tile), (step, candidate))
    card.compile(launch.kernel for _, candidate in found.values() for launch in candidate.build())
    return ((Trial(step, card), candidate) for step, candidate in found.values())


def main(checker, planted=None):
    if checker == "asan":
        device, select = SanitizedCpu(), every_candidate
    elif checker == "asan-amx":
        device, select = SanitizedAmx(), amx_or_first_guesses
    elif checker == "oclgrind":
        device, select = selection.named("opencl:0"), smallest_of_each_family
        assert "Oclgrind" in device.description
    else:
        device, select = card_without_a_pool(checker), each_family_and_tile
    if planted:
        step = step_checks.lower(steps.product(5, 7, 9), device.traits)[0]
        work = [(Trial(step, device), registry.candidates(step, device.traits)[0])]
    else:
        work = select(device)
    print(len([run(trial, candidate, planted) for trial, candidate in work]))


if __name__ == "__main__":
    main(*sys.argv[1:])
