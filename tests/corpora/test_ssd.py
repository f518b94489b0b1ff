"""The layers with which SSD trains, against answers recorded from its fork."""

from pathlib import Path

import numpy as np
import pytest
from data.samples import net_of, write_records, write_text
from demitasse.formats import schema
from demitasse.layers.forks.detection_evaluate import AP_VERSIONS, average_precisions
from demitasse.selftest.layer_case import Case


def cases(group):
    found = {}
    with np.load(Path(__file__).parent / "ssd" / f"{group}.npz") as arrays:
        for key, array in arrays.items():
            name, part = key.split(":")
            found.setdefault(name, {})[part] = array.item() if array.dtype.kind == "U" else array
    return found


def each(group):
    return pytest.mark.parametrize("case", cases(group).values(), ids=list(cases(group)))


def net_for(layer_type, case):
    bottoms = tuple(values for name, values in case.items() if name.startswith("bottom"))
    return Case(layer_type, case["options"], bottoms, smooth_tops=0).net()


def assert_close(values, answer):
    np.testing.assert_allclose(values, answer, rtol=0, atol=1e-4 * abs(answer).max() + 1e-6)


@each("losses")
def test_losses_and_their_gradients(case):
    net = net_for(case["type"], case)
    net.forward()
    net.backward()
    assert_close(net.blobs["y0"].data, case["top"][0])
    for index in range(2):
        if f"diff{index}" in case:
            assert_close(net.blobs[f"x{index}"].diff, case[f"diff{index}"])


@each("evaluation")
def test_verdicts_and_average_precision(case):
    write_text("sizes.txt", case["sizes"])
    net = net_for("DetectionEvaluate", case)
    net.forward()
    rows = net.blobs["y0"].data[0, 0]
    np.testing.assert_array_equal(rows, case["top"])
    for version in AP_VERSIONS:
        assert_close(list(average_precisions(rows, version).values()), case[version])


def batch_of(record, count, options, phase):
    write_records([record.tobytes()])
    source = f'data_param {{ source: "db" backend: LMDB batch_size: {count} prefetch: 0 }} '
    net = net_of("AnnotatedData", source + options, phase)
    net.forward()
    rows = net.blobs["label"].data[0, 0]
    return net.blobs["data"].data, rows[rows[:, 0] >= 0]


@each("data")
def test_images_and_their_boxes(case):
    images, rows = batch_of(case["record"], 1, case["options"], schema.TEST)
    np.testing.assert_allclose(
        images, case["data"], rtol=0, atol=1 if "interp_mode" in case["options"] else 0
    )
    assert_close(rows, case["label"])


@pytest.mark.slow
@each("views")
def test_random_views_have_the_same_boxes_on_average(case):
    count = 1500
    rows = batch_of(cases("data")["plain"]["record"], count, case["options"], schema.TRAIN)[1]
    sums = [len(rows), *rows[:, 3:7].sum(0), (rows[:, 5:7] - rows[:, 3:5]).prod(1).sum()]
    assert (abs(np.divide(sums, count) - case["mean"]) <= 4 * case["deviation"] / count**0.5).all()
