"""A driver's options: each has a default, and a function that checks a value and gives its usual spelling."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from demitasse.errors import ModelError, suggestion
from demitasse.workloads.benchdnn import attributes, data_types, post_ops, tags
from demitasse.workloads.benchdnn.case import Case
from demitasse.workloads.benchdnn.descriptors import Problem, real, whole
from demitasse.workloads.benchdnn.outcome import NotRun, invalid

_TYPE = "|".join(data_types.NAMES)


class Option(NamedTuple):
    default: str
    check: Callable[[str], str] = str


class Driver(NamedTuple):
    primitive: str  # its name in a verbose line
    options: Mapping[str, Option]
    parse: Callable[[str], Problem]
    build: Callable[[Case, Any], None]  # takes what `parse` returns
    auxiliary: Callable[[Mapping[str, str]], str] = lambda _: ""  # of a verbose line, from the options


def one_of(*values: str, prefix: str = "", **aliases: str) -> Option:
    """Values in either case, with or without oneDNN's prefix. The first is the default."""
    known = {value.lower(): value for value in values} | aliases

    def check(text: str) -> str:
        if (word := text.lower()) not in known and (word := word.removeprefix(prefix)) not in known:
            choices = ", ".join(filter(None, values))
            raise ModelError(f"{text!r} is not one of {choices}.{suggestion(text, values)}")
        return known[word]

    return Option(values[0], check)


def spelt_out(names: Mapping[str, str], prefix: str) -> Option:
    """benchdnn's names, each with the library's own."""
    known = {full: short for short, full in names.items()}
    return one_of(*names, prefix=prefix, **known)


def matching(default: str, pattern: str, meaning: str) -> Option:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ModelError(f"{text!r} is not {meaning}")
        return text

    return Option(default, check)


def whole_number(default: int) -> Option:
    return Option(str(default), lambda text: str(whole(text)))


def real_number(default: float) -> Option:
    return Option(str(default), lambda text: str(real(text)).removesuffix(".0"))


def each(default: str, check: Callable[[str], object]) -> Option:
    """Values for several tensors, joined by colons."""

    def check_all(text: str) -> str:
        for part in text.split(":"):
            check(part)
        return text

    return Option(default, check_all)


def _types(text: str) -> str:
    """The older --cfg has no colons: u8s8u8."""
    joined = text.removesuffix("_wino").removesuffix("_full")
    parts = re.findall(_TYPE, joined)
    return ":".join(parts if "".join(parts) == joined else map(data_types.checked, text.split(":")))


def data_type(default: str = "f32") -> Option:
    return Option(default, _types)


def tag(default: str) -> Option:
    return each(default, tags.checked)


FLAG = one_of("false", "true", **{"0": "false", "1": "true"})
STRIDES = {"strides": each("", tags.checked_strides)}
WEIGHTED = {"dt": data_type(), "bia-dt": data_type(data_types.UNDEFINED)}
WEIGHTED |= dict.fromkeys(("stag", "wtag", "dtag"), tag(tags.ANY)) | STRIDES
ONE_FORMAT = {"dt": data_type(), "tag": tag(tags.PLAIN)}
TWO_FORMATS = {"sdt": data_type(), "ddt": data_type(), "stag": tag(tags.PLAIN), "dtag": tag(tags.ANY)}
DATA_DIRECTIONS = one_of("FWD_D", "FWD_I", "BWD_D")
SCALED_DIRECTIONS = one_of("FWD_D", "FWD_I", "BWD_D", "BWD_DW", bwd_w="BWD_DW", bwd_wb="BWD_DW")
WEIGHTED_DIRECTIONS = one_of("FWD_B", "FWD_D", "FWD_I", "BWD_D", "BWD_W", "BWD_WB")
BATCH = {"mb": whole_number(0)}

# Of every driver.
SHARED = {
    post_ops.OPTION: Option("", post_ops.checked),
    attributes.SCALES: Option("", attributes.checked),
    attributes.ZERO_POINTS: Option("", attributes.checked),
    attributes.DROPOUT: Option("", attributes.checked_dropout),
    "attr-rounding-mode": matching("", r"(\w+:(environment|stochastic)\+?)+", "like dst:stochastic"),
    # These allow less than is done anyway, which is strict and repeatable, or offer help that is not needed.
    "attr-fpmath": matching(
        "", "(?i)(strict|bf16|f16|tf32|any)(:(true|false|0|1))?", "like bf16 or f16:true"
    ),
    "attr-acc-mode": one_of("", "strict", "relaxed", "any", "f32", "s32", "f16"),
    "attr-deterministic": FLAG,
    "attr-scratchpad": one_of("library", "user"),
    "attr-precomputed-reductions": Option("", attributes.checked),
}


def word(name: str, value: str) -> str:
    """As the original takes it. We also take a dash for an underscore, and colons in --cfg."""
    spelt = (
        name.replace("-", "_") if name in ("bia-mask", "runtime-dims-masks", "ss-dt", "stat-tag") else name
    )
    return f"--{spelt}={value.replace(':', '') if name == 'cfg' else value}"


def require_applied(case: Case) -> None:
    """An attribute that the driver passed over must not go unnoticed."""
    options, applied = case.options, case.applied
    left = [
        f"--{name} for {argument}"
        for name in (attributes.SCALES, attributes.ZERO_POINTS)
        for argument in attributes.entries(options[name])
        if argument not in applied[name]
    ]
    left += [
        f"--{name}" for name in (post_ops.OPTION, attributes.DROPOUT) if options[name] and not applied[name]
    ]
    if left and not case.is_forward:
        raise invalid(f"a backward primitive takes no {left[0]}")
    left += ["stochastic rounding"] * ("stochastic" in options["attr-rounding-mode"])
    if left:
        raise NotRun("UNIMPLEMENTED", left[0])


def require_default(case: Case, name: str, default: str = "") -> None:
    if case.options[name].strip(":") != default:
        raise NotRun("UNIMPLEMENTED", f"--{name}={case.options[name]}")
