"""Cases for the layers that ONNX graphs need."""

import numpy as np

from demitasse.selftest.layer_case import Bottom, Case, Values

_IMAGES = (2, 3, 5, 7)
_WIDE = (Values(_IMAGES, -5, 5),)
_HALVES = np.arange(-7, 8) / 2
_WINDOW = "kernel_size: [3, 2] stride: [2, 3] dilation: [1, 2] pad_before: ['1', '0'] pad_after: ['0', '1']"


def _pointwise(operation: str, *bottoms: Bottom) -> Case:
    return Case("Pointwise", f"pointwise_param {{ operation: {operation} }}", bottoms)


def _resize(options: str) -> Case:
    return Case("Resize", f"resize_param {{ axis: [2, 3] {options} }}")


def _indices(size: int, *shape: int) -> Values:
    return Values(shape, -size, size, whole=True)


CASES = [
    Case("GELU", bottoms=_WIDE),
    Case("GELU", "gelu_param { approximate: true }", _WIDE),
    Case("HardSigmoid", bottoms=_WIDE),
    Case("HardSwish", bottoms=_WIDE),
    Case("Mish", bottoms=_WIDE),
    Case("LayerNorm", bottoms=((2, 5, 37),)),
    Case("LayerNorm", "layer_norm_param { axis: 2 eps: 0.1 }"),
    *(
        _pointwise(name, (2, 1, 5, 7), (3, 5, 1))
        for name in ("ADD", "SUBTRACT", "MULTIPLY", "MAXIMUM", "MINIMUM")
    ),
    _pointwise("DIVIDE", _IMAGES, Values((7,), 0.5, 2)),
    _pointwise("REMAINDER", Values((5, 7), -30, 30, whole=True), np.array([3.0, -3, 7, 1, 2, -5, 6])),
    _pointwise("POWER", Values(_IMAGES, 0.5, 2), (5, 1)),
    *(_pointwise(name, _HALVES, _HALVES[:4, None]) for name in ("EQUAL", "LESS", "LESS_OR_EQUAL")),
    _pointwise("WHERE", Values((5, 7), 0, 2, whole=True), _IMAGES, (3, 1, 1)),
    *(_pointwise(name, *_WIDE) for name in ("ERF", "SIN", "COS")),
    *(_pointwise(name, _HALVES) for name in ("FLOOR", "CEIL", "ROUND", "TRUNCATE", "SIGN")),
    Case("MatMul", bottoms=((2, 3, 5, 7), (3, 7, 4))),
    Case("MatMul", bottoms=((2, 5, 7), (7, 4))),
    Case("Reduce", "reduce_param { axis: [1, -1] }"),
    Case("Reduce", "reduce_param { operation: MEAN axis: [2, 3] keep_axes: false }"),
    Case("Reduce", "reduce_param { operation: MAX axis: 1 }"),
    Case("Reduce", "reduce_param { operation: MIN }"),
    *(
        Case("Reduce", f"reduce_param {{ operation: {name} axis: 1 }}", (Values((4, 9), 0, 3, whole=True),))
        for name in ("ARG_MAX", "LAST_ARG_MAX")
    ),
    Case(
        "View", "sizes_param { size: ['bottom0[0] * bottom0[1]', '-1', 'bottom1[0] + 2'] }", (_IMAGES, (3,))
    ),
    Case("Expand", "sizes_param { size: ['bottom1[0]', '1', '4'] }", ((3, 1), _IMAGES)),
    Case("Sizes", "sizes_param { size: ['pow(bottom0[3], 0.5)', 'where(bottom0[2] % 2 == 1, -7 // 2, 3)'] }"),
    Case("Range", "sizes_param { size: ['0.5', 'max(bottom0[3], 2)', '2'] }"),
    Case(
        "StridedSlice",
        "strided_slice_param { axis: [1, 2, 3] start: ['1', '0', '2'] stop: ['99', 'bottom0[2]', '7'] "
        "step: [1, 2, 2] }",
    ),
    Case("StridedSlice", "strided_slice_param { axis: -1 start: '-2' stop: '-99' step: -2 }"),
    *(
        Case(
            "Pad",
            f"pad_param {{ mode: {mode} before: ['0', '0', '2', '-1'] "
            "after: ['0', '1', 'bottom0[0]', '3'] }",
        )
        for mode in ("CONSTANT value: 1.5", "REFLECT", "EDGE", "WRAP")
    ),
    _resize("scale: ['1.5', '2'] coordinates: ASYMMETRIC rounding: FLOOR"),
    _resize("size: ['2 * bottom0[2]', '19'] mode: LINEAR"),
    _resize("size: ['3', '9'] mode: CUBIC coordinates: ALIGN_CORNERS"),
    _resize("size: ['2', '3'] mode: LINEAR antialias: true exclude_outside: true"),
    Case("MaxPool", f"window_param {{ {_WINDOW} round_up: true }}"),
    Case("AveragePool", f"window_param {{ {_WINDOW} }}"),
    Case("AveragePool", f"window_param {{ {_WINDOW} round_up: true count_pad: true }}"),
    Case("Gather", "gather_param { axis: 2 }", (_IMAGES, _indices(5, 4, 2))),
    Case("GatherElements", "gather_param { axis: 1 }", ((2, 5, 3), _indices(5, 2, 6, 3))),
    Case("GatherND", "gather_param { axis: 1 }", (_IMAGES, _indices(3, 2, 4, 2))),
]
