"""The layers that ONNX graphs need, back in ONNX's operators."""

import math
from collections.abc import Sequence

import numpy as np

from demitasse.errors import ModelError
from demitasse.export.builder import BOOL, END, FLOAT, INT64, Value
from demitasse.export.formulas import floats, integers
from demitasse.export.site import Site, converts
from demitasse.layers.imported import formulas
from demitasse.layers.imported.activations import GELU_CUBIC, GELU_SLOPE

_POINTWISE = {"ADD": "Add", "SUBTRACT": "Sub", "MULTIPLY": "Mul", "DIVIDE": "Div", "POWER": "Pow"}
_POINTWISE |= {"MAXIMUM": "Max", "MINIMUM": "Min"}
_COMPARISONS = {"EQUAL": "Equal", "LESS": "Less", "LESS_OR_EQUAL": "LessOrEqual"}


@converts("GELU")
def gelu(site: Site, x: Value) -> Value:
    if site.spec.gelu_param.approximate:
        return x * (((x * x * GELU_CUBIC + 1.0) * x * GELU_SLOPE).op("Tanh") + 1.0) * 0.5
    return x * ((x / math.sqrt(2)).op("Erf") + 1.0) * 0.5


@converts("HardSigmoid")
def hard_sigmoid(site: Site, x: Value) -> Value:
    options = site.spec.hard_sigmoid_param
    return x.op("HardSigmoid", alpha=options.alpha, beta=options.beta)


@converts("HardSwish", "MatMul")
def same_name(site: Site, *bottom: Value) -> Value:
    return site.graph.op(site.spec.type, *bottom)


@converts("Mish")
def mish(site: Site, x: Value) -> Value:
    return x * x.op("Softplus").op("Tanh")


@converts("Pointwise")
def pointwise(site: Site, x: Value, *others: Value) -> Value:
    name = site.layer.name
    if name in _COMPARISONS:
        return x.op(_COMPARISONS[name], *others).cast(FLOAT)
    if name == "WHERE":
        return x.cast(BOOL).op("Where", *others)
    if name == "REMAINDER":
        return x - (x / others[0]).op("Floor") * others[0]
    if name == "TRUNCATE":
        return x.op("Abs").op("Floor") * x.op("Sign")
    return x.op(_POINTWISE.get(name, name.title()), *others)


@converts("Reduce")
def reduce(site: Site, x: Value) -> Value:
    options, name = site.spec.reduce_param, site.layer.operation
    axes, keeps = sorted(set(map(site.axis, options.axis or range(site.rank)))), int(options.keep_axes)
    if name.endswith("ARG_MAX"):
        return x.op("ArgMax", axis=axes[0], keepdims=keeps, select_last_index=int(name != "ARG_MAX")).cast(
            FLOAT
        )
    if not axes:
        return x
    if name == "SUM":
        return x.op("ReduceSum", axes, keepdims=keeps)
    return x.op(f"Reduce{name.title()}", axes=axes, keepdims=keeps)


@converts("LayerNorm")
def layer_norm(site: Site, x: Value) -> Value:
    options = site.spec.layer_norm_param
    axes = list(range(site.axis(options.axis), site.rank))
    centred = x - x.op("ReduceMean", axes=axes)
    return centred / (centred.op("Pow", 2.0).op("ReduceMean", axes=axes) + options.eps).op("Sqrt")


@converts("View")
def view(site: Site, *bottom: Value) -> Value:
    return bottom[0].op("Reshape", integers(site, site.spec.sizes_param.size, bottom), allowzero=1)


@converts("Expand")
def expand(site: Site, *bottom: Value) -> Value:
    return bottom[0].op("Expand", integers(site, site.spec.sizes_param.size, bottom))


@converts("Sizes")
def sizes(site: Site, *bottom: Value) -> Value:
    return floats(site, site.spec.sizes_param.size, bottom)


@converts("Range")
def numbers(site: Site, *bottom: Value) -> Value:
    ends = [floats(site, [formula], bottom).op("Gather", 0) for formula in site.spec.sizes_param.size]
    return site.graph.op("Range", *ends)


@converts("StridedSlice")
def strided_slice(site: Site, *bottom: Value) -> Value:
    options = site.spec.strided_slice_param
    if not options.axis:
        return bottom[0]
    starts, stops = (integers(site, field, bottom) for field in (options.start, options.stop))
    return bottom[0].op("Slice", starts, stops, list(map(site.axis, options.axis)), list(options.step))


def _wrapped(site: Site, x: Value, before: Value, after: Value) -> Value:
    """This operator set has no such mode."""
    for axis in range(site.rank):
        if (site.spec.pad_param.before[axis], site.spec.pad_param.after[axis]) != ("0", "0"):
            first, last = before.op("Gather", axis), after.op("Gather", axis)
            places = site.graph.op("Range", first * -1, x.size(axis) + last, 1)
            x = x.op("Gather", places.op("Mod", x.size(axis)), axis=axis)
    return x


@converts("Pad")
def pad(site: Site, *bottom: Value) -> Value:
    x, options, mode = bottom[0], site.spec.pad_param, site.layer.mode
    if mode == "constant":
        return x.op("Pad", integers(site, [*options.before, *options.after], bottom), options.value)
    # Runtimes differ on whether cropping comes first.
    before, after = (
        integers(site, [f"max({amount}, 0)" for amount in side], bottom)
        for side in (options.before, options.after)
    )
    if not all(amount.isdecimal() for amount in (*options.before, *options.after)):
        starts = integers(site, [f"max(-({amount}), 0)" for amount in options.before], bottom)
        stops = [f"where(({amount}) < 0, {amount}, {END})" for amount in options.after]
        x = x.op("Slice", starts, integers(site, stops, bottom), np.arange(site.rank))
    if mode == "wrap":
        return _wrapped(site, x, before, after)
    return x.op("Pad", site.graph.join(before, after), mode=mode)


@converts("Resize")
def resize(site: Site, *bottom: Value) -> Value:
    layer, options = site.layer, site.spec.resize_param
    if options.antialias or layer.coordinates in ("HALF_PIXEL_SYMMETRIC", "TF_HALF_PIXEL_FOR_NN"):
        word = "antialias" if options.antialias else layer.coordinates
        raise ModelError(f"Resize has no {word} in the operator set that is written")
    given = dict(zip(map(site.axis, options.axis), options.size or options.scale))
    if options.size:
        wanted = [given.get(axis, f"bottom0[{axis}]") for axis in range(site.rank)]
        amounts = [None, integers(site, wanted, bottom)]
    else:
        amounts = [floats(site, [given.get(axis, "1") for axis in range(site.rank)], bottom)]
    return bottom[0].op(
        "Resize",
        None,
        *amounts,
        mode=layer.mode.lower(),
        coordinate_transformation_mode=layer.coordinates.lower(),
        nearest_mode=layer.rounding.lower(),
        cubic_coeff_a=options.cubic_coefficient,
        exclude_outside=int(options.exclude_outside),
    )


def _hanging(site: Site) -> list[str]:
    """How far the last window hangs over the padding."""
    options, found = site.spec.window_param, []
    fields = options.kernel_size, options.stride, options.dilation, options.pad_before, options.pad_after
    for axis, (size, stride, dilation, before, after) in enumerate(zip(*fields), 2):
        room, extent = f"(bottom0[{axis}] + ({before}) + ({after}))", (size - 1) * dilation + 1
        last = f"({room} - {extent} + {stride - 1}) // {stride} * {stride}"
        is_dropped = f"bottom0[{axis}] + ({before}) <= {last}"
        found.append(f"where({is_dropped}, 0, {last} + {extent} - {room})" if options.round_up else "0")
    return found


def _padded(site: Site, x: Value, amounts: Sequence[Sequence[str]], value: float, *bottom: Value) -> Value:
    return x.op("Pad", integers(site, ["0", "0", *amounts[0], "0", "0", *amounts[1]], bottom), value)


@converts("MaxPool", "AveragePool")
def pool(site: Site, *bottom: Value) -> Value | list[Value]:
    """Runtimes disagree on `ceil_mode`, so the padding is then done first."""
    x, kind, options = bottom[0], site.spec.type, site.spec.window_param
    window = {"kernel_shape": list(options.kernel_size), "strides": list(options.stride)}
    before, after, is_dilated = list(options.pad_before), list(options.pad_after), max(options.dilation) > 1
    dilations = {"dilations": list(options.dilation)}
    is_plain = not options.round_up and all(amount.isdecimal() for amount in before + after)
    if len(site.spec.top) > 1:
        if not is_plain:
            raise ModelError("with a second top, it needs pads that are numbers, and no round_up")
        y, places = site.graph.ops(
            kind, 2, x, **window, **dilations, pads=formulas.integers(before + after, [])
        )
        return [y, places.op("Mod", x.sizes(2).op("ReduceProd")).cast(FLOAT)]
    if is_plain and kind == "MaxPool":
        return x.op(kind, **window, **dilations, pads=formulas.integers(before + after, []))
    if is_plain and not is_dilated:
        pads = formulas.integers(before + after, [])
        return x.op(kind, **window, pads=pads, count_include_pad=int(options.count_pad))
    hanging = _hanging(site)
    whole = before, [f"{amount} + {more}" for amount, more in zip(after, hanging)]
    if kind == "MaxPool":
        return _padded(site, x, whole, -math.inf, *bottom).op(kind, **window, **dilations)

    def total(images: Value, channels: int) -> Value:
        ones = np.ones((channels, 1, *options.kernel_size))
        return images.op("Conv", ones, **window, **dilations, group=channels)

    counted = site.graph.full(site.graph.join(1, 1, x.sizes(2)), 1.0)
    counted = _padded(site, counted, (before, after), float(options.count_pad), *bottom)
    counted = _padded(site, counted, (["0"] * len(hanging), hanging), 0.0, *bottom)
    return total(_padded(site, x, whole, 0.0, *bottom), site.shape()[1]) / total(counted, 1)


@converts("Gather", "GatherElements", "ScatterElements")
def along_axis(site: Site, x: Value, indices: Value, *updates: Value) -> Value:
    return x.op(site.spec.type, indices.cast(INT64), *updates, axis=site.axis(site.spec.gather_param.axis))


@converts("GatherND")
def gather_nd(site: Site, x: Value, indices: Value) -> Value:
    start = site.spec.gather_param.axis
    lengths = x.sizes(start, start + site.shape(1)[-1]).cast(FLOAT)
    indices += indices.op("Less", 0.0).cast(FLOAT) * lengths  # OpenCV takes no negative ones
    return x.op("GatherND", indices.cast(INT64), batch_dims=start)


@converts("ScatterND")
def scatter_nd(site: Site, x: Value, indices: Value, updates: Value) -> Value:
    return x.op("ScatterND", indices.cast(INT64), updates)


@converts("TopK")
def top_k(site: Site, *bottom: Value) -> list[Value]:
    options = site.spec.top_k_param
    count, axis = integers(site, [options.count], bottom), site.axis(options.axis)
    values, places = site.graph.ops("TopK", 2, bottom[0], count, axis=axis, largest=int(options.largest))
    return [values, places.cast(FLOAT)]


@converts("NonZero")
def non_zero(site: Site, x: Value) -> Value:
    return x.op("NonZero").op("Transpose", perm=[1, 0]).cast(FLOAT)


@converts("NonMaxSuppression")
def suppression(site: Site, *bottom: Value) -> Value:
    options = site.spec.suppression_param
    limits = [integers(site, [options.count], bottom), [options.overlap_threshold]]
    limits += [[options.score_threshold]] * options.HasField("score_threshold")
    return site.graph.op(site.spec.type, *bottom[:2], *limits, center_point_box=int(options.centred)).cast(
        FLOAT
    )
