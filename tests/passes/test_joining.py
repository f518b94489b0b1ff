"""The passes that join and move steps change no value. The steps run by their references."""

import numpy as np
import pytest
from net.random_nets import GAUSSIAN, RandomNet
from passes import published

from caffe import layers as L
from demitasse import passes
from demitasse.formats import schema
from demitasse.net.node import Tape
from demitasse.runtime.plan import graph_of
from demitasse.solvers.solver import Solver


class NormalizedNet(RandomNet):
    def convolution(self, x, shape):
        return self.across_channels(*super().convolution(x, shape))

    def across_channels(self, x, shape):
        x = L.Scale(L.BatchNorm(x), bias_term=True, filler=GAUSSIAN)
        return self.random.choice([L.ReLU, L.ReLU, L.TanH, L.Power])(x), shape


def results(step_list, order):
    """In float64. An output that is also an input has the same memory."""
    memory = {}
    for key, (buffer, _) in step_list.reads.items():
        memory[buffer] = np.random.default_rng(order.index(key)).uniform(0.1, 1, buffer.size)
        if key in step_list.writes:
            memory[step_list.writes[key].buffer] = memory[buffer]

    def read(view):
        buffer = view.buffer
        if buffer not in memory:
            memory[buffer] = (
                np.full(buffer.size, np.nan)
                if buffer.contents is None
                else np.float64(buffer.contents.ravel())
            )
        return view.within(memory[buffer])

    for step in step_list.steps:
        kept = step.producer.reference(read) if step.kept else []
        for view, values in zip(
            step.kept + step.outputs, [*map(np.array, kept + step.reference(read))], strict=True
        ):
            read(view)[...] = values
    return {key: memory[buffer] for key, (buffer, _) in step_list.writes.items()}


@pytest.mark.parametrize("seed", range(12))
def test_a_training_step_for_a_gpu_keeps_its_values(seed):
    definition = NormalizedNet(seed).definition()
    fields = [{"momentum": 0.9}, {"clip_gradients": 1}, {"type": "Adam", "momentum": 0.9}][seed % 3]
    settings = schema.SolverParameter(net_param=definition, lr_policy="fixed", base_lr=0.1, **fields)
    solver = Solver(settings, keep=() if seed % 4 else None)
    tape, target = Tape(solver.net.transient), published.TARGETS["gpu bf16" if seed % 2 else "gpu"]
    for stage in solver._program._stages():
        for action in stage:
            action.trace(tape)
    stages = dict(passes.results(graph_of(tape.stored(), target), target))
    plain, joined = stages["loops"], stages["schedule"]
    assert len(joined.steps) < len(plain.steps)
    expected, actual = (results(step_list, list(plain.reads)) for step_list in (plain, joined))
    for key, values in expected.items():
        assert np.isfinite(values).all()
        np.testing.assert_allclose(actual[key], values, rtol=1e-9, atol=1e-12)
