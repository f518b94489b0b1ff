"""Old forms of nets and solvers, rewritten in today's.

V0 nests `layer` in `layers` and has flat parameters. V1 has `layers` with an enum for the type.
"""

from typing import Any

from demitasse.errors import ModelError, concerning, suggestion
from demitasse.formats import dialects, schema
from demitasse.formats.schema import Message
from demitasse.log import log

MAX_LAYERS = 100_000

V0_TYPES = {
    "accuracy": "Accuracy",
    "bnll": "BNLL",
    "concat": "Concat",
    "conv": "Convolution",
    "data": "Data",
    "dropout": "Dropout",
    "euclidean_loss": "EuclideanLoss",
    "flatten": "Flatten",
    "hdf5_data": "HDF5Data",
    "hdf5_output": "HDF5Output",
    "im2col": "Im2col",
    "images": "ImageData",
    "infogain_loss": "InfogainLoss",
    "innerproduct": "InnerProduct",
    "lrn": "LRN",
    "multinomial_logistic_loss": "MultinomialLogisticLoss",
    "pool": "Pooling",
    "relu": "ReLU",
    "sigmoid": "Sigmoid",
    "softmax": "Softmax",
    "softmax_loss": "SoftmaxWithLoss",
    "split": "Split",
    "tanh": "TanH",
    "window_data": "WindowData",
}
# For each V0 type, today's parameter message and the V0 fields that go into it.
_V0_PARAMETERS = {
    "concat": ("concat_param", "concat_dim"),
    "conv": (
        "convolution_param",
        "num_output biasterm weight_filler bias_filler pad kernelsize group stride",
    ),
    "data": ("data_param", "source batchsize rand_skip"),
    "dropout": ("dropout_param", "dropout_ratio"),
    "hdf5_data": ("hdf5_data_param", "source batchsize"),
    "images": ("image_data_param", "source batchsize rand_skip shuffle_images new_height new_width"),
    "infogain_loss": ("infogain_loss_param", "source"),
    "innerproduct": ("inner_product_param", "num_output biasterm weight_filler bias_filler"),
    "lrn": ("lrn_param", "local_size alpha beta k"),
    "pool": ("pooling_param", "pad kernelsize stride pool"),
    "window_data": (
        "window_data_param",
        "source batchsize det_fg_threshold det_bg_threshold det_fg_fraction det_context_pad det_crop_mode",
    ),
}
_V0_RENAMED = {
    "batchsize": "batch_size",
    "biasterm": "bias_term",
    "cropsize": "crop_size",
    "kernelsize": "kernel_size",
    "meanfile": "mean_file",
    "shuffle_images": "shuffle",
}
# The V1 types that are not their enum name in title case.
_V1_IRREGULAR = {
    "NONE": "",
    "ABSVAL": "AbsVal",
    "ARGMAX": "ArgMax",
    "CROP": "AutoCrop",
    "BNLL": "BNLL",
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
    "IM2COL": "Im2col",
    "LRN": "LRN",
    "MVN": "MVN",
    "RELU": "ReLU",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    "TANH": "TanH",
}
_PARAM_SPEC_FIELDS = {
    "param": "name",
    "blob_share_mode": "share_mode",
    "blobs_lr": "lr_mult",
    "weight_decay": "decay_mult",
}
_SOLVER_TYPES = ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam")

TRANSFORM_FIELDS = ("scale", "mean_file", "crop_size", "mirror")  # they were once in each source's message
_SOURCES = {"Data": "data_param", "ImageData": "image_data_param", "WindowData": "window_data_param"}


def check_layer_count(count: int) -> None:
    if count > MAX_LAYERS:
        raise ModelError(f"the net is past the limit of {MAX_LAYERS:,} layers")


def v1_type(number: int) -> str:
    """Today's name for a V1 layer type, or nothing for a number that only some fork knows."""
    known = schema.V1LayerParameter.DESCRIPTOR.enum_types_by_name["LayerType"].values_by_number
    name = known[number].name if 0 <= number < 2**31 and number in known else "NONE"
    return _V1_IRREGULAR.get(name, name.title().replace("_", ""))


def _put(message: Message, name: str, value: Any) -> None:
    """Set a field of any kind. A repeated field takes one value or several."""
    field = getattr(message, name)
    if hasattr(field, "extend"):
        field.extend(value if hasattr(value, "extend") else [value])
    elif hasattr(field, "CopyFrom"):
        field.SetInParent()
        field.CopyFrom(value)
    else:
        setattr(message, name, value)


def _put_param_specs(layer: Message, old_name: str, values: Any) -> None:
    for index, value in enumerate(values):
        spec = layer.param[index] if index < len(layer.param) else layer.param.add()
        setattr(spec, _PARAM_SPEC_FIELDS[old_name], value)


def _from_v0(old: Message, layer: Message) -> None:
    if old.type not in V0_TYPES:
        raise ModelError(f"there is no V0 layer type {old.type!r}.{suggestion(old.type, V0_TYPES)}")
    layer.type = V0_TYPES[old.type]
    parameters, accepted = _V0_PARAMETERS.get(old.type, ("", ""))
    for field, value in old.ListFields():
        name = _V0_RENAMED.get(field.name, field.name.removeprefix("det_"))
        if name in ("name", "blobs", "hdf5_output_param"):
            _put(layer, name, value)
        elif name in _PARAM_SPEC_FIELDS:
            _put_param_specs(layer, name, value)
        elif name in TRANSFORM_FIELDS:
            _put(layer.transform_param, name, value)
        elif field.name in accepted.split():
            _put(getattr(layer, parameters), name, value)
        elif name != "type":
            log.warning("Layer %r: the V0 type %r has no use for %s.", old.name, old.type, field.name)


def _from_v1(old: Message, layer: Message) -> None:
    for field, value in old.ListFields():
        if field.name == "type":
            layer.type = v1_type(value)
        elif field.name in _PARAM_SPEC_FIELDS:
            _put_param_specs(layer, field.name, value)
        elif field.name == "layer":
            _from_v0(value, layer)
        else:
            _put(layer, field.name, value)
    if layer.type in _SOURCES:
        source = getattr(layer, _SOURCES[layer.type])
        for name in filter(source.HasField, TRANSFORM_FIELDS):
            _put(layer.transform_param, name, getattr(source, name))
            source.ClearField(name)


def _without_padding(layers: list[Message]) -> list[Message]:
    """V0 had padding as a layer of its own, ahead of a convolution or a pooling."""
    paddings: dict[str, Message] = {}  # by top
    kept = []
    for old in layers:
        for index, bottom in enumerate(old.bottom):
            if bottom in paddings:
                padding = paddings[bottom]
                if old.layer.type not in ("conv", "pool") or len(old.bottom) != 1 or len(padding.bottom) != 1:
                    raise ModelError(
                        f"the V0 padding layer {padding.layer.name!r} needs one bottom, "
                        "and may only feed a conv or pool layer"
                    )
                old.layer.pad, old.bottom[index] = padding.layer.pad, padding.bottom[0]
        for top in old.top:
            paddings.pop(top, None)
        if old.layer.type == "padding":
            paddings |= dict.fromkeys(old.top, old)
        else:
            kept.append(old)
    return kept


def _upgrade_inputs(net: Message) -> None:
    shapes = [list(shape.dim) for shape in net.input_shape]
    shapes = shapes or [net.input_dim[start : start + 4] for start in range(0, len(net.input_dim), 4)]
    # Old weights files name their inputs and give no shapes.
    if shapes:
        if len(shapes) < len(net.input) or not (net.input_shape or len(shapes[len(net.input) - 1]) == 4):
            raise ModelError(
                f"each of the {len(net.input)} inputs needs an input_shape or four input_dim values, "
                f"but there are {len(net.input_shape)} and {len(net.input_dim)}"
            )
        if len(shapes) > len(net.input):
            log.warning("The input_shape or input_dim values beyond %d input(s) are unused.", len(net.input))
        layer = schema.LayerParameter(name="input", type="Input", top=net.input)
        for shape in shapes[: len(net.input)]:
            layer.input_param.shape.add(dim=shape)
        net.layer.insert(0, layer)
    for name in ("input", "input_shape", "input_dim"):
        net.ClearField(name)


def upgrade_net(net: Message) -> Message:
    """Rewrite a NetParameter in place, and return it."""
    check_layer_count(len(net.layer) + len(net.layers))
    if net.layer and net.layers:
        raise ModelError("the net mixes `layer` with the older `layers`. Write all of them in one form.")
    for old in _without_padding(list(net.layers)):
        with concerning(f"layer {old.name or old.layer.name!r}"):
            _from_v1(old, net.layer.add())
    net.ClearField("layers")
    if net.input:
        _upgrade_inputs(net)
    for layer in net.layer:
        # Nets once had to freeze the statistics by hand, and some got it wrong.
        if layer.type == "BatchNorm" and len(layer.param) == 3:
            for spec in layer.param:
                spec.lr_mult = spec.decay_mult = 0
    dialects.write_out(net)
    return net


def upgrade_solver(solver: Message) -> Message:
    """Rewrite a SolverParameter, and the nets inside it, in place, and return it."""
    if solver.HasField("solver_type"):
        if solver.HasField("type"):
            raise ModelError("the solver has both `type` and the older `solver_type`. Remove one.")
        solver.type = _SOLVER_TYPES[solver.solver_type]
        solver.ClearField("solver_type")
    inline = [getattr(solver, name) for name in ("net_param", "train_net_param") if solver.HasField(name)]
    for net in [*inline, *solver.test_net_param]:
        upgrade_net(net)
    return solver
