"""Convolution, pooling and resizing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from demitasse.errors import ModelError
from demitasse.importing.operators.quantization import in_int8
from demitasse.importing.operators.shapes import reshaped
from demitasse.importing.site import Site, converts
from demitasse.importing.sizes import Size, apply, formulas, product
from demitasse.importing.values import Array, Sizes, Top, Value, axis_of, constant, known, numbers


class _Window(NamedTuple):
    size: list[int]
    strides: list[int]
    dilations: list[int]
    before: list[Any]
    after: list[Any]

    @classmethod
    def of(
        cls,
        x: Value,
        kernel_shape: Sequence[int],
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        pads: Sequence[int] = (),
        auto_pad: str = "NOTSET",
    ) -> "_Window":
        rank = x.ndim - 2
        pads, ones = list(pads or [0] * 2 * rank), [1] * rank
        window = cls(
            list(kernel_shape), list(strides or ones), list(dilations or ones), pads[:rank], pads[rank:]
        )
        if any(len(field) != rank for field in window):
            raise ModelError(f"its window does not have the {rank} spatial axes of its input")
        if not auto_pad.startswith("SAME"):
            return window
        totals = [
            apply("max", extent - 1 - apply("%", size + (stride - 1), stride), 0)
            for size, extent, stride in zip(x.shape[2:], window.extents, window.strides)
        ]
        return window.halved(totals, auto_pad)

    @property
    def extents(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilations)]

    def halved(self, totals: Sizes, auto_pad: str) -> "_Window":
        less = [total // 2 for total in totals]
        more = [total - half for total, half in zip(totals, less)]
        before, after = (less, more) if auto_pad == "SAME_UPPER" else (more, less)
        return self._replace(before=before, after=after)

    @property
    def is_even(self) -> bool:
        return self.before == self.after and all(isinstance(pad, int) and pad >= 0 for pad in self.before)

    def outputs(self, inputs: Sizes, rounds_up: bool = False) -> list[Any]:
        found = []
        for size, extent, stride, before, after in zip(
            inputs, self.extents, self.strides, self.before, self.after
        ):
            count = (size + before + after - extent + (stride - 1) * rounds_up) // stride + 1
            found.append(count - apply("<=", size + before, (count - 1) * stride) if rounds_up else count)
        return found


def _padded(site: Site, x: Value, before: Sizes, after: Sizes) -> Value:
    return site.op("Pad", x, known([0, 0, *before, 0, 0, *after]))


def _convolution(
    site: Site, kind: str, x: Value, weights: Sequence[Array], window: _Window, group: int, shape: Sizes
) -> Top:
    options: dict[str, Any] = {"num_output": shape[1], "bias_term": len(weights) > 1, "group": group}
    fields = {
        "kernel_size": window.size,
        "stride": window.strides,
        "pad": window.before,
        "dilation": window.dilations,
    }
    options |= {name: values[:1] if len(set(values)) == 1 else values for name, values in fields.items()}
    defaults = {"bias_term": True, "group": 1, "stride": [1], "pad": [0], "dilation": [1]}
    options = {name: value for name, value in options.items() if defaults.get(name) != value}
    int8 = in_int8(site, x, weights[0]) if kind == "Convolution" else {}
    return site.add(kind, x, shape=shape, weights=weights, convolution_param=options, **int8)


@converts("Conv", folds=False)
def conv(
    site: Site, x: Value, *parameters: Value, group: int = 1, kernel_shape: Any = (), **geometry: Any
) -> Top:
    weights = [constant(values, "weights") for values in parameters]
    window = _Window.of(x, weights[0].shape[2:], **geometry)
    if not window.is_even:
        x, zeros = _padded(site, x, window.before, window.after), [0] * len(window.size)
        window = window._replace(before=zeros, after=zeros)
    shape = (x.shape[0], len(weights[0]), *window.outputs(x.shape[2:]))
    return _convolution(site, "Convolution", x, weights, window, group, shape)


@converts("ConvTranspose", folds=False)
def conv_transpose(
    site: Site,
    x: Value,
    *parameters: Value,
    group: int = 1,
    kernel_shape: Any = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    **geometry: Any,
) -> Value:
    weights = [constant(values, "weights") for values in parameters]
    window, inputs = _Window.of(x, weights[0].shape[2:], **geometry), x.shape[2:]
    whole = [
        (size - 1) * stride + extent for size, stride, extent in zip(inputs, window.strides, window.extents)
    ]
    extra = output_padding or [0] * len(whole)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-len(whole) :] or [
            size * stride for size, stride in zip(inputs, window.strides)
        ]
        totals = [size + more - target for size, more, target in zip(whole, extra, wanted)]
        window = window.halved([apply("max", total, 0) for total in totals], auto_pad)
        extra = [more - apply("min", total, 0) for more, total in zip(extra, totals)]  # type: ignore[misc]
    crops = window.before, [after - more for after, more in zip(window.after, extra, strict=True)]
    # The layer crops both ends alike, and Pad does the rest.
    alike = [0 if isinstance(a, Size) or isinstance(b, Size) else max(min(a, b), 0) for a, b in zip(*crops)]
    rest = [[done - crop for done, crop in zip(alike, side)] for side in crops]
    grows = any(isinstance(amount, Size) or amount > 0 for side in rest for amount in side)
    shape = (x.shape[0], weights[0].shape[1] * group, *(size - 2 * done for size, done in zip(whole, alike)))
    own = weights[:1] if grows else weights
    y = _padded(
        site, _convolution(site, "Deconvolution", x, own, window._replace(before=alike), group, shape), *rest
    )
    return site.op("Add", y, weights[1].reshape(-1, *[1] * len(whole))) if weights[len(own) :] else y


def _caffe_pooling(window: _Window, kind: str) -> dict[str, Any]:
    options: dict[str, Any] = {"pool": "MAX" if kind == "MaxPool" else "AVE", "round_mode": "FLOOR"}
    for name, (height, width) in {
        "kernel": window.size,
        "stride": window.strides,
        "pad": window.before,
    }.items():
        if height == width:
            options["kernel_size" if name == "kernel" else name] = height
        else:
            options |= {f"{name}_h": height, f"{name}_w": width}
    return options


@converts("MaxPool", "AveragePool", folds=False)
def pool(
    site: Site,
    x: Value,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    storage_order: int = 0,
    **geometry: Any,
) -> Value | tuple[Value, Value]:
    window = _Window.of(x, **geometry)
    shape = (*x.shape[:2], *window.outputs(x.shape[2:], bool(ceil_mode)))
    is_plain = window.is_even and window.dilations == [1, 1] and not ceil_mode and site.count == 1
    is_plain &= site.kind == "MaxPool" or bool(count_include_pad) or not any(window.before)
    if is_plain and all(pad < size for pad, size in zip(window.before, window.size)):
        return site.add("Pooling", x, shape=shape, pooling_param=_caffe_pooling(window, site.kind))
    options: dict[str, Any] = {
        "kernel_size": window.size,
        "stride": window.strides,
        "dilation": window.dilations,
    }
    options |= {"pad_before": formulas(window.before), "pad_after": formulas(window.after)}
    options |= {"round_up": bool(ceil_mode), "count_pad": bool(count_include_pad)}
    if site.count == 1:
        return site.add(site.kind, x, shape=shape, window_param=options)
    if storage_order:
        raise ModelError("its indices can only be row-major")
    y, places = site.add_many(site.kind, [x], [(shape, x.dtype), (shape, np.int64)], window_param=options)
    starts = site.op("Range", *map(known, (0, product(x.shape), product(x.shape[2:]))))
    return y, site.op("Add", places, reshaped(site, starts, (*x.shape[:2], *[1] * len(window.size))))


@converts("Resize", folds=False)
def resize(
    site: Site,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    antialias: int = 0,
    axes: Sequence[int] = (),
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
) -> Value:
    if coordinate_transformation_mode == "tf_crop_and_resize" or keep_aspect_ratio_policy != "stretch":
        raise ModelError("it has no tf_crop_and_resize and no keep_aspect_ratio_policy")
    wanted, factors = numbers(sizes, "sizes"), numbers(scales, "scales")
    given = zip((axis_of(axis, x.ndim) for axis in axes or range(x.ndim)), wanted or factors, strict=True)
    changes = {
        axis: amount
        for axis, amount in given
        if amount != (x.shape[axis] if wanted else 1) or (wanted and axis > 1)
    }
    if not changes:
        return x
    shape = list(x.shape)
    for axis, amount in changes.items():
        shape[axis] = amount if wanted else apply("int", apply("float", shape[axis] * amount))
    options: dict[str, Any] = {
        "axis": list(changes),
        "size" if wanted else "scale": formulas(changes.values()),
    }
    options |= {"mode": mode.upper(), "coordinates": coordinate_transformation_mode.upper()}
    if mode == "nearest":
        options["rounding"] = nearest_mode.upper()
    else:
        options |= {"cubic_coefficient": cubic_coeff_a} if mode == "cubic" else {}
        options |= {"exclude_outside": bool(exclude_outside), "antialias": bool(antialias)}
    return site.add("Resize", x, shape=shape, resize_param=options)


@converts("MaxRoiPool", folds=False)
def roi_pool(
    site: Site, x: Value, rois: Value, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Top:
    rows, columns = pooled_shape
    options = {"pooled_h": rows, "pooled_w": columns, "spatial_scale": spatial_scale}
    shape = rois.shape[0], x.shape[1], rows, columns
    return site.add("ROIPooling", x, rois, shape=shape, roi_pooling_param=options)
