"""Training a small net for long enough that its step is captured as a graph, and then tuned."""

import logging
from dataclasses import replace

import numpy as np

from demitasse.devices.base import Device
from demitasse.devices.kernel import read_source
from demitasse.errors import DeviceError
from demitasse.formats import prototxt, schema
from demitasse.kernels.step import Candidate, Step
from demitasse.log import log
from demitasse.ops.reference import relative_error
from demitasse.selftest import layers
from demitasse.solvers.solver import Solver

STEPS = 8  # half of them before tuning
TOLERANCE = 1e-3  # of the largest distance that a blob's weights move; one lost update costs over 1e-2


def _few(step: Step, candidates: list[Candidate]) -> list[Candidate]:
    """Each contender costs seconds on a slow compiler, and the checks of the ops cover them all."""
    return [
        item for place, item in enumerate(candidates) if place < 2 or item.is_vendors or not item.contends
    ]


def solver_on(device: Device) -> Solver:
    """With the same random weights every time."""
    text = read_source("demitasse.selftest", "training.prototxt")
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        solver = Solver(prototxt.parse(text, schema.SolverParameter(), "training.prototxt"), device)
    finally:
        log.setLevel(level)
    solver.net.options = replace(solver.net.options, choose=_few)
    random = np.random.default_rng(0)
    for parameter in solver.net.parameters:
        parameter.blob.values.write(random.uniform(-0.1, 0.1, parameter.blob.count))
    return solver


def error_of(solver: Solver) -> float:
    """How far the weights end from those of the same steps in float64. Each step has a batch of its own."""
    net, settings, random = solver.net, solver.settings, np.random.default_rng(1)
    blobs = [parameter.blob for parameter in net.parameters]
    first = {blob.values: blob.values.read().astype(np.float64) for blob in blobs}
    cleared = {blob.gradients: np.zeros(blob.count) for blob in blobs}
    weights, velocities = dict(first), {blob.values: np.zeros(blob.count) for blob in blobs}
    for number in range(STEPS):
        if number == STEPS // 2:
            solver.tune()
        net.blobs["data"].values.write(random.standard_normal(net.blobs["data"].count))
        net.blobs["label"].values.write(random.integers(10, size=net.blobs["label"].count))
        results = layers.reference(net, weights | cleared)
        for blob in blobs:
            velocity = (
                settings.momentum * velocities[blob.values] + settings.base_lr * results[blob.gradients]
            )
            velocities[blob.values], weights[blob.values] = velocity, weights[blob.values] - velocity
        solver.step(1)
    return max(relative_error(item.read() - first[item], weights[item] - first[item]) for item in first)


def check(device: Device) -> None:
    error = error_of(solver_on(device))
    if not error <= TOLERANCE:
        raise DeviceError(f"after {STEPS} steps, the weights are off by {error:.2g} of their largest change")
