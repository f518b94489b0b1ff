"""A picture of a net, laid out by Graphviz. A layer that works in place joins the box of its blob's maker."""

import html
from collections.abc import Callable, Sequence

from demitasse.errors import MissingExtraError, ModelError
from demitasse.formats import schema
from demitasse.formats.schema import Message
from demitasse.reports.geometry import in_words
from demitasse.reports.terminal import printable

DIRECTIONS = ("TB", "LR", "BT", "RL")
FORMATS = ("svg", "png", "pdf", "jpg", "jpeg", "gif", "ps", "eps", "dot", "gv", "raw")

_COLORS = {
    ("Input", "Data"): "#d3f9d8",
    ("Convolution", "Deconvolution", "Depthwise", "InnerProduct", "LSTM", "RNN", "Embed"): "#d0ebff",
    ("Pooling", "SPP"): "#fff3bf",
    ("Loss", "Accuracy", "Softmax", "Output"): "#ffe3e3",
}
_LONGEST_NAME = 80

Remark = Callable[[Message], str]  # one more line for a layer


def _text(text: str) -> str:
    """For an HTML-like label, in which Graphviz also reads backslashes."""
    shown = printable(text[:_LONGEST_NAME] + "…" * (len(text) > _LONGEST_NAME))
    return html.escape(shown).replace("\\", "\\\\") or " "


def _phases(spec: Message) -> set[str]:
    named = {schema.enum_name(rule, "phase") for rule in spec.include if rule.HasField("phase")}
    barred = {
        schema.enum_name(rule, "phase")
        for rule in spec.exclude
        if [field.name for field, _ in rule.ListFields()] == ["phase"]
    }
    is_limited = named and all(rule.HasField("phase") for rule in spec.include)
    return (named if is_limited else {"TRAIN", "TEST"}) - barred


def in_phase(definition: Message, phase: int | None) -> list[Message]:
    """The layers that can run in this phase, at some level and stage. With None, all of them."""
    name = "TEST" if phase == schema.TEST else "TRAIN"
    return [spec for spec in definition.layer if phase is None or name in _phases(spec)]


def _row(spec: Message, remark: Remark | None, *, follows: bool) -> str:
    color = next((color for ends, color in _COLORS.items() if spec.type.endswith(ends)), "#f1f3f5")
    kind = spec.type + "".join(f" ({phase})" for phase in _phases(spec) if len(_phases(spec)) == 1)
    lines = [f"{_text(spec.name)}: {_text(kind)}"] if follows else [_text(kind), _text(in_words(spec))]
    lines += [_text(remark(spec))] if remark else []
    small = "<br/>".join(f'<font point-size="9">{line}</font>' for line in lines if line.strip())
    return (
        f'<tr><td bgcolor="{color}">{"" if follows else f"<b>{_text(spec.name)}</b><br/>"}{small}</td></tr>'
    )


def dot_source(
    specs: Sequence[Message], direction: str = "TB", *, label_edges: bool = True, remark: Remark | None = None
) -> str:
    """The graph in Graphviz's language. Nodes are numbered, so a name is never anything but a label."""
    if direction not in DIRECTIONS:
        raise ModelError(f"the direction is one of {', '.join(DIRECTIONS)}, not {direction!r}")
    boxes: list[list[Message]] = []
    makers: dict[str, dict[str, int]] = {}  # for each blob, the box that last wrote it in each phase
    read: set[tuple[int, str]] = set()
    edges = []
    for spec in specs:
        phases = sorted(_phases(spec))
        sources = dict.fromkeys(
            (makers[name][phase], name)
            for name in spec.bottom
            for phase in phases
            if phase in makers.get(name, ())
        )
        if len(sources) == len(spec.top) == 1 and spec.top == spec.bottom and read.isdisjoint(sources):
            boxes[next(iter(sources))[0]].append(spec)
            continue
        read.update(sources)
        for box, name in sources:
            is_named = label_edges and name != boxes[box][0].name
            edges.append(f"  {box} -> {len(boxes)}" + f" [label=< {_text(name)}>]" * is_named)
        for name in spec.top:
            makers.setdefault(name, {}).update(dict.fromkeys(phases, len(boxes)))
        boxes.append([spec])
    opening = '<table border="0" cellborder="1" cellspacing="0" cellpadding="4" color="#868e96">'
    tables = ["".join(_row(spec, remark, follows=spec is not box[0]) for spec in box) for box in boxes]
    nodes = [f"  {number} [label=<{opening}{rows}</table>>]" for number, rows in enumerate(tables)]
    head = [
        f"  graph [rankdir={direction}, ranksep=0.3, nodesep=0.25, pad=0.15]",
        '  node [shape=plain, fontname="Helvetica", fontsize=11]',
        '  edge [color="#495057", arrowsize=0.6, fontname="Helvetica", fontsize=9]',
    ]
    return "\n".join(["digraph net {", *head, *nodes, *edges, "}\n"])


def render(source: str, suffix: str) -> bytes:
    """The file for a name that ends in `suffix`."""
    suffix = suffix.lower().lstrip(".")
    if suffix not in FORMATS:
        raise ModelError(f"a net cannot be drawn as {suffix!r}: use one of {', '.join(FORMATS)}")
    if suffix in ("dot", "gv", "raw"):
        return source.encode()
    try:
        import pygraphviz
    except ImportError as error:
        raise MissingExtraError(
            f"Graphviz cannot be loaded ({error}). It needs system libraries that slim containers lack. "
            "On Debian or Ubuntu: apt-get install libglib2.0-0 libxrender1 libxext6 libexpat1. "
            "A .dot file can be written without them."
        ) from error
    return bytes(pygraphviz.AGraph(string=source).draw(format=suffix, prog="dot"))
