"""`test`: the mean of each of a trained net's outputs."""

import numpy as np

from demitasse.cli import caffe_flags
from demitasse.cli.flags import Parser, positive
from demitasse.cli.model_flags import MODEL_PURPOSE, require_weights
from demitasse.formats import schema
from demitasse.layers.forks.detection_evaluate import AP_VERSIONS
from demitasse.log import log
from demitasse.net.loading import load_net, read_model
from demitasse.net.net import Net
from demitasse.runtime.tuning import Options
from demitasse.solvers.parallel.communicator import Communicator
from demitasse.solvers.reporting import output_lines
from demitasse.solvers.scoring import Detections, outputs_of, warn_of_resizing


def _score(net: Net, batches: int, ap_version: str) -> None:
    log.info(f"Running for {batches} iterations.")
    loss, totals = 0.0, {}
    detections = Detections(net, schema.SolverParameter(ap_version=ap_version, show_per_class_result=True))
    for batch in range(batches):
        net.forward()
        loss += net.loss()
        detections.add()
        outputs = {name: values for name, values in outputs_of(net).items() if name not in detections.names}
        for line in output_lines(net, outputs, weighted=False):
            log.info(f"Batch {batch}, {line}")
        if not batch:
            totals = {name: np.zeros(len(values)) for name, values in outputs.items()}
        for name in list(totals):
            if len(outputs[name]) == len(totals[name]):
                with np.errstate(invalid="ignore"):
                    totals[name] += outputs[name]
            else:
                warn_of_resizing(name)
                del totals[name]
    log.info(f"Loss: {loss / batches:g}")
    means = {name: (total / batches).tolist() for name, total in totals.items()}
    for line in output_lines(net, means | detections.means(Communicator())):
        log.info(line)
    if spoilt := [name for name, total in totals.items() if not np.isfinite(total).all()]:
        log.warning(f"Not finite: {', '.join(map(repr, spoilt))}. Check the weights and the data.")


def main(arguments: list[str]) -> int:
    parser = Parser(
        "test",
        "Score a model: run its TEST phase, and log each output for each batch and on average.",
        "demitasse test -model train_test.prototxt -weights lenet.caffemodel -iterations 100",
    )
    parser.flag("model", MODEL_PURPOSE, metavar="MODEL", required=True)
    parser.flag("iterations", "how many batches (default 50)", metavar="N", type=positive, default=50)
    parser.flag(
        "ap_version",
        "of a DetectionEvaluate layer's mAP (%(default)s)",
        choices=AP_VERSIONS,
        default="11point",
    )
    parser.device_flags()
    caffe_flags.add(parser)
    flags = parser.parse(arguments)
    stored = read_model(flags.model)
    require_weights(parser, flags, stored)
    with caffe_flags.logging_as_asked(flags):
        device = caffe_flags.first_device(flags)
        level, stages = flags.level or 0, flags.stage or ()
        net = load_net(
            stored,
            schema.TEST,
            level=level,
            stages=stages,
            weights=flags.weights,
            device=device,
            options=Options(precision=flags.precision),
            keep=(),
        )
        if net.inputs and stored.weights:
            log.warning(
                "This model has no data layer, so its input is zeros. `evaluate` scores it on pictures."
            )
        _score(net, flags.iterations, flags.ap_version)
    return 0
