"""A step in benchdnn's words, so that what a run executed can be checked and timed by itself."""

from typing import NamedTuple

from demitasse.kernels.step import Step
from demitasse.ops import convolution, pooling, quantization
from demitasse.ops.custom import Custom
from demitasse.ops.product import MatrixProduct
from demitasse.ops.reduction import Moments, NeighbourSum, Reduce, Softmax, SumAndDot
from demitasse.ops.tensor import Shape
from demitasse.ops.window import Window


class Description(NamedTuple):
    op: str  # a driver of `demitasse benchdnn`
    options: str  # that driver's options
    work: str  # the op's own name, and the functions that are fused to it
    descriptor: str


def _sizes(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "1"


def _windows(window: Window, inputs: Shape, outputs: Shape) -> str:
    fields = window.size, window.stride, window.pad, window.dilation
    axes = zip("dhw"[-window.rank :], inputs[2:], outputs[2:], *fields)
    return "".join(
        f"_i{a}{i}o{a}{o}k{a}{size}s{a}{stride}d{a}{dilation - 1}p{a}{pad}"
        for a, i, o, size, stride, pad, dilation in axes
    )


def _convolution(direction: str, window: Window, groups: int, images: Shape, outputs: Shape) -> Description:
    channels = f"mb{images[0]}_g{groups}ic{images[1]}oc{outputs[1]}"
    return Description("conv", f"--dir={direction}", "", channels + _windows(window, images, outputs))


def _pooling(direction: str, algorithm: str, window: Window, images: Shape, outputs: Shape) -> Description:
    descriptor = f"mb{images[0]}ic{images[1]}{_windows(window, images, outputs)}"
    return Description("pool", f"--dir={direction} --alg={algorithm}", "", descriptor)


def _problem(step: Step) -> Description:
    inputs, shape = [view.shape for view in step.inputs], step.shape
    match step.op:
        case convolution.Convolution(window, groups) | quantization.IntegerConvolution(window, groups):
            return _convolution("FWD_D", window, groups, inputs[0], shape)
        case convolution.ConvolutionDataGradient(window, groups):
            return _convolution("BWD_D", window, groups, shape, inputs[0])
        case convolution.ConvolutionWeightGradient(window, groups):
            return _convolution("BWD_W", window, groups, inputs[0], inputs[1])
        case pooling.MaxPool(window) | pooling.MaxPoolIndex(window):
            return _pooling("FWD_D", "max", window, inputs[0], shape)
        case pooling.MaxPoolGradient(window):
            return _pooling("BWD_D", "max", window, shape, inputs[-1])
        case pooling.SumPool(window):
            return _pooling("FWD_D", "avg_p", window, inputs[0], shape)
        case pooling.SumPoolGradient(window):
            return _pooling("BWD_D", "avg_p", window, shape, inputs[0])
        case MatrixProduct():
            return Description("matmul", "", "", f"{_sizes(inputs[0])}:{_sizes(inputs[1])}")
        case Reduce(kind):
            options = f"--alg={'max' if kind == 'max' else 'sum'}"
            return Description("reduction", options, "", f"{_sizes(inputs[0])}:{_sizes(shape)}")
        case SumAndDot() | Moments():
            return Description("reduction", "--alg=sum", "", f"{_sizes(inputs[0])}:{_sizes(shape[1:])}")
        case Softmax(axis):
            return Description("softmax", f"--axis={axis}", "", _sizes(shape))
        case NeighbourSum(before, after):
            positions = "".join(f"i{axis}{size}" for axis, size in zip("whd", reversed(shape[2:])))
            return Description("lrn", "", "", f"mb{shape[0]}ic{shape[1]}{positions}ls{before + after + 1}")
    return Description("eltwise", "", "", _sizes(shape))


def describe_step(step: Step) -> Description:
    """What has no driver of its own, such as a function of the kernel language, counts as eltwise."""
    anchor = [step.op.function.__name__.strip("_")] if isinstance(step.op, Custom) else []
    anchor = anchor or ([type(step.op).__name__] if step.op else [])
    epilogue = [function for function, _ in step.epilogue.instructions]
    before = [describe_step(step.producer).work] if step.producer else []
    return _problem(step)._replace(work="+".join(before + anchor + epilogue) or "copy")
