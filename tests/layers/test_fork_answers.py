"""The layers of forks, against answers recorded from those forks' own code and from OpenCV 4."""

import json
from pathlib import Path

import numpy as np
import pytest

from demitasse.selftest.layer_case import Case

ANSWERS = dict(np.load(Path(__file__).with_name("fork_answers.npz")))
RECORDS = json.loads(str(ANSWERS["cases"]))


def arrays(number, kind):
    return [values for key, values in ANSWERS.items() if key.startswith(f"{number}/{kind}/")]


def case_of(number):
    record = RECORDS[number]
    return Case(record["type"], record["options"], tuple(arrays(number, "bottom")), record["tops"])


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected.reshape(-1), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "number", range(len(RECORDS)), ids=lambda n: f"{n} {RECORDS[n]['type']} of {RECORDS[n]['oracle']}"
)
def test_recorded_answers(number, device):
    net = case_of(number).net(device)
    node = net.nodes[-1]
    for blob, values in zip(node.layer.blobs, arrays(number, "parameter"), strict=True):
        blob.values.write(values)
    for _ in range(RECORDS[number]["passes"]):
        net.forward()
    for blob, expected in zip(node.tops, arrays(number, "top"), strict=True):
        assert blob.shape == expected.shape
        assert_close(blob.values.read(), expected)
    for blob, expected in zip(node.layer.blobs, arrays(number, "parameter_after")):
        assert_close(blob.values.read(), expected)
    if diffs := arrays(number, "diff"):
        for blob, diff in zip(node.tops, [*diffs, 0, 0]):
            blob.gradients.write(diff)
        net.backward()
        for blobs, kind in ((node.bottoms, "gradient"), (node.layer.blobs, "parameter_gradient")):
            for blob, expected in zip(blobs, arrays(number, kind)):
                assert_close(blob.gradients.read(), expected)
