"""What some forks do to a net as a whole, or without being asked, written out layer by layer."""

from demitasse.errors import ModelError
from demitasse.formats import schema
from demitasse.formats.schema import Message


def _pass_fillers_on(net: Message) -> None:
    """Intel's fork joins a BatchNorm with the Scale after it, and takes the fillers from the first."""
    for index, layer in enumerate(net.layer):
        options = layer.batch_norm_param
        if layer.type != "BatchNorm" or not options.HasField("filler"):
            continue
        later = (net.layer[at] for at in range(index + 1, len(net.layer)))
        reader = next((other for other in later if set(other.bottom) & set(layer.top)), None)
        if reader and reader.type == "Scale" and len(reader.bottom) == 1:
            reader.scale_param.filler.CopyFrom(options.filler)
            if options.HasField("bias_filler"):
                reader.scale_param.bias_filler.CopyFrom(options.bias_filler)
                options.ClearField("bias_filler")
        elif options.HasField("scale_filler"):
            raise ModelError(f"layer {layer.name!r}: give filler or scale_filler, not both")
        else:
            options.scale_filler.CopyFrom(options.filler)
        options.ClearField("filler")


def _unfuse_concatenations(net: Message) -> None:
    """With Intel's per_fla_fuse, a Concat puts each bottom's channels last and flattens it."""
    for index in reversed(range(len(net.layer))):
        layer = net.layer[index]
        if not layer.concat_param.per_fla_fuse:
            continue
        layer.concat_param.ClearField("per_fla_fuse")
        if layer.concat_param.axis != 1 or layer.concat_param.concat_dim != 1:
            continue
        steps = []
        for place, name in enumerate(layer.bottom):
            permuted, flat = (f"{layer.name}_{place}_{step}" for step in ("permuted", "flat"))
            rules = {"include": layer.include, "exclude": layer.exclude}
            steps += [
                schema.LayerParameter(name=top, type=kind, bottom=[bottom], top=[top], **rules, **options)
                for kind, bottom, top, options in (
                    ("Permute", name, permuted, {"permute_param": {"order": [0, 2, 3, 1]}}),
                    ("Reshape", permuted, flat, {"reshape_param": {"shape": {"dim": [0, -1, 1, 1]}}}),
                )
            ]
            layer.bottom[place] = flat
        for step in reversed(steps):
            net.layer.insert(index, step)


def _follow_data_layers(net: Message) -> None:
    """A data layer that only one fork has tells which fork's stock layers are meant."""
    types = {layer.type for layer in net.layer}
    if "ImageLabelmapData" in types:
        for layer in net.layer:
            if layer.type == "SigmoidCrossEntropyLoss" and not layer.loss_param.HasField("balance_classes"):
                layer.loss_param.balance_classes = True
    if {"ImageLabelmapData", "AutoCrop"} <= types:  # RCF's fork changes HED's again
        for layer in net.layer:
            if layer.type == "ImageLabelmapData" and not layer.image_data_param.HasField("keep_faint_edges"):
                layer.image_data_param.keep_faint_edges = True
            if layer.loss_param.balance_classes and not layer.loss_param.HasField("negative_weight"):
                layer.loss_param.negative_weight = 1.1
    if "DenseImageData" in types:  # SegNet's Accuracy never checks its labels, so its files leave this out
        losses = [layer for layer in net.layer if layer.loss_param.HasField("ignore_label")]
        ignored = {tuple(layer.bottom[1:]): layer.loss_param.ignore_label for layer in losses}
        for layer in net.layer:
            options, labels = layer.accuracy_param, tuple(layer.bottom[1:])
            if layer.type == "Accuracy" and labels in ignored and not options.HasField("ignore_label"):
                options.ignore_label = ignored[labels]


def _follow_normface(net: Message) -> None:
    """Its Normalize has SSD's name, and mostly no fields to tell them apart."""
    if any(
        layer.type in ("Flip", "LabelSpecificAdd")
        or layer.inner_product_param.normalize
        or layer.HasField("normalize_param")
        for layer in net.layer
    ):
        for layer in net.layer:
            if layer.type == "Normalize" and not layer.HasField("norm_param"):
                layer.normalize_param.SetInParent()


def _follow_refinedet(net: Message) -> None:
    """Its first stage has two classes, and learns from the labels of all."""
    losses = [layer for layer in net.layer if layer.type == "MultiBoxLoss"]
    if any(len(layer.bottom) > 4 for layer in losses):
        for options in (layer.multibox_loss_param for layer in losses):
            if options.num_classes == 2 and not options.HasField("map_object_to_agnostic"):
                options.map_object_to_agnostic = True


def _follow_faceboxes(net: Message) -> None:
    """Its sign is offsets for 21 boxes where SSD has 3. Its training has other crops too, which we lack."""
    priors = [layer for layer in net.layer if layer.type == "PriorBox"]
    maps = {
        name
        for layer in priors
        if layer.prior_box_param.min_size == [32, 64, 128]
        and not (layer.prior_box_param.aspect_ratio or layer.prior_box_param.max_size)
        for name in layer.bottom[:1]
    }
    widths = {layer.convolution_param.num_output for layer in net.layer if maps.intersection(layer.bottom)}
    if (
        21 * 4 in widths
        and 3 * 4 not in widths
        and not any(layer.type == "MultiBoxLoss" for layer in net.layer)
    ):
        for options in (layer.prior_box_param for layer in priors):
            options.densify = options.densify or not options.HasField("densify")


def write_out(net: Message) -> None:
    """Rewrite a NetParameter in place."""
    _pass_fillers_on(net)
    _unfuse_concatenations(net)
    _follow_data_layers(net)
    _follow_normface(net)
    _follow_refinedet(net)
    _follow_faceboxes(net)
    if net.bn_stats_batch_size:
        for layer in net.layer:
            if layer.type == "BatchNorm":
                layer.batch_norm_param.stats_batch_size = net.bn_stats_batch_size
    net.ClearField("bn_stats_batch_size")
