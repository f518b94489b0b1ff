"""What the passes make of the forms that newer nets have: right values, in few steps."""

import numpy as np
import pytest

from demitasse import ops
from demitasse.ops.reference import evaluate
from demitasse.ops.tensor import Read, Tensor
from demitasse.runtime.plan import Plan
from demitasse.runtime.variable import Variable

ONE_TAP = ops.Window((1, 1), (1, 1), (0, 0), (1, 1))


def given(*shape):
    variable = Variable(int(np.prod(shape)))
    variable.write(np.random.default_rng(shape).standard_normal(variable.size))
    return Tensor(Read(variable), [], shape)


def convolved(x, filters):
    return ops.convolve(x, given(filters, x.shape[1], 1, 1), ONE_TAP, x.shape[2:])


def checked_steps(device, *results):
    assignments = {Variable(tensor.size): tensor for tensor in results}
    plan = Plan(assignments, device)
    plan.run()
    for variable, expected in zip(assignments, evaluate(results, lambda source: source.read())):
        np.testing.assert_allclose(variable.read(), expected.ravel(), 1e-4, 1e-5 * np.abs(expected).max())
    return [choice.step for choice in plan.choices]


def copies(steps):
    return sum(not step.op and not step.epilogue.instructions for step in steps)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("keeps", [False, True])
def test_growing_concatenations_share_one_buffer(nested, keeps, device):
    parts, wholes = [convolved(given(2, 3, 4, 5), 8)], []
    for _ in range(5):
        whole = ops.concatenate(parts, 1)
        wholes.append(whole)
        parts = [*([whole] if nested else parts), convolved(ops.tanh(whole), 4)]
    y = ops.concatenate([ops.concatenate(parts, 1), ops.sigmoid(whole)], 1)
    steps = checked_steps(device, y, *wholes[2:3] * keeps)
    assert keeps or copies(steps) <= 1  # a GPU first puts the picture's channels last


def test_two_concatenations_with_one_beginning_stay_apart(device):
    a, b, c, d = (given(2, size, 3) + 1 for size in (1, 2, 3, 4))
    start = ops.concatenate([a, b], 1)
    ends = [[start, c], [a, b, d], [start, d]]
    checked_steps(device, start * 2, *(ops.concatenate(parts, 1) * 2 for parts in ends))


def test_work_after_a_reshaped_product_fuses_with_it(device):
    y = ops.matmul(given(10, 7), given(7, 6)).reshape(2, 5, 6)
    y = ops.erf(y * given(1, 1, 6)) + given(2, 5, 6)
    assert len(checked_steps(device, y)) == 1
    assert len(checked_steps(device, y * given(5, 1))) == 2


def test_a_shuffle_is_one_copy(device):
    x = convolved(given(2, 3, 4, 5), 12)
    shuffled = x.reshape(2, 3, 4, 4, 5).transpose(0, 2, 1, 3, 4).reshape(*x.shape)
    assert copies(checked_steps(device, convolved(shuffled, 8))) == copies(checked_steps(device, x)) + 1
