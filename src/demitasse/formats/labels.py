"""Files of class names, in the forms that come with models. A reading must fit the net, or is refused."""

import ast
import json
import re
from collections.abc import Sequence
from typing import Any

from demitasse.errors import FileError, concerning
from demitasse.formats import files, prototxt, schema, tables
from demitasse.formats.files import FilePath
from demitasse.formats.schema import Message
from demitasse.log import log

Names = dict[int, str]

_NUMBER = r"(?P<quote>[\"']?)(?P<number>[0-9]{1,9})(?:\.0)?(?P=quote)"
_NUMBERED = (
    re.compile(rf"{_NUMBER}(?P<gap>\s*[:,;|=\t]\s*|[.)]\s+|\s+)(?P<name>\S.*)"),
    re.compile(rf"(?P<name>.*?\S)(?P<gap>\s*[:,;|=\t]\s*|\s+){_NUMBER},?"),
)
_LITERAL = re.compile(r"""\s*(?:\w+\s*=\s*)?((?:\{\s*(?:["'}]|\d+\s*:)|[\[(]\s*["'\[({\]]).*)""", re.DOTALL)
_WORDNET_ID = re.compile(r"^n\d{8}[\s,:]+")
_BACKGROUND = re.compile(r"(?i)[\W_]*(background|bg|none(_of_the_above)?|unlabell?ed|)[\W_]*")
_FILLER = re.compile(r"```\w*|,,+|;;+")  # a code fence, or a row of empty cells
_ADVICE = "Give each class a line, with its number in front, counting from 0: `0 cat`"


def _text(lines: dict[int, str]) -> str:
    """The lines at their numbers again, for a parser that reports them."""
    return "\n".join(lines.get(number, "") for number in range(1, max(lines, default=0) + 1))


def read_label_map(path: FilePath) -> Sequence[Message]:
    """The items of SSD's labelmap.prototxt."""
    return list(prototxt.parse(_text(dict(files.read_lines(path))), schema.LabelMap(), str(path)).item)


def _in_order(names: Sequence[str], classes: int, background: int | None) -> Names:
    """Names that have only their places to say which class they are."""
    if len(names) == classes:
        return dict(enumerate(names))
    if background is not None and len(names) == classes - 1 and not _BACKGROUND.fullmatch(names[0]):
        return dict(zip((number for number in range(classes) if number != background), names))
    raise FileError(f"it has {len(names)} names, but the net has {classes} classes. {_ADVICE}")


def _by_number(pairs: Sequence[tuple[int, str]], classes: int, background: int | None) -> Names:
    names: Names = {}
    for number, name in pairs:
        if names.setdefault(number, name) != name:
            raise FileError(f"class {number} is both {names[number]!r} and {name!r}")
    first, last = min(names), max(names)
    if (first, last, len(names)) == (1, classes, classes):
        return {number - 1: name for number, name in names.items()}
    if first < 0 or last >= classes:
        raise FileError(f"it numbers classes from {first} to {last}, but the net has 0 to {classes - 1}")
    if background == 0:
        if first == 0 and last < classes - 1 and not _BACKGROUND.fullmatch(names[0]):
            raise FileError(
                f"it calls class 0 {names[0]!r}, but that is the net's background. "
                f"Number the others from 1 to {classes - 1}"
            )
    elif first:
        raise FileError(
            f"it names {len(names)} of the net's {classes} classes, and may count from 0 or 1. {_ADVICE}"
        )
    return names


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        pass
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise FileError(f"it is neither JSON nor a Python list or dictionary: {error}") from None


def _name_in(value: Any) -> str:
    match value:
        case str() | int():
            return str(value)
        case [str(identifier), str(name)] if _WORDNET_ID.match(f"{identifier} "):
            return name
    raise FileError(f"{str(value)[:100]} is not a name. Give a list of names, or names by number")


def _from_literal(text: str, classes: int, background: int | None) -> Names:
    value = _parsed(text)
    if not value or not isinstance(value, dict | list | tuple):
        raise FileError("it holds no list of names, and no names by number")
    if not isinstance(value, dict):
        return _in_order(list(map(_name_in, value)), classes, background)
    if all(isinstance(key, str) and isinstance(number, int) for key, number in value.items()):
        return _by_number([(number, name) for name, number in value.items()], classes, background)
    for key in value:
        if not re.fullmatch("[0-9]{1,9}", str(key)):
            raise FileError(f"{str(key)[:100]!r} is not the number of a class")
    return _by_number([(int(key), _name_in(name)) for key, name in value.items()], classes, background)


def _are_consecutive(numbers: Sequence[int]) -> bool:
    """Whether they are all the numbers from 0 or 1 up, in any order."""
    return min(numbers) <= 1 and sorted(numbers) == list(range(min(numbers), min(numbers) + len(numbers)))


def _numbered(lines: Sequence[str], classes: int) -> list[tuple[int, str]] | None:
    """The lines' numbers and names, unless the numbers are part of the names, as in `grade 1`."""
    for pattern in _NUMBERED:
        found = [match for match in map(pattern.fullmatch, lines) if match]
        if not found or len(found) < len(lines):
            continue
        numbers = [int(match["number"]) for match in found]
        names = [tables.unquoted(match["name"].rstrip(",;")) for match in found]
        if all(match["gap"] == " " for match in found):
            counts = len(set(numbers)) == len(numbers) and min(numbers) <= 1
            if not counts or len(set(names)) < 0.9 * len(names):  # ImageNet has a few names twice
                continue
            if len(lines) == classes and not _are_consecutive(numbers):
                continue
            if len(lines) == classes and min(numbers) and numbers != sorted(numbers):
                raise FileError(f"the number in {lines[0]!r} may be a class, or part of a name. {_ADVICE}")
        elif len(lines) == classes and min(numbers) > 1:
            continue
        return list(zip(numbers, names))
    return None


def _under_heading(rows: Sequence[str], classes: int, background: int | None) -> Names | None:
    """A table of numbers and names, below lines that are no part of it."""
    start = max(len(rows) - classes, 1)
    pairs = _numbered(rows[start:], classes) if len(rows) > start + 1 else None
    if not pairs or not _are_consecutive([number for number, _ in pairs]):
        return None
    heading = rows[start - 1]
    if _numbered([heading], classes) or (len(pairs) < classes and (background, min(pairs)[0]) != (0, 1)):
        raise FileError(f"{heading!r} may be a heading, or a class. {_ADVICE}")
    if len(re.split("[,;\t]", heading.strip(",;"))) > 2:
        raise FileError(f"it has the columns {heading!r}. Keep only the number and the name")
    return _by_number(pairs, classes, background)


def _from_lines(lines: dict[int, str], classes: int, background: int | None) -> Names:
    rows = list(lines.values())
    filled = [row for row in rows if row not in (",", ";")]  # in a table these are empty, but elsewhere names
    if pairs := _numbered(filled, classes):
        return _by_number(pairs, classes, background)
    if table := _under_heading(filled, classes, background):
        return table
    names = list(map(tables.unquoted, rows))
    if len(rows) < classes == max(lines):  # a blank line stands for a class with no name
        placed = {number - 1: name for number, name in zip(lines, names)}
        if background is not None and len(rows) == classes - 1 and background in placed:
            raise FileError(f"its blank line may stand for a class, or for nothing. {_ADVICE}")
        return placed
    return _in_order(names, classes, background)


def read_labels(path: FilePath, classes: int, background: int | None = None) -> Names:
    """Names for a net's `classes`, of which a detector's `background` needs none.

    The file has one on each line, numbered or not, or is SSD's label map, JSON or a Python literal.
    """
    lines = {number: line for number, line in files.read_lines(path) if not _FILLER.fullmatch(line)}
    if not lines:
        raise FileError(f"{path}: it holds no labels")
    if undecoded := [number for number, line in lines.items() if re.search("[\ud800-\udfff]", line)]:
        raise FileError(f"{path}:{undecoded[0]}: this is not UTF-8 text")
    text = _text(lines)
    items = read_label_map(path) if re.search(r"^item\s*:?\s*\{", text, re.MULTILINE) else []
    with concerning(str(path)):
        if items:
            pairs = [(item.label, item.display_name or item.name) for item in items]
            names = _by_number(pairs, classes, background)
        elif literal := _LITERAL.match(text):
            names = _from_literal(literal[1], classes, background)
        else:
            names = _from_lines(lines, classes, background)
    if len(names.keys() - {background}) < classes - (background is not None):
        log.warning(f"{path} names {len(names)} of the net's {classes} classes.")
    return {number: _WORDNET_ID.sub("", name) for number, name in names.items()}
