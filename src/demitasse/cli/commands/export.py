"""`demitasse export`"""

from collections.abc import Iterable
from typing import Any

from demitasse.cli import picture_flags
from demitasse.cli.flags import Parser
from demitasse.cli.model_flags import add_model_flags, check_output, load_model, read_model
from demitasse.errors import DataError, MissingExtraError, concerning
from demitasse.formats.files import atomic_write
from demitasse.ops import describe
from demitasse.reports.terminal import printable


def _parser() -> Parser:
    parser = Parser(
        "export",
        "Write a model as ONNX, and compare the result under ONNX Runtime.\n"
        "The classes' names and the preparation of pictures, where known, go into the file's metadata.",
        "demitasse export -model run/ -output net.onnx",
    )
    add_model_flags(parser, weights="needed if the net has any")
    parser.flag("output", "the file to write", metavar="FILE.onnx", required=True)
    picture_flags.add(parser)
    parser.switch("fixed", "keep the input shapes as they are, with no free batch size, height or width")
    parser.switch("unchecked", "skip the comparison")
    return parser


def _print_ends(role: str, ends: Iterable[Any]) -> None:
    for end in ends:
        # A size that follows from the inputs' has a made-up name, which would tell the reader nothing.
        sizes = tuple(
            "?" if size.dim_param == f"{end.name}_{axis}" else size.dim_param or size.dim_value
            for axis, size in enumerate(end.type.tensor_type.shape.dim)
        )
        print(printable(f"  {role:7}{end.name}: {describe(sizes)}"))


def main(arguments: list[str]) -> int:
    flags = _parser().parse(arguments)
    from demitasse.export import comparison, model  # after the flags, since --help needs no extra

    check_output(flags.output, flags.model, flags.weights)
    stored = read_model(flags)
    with concerning(flags.model):
        model.check_types(stored.definition)
    net = load_model(flags, stored, trained=True)
    metadata = picture_flags.metadata(flags, stored, net)
    with concerning(flags.model):
        exported = model.export(net, metadata, fixed=flags.fixed)
    contents = exported.model.SerializeToString()
    with atomic_write(flags.output) as file:
        file.write(contents)
    print(f"Wrote {printable(flags.output)} ({len(contents) / 1e6:.3g} MB, opset {model.OPSET})")
    _print_ends("input", exported.model.graph.input)
    _print_ends("output", exported.model.graph.output)
    if properties := [key for key, value in metadata._asdict().items() if value]:
        print(f"  with the {' and the '.join(properties)} as metadata")
    if flags.unchecked:
        return 0
    try:
        session = comparison.open_session(contents)
    except MissingExtraError:
        print("It was not compared, because ONNX Runtime is not installed.")
        return 0
    agrees = True
    for shapes, results in comparison.compare(exported, session):
        print(f"Under ONNX Runtime, on random inputs of {', '.join(map(describe, shapes)) or 'nothing'}:")
        for result in results:
            print(
                printable(f"  {'agrees' if result.agrees else 'DIFFERS':8}{result.output}: {result.verdict}")
            )
            agrees &= result.agrees
    if not agrees:
        raise DataError(f"{flags.output} does not give the net's answers, so do not rely on it")
    return 0
