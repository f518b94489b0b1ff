"""--attr-scales, --attr-zero-points and --attr-dropout."""

import functools
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.ops.tensor import Operand, Shape, Tensor
from demitasse.workloads.benchdnn import data_types, tags
from demitasse.workloads.benchdnn.case import EPSILON, EXACT, Case, Memory, Stage
from demitasse.workloads.benchdnn.descriptors import WHOLE, real, single, whole
from demitasse.workloads.benchdnn.fills import Fill
from demitasse.workloads.benchdnn.outcome import NotRun, invalid

SCALES, ZERO_POINTS, DROPOUT = "attr-scales", "attr-zero-points", "attr-dropout"
COMPUTED = ("mx", "dynamic_fp")  # the policies of scales that are results

Masks = Mapping[str, int]  # what the policies that depend on the primitive mean

_ARGUMENT = re.compile("src[01]?|wei|dst|msrc[0-9]{1,4}|attr_post_op_dw_(wei|dst)")
_POLICY = re.compile(
    "common|host_scalar|per_oc|per_ocic|per_tensor|mx|dynamic_fp|per_dim_[0-9]{1,6}|[0-9]{1,4}"
)
_SINGLE = ("common", "host_scalar", "0")
_FILLS = {SCALES: Fill(-2, 2, kind="powers"), ZERO_POINTS: Fill(-2, 2, kind="integer")}
SPREAD = 16  # the largest of those scales over the smallest
_DEFAULT_TYPES = {SCALES: "f32", ZERO_POINTS: "s32"}


class Entry(NamedTuple):
    policy: str
    value: float
    type: str
    groups: Shape  # of the last axes


def split(text: str) -> list[list[str]]:
    """Entries are joined by +, and their fields by colons."""
    return [entry.split(":") for entry in re.split(r"(?<![0-9][eE])\+", text.strip("'\"")) if entry]


def policy(text: str) -> str:
    if not _POLICY.fullmatch(text.lower()):
        raise ModelError(f"{text!r} is not a mask, common, per_oc, per_ocic, per_dim_N or per_tensor")
    return text.lower()


def mask_of(policy: str, rank: int, masks: Masks) -> int:
    if policy.startswith("per_dim_") and policy not in masks:
        return sum(1 << int(axis) for axis in set(policy.removeprefix("per_dim_")))
    named = {"per_oc": 2, "per_ocic": 3, **masks} | dict.fromkeys(_SINGLE, 0)
    return int(policy) if policy.isdigit() else named.get(policy, (1 << rank) - 1)


def masked(shape: Shape, mask: int) -> Shape:
    """The sizes of the axes whose bits are set. The others are broadcast."""
    return tuple(size if mask >> axis & 1 else 1 for axis, size in enumerate(shape))


@functools.lru_cache(256)
def entries(text: str) -> dict[str, Entry]:
    """By argument. The form is ARGUMENT:POLICY[:VALUE][:TYPE[:GROUPS]]."""
    found = {}
    for argument, *fields in split(text):
        if not _ARGUMENT.fullmatch(argument) or not fields:
            raise ModelError(f"{':'.join([argument, *fields])!r} is not like src:common:0.5 or wei:per_oc")
        chosen, value = policy(fields.pop(0)), 0.0
        if chosen in _SINGLE:
            if not fields:
                raise ModelError(f"{argument}:{chosen} needs a value, as in {argument}:{chosen}:2")
            value = real(fields.pop(0).removesuffix("*"))
        type = data_types.checked(fields.pop(0)) if fields else ""
        if fields and not re.fullmatch(f"(?!0){WHOLE}(x(?!0){WHOLE})*", ":".join(fields)):
            raise ModelError(f"{':'.join(fields)!r} is not a size of groups, such as 32x1")
        groups = tuple(map(int, fields[0].split("x"))) if fields else ()
        found["src" if argument == "src0" else argument] = Entry(chosen, value, type, groups)
    return found


def checked(text: str) -> str:
    entries(text)
    return text


def grouped(entry: Entry, shape: Shape, mask: int) -> Shape:
    sizes, groups = masked(shape, mask), (1,) * len(shape) + entry.groups
    pairs = list(zip(sizes, groups[-len(shape) :]))
    if any(size > 1 and size % group for size, group in pairs):
        raise invalid(f"groups of {ops.describe(entry.groups)} do not divide {ops.describe(shape)}")
    return tuple(max(size // group, 1) for size, group in pairs)


def spread(values: Tensor, shape: Shape) -> Tensor:
    """From one value for each group, to a tensor that broadcasts against the shape."""
    for axis, (own, size) in enumerate(zip(values.shape, shape)):
        if 1 < own < size:
            before, after = values.shape[:axis], values.shape[axis + 1 :]
            repeated = values.reshape(*before, own, 1, *after).broadcast(*before, own, size // own, *after)
            values = repeated.reshape(*before, size, *after)
    return values


def _values(case: Case, option: str, argument: str, shape: Shape, masks: Masks) -> Operand | None:
    if not (entry := entries(case.options[option]).get(argument)):
        return None
    if entry.policy in COMPUTED:
        raise NotRun("UNIMPLEMENTED", f"the policy {entry.policy}")
    type, mask = entry.type or _DEFAULT_TYPES[option], mask_of(entry.policy, len(shape), masks)
    groups = ["x".join(map(str, entry.groups))] if entry.groups else []
    case.applied[option][argument] = ":".join(
        ["src0" if argument == "src" else argument, str(mask), type, *groups]
    )
    if entry.policy in _SINGLE:
        return float(data_types.named(type).nearest(np.array(entry.value)))
    return spread(case.array(grouped(entry, shape, mask), _FILLS[option], type), shape)


def scale(case: Case, argument: str, shape: Shape, masks: Masks | None = None) -> Operand:
    """A number, or a tensor that broadcasts against the argument's shape."""
    given = _values(case, SCALES, argument, shape, masks or {})
    return 1.0 if given is None else given


def zero_point(case: Case, argument: str, shape: Shape, masks: Masks | None = None) -> Operand:
    given = _values(case, ZERO_POINTS, argument, shape, masks or {})
    return 0.0 if given is None else given


def times(factor: Operand) -> list[Stage]:
    return [Stage(lambda x: x * factor)] if isinstance(factor, Tensor) or factor != 1 else []


def plus(term: Operand) -> list[Stage]:
    return [Stage(lambda x: x + term)] if isinstance(term, Tensor) or term else []


def over(divisor: Operand) -> list[Stage]:
    if isinstance(divisor, Tensor):
        return [Stage(lambda x: x / divisor, EPSILON)]
    if abs(divisor) < 2.0**-127:
        raise invalid("the destination's scale is zero")
    return times(float(np.float32(1 / divisor)))


def checked_dropout(text: str) -> str:
    """PROBABILITY[:SEED[:TAG[:OFFSET[:HOST_SCALARS]]]]"""
    form = re.fullmatch(
        r"([^:]*)(?::-?[0-9]{1,19}(?::(\w+)(?::[0-9]{1,19}(?::(?:true|false|0|1))?)?)?)?", text
    )
    if not form or not 0 <= real(form[1]) <= 1:
        raise ModelError(f"{text!r} is not a probability, with an optional seed, tag and offset")
    tags.checked(form[2] or "")
    return text


def dropout(case: Case, target: Memory) -> list[Stage]:
    """The mask comes from the generator of the Dropout layer."""
    if not case.options[DROPOUT]:
        return []
    fields = case.options[DROPOUT].split(":")
    text, seed, tag, offset = [*fields, *("", "0", tags.ANY, "0")[len(fields) :]][:4]
    probability, key = single(text), divmod((int(seed) + 7919 * whole(offset[-9:])) % 2**30, 2**15)
    kept = ops.noise(target.shape, ops.table(key)) >= probability
    case.applied[DROPOUT][""] = tag
    if tag != "undef":
        case.result("MASK", case.memory("", target.shape, "u8", tag, target.tag), kept, EXACT)
    gain = float(np.float32(1 / (1 - probability))) if probability < 1 else 0.0
    return [Stage(lambda x: ops.where(kept, x * gain, 0))]
