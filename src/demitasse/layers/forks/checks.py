"""Checks that several of these layers make."""

import math

from demitasse.errors import ModelError
from demitasse.ops import Shape, describe

_DENSER = (
    ". If the net is from TextBoxes or FaceBoxes, whose PriorBox makes more, see the manual's page on forks"
)


def image_size(shape: Shape) -> tuple[int, int]:
    """The height and width of a batch of images."""
    if len(shape) != 4 or not all(shape[2:]):
        raise ModelError(f"it takes images of N x C x H x W, not {describe(shape)}")
    return shape[2], shape[3]


def channel_count(shape: Shape) -> int:
    if len(shape) < 2:
        raise ModelError(f"it takes a bottom with channels, of at least two axes, not {describe(shape)}")
    return shape[1]


def prior_count(offsets: Shape, scores: Shape, priors: Shape, locations: int, classes: int) -> int:
    """From the shapes of a detector's first three bottoms."""
    if len(priors) < 3 or priors[1] != 2 or not priors[0] or math.prod(priors[2:]) % 4:
        raise ModelError(f"the third bottom must be priors of 1 x 2 x 4P, not {describe(priors)}")
    count = math.prod(priors[2:]) // 4
    for name, shape, each in ("box offsets", offsets, 4 * locations), ("scores", scores, classes):
        if len(shape) < 2 or shape[0] != offsets[0] or math.prod(shape[1:]) != count * each:
            wanted = describe((*offsets[:1], count * each))
            raise ModelError(
                f"{count} priors need {name} of {wanted}, not {describe(shape)}"
                + _DENSER * (name == "box offsets" and math.prod(shape[1:]) > count * each)
            )
    return count
