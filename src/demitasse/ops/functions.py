"""The functions that formulas are made of, with their meaning in NumPy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "copy": lambda x: x,
    "negate": np.negative,
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "power": np.power,
    "absolute": np.abs,
    "floor": np.floor,
    "byte": lambda x: np.rint(np.fmin(np.fmax(x, 0), 255)),  # NaN gives 0
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sin": np.sin,
    "cos": np.cos,
    "erf": np.vectorize(math.erf, [np.float64]),
    # A NaN in the first operand comes through, so that a ReLU cannot hide a diverged net.
    "maximum": lambda x, floor: np.where(floor > x, floor, x),
    "minimum": lambda x, ceiling: np.where(ceiling < x, ceiling, x),
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "where": lambda condition, then, otherwise: np.where(condition != 0, then, otherwise),
}
