"""The four nets, their weights and their input."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from demitasse import ops
from demitasse.errors import FileError
from demitasse.formats.idx import read_idx
from demitasse.ops.tensor import Shape, Tensor, Values

IMAGE_SHAPE = (1, 1, 28, 28)


class Architecture(NamedTuple):
    name: str
    kernel_size: int
    channels: Shape  # of each layer's output

    @property
    def filter_shapes(self) -> list[Shape]:
        pairs = zip(self.channels, (1, *self.channels))
        return [(outputs, inputs, self.kernel_size, self.kernel_size) for outputs, inputs in pairs]


# The nets of one group are all created before the first of them runs.
GROUPS = (
    (
        Architecture("nw_1.1", 3, (32, 48, 64, 80, 1, 112, 128, 144, 160, 176)),
        Architecture("nw_1.2", 5, (32, 64, 1, 128, 160)),
        Architecture("nw_1.3", 7, (48, 1, 144, 192)),
    ),
    (Architecture("nw_2", 3, (64, 128, 256, 512, 1024, 2000)),),
)


def weights(count: int) -> Values:
    """The start of the linear congruential sequence with which every layer's weights begin."""
    multiplier, increment = 1103515245, 12345
    states = np.empty(count, np.uint32)
    states[0], known = (multiplier * 123456789 + increment) % 2**32, 1
    while known < count:  # the multiplier and the increment always jump `known` places
        more = states[known : 2 * known]
        np.multiply(states[: len(more)], np.uint32(multiplier), out=more)
        more += np.uint32(increment)
        multiplier, increment = multiplier**2 % 2**32, (multiplier + 1) * increment % 2**32
        known *= 2
    values = states.astype(np.float32)
    return np.multiply(values, 2.3283064e-10, out=values, dtype=np.float64)


def forward(architecture: Architecture, images: Tensor) -> Tensor:
    shapes = architecture.filter_shapes
    sequence = weights(max(map(math.prod, shapes)))
    for shape in shapes:
        window = ops.Window(shape[2:], stride=(1, 1), pad=(0, 0), dilation=(1, 1))
        side = images.shape[-1] - architecture.kernel_size + 1
        filters = ops.table(sequence[: math.prod(shape)].reshape(shape))
        images = ops.convolve(images, filters, window, (side, side))
    return images


def first_image(path: Path) -> Values:
    """Image 0 of an IDX file, unscaled. The rest of the file is never read."""
    images = read_idx(path, most=1)
    if images.shape != IMAGE_SHAPE[1:] or images.dtype != np.uint8:
        raise FileError(f"{path} is not an IDX file with at least one image of 28 x 28 bytes")
    return images.astype(np.float32).ravel()
