"""Where a recording's guards hold, it gives what the code would have given."""

import math
import operator
import random

import numpy as np
import pytest

from demitasse.ops import free, symbols

OPERATIONS = [
    *[operator.add, operator.sub, operator.mul, operator.floordiv] * 3,
    operator.mod,
    operator.or_,
    max,
    free.smallest,
    lambda a, b: -(-a // b),
    lambda a, b: a * b // b,
    lambda a, b: math.prod([4, a - 2, b + 1]) // (2 * a - 4),
    lambda a, b: math.trunc(a / b),
    lambda a, b: a if a % 2 == 0 else b,
    lambda a, b: a + (a >= b),
    lambda a, b: abs(a).bit_length() + b,
    lambda a, b: len(range(a % 3)) + b,
    lambda a, b: int(np.int64(2) * (a % 2)) + b,
]


def program(seed, sizes):
    choose, values = random.Random(seed), [*sizes]
    for _ in range(8):
        operands = [choose.choice(values), choose.choice([*values, choose.choice([-3, 1, 2, 4, 16])])]
        values.append(choose.choice(OPERATIONS)(*choose.sample(operands, 2)))
    return tuple(values)


def outcome(function, *given):
    try:
        return function(*given)
    except ZeroDivisionError:
        return None


def recorded(function, sizes):
    """`sizes` is a list, which the caller may change."""
    with symbols.recording() as recording:
        return recording.function(function(recording.read(tuple, sizes)))


def test_random_programs_give_the_same_at_other_sizes():
    choose, hits = random.Random(0), 0
    for seed in range(600):
        sizes = [choose.randint(1, 40) for _ in range(3)]
        if expected := outcome(program, seed, sizes):
            evaluate = recorded(lambda given: program(seed, given), sizes)  # noqa: B023
            assert evaluate() == expected
            for _ in range(10):
                sizes[:] = [choose.randint(0, 40) for _ in range(3)]
                if actual := outcome(evaluate):
                    assert actual == program(seed, sizes), (seed, sizes)
                    hits += 1
    assert hits > 1000


def test_what_is_so_at_all_sizes_is_known():
    with symbols.recording() as recording:
        height, width = recording.read(tuple, [10, 12])
        size = math.prod([16, height - 2, width - 2])
        assert size is (width - 2) * (height - 2) * 16
        assert size // (width - 2) // 16 + 2 is height
        assert type(size // ((height - 2) * (width - 2))) is int
        assert free.is_multiple(size + 4 * width, 4)
        assert not free.is_multiple(width, 4)


def test_a_free_size_is_no_key_of_a_cache():
    with symbols.recording() as recording, pytest.raises(TypeError, match="cannot be hashed"):
        {recording.read(len, [1]): None}


def test_a_computed_function_may_give_another_type_only_in_another_recording():
    sizes, shares = [3], free.computed(lambda size: 0.5 if size % 2 else np.ones(size))
    evaluate = recorded(lambda given: shares(*given), sizes)
    sizes[0] = 5
    assert evaluate() == 0.5
    sizes[0] = 4
    assert evaluate() is None
