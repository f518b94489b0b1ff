"""Compiling what nearly every net needs, on the cores that are idle while a model is read and planned."""

import contextlib
from functools import partial

from demitasse.devices import background, selection
from demitasse.devices.base import CpuTraits, Device
from demitasse.errors import DeviceError
from demitasse.kernels.cpu.library import library


def give_head_start(device: Device | None) -> None:
    """By default to the thread's device. What fails here is reported by the first pass that needs it."""
    with contextlib.suppress(DeviceError):
        device = device or selection.current()
        if isinstance(device.traits, CpuTraits) and (kernels := device.missing([library(device.traits)])):
            background.begin(partial(device.compile, kernels))
            background.begin(partial(device.record, []))  # the first recording builds the thread pool
