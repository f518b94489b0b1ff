"""`upgrade_net_proto_text`: an old net definition in today's form."""

from demitasse.cli.flags import Parser
from demitasse.formats import prototxt
from demitasse.log import log
from demitasse.net import alignment


def main(arguments: list[str]) -> int:
    parser = Parser(
        "upgrade_net_proto_text",
        "Rewrite a net definition in today's form. Comments are not kept.",
        "upgrade_net_proto_text old_net.prototxt net.prototxt",
    )
    parser.add_argument("input")
    parser.add_argument("output")
    parser.switch("align_crops", "give each Crop without offsets those at which its bottoms line up")
    flags = parser.parse(arguments)
    definition = prototxt.read_net(flags.input)
    if flags.align_crops:
        log.info("%d Crop layer(s) got offsets", alignment.align(definition))
    prototxt.write(flags.output, definition)
    log.info("Wrote the upgraded net to %s", flags.output)
    return 0
