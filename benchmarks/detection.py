"""Time the training of SSD300 on VGG-16, and what its loss and its data layer add to that.

pip install ".[cuda]"
python benchmarks/detection.py DATABASE              # one that convert_annoset made, with up to 20 classes
python benchmarks/detection.py DATABASE --device cpu --precision fp32 --batch 1 --steps 1 --untuned
"""

import argparse
import math
import os
import statistics
import time
from collections.abc import Callable

from rounds import header, milliseconds, row

os.environ.setdefault("GLOG_minloglevel", "1")

import caffe
from caffe.model_libs import ConvBNLayer, CreateAnnotatedDataLayer, CreateMultiBoxHead, L, P, VGGNetBody
from demitasse.formats import schema
from demitasse.net.loading import load_net
from demitasse.solvers.solver import Solver

CLASSES, ROUNDS = 21, 3
# The augmentation of ssd_pascal.py.
CROP = {"min_scale": 0.3, "min_aspect_ratio": 0.5, "max_aspect_ratio": 2}
LIMITS = [{"min_jaccard_overlap": least} for least in (0.1, 0.3, 0.5, 0.7, 0.9)] + [
    {"max_jaccard_overlap": 1}
]
SAMPLERS = [{"sampler": CROP, "sample_constraint": one, "max_trials": 50, "max_sample": 1} for one in LIMITS]
COLOURS = {f"{name}_prob": 0.5 for name in ("brightness", "contrast", "hue", "saturation")}
COLOURS |= {"brightness_delta": 32, "hue_delta": 18, "contrast_lower": 0.5, "contrast_upper": 1.5}
TRANSFORM = {
    "mirror": True,
    "mean_value": [104, 117, 123],
    "resize_param": {"height": 300, "width": 300, "interp_mode": P.Resize.Interp_mode.values()},
    "distort_param": COLOURS | {"saturation_lower": 0.5, "saturation_upper": 1.5},
    "expand_param": {"prob": 0.5, "max_expand_ratio": 4},
    "emit_constraint": {"emit_type": schema.EmitConstraint.CENTER},
}

Run = Callable[[int], float]  # so many steps, and the last loss


def reading(flags: argparse.Namespace) -> caffe.NetSpec:
    net = caffe.NetSpec()
    net.data, net.label = CreateAnnotatedDataLayer(
        flags.database, flags.batch, transform_param=TRANSFORM, batch_sampler=[{"max_sample": 1}, *SAMPLERS]
    )
    return net


def heads(net: caffe.NetSpec) -> list:
    VGGNetBody(net, "data", fully_conv=True, reduced=True, dilated=True, dropout=False)
    for number, channels, pad, stride in (6, 256, 1, 2), (7, 128, 1, 2), (8, 128, 0, 1), (9, 128, 0, 1):
        ConvBNLayer(net, net.keys()[-1], f"conv{number}_1", False, True, channels, 1, 0, 1)
        ConvBNLayer(net, f"conv{number}_1", f"conv{number}_2", False, True, 2 * channels, 3, pad, stride)
    sizes = [30, 60, 111, 162, 213, 264, 315]
    return CreateMultiBoxHead(
        net, num_classes=CLASSES, from_layers=["conv4_3", "fc7", "conv6_2", "conv7_2", "conv8_2", "conv9_2"],
        normalizations=[20] + [-1] * 5, use_batchnorm=False, min_sizes=sizes[:-1], max_sizes=sizes[1:],
        aspect_ratios=[[2], [2, 3], [2, 3], [2, 3], [2], [2]], steps=[8, 16, 32, 64, 100, 300],
        prior_variance=[0.1, 0.1, 0.2, 0.2], clip=False, kernel_size=3, pad=1,
    )  # fmt: skip


def ours(flags: argparse.Namespace, batch: dict | None, *, matches: bool) -> Run:
    """With a `batch`, it trains on that alone."""
    net = caffe.NetSpec() if batch else reading(flags)
    for name, values in (batch or {}).items():
        net[name] = L.Input(shape={"dim": values.shape})
    offsets, scores, priors = heads(net)
    if matches:
        net.loss = L.MultiBoxLoss(
            offsets, scores, priors, net.label, num_classes=CLASSES, code_type=P.PriorBox.CENTER_SIZE
        )
    else:
        net.unused = L.Silence(priors, net.label, ntop=0)
        for name, top in ("loss", scores), ("box_loss", offsets):
            net[name] = L.Reduction(top, operation=P.Reduction.SUMSQ, loss_weight=1e-6)
    settings = schema.SolverParameter(net_param=net.to_proto(), base_lr=1e-6, momentum=0.9, lr_policy="fixed")
    if flags.untuned:
        settings.random_seed = 0
    solver = Solver(settings, flags.device, precision=flags.precision, keep=[])
    for name, values in (batch or {}).items():
        solver.net.blobs[name].values.write(values)
    if not flags.untuned:
        solver.tune()

    def run(steps: int) -> float:
        solver.step(steps)
        return solver.net.loss()

    return run


def seconds(run: Run, steps: int) -> float:
    """For a step. The first round is left out."""
    times = []
    for _ in range(ROUNDS + 1):
        start = time.perf_counter()
        assert math.isfinite(run(steps))
        times.append((time.perf_counter() - start) / steps)
    return statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("database")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--precision", default="bf16", choices=("fp32", "tf32", "bf16"))
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--steps", type=int, default=20, help="in each round")
    parser.add_argument("--untuned", action="store_true", help="keep our first guesses of kernels")
    flags = parser.parse_args()
    source = load_net(reading(flags).to_proto(), schema.TRAIN)
    source.forward()
    batch = {name: source.blobs[name].data.copy() for name in ("data", "label")}
    header(f"SSD300, batch {flags.batch}, {flags.precision}", "ms a step")
    for name, build in {
        "demitasse, from the database": lambda: ours(flags, None, matches=True),
        "demitasse, one batch again and again": lambda: ours(flags, batch, matches=True),
        "demitasse, one batch, with no matching or mining": lambda: ours(flags, batch, matches=False),
    }.items():
        row(name, milliseconds(seconds(build(), flags.steps)))


if __name__ == "__main__":
    main()
