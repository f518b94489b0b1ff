"""Refusing a net for all that is unknown in it at once, and leaving out the layers that nobody needs."""

import re
from collections.abc import Collection

from demitasse.errors import FileError, ModelError
from demitasse.formats import unknown
from demitasse.formats.schema import Message
from demitasse.layers import registry
from demitasse.net.wiring import is_included

_ADVICE = "To supply a type yourself, call demitasse.register_layer."


def _fields(definition: Message) -> list[tuple[str, str]]:
    """A class that the user has bound to a type reads that layer's parameters itself."""
    fields = list(definition.unknown_field)
    for spec in definition.layer:
        is_bound = spec.type in registry.bound
        fields += [f for f in spec.unknown_field if not (is_bound and re.match(r"\w+_param\b", f.text))]
    return [(field.place, field.cause) for field in fields]


def _strangers(definition: Message) -> list[Message]:
    """A type of the older `layers` that is unknown is among the fields."""
    known = registry.types()
    return [
        spec for spec in definition.layer if spec.type not in known and (spec.type or not spec.unknown_field)
    ]


def _listing(definition: Message) -> str:
    strangers = _strangers(definition)
    causes = {kind: unknown.about_type(kind, registry.types()) for kind in {spec.type for spec in strangers}}
    types = [(f"layer {spec.name[: unknown.SHOWN]!r}", causes[spec.type]) for spec in strangers]
    return unknown.listed(types + _fields(definition)) + f"\n{_ADVICE}" * bool(types)


def check_fields(definition: Message) -> None:
    if _fields(definition):
        raise FileError(_listing(definition))


def check(definition: Message) -> None:
    """As in Caffe, an unknown type does no harm in a layer that the net's state leaves out."""
    check_fields(definition)
    if any(is_included(definition.state, spec) for spec in _strangers(definition)):
        raise ModelError(_listing(definition))


def keep_needed(definition: Message, outputs: Collection[str]) -> None:
    """Remove the layers that these blobs do not depend on, but for the inputs. With no blobs, none."""
    specs = [(at, spec) for at, spec in enumerate(definition.layer) if is_included(definition.state, spec)]
    memory: dict[str, str] = {}  # for each blob, the first one that has its values
    for _, spec in specs:
        is_view = spec.bottom and getattr(registry.types().get(spec.type), "shares_values", False)
        for top in spec.top:
            memory.setdefault(top, memory.get(spec.bottom[0], top) if is_view else top)
    if not outputs or not memory.keys() >= set(outputs):  # the net will say which name is wrong
        return
    needed, in_use, kept = set(outputs), {memory[name] for name in outputs}, set()
    for at, spec in reversed(specs):
        overwrites = any(top in spec.bottom and memory[top] in in_use for top in spec.top)
        if overwrites or spec.type == "Input" or not needed.isdisjoint(spec.top):
            kept.add(at)
            needed.update(spec.bottom)
            in_use.update(memory.get(name, name) for name in spec.bottom)
    for at in reversed(range(len(definition.layer))):
        if at not in kept:
            del definition.layer[at]
