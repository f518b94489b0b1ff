"""Checking the numbers in a layer's options."""

import math

from demitasse.errors import ModelError
from demitasse.formats.schema import Message


def within(
    options: Message, name: str, least: float, most: float = math.inf, *, above: bool = False
) -> float:
    """A field's value, which must be finite. With `above`, the least is too little."""
    value: float = getattr(options, name)
    if not (least <= value <= most and math.isfinite(value)) or (above and value == least):
        limit = f" and at most {most:g}" * (most < math.inf)
        raise ModelError(f"{name} must be {'above' if above else 'at least'} {least:g}{limit}, not {value:g}")
    return value


def span(options: Message, lower: str, upper: str, most: float = math.inf) -> tuple[float, float]:
    """Two fields, from 0 up, that are the ends of a range."""
    low, high = within(options, lower, 0, most), within(options, upper, 0, most, above=True)
    if low > high:
        raise ModelError(f"{lower} is {low:g}, which is above {upper}, {high:g}")
    return low, high
