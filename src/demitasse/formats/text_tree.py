"""Protobuf's text format, read without a schema."""

import re
from typing import Any, NamedTuple

from google.protobuf import text_encoding

_TOKEN = re.compile(r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|[\w.+-]+|\S""")
_CLOSING = {"{": "}", "<": ">"}
_DEEPEST = 32


class Entry(NamedTuple):
    """A field as it is written. The places are those of characters."""

    name: str
    values: list["str | Block"]  # several if they are in square brackets
    start: int
    stop: int


class Block(NamedTuple):
    entries: list[Entry]
    stop: int  # the place of its closing brace


class _Reader:
    def __init__(self, text: str) -> None:
        self._tokens, self._length = _TOKEN.finditer(text), len(text)
        self.token, self.start, self._end = "", 0, 0
        self.take()

    def take(self) -> str:
        taken, self.stop = self.token, self._end
        match = next(self._tokens, None)
        self.token = match[0] if match else ""
        self.start, self._end = match.span() if match else (self._length, self._length)
        return taken

    def skip(self, *marks: str) -> bool:
        return self.token in marks and bool(self.take())

    def value(self, depth: int) -> str | Block:
        token = self.take()
        if token in _CLOSING and depth < _DEEPEST:
            return self.block(_CLOSING[token], depth + 1)
        if not re.match(r"""[\w.+-]|["'].""", token):
            raise SyntaxError
        while token[0] in "\"'" and len(self.token) > 1 and self.token[0] in "\"'":
            token = token[:-1] + self.take()[1:-1] + token[0]
        return token

    def block(self, closing: str, depth: int) -> Block:
        entries = []
        while self.token != closing:
            start, name = self.start, self.take()
            if not name.isidentifier() or not (self.skip(":") or self.token in ("{", "<", "[")):
                raise SyntaxError
            if self.skip("["):
                values = []
                while not self.skip("]"):
                    values.append(self.value(depth))
                    self.skip(",")
            else:
                values = [self.value(depth)]
            self.skip(",", ";")
            entries.append(Entry(name, values, start, self.stop))
        block = Block(entries, self.start)
        self.take()
        return block


def read(text: str) -> Block:
    """Of text without comments. Raises SyntaxError if it is malformed."""
    return _Reader(text).block("", 0)


def _plain(value: str | Block) -> Any:
    if isinstance(value, Block):
        return as_dict(value.entries)
    if value[0] in "\"'":
        return text_encoding.CUnescape(value[1:-1]).decode(errors="backslashreplace")
    if re.fullmatch(r"[+-]?\d{1,19}", value):
        return int(value)
    try:
        return float(re.sub(r"(?<=[\d.])[fF]$", "", value))
    except ValueError:
        return {"true": True, "True": True, "false": False, "False": False}.get(value, value)


def as_dict(entries: list[Entry]) -> dict[str, Any]:
    """Numbers, truth values, strings and dictionaries. A field that is given several times is a list."""
    fields: dict[str, list[Any]] = {}
    for entry in entries:
        fields.setdefault(entry.name, []).extend(map(_plain, entry.values))
    return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}
