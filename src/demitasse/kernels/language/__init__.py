"""The kernel language: a small closed subset of Python, printed as C that every dialect accepts.

A function has annotated parameters (int, float, bool, Array) and returns a number. It may use assignments,
`if`, `for` over a range, `break`, `continue`, arithmetic, some built-ins, and other such functions.
"""

import functools
from collections.abc import Callable
from typing import Any

from demitasse.kernels.language.checks import translate_checked
from demitasse.kernels.language.printer import MAX_ARRAY_RANK, Printer, Translation
from demitasse.ops.custom import Checked

__all__ = ["MAX_ARRAY_RANK", "translate"]


@functools.cache
def translate(function: Callable[..., Any]) -> Translation:
    if isinstance(function, Checked):
        return translate_checked(function.function)
    return Printer(function, ()).translate()
