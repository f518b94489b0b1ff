"""Products of matrices."""

from typing import Any

import numpy as np

from demitasse.errors import ModelError
from demitasse.importing.operators.quantization import in_int8
from demitasse.importing.operators.reductions import reduced
from demitasse.importing.operators.shapes import reshaped, transposed
from demitasse.importing.site import Site, converts
from demitasse.importing.sizes import product
from demitasse.importing.values import Array, Top, Value, broadcast


def inner_product(site: Site, x: Value, weights: Array, bias: Array | None, *, transposed: bool) -> Top:
    """On the last axis. `transposed` weights are inputs by outputs."""
    outputs = weights.shape[transposed]
    options: dict[str, Any] = {"num_output": outputs, "axis": x.ndim - 1, "bias_term": bias is not None}
    return site.add(
        "InnerProduct",
        x,
        shape=(*x.shape[:-1], outputs),
        weights=[weights] if bias is None else [weights, bias],
        inner_product_param=options | ({"transpose": True} if transposed else {}),
        **in_int8(site, x, weights, int(transposed)),
    )


@converts("MatMul")
def matmul(site: Site, left: Value, right: Value) -> Value:
    if isinstance(right, np.ndarray) and right.ndim == 2:
        return inner_product(site, left, right, None, transposed=True)
    rows, columns = left.shape[-2:-1], right.shape[1:][-1:]  # a vector has none
    left = left if rows else reshaped(site, left, (1, *left.shape))
    right = right if columns else reshaped(site, right, (*right.shape, 1))
    shape = (*broadcast(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    y = site.add("MatMul", left, right, shape=shape)
    return reshaped(site, y, (*y.shape[:-2], *rows, *columns))


@converts("Gemm")
def gemm(
    site: Site,
    left: Value,
    right: Value,
    bias: Value | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    axes = list(range(left.ndim))
    left = transposed(site, left, axes[:-2] + axes[-2:][::-1]) if transA else left
    if bias is not None and beta != 1:
        bias = site.op("Mul", bias, beta) if beta else None
    if isinstance(right, np.ndarray):
        weights = right if alpha == 1 else right * alpha
        if isinstance(bias, np.ndarray) and bias.shape[-1:] == (bias.size,) == (right.shape[not transB],):
            return inner_product(site, left, weights, bias.ravel(), transposed=not transB)
        y: Value = inner_product(site, left, weights, None, transposed=not transB)
    else:
        y = matmul(site, left, transposed(site, right, [1, 0]) if transB else right)
        y = y if alpha == 1 else site.op("Mul", y, alpha)
    return y if bias is None else site.op("Add", y, bias)


def _letters(equation: str, operands: tuple[Value, ...]) -> tuple[list[str], str]:
    """Those of each operand and of the result, with digits for the axes that dots stand for."""
    terms, arrow, result = equation.replace(" ", "").partition("->")
    if len(terms.split(",")) != len(operands):
        raise ModelError(f"{equation!r} is not for {len(operands)} inputs")
    dots = [
        "9876543210"[10 - (x.ndim + 3 - len(term)) :] * ("..." in term)
        for term, x in zip(terms.split(","), operands)
    ]
    once = "".join(sorted(letter for letter in terms if letter.isalpha() and terms.count(letter) == 1))
    spelt = [term.replace("...", digits) for term, digits in zip(terms.split(","), dots)]
    if any(not len(set(term)) == len(term) == x.ndim for term, x in zip(spelt, operands)):
        raise ModelError(f"{equation!r} must name each axis of an input once")
    return spelt, (result if arrow else "..." + once).replace("...", max(dots, key=len))


def _arranged(site: Site, x: Value, letters: str, kept: str, *groups: str) -> Value:
    """With an axis for each of the `kept` letters and for each group. Other letters are summed over."""
    order = [letters.index(letter) for letter in kept + "".join(groups)]
    if summed := [axis for axis in range(x.ndim) if axis not in order]:
        x = reduced(site, "SUM", x, summed)
    sizes = dict(zip(letters, x.shape))
    shape = [
        *(sizes[letter] for letter in kept),
        *(product(sizes[letter] for letter in group) for group in groups),
    ]
    return reshaped(site, transposed(site, x, order + summed), shape)


@converts("Einsum")
def einsum(site: Site, *operands: Value, equation: str) -> Value:
    terms, result = _letters(equation, operands)
    x, first = operands[0], terms[0]
    for place, (y, second) in enumerate(zip(operands[1:], terms[1:]), 2):
        later = result + "".join(terms[place:])
        batch, depth = (
            "".join(c for c in first if c in second and (c in later) == kept) for kept in (True, False)
        )
        rows = "".join(c for c in first if c not in second and c in later)
        columns = "".join(c for c in second if c not in first and c in later)
        sizes = [x.shape[first.index(c)] for c in rows] + [y.shape[second.index(c)] for c in columns]
        x = site.op(
            "MatMul",
            _arranged(site, x, first, batch, rows, depth),
            _arranged(site, y, second, batch, depth, columns),
        )
        x, first = reshaped(site, x, (*x.shape[:-2], *sizes)), batch + rows + columns
    return _arranged(site, x, first, result)
