"""Nets and solvers in protobuf's text format."""

import re

from google.protobuf import text_format

from demitasse.errors import FileError, ModelError, concerning, suggestion
from demitasse.formats import files, roles, schema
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
_SHOWN = 100  # characters of the line at fault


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


def _unknown_field(owner: str, name: str) -> str:
    fields = schema.DESCRIPTOR.pool.FindMessageTypeByName(f"caffe.{owner}").fields_by_name
    cause = f"{owner} has no field {name!r}."
    if name in ("layer", "layers"):
        return f"{cause} Is a closing brace missing above?"
    if owner == "LayerParameter" and name in ("blobs_lr", "weight_decay"):
        return f"{cause} It belongs to the older `layers`: write param {{ lr_mult: ... decay_mult: ... }}."
    if name.endswith("_param"):  # the ending alone would make any two names look alike
        stems = [key.removesuffix("_param") for key in fields if key.endswith("_param")]
        close = suggestion(name.removesuffix("_param"), stems).replace("'?", "_param'?")
        return cause + (close or " It may come from a fork of Caffe whose layer is not supported.")
    homes = [
        key
        for key, field in fields.items()
        if field.message_type and name in field.message_type.fields_by_name
    ]
    if homes and owner != "SolverParameter":
        return f"{cause} It belongs inside {' or '.join(homes[:4])}{' or the like' * (len(homes) > 4)}."
    return cause + suggestion(name, fields)


def _explain(error: text_format.ParseError) -> str:
    cause = re.sub(r"^\d+(:\d+)? : ('.*': )?", "", str(error), flags=re.DOTALL)[:300]
    if found := re.match(r'Message type "caffe\.([\w.]+)" has no field named "(\w+)"', cause):
        return _unknown_field(found[1], found[2])
    if found := re.match(r'Enum type "(caffe[\w.]+)" has no value (?:named|with number) (.*)\.', cause):
        kind, value = schema.DESCRIPTOR.pool.FindEnumTypeByName(found[1]), found[2]
        if kind.name == "LayerType" and value[:1] in "\"'":
            return "a type in quotes belongs in `layer`, not in the older `layers`."
        names = list(kind.values_by_name)
        advice = suggestion(value.strip("\"'"), names) or f" The values are {', '.join(names)}."
        return f"{value} is no value of {kind.name}.{advice}"
    if cause.startswith("Expected string"):
        return f'{cause}. Text goes in straight quotes, as in type: "ReLU".'
    return cause.replace('"caffe.', '"')


def _parse(text: str, message: Message) -> None:
    tidied = _NOTABLE.sub(_tidy, text)
    check_layer_count(len(_LAYER.findall(tidied)) // 2)  # ahead of the slow part; V0 has two for each layer
    if undecoded := re.search("[\ud800-\udfff\0]", tidied):
        raise _Mistake(tidied.count("\n", 0, undecoded.start()) + 1, "this is not UTF-8 text.")
    try:
        text_format.Parse(tidied, message)
    except text_format.ParseError as error:
        raise _Mistake(error.GetLine() or 1, _explain(error)) from None


def parse(text: str, message: Message, origin: str = "<text>") -> Message:
    """Fill a message from text, as Caffe's parser would. Errors name `origin` and the line.

    No message of the schema contains itself, so nesting is refused as soon as it is deeper than the schema.
    """
    try:
        with concerning(origin):
            _parse(text, message)
    except _Mistake as mistake:
        number, cause = mistake.args
        line = "".join(text.split("\n")[number - 1 : number]).strip()[:_SHOWN]
        cause, line = ("".join(c if c.isprintable() else " " for c in part) for part in (cause, line))
        raise FileError(f"{origin}:{number}: {cause}\n    {line}".rstrip()) from None
    if not message.IsInitialized():
        raise FileError(f"{origin}: {' and '.join(message.FindInitializationErrors())} must be given")
    return message


def _read(path: FilePath, message: Message, role: str) -> Message:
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
        return parse(text, message, str(path))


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


def read_net(path: FilePath) -> Message:
    """A NetParameter in today's form."""
    net = _read(path, schema.NetParameter(), roles.NET)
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
