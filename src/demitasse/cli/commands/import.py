"""`demitasse import`"""

from demitasse.cli import picture_flags
from demitasse.cli.flags import Parser
from demitasse.cli.model_flags import add_model_flags, load_model, read_model
from demitasse.formats import model_folder
from demitasse.formats.weights import SavedLayer
from demitasse.ops import describe
from demitasse.reports.terminal import printable


def _parser() -> Parser:
    parser = Parser(
        "import",
        "Make a model folder of an ONNX file, or of a prototxt and its weights.\n"
        "Say how pictures are prepared and what the classes are called, and the folder will remember it.",
        "demitasse import -model net.onnx -output net/ -channels RGB -scale 1/255",
    )
    add_model_flags(parser)
    parser.flag("output", "the new folder", metavar="DIR", required=True)
    picture_flags.add(parser)
    return parser


def main(arguments: list[str]) -> int:
    flags = _parser().parse(arguments)
    stored = read_model(flags)
    net = load_model(flags, stored, keep=[], trained=True)
    metadata = picture_flags.metadata(flags, stored, net)
    layers = [
        SavedLayer(node.layer.spec, [blob.values.read().reshape(blob.shape) for blob in node.layer.blobs])
        for node in net.nodes
        if node.layer.blobs
    ]
    model_folder.write(flags.output, stored.definition, layers, metadata)
    count = sum(values.size for layer in layers for values in layer.blobs)
    print(f"Wrote {printable(flags.output)} ({len(stored.definition.layer)} layers, {count:,} parameters)")
    for role, names in (("input", net.inputs), ("output", net.outputs)):
        for name in names:
            print(printable(f"  {role:7}{name}: {describe(net.blobs[name].shape)}"))
    if not metadata.preparation:
        print("It does not say how pictures are prepared. -mean, -scale, -channels and -resize record that.")
    return 0
