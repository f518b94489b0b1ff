"""Nets and solvers in protobuf's text format."""

import re
from collections.abc import Iterator
from contextlib import suppress

from google.protobuf import text_format

from demitasse.errors import FileError, ModelError, concerning
from demitasse.formats import files, roles, schema, text_tree, unknown
from demitasse.formats.files import FilePath
from demitasse.formats.schema import Message
from demitasse.formats.upgrade import check_layer_count, upgrade_net, upgrade_solver

__all__ = ["parse", "read_net", "read_solver", "upgrade_net", "upgrade_solver", "write"]

MAX_BYTES = 64 << 20

# Where Caffe's parser and Python's can disagree.
_NOTABLE = re.compile(
    r"""\#.*                                            # a comment
      | "(?:[^"\\\n]|\\.)*+"? | '(?:[^'\\\n]|\\.)*+'?   # a string
      | -(?:\s|\#.*)++[\w.]+                            # a minus sign apart from its number
      | 0(?<![\w.+-]0)[xX]?0*[0-7](?![\w.])             # 01 or 0x1, which Python takes only for integers
    """,
    re.VERBOSE,
)
_ESCAPE = re.compile(
    r"""\\(?:[abfnrtv\\'"] | u[0-9a-fA-F]{4} | U00[01][0-9a-fA-F]{5}
           | ([0-7]{1,3}) | x([0-9a-fA-F]{1,2}) | (.))""",
    re.VERBOSE,
)
_UNDECODED = re.compile("[\udc80-\udcff]")  # bytes that are not UTF-8
_LAYER = re.compile(r"layers?\s*+:?\s*+[{<]")
_UNKNOWN_FIELD = re.compile(r'Message type "(caffe[\w.]+)" has no field named "(\w+)"')
_UNKNOWN_VALUE = re.compile(r'Enum type "(caffe[\w.]+)" has no value (?:named|with number) (.*)\.')


class _Mistake(Exception):
    """Its arguments are a line number and the cause."""


def _tidy_string(match: re.Match[str]) -> str:
    def escape(found: re.Match[str]) -> str:
        octal, hexadecimal, other = found.groups()
        if other not in (None, "?"):
            line = match.string.count("\n", 0, match.start()) + 1
            raise _Mistake(
                line, f"{found[0]} is not an escape. In a path, write / or \\\\ for each backslash."
            )
        if not (octal or hexadecimal):
            return other or found[0]
        byte = int(octal, 8) & 255 if octal else int(hexadecimal, 16)
        return f"\\{byte:03o}" if byte < 128 else chr(0xDC00 + byte)

    if match[0].isascii() and "\\" not in match[0]:
        return match[0]
    text = _ESCAPE.sub(escape, match[0]).encode(errors="surrogateescape").decode(errors="surrogateescape")
    # A byte that is not UTF-8 becomes the text \xe9, as it does in the names in weights files.
    return _UNDECODED.sub(lambda found: f"\\\\x{ord(found[0]) & 255:x}", text)


def _tidy(match: re.Match[str]) -> str:
    """The spelling that Python's parser reads as Caffe's reads the original. Lines keep their numbers."""
    text = match[0]
    match text[0]:
        case "#":
            return ""
        case "0":
            return text[-1]
        case "-":
            return "-" + text.split()[-1] + "\n" * text.count("\n")
    return _tidy_string(match)


def _repeated_resizes(block: text_tree.Block, owner: str = "") -> Iterator[text_tree.Entry]:
    own = [entry for entry in block.entries if (owner, entry.name) == ("transform_param", "resize_param")]
    yield from own if sum(len(entry.values) for entry in own) > 1 else ()
    for entry in block.entries:
        for value in entry.values:
            if isinstance(value, text_tree.Block):
                yield from _repeated_resizes(value, entry.name)


def _with_plural_resizes(text: str) -> str:
    """MobileNet-YOLO repeats a field that SSD's scripts need to be single, so the list has its own name."""
    ends = []
    if text.count("resize_param") > 1:
        with suppress(SyntaxError):  # the parser will say what is wrong
            ends = [entry.start + len(entry.name) for entry in _repeated_resizes(text_tree.read(text))]
    return "s".join(text[start:stop] for start, stop in zip([0, *ends], [*ends, len(text)]))


def _explain(error: text_format.ParseError) -> str:
    cause = re.sub(r"^\d+(:\d+)? : ('.*': )?", "", str(error), flags=re.DOTALL)[:300]
    if found := _UNKNOWN_FIELD.match(cause):
        return unknown.about_field(schema.DESCRIPTOR.pool.FindMessageTypeByName(found[1]), found[2])
    if found := _UNKNOWN_VALUE.match(cause):
        return unknown.about_value(schema.DESCRIPTOR.pool.FindEnumTypeByName(found[1]), found[2])
    if cause.startswith("Expected string"):
        return f'{cause}. Text goes in straight quotes, as in type: "ReLU".'
    return cause.replace('"caffe.', '"')


def _parse_past_unknown(text: str, message: Message, origin: str, keeps_unknown: bool) -> bool:
    """Returns whether that has filled the message. If not, the first mistake is the one to report."""
    try:
        known, fields = unknown.set_aside(text, message.DESCRIPTOR, origin)
    except SyntaxError:
        return False
    if fields and keeps_unknown:
        message.Clear()
        try:
            text_format.Parse(known, message)
        except text_format.ParseError as error:
            raise _Mistake(error.GetLine() or 1, _explain(error)) from None
        if message.layer or message.layers:  # or else it is some other kind of file
            return True
    if len({field.cause for field in fields}) > 1:
        raise FileError(unknown.listed([(field.place, field.cause) for field in fields]))
    return False


def _parse(text: str, message: Message, origin: str, keeps_unknown: bool) -> None:
    tidied = _NOTABLE.sub(_tidy, text)
    with concerning(origin):  # ahead of the slow part; V0 has two for each layer
        check_layer_count(len(_LAYER.findall(tidied)) // 2)
    if undecoded := re.search("[\ud800-\udfff\0]", tidied):
        raise _Mistake(tidied.count("\n", 0, undecoded.start()) + 1, "this is not UTF-8 text.")
    tidied = _with_plural_resizes(tidied)
    try:
        text_format.Parse(tidied, message)
    except text_format.ParseError as error:
        is_unknown = _UNKNOWN_FIELD.search(str(error)) or _UNKNOWN_VALUE.search(str(error))
        if not (is_unknown and _parse_past_unknown(tidied, message, origin, keeps_unknown)):
            raise _Mistake(error.GetLine() or 1, _explain(error)) from None


def parse(text: str, message: Message, origin: str = "<text>", *, keeps_unknown: bool = False) -> Message:
    """Fill a message from text, as Caffe's parser would. Errors name `origin` and the line.

    With `keeps_unknown`, a net and its layers get an `unknown_field` for each field that the schema lacks.
    """
    try:
        _parse(text, message, origin, keeps_unknown)
    except _Mistake as mistake:
        number, cause = mistake.args
        line = "".join(text.split("\n")[number - 1 : number]).strip()[: unknown.SHOWN]
        cause, line = map(unknown.printable, (cause, line))
        raise FileError(f"{origin}:{number}: {cause}\n    {line}".rstrip()) from None
    if not message.IsInitialized():
        raise FileError(f"{origin}: {' and '.join(message.FindInitializationErrors())} must be given")
    return message


def _read(path: FilePath, message: Message, role: str, keeps_unknown: bool = False) -> Message:
    with roles.expecting(path, role):
        # Comments may be in any encoding, as Caffe never decodes them.
        with files.accessing(path), open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            start = file.read(4096)
            text = start if "\0" in start else start + file.read(MAX_BYTES)
        if len(text) > MAX_BYTES:
            raise FileError(f"{path}: it is past the limit of {MAX_BYTES >> 20} MiB for a prototxt")
        if not text:
            raise FileError(f"{path}: it is empty")
        if "\0" in start:
            raise FileError(f"{path}: it is a binary file, but a prototxt is text")
        return parse(text, message, str(path), keeps_unknown=keeps_unknown)


def _check_inputs(net: Message) -> None:
    """OpenCV takes an input's shape from the data, so some files give none."""
    if net.input_shape or net.input_dim:
        return
    unmade = set(net.input)
    for layer in [*net.layer, *net.layers]:
        for name in sorted(unmade.intersection(layer.bottom)):
            raise ModelError(
                f"the input {name!r} has no shape. Add one after it, such as "
                "input_shape { dim: 1 dim: 3 dim: 224 dim: 224 }"
            )
        unmade.difference_update(layer.top)


def read_net(path: FilePath, *, keeps_unknown: bool = False) -> Message:
    """A NetParameter in today's form. See `parse` for `keeps_unknown`."""
    net = _read(path, schema.NetParameter(), roles.NET, keeps_unknown)
    with concerning(str(path)):
        _check_inputs(net)
        return upgrade_net(net)


def read_solver(path: FilePath) -> Message:
    """A SolverParameter in today's form."""
    solver = _read(path, schema.SolverParameter(), roles.SOLVER)
    with concerning(str(path)):
        return upgrade_solver(solver)


def write(path: FilePath, message: Message) -> None:
    with files.atomic_write(path) as file:
        file.write(text_format.MessageToString(message, as_utf8=True).encode())
