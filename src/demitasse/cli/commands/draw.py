"""`draw`: a picture of a net."""

from pathlib import Path

from demitasse.cli.flags import Parser
from demitasse.cli.model_flags import MODEL_PURPOSE, check_output
from demitasse.errors import ModelError
from demitasse.formats import schema
from demitasse.formats.files import atomic_write
from demitasse.net.loading import read_model
from demitasse.reports import drawing
from demitasse.reports.terminal import printable

_PHASES = {"TRAIN": schema.TRAIN, "TEST": schema.TEST, "ALL": None}


def main(arguments: list[str]) -> int:
    parser = Parser(
        "draw",
        "Draw a net. Only its definition is read, so no data or weights are needed.",
        "demitasse draw -model train_test.prototxt -output net.png -phase TEST",
    )
    parser.flag("model", MODEL_PURPOSE, metavar="MODEL", required=True)
    parser.flag("output", "a .svg, .png, .pdf or .dot file (%(default)s)", metavar="FILE", default="net.svg")
    parser.flag("phase", "whose layers (ALL)", choices=_PHASES, type=str.upper, default="ALL")
    parser.flag(
        "rankdir",
        "top to bottom (TB), or another way",
        choices=drawing.DIRECTIONS,
        type=str.upper,
        default="TB",
    )
    flags = parser.parse(arguments)
    check_output(flags.output, flags.model)
    specs = drawing.in_phase(read_model(flags.model).definition, _PHASES[flags.phase])
    if not specs:
        raise ModelError(f"{flags.model}: there are no layers to draw")
    picture = drawing.render(drawing.dot_source(specs, flags.rankdir), Path(flags.output).suffix)
    with atomic_write(flags.output) as file:
        file.write(picture)
    print(f"Wrote {printable(flags.output)} ({len(specs)} layers)")
    return 0
