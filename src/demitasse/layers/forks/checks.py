"""Checks that several of these layers make."""

import math
from collections.abc import Sequence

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


def check_first_stage(shapes: Sequence[Shape], images: int, priors: int) -> None:
    """Of RefineDet's further bottoms: the scores of its first stage, and then perhaps its offsets."""
    for name, shape, each in zip(("scores", "box offsets"), shapes, (2, 4)):
        if len(shape) < 2 or shape[0] != images or math.prod(shape[1:]) != priors * each:
            wanted = describe((images, priors * each))
            raise ModelError(f"{priors} priors need first-stage {name} of {wanted}, not {describe(shape)}")


def sequence_sizes(scores: Shape, labels: Shape | None = None) -> tuple[int, int, int]:
    """The steps, streams and classes of a reader of text."""
    if len(scores) < 3 or math.prod(scores[3:]) != 1 or not all(scores):
        raise ModelError(f"it takes scores of time x streams x classes, not {describe(scores)}")
    if labels is not None and (len(labels) < 2 or labels[0] != scores[1] or not all(labels)):
        raise ModelError(
            f"it needs a row of labels for each of {scores[1]} streams, not {describe(labels)}. "
            "HDF5Data gives such rows, and so does ImageData with a label_count"
        )
    return scores[0], scores[1], scores[2]
