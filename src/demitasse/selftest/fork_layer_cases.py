"""Cases for the layers of forks."""

import numpy as np

from demitasse.selftest.layer_case import Case, Values

_IMAGES = (2, 3, 5, 7)
_MASK = np.arange(2 * 3 * 2 * 3).reshape(2, 3, 2, 3) * 5 % 18  # no place is taken twice in a plane
_REGIONS = np.array(
    [[0, 0, 0, 13, 9], [1, 3, 1, 9, 7], [1, -5, -3, 4, 30], [0, 8, 6, 2, 2], [1, 40, 9, 50, 9]]
)
_CORNERS = np.random.RandomState(0).uniform(0, 0.45, (70, 4)) + np.array([0, 0, 0.55, 0.55])
_PRIORS = np.stack([_CORNERS, np.tile([0.1, 0.1, 0.2, 0.2], (70, 1))]).reshape(1, 2, -1)
_TRUE_BOXES = np.array(
    [
        [0, 1, 0, 0.1, 0.2, 0.7, 0.6, 0],
        [0, 2, 0, 0.1, 0.21, 0.7, 0.62, 0],
        [1, 2, 0, 0.5, 0.4, 0.8, 0.9, 1],
        [-1] * 8,
    ]
).reshape(1, 1, -1, 8)
_DETECTOR = (2, 70 * 4), (2, 70 * 3), _PRIORS, _TRUE_BOXES
_LABELS = Values((6,), 0, 4, whole=True)
_ODD_REGIONS = np.array([[0, 1, 3, 11, 7], [1, -6, -3, 4, 30], [0, 8, 6, 2, 2], [1, 40, 9, 50, 9]])
_TEXTS = np.array([[1, 1, 2, 0], [0, 0, 0, 0], [2, 2, 2, 2], [0, 2, 0, 1]])  # the third needs seven steps
_OHEM = np.array([[0, 1, 1, 0, 0, 0]]).T * [1, 0, 0, 0, 0], (6, 1), _LABELS, (6, 4)

CASES = [
    Case("Permute", "permute_param { order: [0, 2, 3] }"),
    Case("ShuffleChannel", "shuffle_channel_param { group: 2 }", ((2, 6, 3, 5),)),
    Case("Transpose", "transpose_param { dim: [3, 2, 0, 1] }"),
    Case("Reverse"),
    Case("Reverse", "reverse_param { axis: -2 }"),
    Case("Flip", "flip_param { flip_height: true }"),
    Case("CtcLoss", "ctc_loss_param { blank_label: 2 }", ((6, 1, 4), np.array([[1, 2, 1, 3, 2]]))),
    Case("WarpCTCLoss", "", ((5, 4, 3), _TEXTS), true_gradients=False),
    Case("ContinuationIndicator", "continuation_indicator_param { time_step: 4 batch_size: 3 }", ()),
    Case("LabelSpecificAdd", "label_specific_add_param { bias: -0.35 }", ((6, 4), _LABELS)),
    Case("InnerProduct", "inner_product_param { num_output: 4 normalize: true }", true_gradients=False),
    Case("Scale", "scale_param { min_value: -0.2 max_value: 0.3 }", true_gradients=False),
    Case("Normalize", "normalize_param {}", ((3, 5),)),
    Case("Lstm", "lstm_param { num_output: 3 }", ((4, 2, 5),)),
    Case("AutoCrop", "crop_param { offset: [1, 2] }", (_IMAGES, (1, 1, 3, 4))),
    Case("ReLU6"),
    Case("ReLU6", "relu6_param { negative_slope: -5 }"),
    Case("Axpy", bottoms=((2, 3, 1, 1), _IMAGES, _IMAGES)),
    Case("Normalize"),
    Case("Normalize", "norm_param { across_spatial: false channel_shared: false }"),
    Case("BN"),
    Case("BN", parameters=(0.5, 2), phase="TEST"),
    Case("BN", "bn_param { bn_mode: LEARN }", tops=3, smooth_tops=1),
    Case("BN", "bn_param { bn_mode: INFERENCE }"),
    Case("Upsample", "upsample_param { scale: 3 }"),
    Case("Upsample", "upsample_param { pad_out_h: true }", (_MASK.shape, _MASK)),
    Case("Interp", "interp_param { height: 8 width: 4 }"),
    Case("Interp", "interp_param { shrink_factor: 2 zoom_factor: 3 pad_beg: -1 pad_end: -1 }"),
    Case(
        "ROIPooling", "roi_pooling_param { pooled_h: 2 pooled_w: 3 spatial_scale: 0.5 }", (_IMAGES, _REGIONS)
    ),
    Case("SmoothL1Loss", bottoms=((3, 8), (3, 8))),
    Case("SmoothL1Loss", "smooth_l1_loss_param { sigma: 1.5 }", (_MASK.shape,) * 2 + (_MASK / 9, _MASK % 3)),
    Case("MultiBoxLoss", "multibox_loss_param { num_classes: 3 code_type: CENTER_SIZE }", _DETECTOR),
    Case(
        "MultiBoxLoss",
        "multibox_loss_param { num_classes: 3 conf_loss_type: LOGISTIC mining_type: HARD_EXAMPLE "
        "sample_size: 8 nms_param { nms_threshold: 0.6 top_k: 30 } }",
        _DETECTOR,
    ),
    Case(
        "MultiBoxLoss",
        "multibox_loss_param { num_classes: 3 code_type: CENTER_SIZE objectness_score: 0.5 }",
        (*_DETECTOR, _CORNERS.reshape(2, -1), np.sin(np.arange(2 * 70 * 4)).reshape(2, -1)),
    ),
    Case("BatchNorm", "batch_norm_param { stats_batch_size: 2 }", ((6, 3, 2, 5),)),
    *(Case(name) for name in ("SeLU", "SELU")),
    Case("SeLu", "selu_param { alpha: 0.5 lambda: 3 }"),
    *(Case(name) for name in ("SeLuDropout", "SeLUDropout")),
    Case("CropCenter", "crop_center_param { crop_size: [0, 1, 2, 1] }"),
    Case("Reorg", "reorg_param { stride: 2 }", ((2, 8, 4, 6),)),
    Case("Reorg", "reorg_param { stride: 2 reverse: true }", ((2, 8, 3, 5),)),
    Case("Resample", "resample_param { type: NEAREST factor: 2 }"),
    Case("Resample", "resample_param { height: 8 width: 4 }"),
    Case("Resample", "resample_param { type: CUBIC }", (_IMAGES, (1, 1, 9, 11))),
    Case("Correlation", "correlation_param { pad: 2 kernel_size: 1 max_displacement: 2 }", (_IMAGES,) * 2),
    Case(
        "Correlation",
        "correlation_param { pad: 3 kernel_size: 3 max_displacement: 2 stride_1: 2 stride_2: 2 "
        "correlation_type: SUBTRACT }",
        (_IMAGES,) * 2,
    ),
    Case(
        "PSROIPooling",
        "psroi_pooling_param { spatial_scale: 0.5 output_dim: 3 group_size: 2 }",
        ((2, 12, 5, 7), _ODD_REGIONS),
    ),
    Case("BoxAnnotatorOHEM", "box_annotator_ohem_param { roi_per_img: 2 }", _OHEM, tops=2),
    Case("SoftmaxWithLossOHEM", "loss_param { ignore_label: 0 }", ((6, 4), _LABELS), tops=3),
    Case(
        "SmoothL1LossOHEM",
        "loss_param { normalization: PRE_FIXED pre_fixed_normalizer: 5 }",
        (_IMAGES, _IMAGES, Values(_IMAGES, 0, 2, whole=True)),
        tops=2,
    ),
    Case(
        "SigmoidCrossEntropyLoss",
        "loss_param { balance_classes: true }",
        (_IMAGES, Values(_IMAGES, 0, 2, whole=True)),
    ),
    Case(
        "SegAccuracy", "seg_accuracy_param { ignore_label: 3 }", (_IMAGES, Values((2, 1, 5, 7), 0, 4, True))
    ),
    Case("YoloSeg", "", (_IMAGES, Values(_IMAGES, 0, 1), Values((2, 3), 0, 20)), true_gradients=False),
    *(
        Case("SegmentationEvaluate", bottoms=(Values(_IMAGES, 0, 1), Values(shape, 0, 2, whole=True)))
        for shape in (_IMAGES, (2, 3, 9, 4))
    ),
    Case("CenterLoss", "center_loss_param { num_output: 4 }", ((6, 5), _LABELS), true_gradients=False),
    Case(
        "MarginInnerProduct",
        "margin_inner_product_param { num_output: 4 type: QUADRUPLE gamma: 0.5 }",
        ((6, 3), _LABELS),
        tops=2,
        true_gradients=False,
    ),
    Case(
        "PriorBox",
        "prior_box_param { min_size: 3 max_size: 6 aspect_ratio: 2 clip: true }",
        ((1, 1, 2, 3), (1, 1, 5, 7)),
    ),
    Case(
        "PriorBoxClustered", "prior_box_param { width: [2, 3] height: [4, 1] }", ((1, 1, 2, 3), (1, 1, 5, 7))
    ),
]
