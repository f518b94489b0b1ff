"""The kernels for compute capability 9.0, on such a card, and on the mock card's imitation of one."""

import functools
import random
from dataclasses import replace
from functools import partial

import pytest
from devices.drivers import mock_device, mock_set
from kernels.test_random_shapes import convolution, geometry, product, size

from demitasse import ops
from demitasse.devices.base import GpuTraits, HopperTraits
from demitasse.kernels import registry
from demitasse.kernels.gpu import hopper_product, hopper_tiles
from demitasse.runtime.trial import Trial
from demitasse.selftest import step_checks, steps

H100 = HopperTraits(1024, 48 << 10, 132, dynamic_shared_bytes=227 << 10)


@functools.cache
def imitation():
    with mock_set("major", 9):
        return mock_device("cuda")


@pytest.fixture
def card(device):
    return device if isinstance(device.traits, HopperTraits) else imitation()


def offered(tensors, traits, precision="bf16"):
    for step in step_checks.lower(tensors, traits, precision):
        if found := [item for item in registry.candidates(step, traits) if item.name.startswith("hopper")]:
            yield step, found


def check(tensors, card, precision="bf16", *, multiprocessors=3, most=1):
    """With so few multiprocessors, a block of a small product has several tiles. Returns what was checked."""
    names, traits = [], replace(card.traits, multiprocessors=multiprocessors)
    for step, candidates in offered(tensors, traits, precision):
        trial = Trial(step, card)
        for candidate in candidates[:most]:
            step_checks.check(trial, candidate, precision)
            names.append(candidate.name)
    return names


def only(monkeypatch, tiling):
    monkeypatch.setattr(hopper_product, "hopper_tilings", lambda work, traits: [tiling])


def test_the_three_directions(card):
    assert len(check(steps.CASES["convolution with epilogues, in vectors"](), card)) == 3


def test_pooled_bytes_can_be_stored_as_floats(card):
    """Tuning checks them so."""
    assert check(steps.CASES["int8 from layer to layer"].func(16)[1:2], card, "fp32")


def test_sums_of_bytes_are_exact(card):
    assert check(steps.CASES["int8 of a picture"](), card, "fp32")


@pytest.mark.slow
@pytest.mark.parametrize("tile", hopper_tiles.TILES, ids=lambda tile: tile.name)
def test_every_tile(tile, card, monkeypatch):
    """The ring wraps, and rows and columns end inside a tile."""
    only(monkeypatch, hopper_tiles.HopperTiling(tile))
    images = (3, 72, 7, tile.rows // 9)
    y = steps.convolution(images, tile.columns - 8, (1, 3))[0]
    assert check([ops.maximum(y + steps._images(*y.shape), 0)], card, multiprocessors=1)


@pytest.mark.slow
def test_operands_of_bytes_come_two_tiles_ahead(card, monkeypatch):
    only(monkeypatch, hopper_tiles.HopperTiling(hopper_tiles.HopperTile(1, 1, 128, teams=2)))
    (sums,) = steps.integer_convolution((2, 16, 19, 17), 80, (1, 1), 0)
    y = sums * 2.0**-10 + ops.dequantize(steps._bytes(*sums.shape), ops.Grid(4, 100))
    assert check([ops.quantize(y, ops.Grid(2, 128))], card, "fp32", multiprocessors=1)


@pytest.mark.slow
@pytest.mark.parametrize(("count", "in_cluster"), [(2, True), (8, True), (5, False)])
def test_split_sums(count, in_cluster, card, monkeypatch):
    only(
        monkeypatch,
        hopper_tiles.HopperTiling(hopper_tiles.HopperTile(1, 1, 64, residents=2), count, in_cluster),
    )
    assert len(check(steps.CASES["convolution, in vectors"](), card)) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "precision"),
    [
        ("convolution of a picture", "bf16"),
        ("convolution, dilated", "fp16"),
        ("convolution 1-D", "tf32"),
        ("convolution in groups", "bf16"),
        ("convolution with a thinned residual", "bf16"),
        ("int8 with a thinned residual", "fp32"),
        ("convolution with sums", "bf16"),
        ("convolution of a picture, with sums", "fp16"),
        ("pooling, in wide vectors", "bf16"),
        ("pooling, in wide vectors", "fp16"),
        ("product", "bf16"),
        ("int8 3x3", "fp32"),
        ("int8 of one row", "fp32"),
        ("int8 from layer to layer, in vectors", "fp32"),
    ],
)
def test_other_forms(case, precision, card):
    assert check(steps.CASES[case](), card, precision)


def integer_convolution(draw):
    positions, window = geometry(draw)
    groups = draw.choice([1, 1, 2])
    images = draw.choice([1, 2, 5]), groups * size(draw, 300), *positions
    filters, zero_point = groups * size(draw, 150), draw.choice([0, 131])
    return partial(steps.integer_convolution, images, filters, zero_point=zero_point, groups=groups, **window)


@pytest.mark.slow
@pytest.mark.parametrize("family", [convolution, product, integer_convolution])
def test_random_shapes(family, device):
    if not isinstance(device.traits, HopperTraits):
        pytest.skip("this needs a card of compute capability 9.0")
    precisions = "bf16", "fp16", "tf32"
    checked = [
        check(family(random.Random(seed))(), device, precisions[seed % 3], multiprocessors=1 + seed % 5 * 8)
        for seed in range(100, 160)
    ]
    assert sum(map(bool, checked)) > 10


@pytest.mark.parametrize("seed", range(4))
def test_the_anchor_alone_offers_all_that_its_epilogues_do(seed):
    """Tuning checks a winner there."""
    draw = random.Random(seed)
    images, filters = (draw.choice([8, 64]), 64 << seed, 56 >> seed, 56 >> seed), draw.choice([64, 256, 1024])
    results = steps.convolution(images, filters, (draw.choice([1, 3]),) * 2)
    tensors = [y * factor + steps._images(*y.shape) for y in results for factor in (2, 3)]
    for step, candidates in offered(tensors, H100):
        alone = registry.candidates(step.split(step.outputs[0])[0], H100)
        assert {item.name for item in candidates} <= {item.name for item in alone}


def test_other_cards_are_offered_none():
    build = steps.CASES["convolution, in vectors"]
    assert len(list(offered(build(), H100))) == 3
    assert not list(offered(build(), GpuTraits(**vars(H100))))
    assert not list(offered(build(), H100, "fp32"))


@pytest.mark.parametrize("window", [{"stride": 9}, {"pad": 130}, {"dilation": 70}])
def test_windows_that_the_copy_engine_cannot_follow_are_left_to_other_kernels(window):
    assert not list(offered(steps.convolution((1, 16, 150, 150), 16, (3, 3), **window)[:1], H100))


def test_large_pictures_are_read_as_they_lie():
    ((step, _),) = offered(steps.convolution((8, 3, 224, 224), 16, (3, 3), planar=True)[:1], H100)
    assert step.inputs[0].is_dense()
