"""`time`: how long a net's passes take, as a whole and layer by layer."""

from functools import partial

import numpy as np

from demitasse.cli import caffe_flags
from demitasse.cli.flags import Parser, positive
from demitasse.cli.model_flags import MODEL_PURPOSE
from demitasse.formats import schema
from demitasse.log import log
from demitasse.net.loading import load_net
from demitasse.net.net import Net
from demitasse.net.program import Program
from demitasse.runtime.tuning import Options


def _milliseconds(net: Net, programs: list[Program]) -> list[float]:
    return [1000 * net.device.time(partial(program.run, net.device)) for program in programs]


def _time_layers(net: Net, iterations: int) -> None:
    """Each layer runs by itself here, so nothing fuses across layers."""
    places = range(len(net.nodes))
    programs = [net.program("forward", place, place + 1) for place in places]
    programs += [net.program("backward", place, place + 1) for place in reversed(places)]
    for _ in range(2):  # the second run meets the layouts that the first one left
        _milliseconds(net, programs)
    means = np.mean([_milliseconds(net, programs) for _ in range(iterations)], axis=0)
    log.info("Average time per layer: ")
    for place, node in enumerate(net.nodes):
        log.info(f"{node.name:>10}\tforward: {means[place]:g} ms.")
        log.info(f"{node.name:>10}\tbackward: {means[-1 - place]:g} ms.")


def _benchmark(net: Net, iterations: int) -> None:
    log.info("Performing Forward")
    net.forward()
    log.info(f"Initial loss: {net.loss():g}")
    log.info("Performing Backward")
    net.backward()
    if not any(node.needs_backward for node in net.nodes):
        log.info("No loss depends on a parameter, so backward does nothing. force_backward: true times it.")
    passes = [net.program("forward"), net.program("backward")]
    _milliseconds(net, passes)
    log.info("*** Benchmark begins ***")
    log.info(f"Testing for {iterations} iterations.")
    totals = np.zeros(2)
    for iteration in range(iterations):
        times = _milliseconds(net, passes)
        totals += times
        log.info(f"Iteration: {iteration + 1} forward-backward time: {sum(times):g} ms.")
    _time_layers(net, iterations)
    log.info(f"Average Forward pass: {totals[0] / iterations:g} ms.")
    log.info(f"Average Backward pass: {totals[1] / iterations:g} ms.")
    log.info(f"Average Forward-Backward: {totals.sum() / iterations:g} ms.")
    log.info(f"Total Time: {totals.sum():g} ms.")
    log.info("*** Benchmark ends ***")


def main(arguments: list[str]) -> int:
    parser = Parser(
        "time",
        "Time a model's forward and backward passes, and each layer's.\n"
        "A whole pass fuses layers, so it takes less than their sum.",
        "demitasse time -model train_test.prototxt -iterations 20",
    )
    parser.flag("model", MODEL_PURPOSE, metavar="MODEL", required=True)
    parser.flag("iterations", "how many passes (default 50)", metavar="N", type=positive, default=50)
    parser.flag("phase", "the net's phase (default TRAIN)", choices=("TRAIN", "TEST"), type=str.upper)
    parser.device_flags()
    caffe_flags.add(parser)
    flags = parser.parse(arguments)
    with caffe_flags.logging_as_asked(flags):
        net = load_net(
            flags.model,
            schema.TEST if flags.phase == "TEST" else schema.TRAIN,
            level=flags.level or 0,
            stages=flags.stage or (),
            weights=flags.weights,
            device=caffe_flags.first_device(flags),
            options=Options(tune="now", precision=flags.precision),
        )
        _benchmark(net, flags.iterations)
    return 0
