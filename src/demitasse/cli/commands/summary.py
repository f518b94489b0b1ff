"""`summary`: a net's layers and what they cost."""

import numpy as np

from demitasse.cli.flags import Parser, chosen_device
from demitasse.cli.model_flags import add_model_flags, load_model, read_model
from demitasse.devices import selection
from demitasse.formats import schema
from demitasse.net.net import Net
from demitasse.net.node import Node
from demitasse.ops import describe
from demitasse.reports import costs
from demitasse.reports.costs import with_prefix
from demitasse.reports.terminal import printable, table
from demitasse.runtime.tuning import Options


def _row(net: Net, node: Node) -> list[str]:
    parameters = sum(item.blob.count for item in net.parameters if item.node is node)
    operations = costs.operations(node)
    own = [] if node.layer.shares_values else [top for top in node.tops if top not in node.bottoms]
    return [
        node.name,
        node.layer.type,
        ", ".join(describe(top.shape) for top in node.tops),
        f"{parameters:,}" if parameters else "",
        with_prefix(operations) if operations else "",
        with_prefix(costs.stored_bytes(own), "B") if own else "",
    ]


def _totals(net: Net) -> list[list[str]]:
    parameters = [item.blob for item in net.parameters]
    count, size = sum(blob.count for blob in parameters), costs.stored_bytes(parameters)
    return [
        ["Parameters", f"{count:,} ({with_prefix(size, 'B')})"],
        ["Forward pass", with_prefix(sum(map(costs.operations, net.nodes)), "FLOP")],
        ["Blobs", with_prefix(costs.stored_bytes(list(net.blobs.values())), "B")],
    ]


def _add_times(net: Net, rows: dict[int, list[str]]) -> list[list[str]]:
    """Lengthen the rows, and return more totals."""
    for name in net.inputs:
        net.blobs[name].values.write(np.random.default_rng(0).random(net.blobs[name].count, np.float32))
    (whole,) = costs.median_seconds(net.device, [net.forward])
    ceiling = costs.measure_ceiling(net.device)
    timings = costs.time_layers(net, ceiling)
    for index, row in rows.items():
        kernels, seconds, share = timings.get(index, ([], 0, None))
        row += [", ".join(kernels), f"{1e3 * seconds:.3f}" * bool(kernels), f"{share:.0%}" if share else ""]
    limits = f"{with_prefix(ceiling.operations, 'FLOP/s')}, {with_prefix(ceiling.bytes, 'B/s')}"
    return [
        ["Time", f"{1e3 * whole:.3f} ms as one pass, on {net.device.name} ({net.device.description})"],
        ["Ceiling", f"{limits}. Winograd's method and the caches can take a layer past 100%."],
    ]


def main(arguments: list[str]) -> int:
    parser = Parser(
        "summary",
        "List a net's layers with their shapes, parameters, arithmetic and memory.",
        "demitasse summary -model deploy.prototxt -shape 1x3x224x224 -time",
    )
    add_model_flags(parser, weights="only -time is affected")
    parser.flag("phase", "the net's phase (TEST)", choices=("TRAIN", "TEST"), type=str.upper)
    parser.switch("time", "also tune and time each layer's forward pass, with those that follow it in place")
    parser.device_flags()
    flags = parser.parse(arguments)
    stored = read_model(flags, schema.TRAIN if flags.phase == "TRAIN" else schema.TEST)
    net = load_model(flags, stored, chosen_device(flags) or selection.named("cpu"), Options("now"))
    declared = {spec.name for spec in stored.definition.layer}  # which leaves out the automatic splits
    rows = {index: _row(net, node) for index, node in enumerate(net.nodes) if node.name in declared}
    header, totals = ["Layer", "Type", "Output", "Parameters", "FLOP", "Memory"], _totals(net)
    if flags.time:
        header += ["Kernel", "ms", "Of ceiling"]
        totals += _add_times(net, rows)
    print(printable(f"{net.name or flags.model}: {len(rows)} layers"), end="\n\n")
    print(*table([header, *rows.values()], right=[3, 4, 5, 7, 8]), "", *table(totals), sep="\n")
    return 0
