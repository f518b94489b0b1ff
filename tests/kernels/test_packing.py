import numpy as np
import pytest

from demitasse import ops
from demitasse.ops import packing
from demitasse.ops.tensor import Read, Tensor
from demitasse.runtime.plan import Plan
from demitasse.runtime.variable import Variable
from demitasse.workloads.benchdnn.data_types import TYPES

FORMATS = {name: own.narrow for name, own in TYPES.items() if own.narrow}


def computed(function, values, device):
    source = Variable(values.size, values.dtype)
    source.write(values)
    tensor = function(Tensor(Read(source), [], values.shape, values.dtype))
    target = Variable(tensor.size, tensor.dtype, constant=True)
    Plan({target: tensor}, device).run()
    return target.read()


@pytest.mark.parametrize("name", FORMATS)
def test_every_code_and_every_tie(name, device):
    format = FORMATS[name]
    data = np.arange(65536, dtype=np.uint16).view(np.uint8)
    count = 8 * data.size // format.bits - 1
    values = format.unpacked(data, count)
    np.testing.assert_array_equal(computed(lambda x: packing.unpack(x, format, count), data, device), values)

    known = np.unique(values[np.isfinite(values)]).astype(np.float64)
    with np.errstate(over="ignore"):
        ties = np.append((known[1:] + known[:-1]) / 2, known[-1] + np.diff(known)[-1] / 2).astype(np.float32)
    near = [np.nextafter(ties, np.float32(toward)) for toward in (-np.inf, np.inf)]
    special = [np.inf, -np.inf, 3e38] + [np.nan] * 2 * TYPES[name].has_nan
    given = np.concatenate([known, ties, *near, special]).astype(np.float32)
    packed = computed(lambda x: packing.pack(x, format), given, device)
    np.testing.assert_array_equal(
        format.unpacked(packed, given.size), format.nearest(given).astype(np.float32)
    )


def test_work_on_both_sides_of_a_conversion(device):
    def there_and_back(x):
        return packing.unpack(packing.pack(x.slice(0, 1, 4), FORMATS["bf16"]), FORMATS["bf16"], 3) * 2

    assert computed(there_and_back, np.array([9, 257, 259, -1], np.float32), device).tolist() == [
        512,
        520,
        -2,
    ]


def test_bytes_are_resampled_as_their_values(device):
    values = np.arange(60, dtype=np.uint8).reshape(3, 20)
    picked = computed(lambda x: ops.resample(x, 0, ops.Taps.picking(np.array([2, 0]))), values, device)
    assert picked.tolist() == values[[2, 0]].ravel().tolist()
