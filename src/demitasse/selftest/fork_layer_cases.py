"""Cases for the layers of forks."""

import numpy as np

from demitasse.selftest.layer_case import Case

_IMAGES = (2, 3, 5, 7)
_MASK = np.arange(2 * 3 * 2 * 3).reshape(2, 3, 2, 3) * 5 % 18  # no place is taken twice in a plane
_REGIONS = np.array(
    [[0, 0, 0, 13, 9], [1, 3, 1, 9, 7], [1, -5, -3, 4, 30], [0, 8, 6, 2, 2], [1, 40, 9, 50, 9]]
)

CASES = [
    Case("Permute", "permute_param { order: [0, 2, 3] }"),
    Case("ShuffleChannel", "shuffle_channel_param { group: 2 }", ((2, 6, 3, 5),)),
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
    Case(
        "PriorBox",
        "prior_box_param { min_size: 3 max_size: 6 aspect_ratio: 2 clip: true }",
        ((1, 1, 2, 3), (1, 1, 5, 7)),
    ),
]
