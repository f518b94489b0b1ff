"""The fields and types of a prototxt that the schema lacks: finding them all, and saying what they may be."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from google.protobuf import text_format

from demitasse.errors import suggestion
from demitasse.formats import forks, schema, text_tree
from demitasse.formats.schema import Message
from demitasse.formats.text_tree import Block, Entry

SHOWN = 100  # characters of a line or a name
_MOST_LISTED = 100
_MOST_CAUSES = 1000  # a text with more is of some other kind
_SHORTEST_MISTYPED = 6  # one letter makes another layer of a shorter name, as ReLU of SeLU


def _is_slip(word: str, known: str) -> bool:
    """Whether `word` is `known` but for case, two swapped letters, or one small letter after the first."""
    given, wanted = (name.lower().replace("_", "") for name in (word, known))
    if given == wanted:
        return True
    start = next((at for at, pair in enumerate(zip(word, known)) if pair[0] != pair[1]), None)
    start = min(len(word), len(known)) if start is None else start
    rest, other = word[start:], known[start:]
    if len(rest) > 1 and rest[1] + rest[0] + rest[2:] == other:
        return True
    edits = [(rest[:a] + other[:b]) for a, b in ((1, 1), (1, 0), (0, 1)) if rest[a:] == other[b:]]
    return bool(start and len(known) >= _SHORTEST_MISTYPED and edits and re.fullmatch("[a-z]+", edits[0]))


def _meant(word: str, known: Iterable[str]) -> str:
    """Layers with like names do other things, so only a slip of the fingers gets a suggestion."""
    return next((f" Did you mean {name!r}?" for name in known if _is_slip(word, name)), "")


def about_type(name: str, known: Iterable[str]) -> str:
    fork = forks.of_type(name)
    return f"there is no layer type {name[:SHOWN]!r}." + (
        f" It is from {fork}." if fork else _meant(name, known)
    )


@functools.lru_cache(_MOST_CAUSES)
def about_field(owner: Any, name: str) -> str:
    """`owner` is the descriptor of a message."""
    fields, cause = owner.fields_by_name, f"{owner.name} has no field {name[:SHOWN]!r}."
    if name in ("layer", "layers"):
        return f"{cause} Is a closing brace missing above?"
    if fork := forks.of_field(owner.name, name):
        return f"{cause} It is from {fork}, and what it does there is not supported."
    if owner.name == "LayerParameter" and name in ("blobs_lr", "weight_decay"):
        return f"{cause} It belongs to the older `layers`: write param {{ lr_mult: ... decay_mult: ... }}."
    if name.endswith("_param"):
        stems = [key.removesuffix("_param") for key in fields if key.endswith("_param")]
        close = _meant(name.removesuffix("_param"), stems).replace("'?", "_param'?")
        return cause + (close or " It may come from a fork of Caffe whose layer is not supported.")
    homes = [
        key
        for key, field in fields.items()
        if key.endswith("_param") or key in ("param", "include")
        if field.message_type and name in field.message_type.fields_by_name
    ]
    if homes and owner.name != "SolverParameter":
        return f"{cause} It belongs inside {' or '.join(homes[:4])}{' or the like' * (len(homes) > 4)}."
    return cause + suggestion(name, fields)


def about_value(kind: Any, value: str) -> str:
    """`kind` is the descriptor of an enum."""
    names = list(kind.values_by_name)
    if kind.name != "LayerType":
        advice = suggestion(value.strip("\"'"), names) or f" The values are {', '.join(names)}."
        return f"{value[:SHOWN]} is no value of {kind.name}.{advice}"
    if value[:1] in "\"'":
        return "a type in quotes belongs in `layer`, not in the older `layers`."
    return about_type(value, names)


class _Found(NamedTuple):
    entry: Entry
    cause: str
    holder: Block  # the innermost layer or net
    path: tuple[str, ...]  # from there to the field's message


def _search(block: Block, owner: Any, holder: Block, path: tuple[str, ...]) -> Iterator[_Found]:
    if "unknown_field" in owner.fields_by_name:
        holder, path = block, ()
    for entry in block.entries:
        field = owner.fields_by_name.get(entry.name)
        if not field:
            yield _Found(entry, about_field(owner, entry.name), holder, path)
            continue
        for value in entry.values:
            if isinstance(value, Block):
                if field.message_type:
                    yield from _search(value, field.message_type, holder, (*path, entry.name))
            elif field.enum_type and value not in field.enum_type.values_by_name and not value.isdecimal():
                yield _Found(entry, about_value(field.enum_type, value), holder, path)
                break


def set_aside(text: str, owner: Any, origin: str) -> tuple[str, list[Message]]:
    """Of text without comments: a version in which each unknown field is an `unknown_field`, and those.

    Lines keep their numbers. Raises SyntaxError if the text is malformed.
    """
    tree = text_tree.read(text)
    fields, edits, causes, line, counted = [], [], set(), 1, 0
    for entry, cause, holder, path in _search(tree, owner, tree, ()):
        causes.add(cause)
        if len(causes) > _MOST_CAUSES:
            raise SyntaxError
        line, counted = line + text.count("\n", counted, entry.start), entry.start
        written = text[entry.start : entry.stop]
        whole = "".join(f"{name} {{ " for name in path) + written + " }" * len(path)
        fields.append(schema.UnknownField(place=printable(f"{origin}:{line}"), cause=cause, text=whole))
        note = text_format.MessageToString(fields[-1], as_one_line=True)
        edits.append((entry.start, entry.stop, "\n" * written.count("\n")))
        edits.append((holder.stop, holder.stop, f" unknown_field {{ {note} }} "))
    pieces, done = list[str](), 0
    for start, stop, new in sorted(edits, key=lambda edit: edit[:2]):
        pieces += text[done:start], new
        done = stop
    return "".join([*pieces, text[done:]]), fields


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def listed(findings: Sequence[tuple[str, str]]) -> str:
    """Places and causes as lines of one message. Each cause comes once."""
    places: dict[str, list[str]] = {}
    for place, cause in findings:
        places.setdefault(cause, []).append(place)
    lines = [
        printable(f"{first}{f' and {len(others)} more' * bool(others)}: {cause}")
        for cause, (first, *others) in places.items()
    ]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"and {len(lines) - _MOST_LISTED} more"]
    return "\n  ".join([f"{len(places)} types or fields are unknown:", *lines]) if lines[1:] else lines[0]


def layer_parameters(spec: Message) -> dict[str, Any]:
    """The fields of all of a layer's blocks that end in _param, known or not."""
    known = schema.LayerParameter()
    for field, value in spec.ListFields():
        if field.name.endswith("_param"):
            getattr(known, field.name).CopyFrom(value)
    texts = text_format.MessageToString(known), *(field.text for field in spec.unknown_field)
    values = [value for entry in text_tree.read(" ".join(texts)).entries for value in entry.values]
    return text_tree.as_dict(
        [entry for value in values if isinstance(value, Block) for entry in value.entries]
    )
