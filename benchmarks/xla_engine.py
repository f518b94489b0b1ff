"""A piece of work of gpu_engines.py in JAX, which XLA compiles. Images have their channels last."""

import os
from functools import partial

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the other engines share the card

import jax
import numpy as np
from engines import LEARNING_RATE, MOMENTUM, WEIGHT_DECAY
from gpu_engines import Problem, Work, prepared_module
from jax import lax
from jax import numpy as jnp
from nets import Layer
from torch import nn

_EPSILON = 1e-5


def _window(x: jax.Array, least: float, join: object, size: int, stride: int, pad: int) -> jax.Array:
    """Caffe's last window may hang over the edge."""
    pads = [(pad, pad + -(length + 2 * pad - size) % stride) for length in x.shape[1:3]]
    return lax.reduce_window(
        x, least, join, (1, size, size, 1), (1, stride, stride, 1), [(0, 0), *pads, (0, 0)]
    )


def _apply(
    layer: Layer, function: object, own: list[jax.Array], *inputs: jax.Array, precision: str
) -> jax.Array:
    x, given = inputs[0], layer.settings
    if isinstance(function, nn.Identity):
        return x
    match layer.type:
        case "Convolution":
            geometry = function.stride, [(pad, pad) for pad in function.padding]
            options = {"feature_group_count": function.groups, "precision": precision}
            x = lax.conv_general_dilated(
                x, own[0], *geometry, None, None, ("NHWC", "OHWI", "NHWC"), **options
            )
            return sum(own[1:], x)
        case "InnerProduct":
            rows = (x.transpose(0, 3, 1, 2) if x.ndim == 4 else x).reshape(len(x), -1)
            return jnp.dot(rows, own[0].T, precision=precision) + own[1]
        case "BatchNorm":  # it keeps no running averages, which is in its favour
            wide = x.astype(jnp.float32)
            mean = wide.mean((0, 1, 2))
            variance = jnp.square(wide).mean((0, 1, 2)) - jnp.square(mean)
            return ((wide - mean) * (lax.rsqrt(variance + _EPSILON) * own[0]) + own[1]).astype(x.dtype)
        case "Pooling" if "kernel_size" in given:
            return _window(x, -np.inf, lax.max, given["kernel_size"], given["stride"], given["pad"])
        case "Pooling":
            return x.mean((1, 2), keepdims=True)
        case "LRN":
            pads = [(0, 0)] * 3 + [(function.size // 2,) * 2]
            squares = lax.reduce_window(x * x, 0.0, lax.add, (1, 1, 1, function.size), (1,) * 4, pads)
            return x * (function.k + function.alpha / function.size * squares) ** -function.beta
        case "Concat":
            return jnp.concatenate(inputs, -1)
        case "Scale":
            return x * inputs[1][:, None, None, :]
    functions = {"Eltwise": jnp.add, "ReLU": jax.nn.relu, "Sigmoid": jax.nn.sigmoid, "Swish": jax.nn.silu}
    return functions[layer.type](*inputs)


def _channels_last(values: np.ndarray) -> np.ndarray:
    return values.transpose(0, 2, 3, 1) if values.ndim == 4 else values


def _flat(values: jax.Array) -> np.ndarray:
    """In PyTorch's order."""
    values = np.asarray(values).astype(float)
    return (values.transpose(0, 3, 1, 2) if values.ndim == 4 else values).ravel()


class Xla:
    """In 16 bits its weights have 16 bits too."""

    def __init__(self, work: Work, problem: Problem) -> None:
        self._steps, self._training = prepared_module(work, problem).steps, work.training
        self._precision = "highest" if work.precision == "fp32" else "default"
        placed = partial(jnp.asarray, dtype=jnp.bfloat16 if work.precision == "bf16" else jnp.float32)
        self._weights = [
            [placed(_channels_last(p.detach().numpy())) for p in getattr(function, "parameters", list)()]
            for _, function in self._steps
        ]
        self._inputs = placed(_channels_last(problem.x)), jnp.asarray(problem.labels)
        if work.training:
            self._step = jax.jit(self._trained, donate_argnums=(0, 1))
            before = np.concatenate(list(map(_flat, jax.tree.leaves(self._weights))))
            self._velocities = jax.tree.map(jnp.zeros_like, self._weights)
            self.run(1)
            velocities = np.concatenate(list(map(_flat, jax.tree.leaves(self._velocities))))
            self._result = [_flat(self._output), velocities - WEIGHT_DECAY * before]
        else:
            self._step = jax.jit(self._forward)
            self.run(1)
            self._result = [_flat(self._output)]

    def _forward(self, weights: list, x: jax.Array, labels: jax.Array) -> jax.Array:
        blobs = {"data": x}
        for (layer, function), own in zip(self._steps, weights):
            inputs = [blobs[name] for name in layer.bottoms]
            x = blobs[layer.top] = _apply(layer, function, own, *inputs, precision=self._precision)
        if not self._training:
            return x
        scores = jax.nn.log_softmax(x.reshape(len(x), -1).astype(jnp.float32))
        return -jnp.take_along_axis(scores, labels[:, None], 1).mean()

    def _trained(self, weights: list, velocities: list, *inputs: jax.Array) -> tuple[list, list, jax.Array]:
        loss, gradients = jax.value_and_grad(self._forward)(weights, *inputs)
        velocities = jax.tree.map(
            lambda v, g, w: MOMENTUM * v + g + WEIGHT_DECAY * w, velocities, gradients, weights
        )
        return jax.tree.map(lambda w, v: w - LEARNING_RATE * v, weights, velocities), velocities, loss

    def capture(self) -> None:
        """XLA makes graphs by itself."""

    def run(self, count: int) -> None:
        for _ in range(count):
            if self._training:
                self._weights, self._velocities, self._output = self._step(
                    self._weights, self._velocities, *self._inputs
                )
            else:
                self._output = self._step(self._weights, *self._inputs)
        self._output.block_until_ready()

    def result(self) -> list[np.ndarray]:
        return self._result
