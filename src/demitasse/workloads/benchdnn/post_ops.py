"""--attr-post-ops: elementwise work after a primitive, which the planner fuses into its kernel."""

import functools
import operator
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from demitasse import ops
from demitasse.errors import ModelError, suggestion
from demitasse.ops.tensor import Operand, Tensor
from demitasse.workloads.benchdnn import attributes, data_types, functions, tags
from demitasse.workloads.benchdnn.attributes import Masks
from demitasse.workloads.benchdnn.case import EPSILON, Case, Memory, Stage
from demitasse.workloads.benchdnn.descriptors import real, single
from demitasse.workloads.benchdnn.fills import Fill
from demitasse.workloads.benchdnn.functions import FUNCTIONS, TIGHT
from demitasse.workloads.benchdnn.outcome import NotRun

OPTION = "attr-post-ops"
MAX_POST_OPS = 32  # as in oneDNN

BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "max": ops.maximum,
    "min": ops.minimum,
    "ge": operator.ge,
    "gt": operator.gt,
    "le": operator.le,
    "lt": operator.lt,
    "eq": ops.equal,
    "ne": lambda x, y: 1 - ops.equal(x, y),
}
WINDOW = re.compile("k([1-9][0-9]{0,2})s([1-9][0-9]{0,2})p([0-9]{1,3})")
CONDITION = Fill(0, 1, kind="integer")
_OPERAND = Fill(-8, 8, 0.25)


class PostOp(NamedTuple):
    name: str
    arguments: tuple[str, ...]

    def given(self, *defaults: str) -> list[str]:
        return [*self.arguments, *defaults[len(self.arguments) :]]


def _window(text: str) -> None:
    if not WINDOW.fullmatch(text):
        raise ModelError(f"{text!r} is not a window such as k3s1p1")


def _dotted(*checks: Callable[[str], object]) -> Callable[[str], object]:
    return lambda text: [check(part) for check, part in zip(checks, text.split(".", len(checks) - 1))]


_OPERAND_FORM = (data_types.checked, attributes.policy, tags.checked)
_FORMS: dict[str, Sequence[Callable[[str], object]]] = {
    "sum": (real, real, data_types.checked),
    "prelu": (attributes.policy,),
    "dw": (_window, data_types.checked),
    "select": (_dotted(*_OPERAND_FORM), _dotted(*_OPERAND_FORM[1:])),
    **dict.fromkeys(FUNCTIONS, (real, real, real)),
    **dict.fromkeys(BINARY, (*_OPERAND_FORM, tags.checked_strides)),
}


@functools.lru_cache(256)
def parse(text: str) -> tuple[PostOp, ...]:
    found = []
    for spelt, *arguments in attributes.split(re.sub("(?i)dw_(?=k[0-9])", "dw:", text)):
        name = spelt.lower().removeprefix("eltwise_").removeprefix("binary_")
        name = functions.ALIASES.get(name, name)
        if name not in _FORMS:
            raise ModelError(f"there is no post-op {spelt!r}.{suggestion(name, _FORMS)}")
        if len(arguments) > len(_FORMS[name]):
            raise ModelError(f"the post-op {name} takes at most {len(_FORMS[name])} arguments")
        if name in (*BINARY, "select", "dw") and not arguments:
            raise ModelError(
                f"the post-op {name} needs more, as in {name}:{'k3s1p1' if name == 'dw' else 'f32'}"
            )
        for check, argument in zip(_FORMS[name], arguments):
            check(argument)
        found.append(PostOp(name, tuple(arguments)))
    if len(found) > MAX_POST_OPS:
        raise ModelError(f"there may be at most {MAX_POST_OPS} post-ops")
    return tuple(found)


def checked(text: str) -> str:
    parse(text)
    return text


def note(case: Case, *fields: object) -> None:
    """That one more was applied, in the words of a verbose line."""
    applied = case.applied[OPTION]
    applied[str(len(applied))] = ":".join(map(str, fields))


def binary(name: str, other: Tensor) -> Stage:
    turning = [other] if name in ("eq", "ne") else []
    return Stage(
        lambda x: BINARY[name](x, other), EPSILON * (name == "div"), turning=turning, rounded=[other]
    )


def operand_fill(name: str) -> Fill:
    return _OPERAND._replace(low=1) if name == "div" else _OPERAND


def _stage(case: Case, post_op: PostOp, target: Memory, masks: Masks, offset: Operand) -> Stage:
    name, shape = post_op.name, target.shape

    def operand(
        fill: Fill, type: str, policy: str = "common", tag: str = tags.ANY, strides: str = ""
    ) -> tuple[Tensor, int]:
        mask = attributes.mask_of(policy.lower(), len(shape), masks)
        if case.common_operand and not mask:
            return case.common_operand(fill, type), mask
        sizes = attributes.masked(shape, mask)
        preferred = target.tag if sizes == shape else tags.PLAIN
        return case.input(case.memory("", sizes, type, tag, preferred, strides), fill), mask

    if name in FUNCTIONS:
        function, (alpha, beta, scale) = FUNCTIONS[name], map(single, post_op.given("0", "0", "1"))
        functions.check_parameters(name, alpha, beta)
        note(case, functions.full_name(name), *(f"{single(text):g}" for text in post_op.arguments))
        turning = functions.turning_points(name, alpha, beta)
        threshold = TIGHT if function.threshold or scale != 1 else 0
        return Stage(lambda x: scale * function.value(x, alpha, beta), threshold, (1, 1), turning)
    if name in BINARY:
        other, mask = operand(operand_fill(name), *post_op.arguments)
        note(case, f"binary_{name}", post_op.arguments[0], mask, *post_op.arguments[2:])
        return binary(name, other)
    if name == "select":
        own, chooser = (text.split(".") for text in post_op.given("", "per_tensor"))
        (other, mask), (condition, _) = operand(_OPERAND, *own), operand(CONDITION, "s8", *chooser)
        note(case, "binary_select", own[0], mask)
        return Stage(lambda x: ops.where(condition, x, other))
    if name == "sum":
        *numbers, type = post_op.given("1", "0", target.type.name)
        (weight, zero_point), (earlier, _) = map(single, numbers), operand(_OPERAND, type, "per_tensor")
        note(case, "sum", *(f"{weight:g}", int(zero_point), type)[: len(post_op.arguments)])
        centred = earlier - (zero_point + offset)
        term = weight * centred
        return Stage(lambda x: x + term, rounded=[centred, term])
    if name == "prelu":
        slopes, mask = operand(_OPERAND, "f32", *post_op.arguments)
        note(case, "prelu", mask)
        return Stage(lambda x: ops.where(x > 0, x, slopes * x), turning=[0.0])
    raise NotRun("UNIMPLEMENTED", f"the post-op {name} in this place")


def stages(
    case: Case, target: Memory, post_ops: Sequence[PostOp], masks: Masks, offset: Operand = 0
) -> list[Stage]:
    """`offset` is taken from the earlier contents that a sum adds."""
    return [_stage(case, post_op, target, masks, offset) for post_op in post_ops]


def finishing(
    case: Case, target: Memory, masks: Masks | None = None, post_ops: Sequence[PostOp] | None = None
) -> list[Stage]:
    """All that attributes ask between a forward primitive's own result and its destination."""
    chain = parse(case.options[OPTION]) if post_ops is None else post_ops
    return [
        *attributes.dropout(case, target),
        *stages(case, target, chain, masks or {}),
        *attributes.over(attributes.scale(case, "dst", target.shape, masks)),
        *attributes.plus(attributes.zero_point(case, "dst", target.shape, masks)),
    ]
