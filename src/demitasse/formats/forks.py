"""The layer types and fields that forks of Caffe have and we lack, so that an error can name the fork."""

_INTEL, _NVIDIA = "Intel's fork", "NVIDIA's fork"
_YOLO, _FLOWNET, _DEEPLAB, _C3D = "MobileNet-YOLO", "FlowNet 2", "DeepLab", "C3D"
_NORMFACE, _TEXAS, _CASCADE = "NormFace's fork", "Texas Instruments' fork", "Cascade R-CNN"

# In capitals, those of the older `layers`.
_TYPES = {
    _INTEL: "BoxData MKLBatchNorm MnActivation SpatialDropout",
    _NVIDIA: "DetectNetTransformation L1Loss TRT",
    f"{_YOLO} or {_INTEL}": "RegionLoss",
    _YOLO: "AssistedExcitation GaussianYolov3 Yolov3",
    _FLOWNET: """Accum BlackAugmentation ChannelNorm Correlation1D CustomData DataAugmentation DisparityData
        Downsample FLOWriter FloatReader FloatWriter FlowAugmentation FlowWarp GenerateAugmentationParameters
        ImgReader ImgWriter LpqLoss NegReLU PFMWriter""",
    _DEEPLAB: """AdaptiveBiasChannel BiasChannel DenseCRF DomainTransform DomainTransformForwardOnly MatRead
        MatWrite SpatialProduct UniqueLabel ADAPTIVE_BIAS_CHANNEL BIAS_CHANNEL DENSE_CRF MAT_READ
        MAT_WRITE""",
    f"{_DEEPLAB}, and runs here if it is written as a `layer`": "IMAGE_SEG_DATA INTERP SEG_ACCURACY",
    _C3D: """Convolution3D Deconvolution3D Pooling3D CONVOLUTION3D DECONVOLUTION3D POOLING3D VIDEO_DATA
        VIDEO_SEGMENTATION_DATA VIDEO_WITH_VOXEL_TRUTH_DATA""",
    _NORMFACE: """ChannelScale GeneralContrastiveLoss GeneralTripletLoss InnerDistance Insanity
        LabelSpecificRescale""",
    _TEXAS: "ImageLabelData",
    _CASCADE: """BboxAccuracy BoxGroupOutput DecodeBBox DetectionData DetectionGroupAccuracy
        DetectionGroupLoss EvalData FrcnnOutput HardMining ProposalTarget ScaleRoute""",
    "L-Softmax": "LargeMarginInnerProduct",
    "LiteFlowNet": "ExpMax Grid NegSquare",
    "LiteFlowNet or PWC-Net": "Warp",
    "MNC": "MaskPooling MaskResize ROIWarping",
    "DeconvNet": "UNPOOLING WINDOW_SEG_DATA",
    "caffe_ocr": "DenseBlock",
    "CRF-RNN": "MultiStageMeanfield MULTI_STAGE_MEANFIELD",
    "OpenPose's fork for training": "CPMData",
    f"SSD or {_C3D}": "VideoData",
}
# By message, without its ending.
_FIELDS = {
    _INTEL: {
        "Solver": "disabled_update",
        "BatchNorm": "bias_term relu use_weight_bias",
        "Convolution": "coeff fusion_type negative_slope relu",
        "Data": "side",
        "Filler": "scale",
        "ImageData": "min_height min_width",
        "InnerProduct": "negative_slope relu",
        "Pooling": "avg_include_pad axis kernel_size_3d pad_3d stride_3d",
        "Reshape": "pixelshuffler",
        "ROIPooling": "pooled_size",
        "Transformation": "flow",
    },
    _NVIDIA: {
        "Layer": "detectnet_augmentation_param detectnet_groundtruth_param",
        "Solver": """larc_turbo max_momentum max_weight_decay momentum_policy momentum_power
            test_and_snapshot_last_epochs weight_decay_policy weight_decay_power""",
        "Dropout": "random_seed",
        "ELU": "lambda",
        "ImageData": "dataset_share_per_node short_side",
        "Pooling": "torch_pooling",
        "Transformation": "num_labels random_seed",
    },
    _NORMFACE: {
        "Accuracy": "min_is_better",
        "LabelSpecificAdd": "bias_base bias_gamma bias_max bias_min bias_power iteration transform_test",
        "UnitLength": "bp_norm fix_gradient",
    },
    _TEXAS: {
        "Net": "quantize",
        "Solver": """display_sparsity ignore_shape_mismatch sparse_mode sparsity_start_factor
            sparsity_start_iter sparsity_step_factor sparsity_step_iter sparsity_target""",
        "MultiBoxLoss": "ignore_difficult_gt",
    },
    "TextBoxes++": {"DetectionOutput": "use_polygon", "PriorBox": "denser_prior_boxes"},
    "CaffeOnSpark": {"MemoryData": "share_in_parallel source"},
    "SSD": {"Transformation": "noise_param"},
    _YOLO: {"AnnotatedData": "difficult_label_warmup", "Yolov3DetectionOutput": "gaussian_box"},
    _FLOWNET: {"Layer": "augmentation_param", "Correlation": "single_direction"},
    _DEEPLAB: {"Convolution": "hole", "ImageData": "has_label"},
    _C3D: {
        "Convolution": "kernel_depth temporal_pad temporal_stride",
        "ImageData": """is_flow new_length num_truth_channels show_data truth_scale use_image
            use_temporal_jitter""",
        "Pooling": "kernel_depth temporal_stride",
    },
}


def of_type(name: str) -> str | None:
    return next((fork for fork, names in _TYPES.items() if name in names.split()), None)


def of_field(owner: str, name: str) -> str | None:
    """`owner` is the name of a message."""
    owner = owner.removesuffix("Parameter").removeprefix("V1")
    for fork, fields in _FIELDS.items():
        if name in fields.get(owner, "").split():
            return fork
    if owner != "Layer" or not name.endswith("_param"):
        return None
    stem = name.removesuffix("_param").replace("_", "")
    names = (name for names in _TYPES.values() for name in names.split())
    return of_type(next((name for name in names if name.lower() == stem), ""))
