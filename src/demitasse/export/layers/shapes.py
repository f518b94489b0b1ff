"""Layers that make, move, choose or sum values."""

import numpy as np

from demitasse.errors import ModelError
from demitasse.export.builder import END, FLOAT, INT64, Value
from demitasse.export.site import Site, converts
from demitasse.formats import schema


@converts("Split")
def split(site: Site, x: Value) -> list[Value]:
    return [x] * len(site.spec.top)


@converts("Silence")
def silence(site: Site, *bottom: Value) -> list[Value]:
    return []


@converts("Parameter")
def parameter(site: Site) -> Value:
    return site.parameter(0, "values")


@converts("DummyData")
def dummy_data(site: Site) -> list[Value]:
    fillers, tops = list(site.spec.dummy_data_param.data_filler) or [schema.FillerParameter()], site.node.tops
    if any(filler.type != "constant" for filler in fillers):
        raise ModelError("its filler draws random numbers")
    graph = site.graph
    return [
        graph.full(graph.join(*top.shape), filler.value) for top, filler in zip(tops, fillers * len(tops))
    ]


@converts("Flatten")
def flatten(site: Site, x: Value) -> Value:
    first, last = site.axis(site.spec.flatten_param.axis), site.axis(site.spec.flatten_param.end_axis)
    if (first, last) == (1, site.rank - 1):
        return x.op("Flatten")
    return x.reshape(*[0] * first, -1, x.sizes(last + 1))


@converts("Reshape")
def reshape(site: Site, x: Value) -> Value:
    options = site.spec.reshape_param
    first = options.axis if options.axis >= 0 else site.rank + options.axis + 1
    stop = site.rank if options.num_axes == -1 else first + options.num_axes
    return x.reshape(*[0] * first, *options.shape.dim, *([x.sizes(stop)] if stop < site.rank else []))


@converts("Permute", "Transpose")
def permute(site: Site, x: Value) -> Value:
    return x.op("Transpose", perm=site.layer.order) if site.rank else x


def _reversed(x: Value, axis: int) -> Value:
    return x.op("Slice", [-1], [-END], [axis], [-1])


@converts("Reverse")
def reverse(site: Site, x: Value) -> Value:
    return _reversed(x, site.axis(site.spec.reverse_param.axis))


@converts("Flip")
def flip(site: Site, x: Value) -> Value:
    for axis in site.layer.axes:
        x = _reversed(x, axis)
    return x


@converts("ShuffleChannel")
def shuffle_channel(site: Site, x: Value) -> Value:
    groups = site.spec.shuffle_channel_param.group
    grouped = x.reshape(0, groups, site.shape()[1] // groups, -1)
    return grouped.op("Transpose", perm=[0, 2, 1, 3]).reshape(x.sizes())


@converts("Concat")
def concat(site: Site, *bottom: Value) -> Value:
    options = site.spec.concat_param
    axis = site.axis(options.concat_dim if options.HasField("concat_dim") else options.axis)
    return site.graph.op("Concat", *bottom, axis=axis)


@converts("Slice")
def slices(site: Site, x: Value) -> list[Value]:
    options = site.spec.slice_param
    axis = site.axis(options.slice_dim if options.HasField("slice_dim") else options.axis)
    if not options.slice_point:
        return site.graph.ops("Split", len(site.spec.top), x, axis=axis)
    return [x.slice(axis, *ends) for ends in zip([0, *options.slice_point], [*options.slice_point, END])]


@converts("Crop", "AutoCrop")
def crop(site: Site, x: Value, like: Value) -> Value:
    axes = np.arange(site.axis(site.spec.crop_param.axis), site.rank)
    starts = np.broadcast_to(list(site.spec.crop_param.offset) or [0], len(axes))
    return x.op("Slice", starts, like.sizes(int(axes[0])) + starts, axes)


@converts("CropCenter")
def crop_center(site: Site, x: Value) -> Value:
    margins = list(site.spec.crop_center_param.crop_size)
    return x.op("Slice", margins, [-margin or END for margin in margins]) if any(margins) else x


@converts("Tile")
def tile(site: Site, x: Value) -> Value:
    options = site.spec.tile_param
    return x.op("Tile", np.where(np.arange(site.rank) == site.axis(options.axis), options.tiles, 1))


@converts("BatchReindex")
def batch_reindex(site: Site, x: Value, indices: Value) -> Value:
    return x.op("Gather", indices.cast(INT64))


@converts("Filter")
def filtered(site: Site, *bottom: Value) -> list[Value]:
    chosen = bottom[-1].reshape(-1).op("Equal", 0.0).op("Not")
    return [x.op("Compress", chosen, axis=0) for x in bottom[:-1]]


@converts("Reduction")
def reduction(site: Site, x: Value) -> Value:
    options = site.spec.reduction_param
    axes, operation = list(range(site.axis(options.axis), site.rank)), schema.enum_name(options, "operation")
    if operation == "SUM":
        return x.op("ReduceSum", axes, keepdims=0) * options.coeff
    kind = {"ASUM": "ReduceL1", "SUMSQ": "ReduceSumSquare", "MEAN": "ReduceMean"}[operation]
    return x.op(kind, axes=axes, keepdims=0) * options.coeff


@converts("ArgMax")
def arg_max(site: Site, x: Value) -> Value:
    options, has_axis = site.spec.argmax_param, site.spec.argmax_param.HasField("axis")
    x, axis = (x, site.axis(options.axis)) if has_axis else (x.reshape(0, 1, -1), 2)
    # Caffe gives a tie to the highest index, and ONNX to the lowest.
    backwards = x.op("Slice", [-1], [-END], [axis], [-1])
    values, from_end = site.graph.ops("TopK", 2, backwards, [options.top_k], axis=axis)
    indices = (x.size(axis) - 1 - from_end).cast(FLOAT)
    if has_axis:
        return values if options.out_max_val else indices
    return (indices.op("Concat", values, axis=1) if options.out_max_val else indices).with_axes(
        range(3, site.rank)
    )
