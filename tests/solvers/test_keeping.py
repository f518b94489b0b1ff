"""A solver that keeps only what its backward pass needs learns what one that keeps everything does."""

import numpy as np
import pytest
from net import shared_use
from passes import published

from demitasse.errors import ModelError

_BLOCK = """
layer { name: "b" type: "Convolution" bottom: "t" top: "b"
        convolution_param { num_output: 16 kernel_size: 1 weight_filler { type: "xavier" } } }
layer { name: "norm2" type: "BatchNorm" bottom: "b" top: "b" }
layer { name: "scale" type: "Scale" bottom: "b" top: "b" scale_param { bias_term: true } }
layer { name: "relu" type: "ReLU" bottom: "b" top: "b" }
layer { name: "c" type: "Convolution" bottom: "b" top: "c"
        convolution_param { num_output: 16 kernel_size: 3 pad: 1 weight_filler { type: "xavier" } } }
layer { name: "sum" type: "Eltwise" bottom: "t" bottom: "c" top: "sum" }
layer { name: "side" type: "Reduction" bottom: "sum" top: "side" loss_weight: 0.01
        reduction_param { operation: SUMSQ coeff: 0.01 } }
"""


@pytest.mark.parametrize(
    "settings", ["", "iter_size: 2", "clip_gradients: 0.1", "display: 3 debug_info: true"]
)
@pytest.mark.parametrize("variant", ["plain", "python", "tested"])
def test_it_learns_the_same(variant, settings):
    more, own = shared_use.VARIANTS[variant]
    lean, whole = (
        shared_use.solver_of(more + _BLOCK, f"{own} {settings}", keep=keep) for keep in (["fc"], None)
    )
    lean.step(5), whole.step(5)
    np.testing.assert_allclose(shared_use.weights_of(lean.net), shared_use.weights_of(whole.net), 1e-4, 1e-5)
    for part in ("data", "diff"):
        kept, expected = (getattr(solver.net.blobs["fc"], part) for solver in (lean, whole))
        np.testing.assert_allclose(kept, expected, 1e-3, 1e-4)
    with pytest.raises(ModelError, match="add it to the net's `keep`"):
        lean.net.blobs["b"].data.sum()


def test_an_unknown_name_is_refused():
    with pytest.raises(ModelError, match="Did you mean 'fc'"):
        shared_use.solver_of(keep=["fcc"])


def most_alive(sequence):
    """The bytes of the buffers that steps fill, when they are most."""
    spans = {}
    for number, step in enumerate(sequence.steps):
        spans |= {view.buffer: [number, number] for view in step.outputs if view.buffer not in spans}
        for view in step.sources:
            spans.get(view.buffer, [0, 0])[1] = number
    changes = np.zeros(len(sequence.steps) + 1)
    for buffer, (first, last) in spans.items():
        changes[[first, last + 1]] += buffer.bytes, -buffer.bytes
    return changes.cumsum().max()


@pytest.mark.parametrize("target", ["cpu", "gpu"])
@pytest.mark.parametrize("fields", [{}, {"clip_gradients": 10}])
def test_resnet_keeps_one_tensor_for_each_convolution_and_one_for_each_block(target, fields):
    sequence = published.lean_training("resnet50", target, batch=32, **fields)
    convolutions = [step for step in sequence.steps if type(step.op).__name__ == "Convolution"]
    blocks = 32 * 4 * (3 * 256 * 56**2 + 4 * 512 * 28**2 + 6 * 1024 * 14**2 + 3 * 2048 * 7**2)
    assert most_alive(sequence) < 1.1 * (sum(step.outputs[0].buffer.bytes for step in convolutions) + blocks)


@pytest.mark.parametrize("target", ["cpu", "gpu bf16"])
def test_clipping_changes_only_the_steps_on_weights(target):
    def on_images(**fields):
        steps = published.lean_training("resnet50", target, **fields).steps
        return published.summary([step for step in steps if len(step.shape) == 4 and step.shape[0] == 8])

    assert on_images(clip_gradients=10) == on_images()
