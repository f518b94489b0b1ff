"""Cases for Caffe's own layers. Each runs on every device, and through a finite-difference check.

To add one, list it under its layer. Prefer odd sizes, and one case for each path through the layer's code.
"""

import numpy as np

from demitasse.ops import Shape
from demitasse.selftest.layer_case import Case, Values

_IMAGES = (2, 3, 5, 7)
_POSITIVE = (Values(_IMAGES, 0.5, 2),)


def _labels(classes: int, *shape: int) -> Values:
    return Values(shape, 0, classes, whole=True)


def _convolution(kind: str, options: str, *bottoms: Shape) -> Case:
    return Case(kind, f"convolution_param {{ {options} }}", bottoms or (_IMAGES,), len(bottoms) or 1)


def _pooling(options: str, bottom: Shape | Values = _IMAGES, phase: str = "TRAIN") -> Case:
    return Case("Pooling", f"pooling_param {{ {options} }}", (bottom,), phase=phase)


_ACTIVATIONS = [
    *map(Case, ("AbsVal", "BNLL", "Exp", "PReLU", "ReLU", "Sigmoid", "Softmax", "TanH", "Dropout")),
    Case("ReLU", "relu_param { negative_slope: 0.1 }"),
    Case("ReLU", "relu_param { negative_slope: -0.5 }"),
    Case("PReLU", "prelu_param { channel_shared: true }", ((5, 3),)),
    Case("ELU", "elu_param { alpha: 0.7 }"),
    Case("Swish", "swish_param { beta: 1.5 }"),
    Case("Clip", "clip_param { min: -0.3 max: 0.8 }"),
    Case("Threshold", "threshold_param { threshold: 0.2 }"),
    Case("Exp", "exp_param { base: 3 scale: 0.5 shift: -1 }"),
    Case("Log", "log_param { base: 10 scale: 2 shift: 1 }", _POSITIVE),
    Case("Power", "power_param { power: 3 scale: 0.5 shift: 0.1 }"),
    Case("Power", "power_param { power: -0.5 }", _POSITIVE),
    Case("Power", "power_param { power: 1.7 scale: 2 shift: 1 }", _POSITIVE),
    Case("Power", "power_param { power: 0 }"),
    Case("Softmax", "softmax_param { axis: -1 }", ((3, 37),)),
    Case("Dropout", "dropout_param { dropout_ratio: 0.3 scale_train: false }", phase="TEST"),
]

_WINDOWS = [
    _convolution("Convolution", "num_output: 5 kernel_size: 3 pad: 1"),
    _convolution("Convolution", "num_output: 6 group: 3 kernel_size: [2, 3] stride: [2, 1] dilation: 2"),
    _convolution(
        "Convolution", "num_output: 2 kernel_size: 3 stride: 2 bias_term: false", (2, 3, 9), (2, 3, 9)
    ),
    _convolution("Convolution", "num_output: 3 kernel_size: 2 pad: [1, 0, 1] axis: 0", (2, 3, 4, 5)),
    _convolution("Convolution", "num_output: 4 kernel_size: 1 axis: 3 group: 2", (2, 3, 5, 6)),
    _convolution("Convolution", "num_output: 2 kernel_size: 2 stride: 2 pad: 1 group: 2", (1, 2, 3, 2, 3, 2)),
    _convolution("ConvolutionDepthwise", "kernel_size: 3 pad: 1 stride: 2"),
    _convolution("DepthwiseConvolution", "num_output: 6 kernel_h: 1 kernel_w: 3"),
    _convolution("Deconvolution", "num_output: 5 kernel_size: 4 stride: 2 pad: 1"),
    _convolution("Deconvolution", "num_output: 2 kernel_size: 2 dilation: [1, 2, 1, 1]", (1, 3, 1, 2, 3, 2)),
    _convolution("Im2col", "kernel_size: [3, 2] stride: 2 pad: 1 dilation: [1, 3]"),
    _pooling("pool: MAX kernel_size: 3 stride: 2 pad: 1"),
    _pooling("pool: MAX kernel_size: 2 stride: 2 round_mode: FLOOR", (2, 3, 9)),
    _pooling("pool: MAX global_pooling: true"),
    _pooling("pool: AVE kernel_h: 2 kernel_w: 3 stride: 2 pad_h: 0 pad_w: 1"),
    _pooling("pool: AVE kernel_d: 2 kernel_h: 3 kernel_w: 2 stride: 2 ceil_mode: false", (2, 3, 5, 4, 7)),
    _pooling("pool: AVE global_pooling: true"),
    _pooling("pool: STOCHASTIC kernel_size: 3 stride: 2", Values((2, 3, 6, 7), 0.5, 2)),
    _pooling("pool: STOCHASTIC kernel_size: 2", Values((1, 2, 3, 4, 3), 0.5, 2)),
    _pooling("pool: STOCHASTIC kernel_size: 3 stride: 2", Values((2, 3, 6, 7), 0.5, 2), "TEST"),
    Case("Pooling", "pooling_param { kernel_size: 2 stride: 2 }", tops=2, smooth_tops=1),
    Case("SPP", "spp_param { pyramid_height: 3 }", ((2, 3, 7, 11),)),
    Case("SPP", "spp_param { pyramid_height: 2 pool: AVE }"),
]

_NORMALIZATIONS = [
    Case("BatchNorm", parameters=(0.5, 2)),
    Case("BatchNorm", "batch_norm_param { moving_average_fraction: 0.9 eps: 0.1 }", ((7, 3),)),
    Case("BatchNorm", parameters=(0.5, 2), phase="TEST"),
    Case("BatchNorm", "batch_norm_param { scale_bias: true }", parameters=(0.5, 2)),
    Case("BatchNorm", "batch_norm_param { scale_bias: true }", parameters=(0.5, 2), phase="TEST"),
    Case("MVN"),
    Case("MVN", "mvn_param { across_channels: true normalize_variance: false }", ((3, 5),)),
    Case("LRN", "lrn_param { local_size: 3 alpha: 2 k: 1.5 }", ((2, 7, 3, 5),)),
    Case("LRN", "lrn_param { local_size: 3 beta: 0.6 norm_region: WITHIN_CHANNEL }"),
]

_ARITHMETIC = [
    Case("InnerProduct", "inner_product_param { num_output: 11 }"),
    Case("InnerProduct", "inner_product_param { num_output: 3 axis: -1 transpose: true bias_term: false }"),
    Case("Scale", "scale_param { bias_term: true }"),
    Case("Scale", "scale_param { axis: 0 bias_term: true }", (_IMAGES, (2, 3))),
    Case("Scale", "scale_param { num_axes: 0 }"),
    Case("Bias", "bias_param { axis: 2 num_axes: -1 }"),
    Case("Bias", bottoms=(_IMAGES, (3,))),
    Case("Eltwise", "eltwise_param { coeff: [1, -0.5, 2] }", (_IMAGES,) * 3),
    Case("Eltwise", "eltwise_param { operation: PROD }", (_IMAGES,) * 3),
    Case("Eltwise", "eltwise_param { operation: MAX }", (_IMAGES,) * 3),
    Case("Reduction", "reduction_param { operation: SUM axis: 3 }"),
    Case("Reduction", "reduction_param { operation: ASUM coeff: 0.5 }"),
    Case("Reduction", "reduction_param { operation: SUMSQ axis: 1 }"),
    Case("Reduction", "reduction_param { operation: MEAN axis: -2 }"),
]

_MOVES = [
    Case("Split", tops=3),
    Case("Silence", tops=0),
    Case("Parameter", "parameter_param { shape { dim: [3, 5] } }", ()),
    Case("Reshape", "reshape_param { shape { dim: [0, -1, 3] } }"),
    Case("Flatten", "flatten_param { end_axis: 2 }"),
    Case("Concat", bottoms=(_IMAGES, (2, 1, 5, 7), (2, 4, 5, 7))),
    Case("Slice", "slice_param { axis: -1 slice_point: [1, 5] }", tops=3),
    Case("Crop", "crop_param { offset: [1, 2] }", (_IMAGES, (1, 1, 3, 4))),
    Case("Tile", "tile_param { axis: 2 tiles: 3 }"),
    Case("Embed", "embed_param { input_dim: 7 num_output: 5 }", (_labels(7, 3, 4),)),
    Case("BatchReindex", bottoms=((4, 3, 5), _labels(4, 9))),
]

_SCORES = (3, 5, 2, 3), _labels(5, 3, 2, 3)
_ROWS = (7, 5), _labels(5, 7)
_PAIRS = (9, 3), (9, 3), _labels(2, 9)
_LOSSES = [
    Case("Accuracy", bottoms=_ROWS),
    Case("Accuracy", "accuracy_param { top_k: 2 ignore_label: 1 }", _SCORES, tops=2),
    Case("ArgMax", "argmax_param { axis: 1 }"),
    Case("ArgMax", "argmax_param { top_k: 3 out_max_val: true }"),
    Case("SoftmaxWithLoss", bottoms=_ROWS),
    Case(
        "SoftmaxWithLoss", "loss_param { ignore_label: 2 class_weight: [1, 2, 3, 0, 0.5] }", _SCORES, tops=2
    ),
    Case("SoftmaxWithLoss", "loss_param { label_smoothing: 0.1 ignore_label: 2 }", _SCORES),
    Case(
        "SoftmaxWithLoss",
        "loss_param { soft_labels: true label_smoothing: 0.2 class_weight: [1, 2, 3, 0, 0.5] }",
        ((7, 5), np.arange(35).reshape(7, 5) / 35),
    ),
    Case("Mixup", "mixup_param { num_classes: 5 alpha: 1 }", ((7, 3, 2, 5), _labels(5, 7)), 2, smooth_tops=1),
    Case("InfogainLoss", "loss_param { ignore_label: 0 }", (*_SCORES, np.arange(25).reshape(5, 5) / 9)),
    Case("MultinomialLogisticLoss", bottoms=(Values((7, 5), 0.1, 1), _labels(5, 7))),
    Case("HingeLoss", bottoms=_ROWS),
    Case("HingeLoss", "hinge_loss_param { norm: L2 }", _ROWS),
    Case("EuclideanLoss", bottoms=(_IMAGES, (2, 105))),
    Case("SigmoidCrossEntropyLoss", bottoms=(_IMAGES, Values(_IMAGES, 0, 1))),
    Case(
        "SigmoidCrossEntropyLoss",
        "loss_param { ignore_label: 2 normalize: true }",
        ((7, 5), _labels(3, 7, 5)),
    ),
    Case("ContrastiveLoss", "contrastive_loss_param { margin: 3 }", _PAIRS),
    Case("ContrastiveLoss", "contrastive_loss_param { margin: 6 legacy_version: true }", _PAIRS),
]

_SEQUENCE = (4, 3, 5), np.array([[0, 1, 0], [1, 1, 1], [1, 0, 1], [1, 1, 1]])
_STATE = np.linspace(-1, 1, 6).reshape(1, 3, 2)
_EXPOSED = "recurrent_param { num_output: 2 expose_hidden: true }"
_RECURRENT = [
    Case("LSTMUnit", bottoms=((1, 3, 2), (1, 3, 8), np.array([[1, 0, 1]])), tops=2),
    Case("LSTM", "recurrent_param { num_output: 2 }", (*_SEQUENCE, (3, 7))),
    Case("LSTM", _EXPOSED, (*_SEQUENCE, _STATE, -_STATE), tops=3, smooth_tops=1),
    Case("RNN", "recurrent_param { num_output: 3 }", _SEQUENCE),
    Case("RNN", _EXPOSED, (*_SEQUENCE, (3, 7), _STATE), tops=2, smooth_tops=1),
]

CASES = [*_ACTIVATIONS, *_WINDOWS, *_NORMALIZATIONS, *_ARITHMETIC, *_MOVES, *_LOSSES, *_RECURRENT]
