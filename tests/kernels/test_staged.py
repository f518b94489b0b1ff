"""The GPU's staged convolution, in the blocks that cards of other sizes would choose."""

import math
import random
from functools import partial

import pytest
from devices.drivers import mock_device

from demitasse import ops
from demitasse.devices.base import GpuTraits
from demitasse.kernels import correlation, registry
from demitasse.kernels.gpu import staged
from demitasse.kernels.gpu.staged_blocks import ranked
from demitasse.kernels.gpu.staged_layout import Layout, Sizes
from demitasse.kernels.step import Candidate
from demitasse.ops.convolution import ConvolutionDataGradient, ConvolutionWeightGradient
from demitasse.runtime.trial import Trial
from demitasse.selftest import step_checks, steps


def with_epilogues():
    results = steps.convolution((2, 6, 10, 9), 11, (4, 4), pad=1)
    return [ops.maximum(y * steps._values(y.shape[1], 1, 1) + steps._values(*y.shape), 0) for y in results]


CASES = {
    "with a wide padding backward": partial(steps.convolution, (5, 10, 12, 12), 14, (5, 5)),
    "padded": partial(steps.convolution, (3, 6, 9, 35), 21, (3, 4), pad=2),
    "padded past the window": partial(steps.convolution, (2, 4, 3, 5), 6, (2, 4), pad=5, dilation=2),
    "strided, in groups": partial(steps.convolution, (2, 12, 15, 17), 10, (4, 5), 2, 1, groups=2),
    "in three dimensions": partial(steps.convolution, (2, 3, 5, 6, 9), 7, (2, 3, 4), pad=1),
    "in one dimension": partial(steps.convolution, (7, 9, 40), 5, (6,), 3, 2, 2),
    "with epilogues": with_epilogues,
}
SMALL_CARDS = [GpuTraits(256, 32 << 10, 3), GpuTraits(256, 16 << 10, 1), GpuTraits(256, 32 << 10, 20)]
FEATURES = {
    "folds": lambda block, _: block.folds > 1,
    "splits": lambda block, _: block.splits > 1,
    "rounds": lambda block, _: block.rounds > 1,
    "shares": lambda block, _: math.prod(block.chunk) % block.shares > 0,
    "chunks": lambda block, sizes: math.prod(block.chunks(sizes)) > block.splits,
}


@pytest.fixture(scope="module")
def gpu(device):
    return device if isinstance(device.traits, GpuTraits) else mock_device("cuda")


def offered(build, traits):
    """The steps that the kernel takes, each as a correlation too."""
    for step in step_checks.lower(build(), traits):
        for candidate in registry.candidates(step, traits):
            if candidate.name == "staged_1":
                op = step.op
                if isinstance(op, ConvolutionDataGradient):
                    (problem,), _ = correlation.phases(step, op.window, op.groups)
                elif isinstance(op, ConvolutionWeightGradient):
                    problem = correlation.weight_gradient(step, op.window)
                else:
                    problem = correlation.forward(step, op.window, op.groups)
                yield step, problem


@pytest.mark.parametrize("feature", FEATURES)
def test_each_way_to_share_out_the_work_matches_the_reference(feature, gpu):
    checked = 0
    for step, problem in (item for build in CASES.values() for item in offered(build, gpu.traits)):
        sizes = Sizes.of(problem)
        blocks = (block for card in SMALL_CARDS for block in ranked(sizes, card))
        if block := next((block for block in blocks if FEATURES[feature](block, sizes)), None):
            build = partial(staged.build, problem, block, gpu.traits)
            step_checks.check(Trial(step, gpu), Candidate(str(block), "direct", build))
            checked += 1
    assert checked


@pytest.mark.parametrize("seed", range(12))
def test_every_block_fits_its_card(seed):
    draw = random.Random(seed)
    traits = GpuTraits(draw.choice([128, 256, 1024]), draw.choice([32, 48]) << 10, draw.choice([2, 40, 304]))
    size = draw.randint(1, 11), draw.randint(4, 12)
    images = draw.randint(1, 30), draw.randint(1, 20), draw.randint(11, 40), draw.randint(12, 60)
    build = partial(steps.convolution, images, draw.randint(1, 30), size, draw.choice([1, 1, 4]), seed % 3)
    problems = [Sizes.of(problem) for _, problem in offered(build, traits)]
    assert problems
    for sizes in problems:
        for block in ranked(sizes, traits):
            assert block.threads <= traits.threads
            assert 16 * Layout.of(sizes, block).vectors <= traits.shared_bytes
            assert math.prod(block.chunks(sizes)) % block.splits == 0
