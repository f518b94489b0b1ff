"""Problem descriptors: keys with numbers, as in mb1ic3ih227oc96kh11sh4, or shapes, as in 8x16:16x4."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from demitasse.errors import ModelError
from demitasse.ops.tensor import Shape

MAX_RANK = 12  # of a shape, as in oneDNN
MAX_SHAPES = 1024

WHOLE = r"[0-9]{1,10}(?![0-9])"
REAL = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_FLOAT_MAX = 3.4e38

Keys = Mapping[
    str, float | None
]  # each with its default, or None if it is needed; a float marks a real number


class Axis(NamedTuple):
    """The fields' initials are the descriptor's keys. As there, a dilation of 0 means none."""

    input: int
    output: int = 0
    kernel: int = 0
    stride: int = 1
    pad: int = 0  # at the start only
    dilation: int = 0

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * (self.dilation + 1) + 1


def real(text: str) -> float:
    if not re.fullmatch(REAL, text) or abs(float(text)) > _FLOAT_MAX:
        raise ModelError(f"{text!r} is not a float32 number")
    return float(text)


def single(text: str) -> float:
    """A parameter as kernels will see it, so that the reference uses the same number."""
    return float(np.float32(real(text)))


def whole(text: str) -> int:
    if not re.fullmatch(WHOLE, text):
        raise ModelError(f"{text!r} is not a whole number of up to ten digits")
    return int(text)


@dataclass(frozen=True)
class Sizes:
    keys: Keys
    given: Mapping[str, float]
    axes: tuple[Axis, ...]
    fields: tuple[str, ...]  # those of an Axis that this kind of descriptor has
    name: str

    def __getitem__(self, key: str) -> int:
        return int(self.real(key))

    def real(self, key: str) -> float:
        return self.given.get(key, self.keys[key] or 0)

    @property
    def inputs(self) -> Shape:
        return tuple(axis.input for axis in self.axes)

    @property
    def outputs(self) -> Shape:
        return tuple(axis.output for axis in self.axes)

    def with_batch(self, batch: int) -> "Sizes":
        return replace(self, given={**self.given, "mb": batch})

    def columns(self) -> str:
        sizes = [getattr(axis, field) for field in self.fields for axis in self.axes]
        return ",".join(map(str, [*map(self.real, self.keys), *sizes]))

    def _spatial(self, field: str) -> str:
        sizes = [getattr(axis, field) for axis in self.axes]
        if field in ("stride", "dilation") and set(sizes) == {Axis._field_defaults[field]}:
            return ""
        letters = "dhw"[3 - len(sizes) :][: 1 if len(set(self.axes)) == 1 else 3]
        # A negative pad cannot be written. It follows from the other sizes.
        return "".join(f"{field[0]}{letter}{size}" for letter, size in zip(letters, sizes) if size >= 0)

    def __str__(self) -> str:
        """The short form, in benchdnn's order."""
        shown = [key for key in self.keys if key in self.given]
        texts = {
            key: f"{key}{self.given[key]}" for key in shown if key == "g" or self.given[key] != self.keys[key]
        }
        text = "".join(texts.pop(key, "") for key in ("g", "mb", "ic")) + self._spatial("input")
        text += "".join([*texts.values(), *map(self._spatial, self.fields[1:])])
        return text + (self.name and f"n{self.name}")

    def in_full(self) -> str:
        """As in a verbose line."""
        keys = [key for key in self.keys if key in self.given or key == "mb"]
        head = "".join(f"{key}{self.given.get(key, self.keys[key])}" for key in keys)
        fields = sorted(self.fields, key=lambda field: field == "pad")
        axes = [
            "".join(
                f"{field[0]}{letter}{getattr(axis, field)}" for field in fields if getattr(axis, field) >= 0
            )
            for letter, axis in zip("dhw"[3 - len(self.axes) :], self.axes)
        ]
        return ("_" if len(fields) > 1 else "").join(
            [head.replace("ic", "_ic") if "oc" in keys else head, *axes]
        )


def _numbers(text: str, keys: Keys) -> tuple[dict[str, float], str]:
    """The keys' numbers, and the name."""
    known = re.compile("|".join(sorted(keys, key=len, reverse=True)))
    numbers: dict[str, float] = {}
    place = 0
    while place < len(text) and text[place] != "n":
        key = known.match(text, place)
        if not key:
            raise ModelError(f"{text[place : place + 20]!r} starts with none of the keys {' '.join(keys)} n")
        is_real = isinstance(keys[key[0]], float)
        number = re.compile(f"({REAL if is_real else WHOLE})_?").match(text, key.end())
        if not number:
            raise ModelError(
                f"{key[0]} needs a {'number' if is_real else 'whole number of up to ten digits'}"
            )
        numbers[key[0]], place = real(number[1]) if is_real else int(number[1]), number.end()
    return numbers, text[place + 1 :]


def _quotient(dividend: int, divisor: int) -> int:
    """Rounded toward zero, as in C."""
    return dividend // divisor if dividend >= 0 else -(-dividend // divisor)


def _completed(axis: Axis, letter: str, has_pad: bool, transposed: bool) -> Axis:
    """With the output size or the pad that was left out."""
    if not (axis.input and axis.kernel and axis.stride):
        raise ModelError(f"i{letter} and k{letter} are needed, and they and s{letter} must be positive")
    if not axis.output:
        if transposed:
            output = (axis.input - 1) * axis.stride + axis.extent - 2 * axis.pad
        else:
            output = _quotient(axis.input - axis.extent + 2 * axis.pad, axis.stride) + 1
        if output < 1:
            raise ModelError(f"o{letter} would be {output}")
        return axis._replace(output=output)
    small, large = (axis.input, axis.output) if transposed else (axis.output, axis.input)
    implied = _quotient((small - 1) * axis.stride - large + axis.extent, 2)
    return axis if has_pad else axis._replace(pad=implied)


def parse_sizes(
    text: str, keys: Keys, fields: tuple[str, ...] = ("input",), *, transposed: bool = False
) -> Sizes:
    """Beside `keys`, each of these fields of an `Axis` has three, such as id, ih and iw."""
    window = "kernel" in fields
    numbers, name = _numbers(text, {**keys, **{f[0] + letter: None for f in fields for letter in "dhw"}})
    for key, default in keys.items():
        if not numbers.get(key, default) and key != "mb" and default != 0 and not isinstance(default, float):
            raise ModelError(f"{key} is needed, and must be positive")
    axes: dict[str, Axis] = {}
    for letter in "dhw":
        given = {field: int(numbers[field[0] + letter]) for field in fields if field[0] + letter in numbers}
        axis = Axis(0)._replace(**given)
        repeats = letter == "w" and "h" in axes and axis == Axis(0, dilation=axes["h"].dilation)
        if axis != Axis(0) and not repeats:
            axes[letter] = _completed(axis, letter, "pad" in given, transposed) if window else axis
    letters = {"h": "hh", "d": "ddd"}.get("".join(axes), "".join(axes))
    if letters in ("dh", "dw") or (window and not letters):
        raise ModelError("the axes may be w, h (square), h and w, d (cubic), or d, h and w")
    own = {key: number for key, number in numbers.items() if key in keys}
    return Sizes(keys, own, tuple(axes[letter] for letter in letters), fields, name)


@dataclass(frozen=True)
class Shapes:
    shapes: tuple[Shape, ...]
    name: str

    def with_batch(self, batch: int) -> "Shapes":
        return replace(self, shapes=tuple((batch, *shape[1:]) for shape in self.shapes))

    def columns(self) -> str:
        return ":".join("x".join(map(str, shape)) for shape in self.shapes)

    def in_full(self) -> str:
        return self.columns()

    def __str__(self) -> str:
        return self.columns() + (self.name and f"_n{self.name}")


def parse_shapes(text: str, form: str, *, ranks: Literal["equal", "padded", "any"] = "equal") -> Shapes:
    """`form` is an example, such as MxK:KxN[:MxN]. It says how many shapes there may be.

    If `ranks` are padded, later shapes may leave out trailing axes of size one.
    """
    numbers, _, name = text.partition("n")
    parts = numbers.removesuffix("_").split(":")
    counts = range(
        form.partition("[:")[0].count(":") + 1, (MAX_SHAPES if ":..." in form else form.count(":") + 1) + 1
    )
    if len(parts) not in counts or not all(re.fullmatch(f"{WHOLE}(x{WHOLE})*", part) for part in parts):
        raise ModelError(f"the form is {form}[_nNAME]")
    shapes = tuple(tuple(map(int, part.split("x"))) for part in parts)
    if ranks == "padded":
        shapes = tuple(shape + (1,) * (len(shapes[0]) - len(shape)) for shape in shapes)
    if (ranks != "any" and len(set(map(len, shapes))) > 1) or max(map(len, shapes)) > MAX_RANK:
        raise ModelError(f"all shapes must have the same number of axes, at most {MAX_RANK}")
    return Shapes(shapes, name)


Problem = Sizes | Shapes
