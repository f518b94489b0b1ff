"""Seeded random problems, so that no kernel is right only for the shapes that someone thought of."""

import random
from functools import partial

import pytest

from demitasse.selftest import step_checks, steps

SEEDS = [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 60))]


def size(draw, largest):
    return int(largest ** draw.random()) if draw.random() < 0.7 else draw.choice([1, 8, 16, 17, 32, 64])


def geometry(draw):
    rank = draw.choice([1, 2, 2, 2, 2, 3])
    taps = tuple(draw.choice([1, 2, 3, 3, 3, 5, 7][: 4 if rank == 3 else 7]) for _ in range(rank))
    stride, pad, dilation = draw.choice([1, 1, 1, 2, 3]), draw.choice([0, 0, 1, 2]), draw.choice([1, 1, 1, 2])
    positions = [(count - 1) * dilation + 1 + draw.randrange([0, 200, 30, 6][rank]) for count in taps]
    return positions, {"size": taps, "stride": stride, "pad": pad, "dilation": dilation}


def convolution(draw):
    positions, window = geometry(draw)
    groups = draw.choice([1, 1, 1, 2, 19])
    channels, filters = (size(draw, 150 // groups) if groups < 19 else draw.choice([1, 1, 2]) for _ in "cf")
    images = (draw.choice([1, 2, 5]), groups * channels, *positions)
    return partial(
        steps.convolution, images, groups * filters, groups=groups, planar=draw.random() < 0.5, **window
    )


def pooling(draw):
    positions, window = geometry(draw)
    return partial(steps.pooling, (draw.choice([1, 3]), size(draw, 150), *positions), **window)


def product(draw):
    return partial(steps.product, size(draw, 300), size(draw, 5000), size(draw, 600))


def reduction(draw):
    shape = (size(draw, 20), size(draw, 200), size(draw, 40), size(draw, 40))
    axes = tuple(sorted(draw.sample(range(4), draw.randint(1, 4))))
    return partial(steps.reduction, shape, axes, channels_last=draw.random() < 0.5)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", [convolution, pooling, product, reduction])
def test_every_candidate_matches_the_reference(family, seed, device):
    precisions = device.traits.precisions
    for precision in {"fp32", precisions[seed % len(precisions)]}:
        for _, check in step_checks.checks(family(random.Random(seed)), device, precision):
            check()
