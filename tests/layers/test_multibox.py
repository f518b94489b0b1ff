"""Matching and mining, which avoid sorting, against statements that sort."""

import numpy as np
import pytest

from demitasse.data import boxes
from demitasse.errors import Error
from demitasse.selftest.layer_case import Case

PRIORS = 1000


def random_boxes(random, count, spread, sides):
    centres, reaches = random.uniform(*spread, (count, 2)), random.uniform(*sides, (count, 2)) / 2
    return np.hstack([centres - reaches, centres + reaches]).astype(np.float32)


def trained(options, scores, priors, rows):
    table = np.stack([priors, np.full_like(priors, 0.1)]).reshape(1, 2, -1)
    bottoms = np.zeros((len(scores), priors.size)), scores.reshape(len(scores), -1), table, rows[None, None]
    net = Case("MultiBoxLoss", f"multibox_loss_param {{ {options} }}", bottoms, smooth_tops=0).net()
    net.forward()
    net.backward()
    return net.blobs["x1"].diff.reshape(scores.shape)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("levels", [1, 5, 10_000])
def test_a_crowd_is_paired_greedily_and_the_hardest_negatives_count(seed, levels):
    random, counts = np.random.default_rng(seed), [150, 1, 0, 20]
    priors, rows = random_boxes(random, PRIORS, (0, 1), (0.1, 0.5)), np.zeros((sum(counts), 8), np.float32)
    rows[:, 0], rows[:, 1] = np.arange(4).repeat(counts), random.integers(1, 3, len(rows))
    rows[:, 3:7] = random_boxes(random, len(rows), (0.3, 0.7), (0.1, 0.3))
    scores = np.zeros((4, PRIORS, 3))
    scores[..., 0] = random.integers(levels, size=(4, PRIORS)) / levels
    gradients = trained("num_classes: 3 match_type: BIPARTITE neg_overlap: 0.4", scores, priors, rows)
    for image, gradient in enumerate(gradients):
        own, labels = rows[rows[:, 0] == image], np.full(PRIORS, -1)
        overlaps = boxes.overlaps(priors, own[:, 3:7])
        far = overlaps.max(1, initial=0) < 0.4
        for _ in own:
            prior, row = np.unravel_index(overlaps.argmax(), overlaps.shape)
            labels[prior], overlaps[prior], overlaps[:, row] = own[row, 1], -1, -1
        order = np.argsort(scores[image, :, 0], kind="stable")
        labels[order[(far & (labels < 0))[order]][: 3 * len(own)]] = 0
        np.testing.assert_array_equal(np.where(gradient.any(1), gradient.argmin(1), -1), labels)


def paired_greedily(overlaps):
    """The row of each prior, or -1. The first prior wins a tie, and then the first row."""
    rows = np.full(len(overlaps), -1)
    while overlaps.max() > 1e-6:
        prior, row = np.unravel_index(overlaps.argmax(), overlaps.shape)
        rows[prior], overlaps[prior], overlaps[:, row] = row, 0, 0
    return rows


@pytest.mark.parametrize("crowd", ["alike", "small", "more than the priors"])
def test_boxes_that_all_want_the_same_priors_are_paired_greedily(crowd):
    random, count, images = np.random.default_rng(0), 150, 8
    priors = random_boxes(random, 120 if crowd == "more than the priors" else 400, (0.3, 0.7), (0.1, 0.5))
    rows = np.zeros((count, 8), np.float32)
    rows[:, 0], rows[:, 1] = images - 1, 1 + np.arange(count)  # the class tells the row
    rows[:, 3:7] = random_boxes(random, 1 if crowd == "alike" else count, (0.49, 0.51), (0.01, 0.02))
    options = f"num_classes: {count + 1} match_type: BIPARTITE mining_type: NONE"
    gradients = trained(options, np.zeros((images, len(priors), count + 1)), priors, rows)
    expected = paired_greedily(boxes.overlaps(priors, rows[:, 3:7]))
    assert (expected >= 0).sum() > 60
    np.testing.assert_array_equal(gradients[-1].argmin(1) - 1, expected)


def test_rows_of_minus_one_change_nothing_however_often_their_number_changes():
    random = np.random.default_rng(0)
    priors, rows = random_boxes(random, 90, (0, 1), (0.1, 0.5)), np.full((1, 1, 80, 8), -1.0)
    rows[0, 0, :5] = np.hstack([[[0, 1, 0]] * 5, random_boxes(random, 5, (0.3, 0.7), (0.1, 0.3)), [[0]] * 5])
    table = np.stack([priors, np.full_like(priors, 0.1)]).reshape(1, 2, -1)
    net = Case(
        "MultiBoxLoss", "multibox_loss_param { num_classes: 2 }", ((2, 360), (2, 180), table, rows)
    ).net()
    results = set()
    for count in 80, 5, 6, 7, 9, 8, 70, 75, 71:
        net.blobs["x3"].reshape(1, 1, count, 8)
        net.blobs["x3"].values.write(rows[:, :, :count])
        net.forward()
        net.backward()
        results.add(
            (float(net.blobs["y0"].data), net.blobs["x0"].diff.tobytes(), net.blobs["x1"].diff.tobytes())
        )
    assert len(results) == 1
    assert net.blobs["x0"].diff.any()


@pytest.mark.parametrize(
    ("options", "row", "words"),
    [
        ("num_classes: 3", (0, 3), "has the label 3, but num_classes is 3"),
        ("num_classes: 3", (0, 0), "has the label 0, .* 0 is the background"),
        ("num_classes: 3", (1, 1), "names image 1"),
        ("", (0, 1), "give num_classes"),
        ("num_classes: 4", (0, 1), "2 priors need scores of 1 x 8"),
        ("num_classes: 3 share_location: false", (0, 1), "mining_type: NONE"),
        ("num_classes: 3 do_neg_mining: false", (0, 1), "disagree"),
    ],
)
def test_faults_are_named(options, row, words):
    priors = np.array([[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]])
    with pytest.raises(Error, match=words):
        trained(options, np.zeros((1, 2, 3)), priors, np.array([[*row, 0, 0, 0, 0.5, 0.5, 0]]))
