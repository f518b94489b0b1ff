"""The parts from which SSD's scripts write their nets. Names and arguments are those of its fork."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from caffe.net_spec import NetSpec, Top
from caffe.net_spec import layers as L
from caffe.net_spec import params as P
from caffe.proto import caffe_pb2
from demitasse.errors import ModelError

__all__ = [
    "ConvBNLayer", "CreateAnnotatedDataLayer", "CreateMultiBoxHead", "L", "P", "ResBody", "ResNet101Body",
    "ResNet152Body", "UnpackVariable", "VGGNetBody", "ZFNetBody", "caffe_pb2", "check_if_exist",
    "make_if_not_exist",
]  # fmt: skip

_VGG_STAGES = (2, 64), (2, 128), (3, 256), (3, 512), (3, 512)  # convolutions, and their channels
_ZF_STAGES = (96, 7), (256, 5), (384, 3), (384, 3), (256, 3)  # channels, and the kernel's size
_NO_POSTFIXES: dict[str, Any] = {"bn_postfix": "", "scale_postfix": ""}


def check_if_exist(path: str) -> bool:
    return os.path.exists(path)


def make_if_not_exist(path: str) -> None:
    os.makedirs(path, exist_ok=True)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def UnpackVariable(var: Any, num: int) -> list[Any]:
    """`num` values, from as many or from one."""
    if len(values := _listed(var)) not in (1, num):
        raise ModelError(f"give one value or {num}, not {values}")
    return values * (num // len(values))


def _rates(*pairs: tuple[float, float]) -> list[dict[str, float]]:
    return [{"lr_mult": rate, "decay_mult": decay} for rate, decay in pairs]


def _constant(value: float) -> dict[str, Any]:
    return {"type": "constant", "value": value}


def _with_bias(lr_mult: float) -> dict[str, Any]:
    rates = _rates((lr_mult, 1), (2 * lr_mult, 0))
    return {"param": rates, "weight_filler": {"type": "xavier"}, "bias_filler": _constant(0)}


def _window(**given: Any) -> dict[str, int]:
    pairs = {name: UnpackVariable(value, 2) for name, value in given.items()}
    if all(down == across for down, across in pairs.values()):
        return {name: pair[0] for name, pair in pairs.items()}
    return {
        f"{name.removesuffix('_size')}_{axis}": n
        for name, pair in pairs.items()
        for axis, n in zip("hw", pair)
    }


def ConvBNLayer(
    net: NetSpec, from_layer: str, out_layer: str, use_bn: bool, use_relu: bool, num_output: int,
    kernel_size: Any, pad: Any, stride: Any, dilation: int = 1, use_scale: bool = True, lr_mult: float = 1,
    conv_prefix: str = "", conv_postfix: str = "", bn_prefix: str = "", bn_postfix: str = "_bn",
    scale_prefix: str = "", scale_postfix: str = "_scale", bias_prefix: str = "", bias_postfix: str = "_bias",
    **bn_params: Any,
) -> None:  # fmt: skip
    """A convolution, and in place on it BatchNorm with Scale or Bias, and ReLU."""
    fields = _with_bias(lr_mult)
    if use_bn:
        filler = {"type": "gaussian", "std": 0.01}
        fields = {"param": _rates((lr_mult, 1)), "weight_filler": filler, "bias_term": False}
    fields |= _window(kernel_size=kernel_size, pad=pad, stride=stride)
    fields |= {"dilation": dilation} if dilation > 1 else {}
    name = conv_prefix + out_layer + conv_postfix
    net[name] = top = L.Convolution(net[from_layer], num_output=num_output, **fields)
    if use_bn:
        fields = {"moving_average_fraction": bn_params.get("moving_average_fraction", 0.999)}
        if bn_params.get("use_global_stats"):
            fields, lr_mult = {"use_global_stats": True}, 0
        net[bn_prefix + out_layer + bn_postfix] = normal = L.BatchNorm(
            top, in_place=True, param=_rates((0, 0)) * 3, eps=bn_params.get("eps", 0.001), **fields
        )
        rates = _rates((lr_mult, 0))
        if use_scale:
            net[scale_prefix + out_layer + scale_postfix] = L.Scale(
                normal,
                in_place=True,
                param=rates * 2,
                bias_term=True,
                filler=_constant(1),
                bias_filler=_constant(0),
            )
        else:
            net[bias_prefix + out_layer + bias_postfix] = L.Bias(
                normal, in_place=True, param=rates, filler=_constant(0)
            )
    if use_relu:
        net[f"{name}_relu"] = L.ReLU(top, in_place=True)


def CreateAnnotatedDataLayer(
    source: str, batch_size: int = 32, backend: int = P.Data.LMDB, output_label: bool = True,
    train: bool = True, label_map_file: str = "", anno_type: int | None = None,
    transform_param: Mapping[str, Any] | None = None, batch_sampler: Sequence[Mapping[str, Any]] = ({},),
) -> Any:  # fmt: skip
    """The images and their boxes, or without `output_label` only the images."""
    own: dict[str, Any] = {"label_map_file": label_map_file, "batch_sampler": list(batch_sampler)}
    return L.AnnotatedData(
        name="data",
        ntop=2 if output_label else 1,
        include={"phase": caffe_pb2.TRAIN if train else caffe_pb2.TEST},
        transform_param=transform_param or {},
        data_param={"source": source, "batch_size": batch_size, "backend": backend},
        annotated_data_param=own if anno_type is None else own | {"anno_type": anno_type},
    )


def _frozen(net: NetSpec, names: Sequence[str]) -> NetSpec:
    for name in names:
        if name in net:
            net.update(name, _with_bias(0) | {"param": _rates((0, 0)) * 2})
    return net


def VGGNetBody(
    net: NetSpec, from_layer: str, need_fc: bool = True, fully_conv: bool = False, reduced: bool = False,
    dilated: bool = False, nopool: bool = False, dropout: bool = True, freeze_layers: Sequence[str] = (),
    dilate_pool4: bool = False,
) -> NetSpec:  # fmt: skip
    """VGG-16 without its last layer."""
    top, dilation = net[from_layer], 1

    def add(name: str, layer: Any, **fields: Any) -> None:
        nonlocal top
        net[name] = top = layer(top, **fields)

    def convolve(name: str, channels: int, size: int, **fields: int) -> None:
        fields |= {"pad": size // 2 * fields.get("dilation", 1)} if size > 1 else {}
        add(name, L.Convolution, num_output=channels, kernel_size=size, **fields, **_with_bias(1))

    for stage, (count, channels) in enumerate(_VGG_STAGES, 1):
        for number in range(1, count + 1):
            convolve(f"conv{stage}_{number}", channels, 3, **{"dilation": dilation} if stage == 5 else {})
            add(f"relu{stage}_{number}", L.ReLU, in_place=True)
        if stage == 5 and not need_fc:
            break
        keeps_size = dilated if stage == 5 else stage == 4 and dilate_pool4 and not nopool
        if nopool:
            convolve(f"conv{stage}_{count + 1}", channels, 3, stride=1 if keeps_size else 2)
        else:
            window = (
                {"kernel_size": 3, "stride": 1, "pad": 1} if keeps_size else {"kernel_size": 2, "stride": 2}
            )
            add(f"pool{stage}", L.Pooling, pool=P.Pooling.MAX, **window)
        dilation *= 2 if keeps_size else 1
    for number in (6, 7) * need_fc:
        if not fully_conv:
            add(f"fc{number}", L.InnerProduct, num_output=4096)
        elif number == 7:
            convolve("fc7", 1024 if reduced else 4096, 1)
        elif reduced:
            convolve("fc6", 1024, 3, dilation=3 * dilation)
        else:
            convolve("fc6", 4096, 7, dilation=dilation)
        add(f"relu{number}", L.ReLU, in_place=True)
        if dropout:
            add(f"drop{number}", L.Dropout, dropout_ratio=0.5, in_place=True)
    return _frozen(net, freeze_layers)


def ZFNetBody(
    net: NetSpec, from_layer: str, need_fc: bool = True, fully_conv: bool = False, reduced: bool = False,
    dilated: bool = False, dropout: bool = True, need_fc8: bool = False, freeze_layers: Sequence[str] = (),
) -> NetSpec:  # fmt: skip
    """Zeiler and Fergus's net."""
    top = net[from_layer]

    def add(name: str, layer: Any, **fields: Any) -> None:
        nonlocal top
        net[name] = top = layer(top, **fields)

    def connect(name: str, channels: int, **window: int) -> None:
        if fully_conv:
            add(name, L.Convolution, num_output=channels, **window, **_with_bias(1))
        else:
            add(name, L.InnerProduct, num_output=channels)

    pooling = {"pool": P.Pooling.MAX, "pad": 1, "kernel_size": 3}
    for stage, (channels, size) in enumerate(_ZF_STAGES, 1):
        window = {"kernel_size": size, "pad": size // 2} | ({"stride": 2} if stage < 3 else {})
        add(f"conv{stage}", L.Convolution, num_output=channels, **window, **_with_bias(1))
        add(f"relu{stage}", L.ReLU, in_place=True)
        if stage < 3:
            region = {"norm_region": P.LRN.WITHIN_CHANNEL, "engine": P.LRN.CAFFE}
            add(f"norm{stage}", L.LRN, local_size=3, alpha=0.00005, beta=0.75, **region)
            add(f"pool{stage}", L.Pooling, stride=2, **pooling)
    if need_fc:
        add("pool5", L.Pooling, stride=1 if dilated else 2, **pooling)
        pad = 5 if dilated else 2
        dilation = {"dilation": pad} if reduced else {"dilation": 2} if dilated else {}
        for number, window in (
            (6, {"kernel_size": 3 if reduced else 6, "pad": pad} | dilation),
            (7, {"kernel_size": 1}),
        ):
            connect(f"fc{number}", 1024 if reduced and fully_conv else 4096, **window)
            add(f"relu{number}", L.ReLU, in_place=True)
            if dropout:
                add(f"drop{number}", L.Dropout, dropout_ratio=0.5, in_place=True)
    if need_fc8:
        connect("fc8", 1000, kernel_size=1)
        add("prob", L.Softmax)
    return _frozen(net, freeze_layers)


def ResBody(
    net: NetSpec, from_layer: str, block_name: str, out2a: int, out2b: int, out2c: int, stride: int,
    use_branch1: bool, dilation: int = 1, **bn_param: Any,
) -> None:  # fmt: skip
    """A bottleneck block of ResNet, whose top is "res" and the block's name."""
    fields: dict[str, Any] = bn_param | _NO_POSTFIXES | {"conv_prefix": f"res{block_name}_"}
    fields |= {"bn_prefix": f"bn{block_name}_", "scale_prefix": f"scale{block_name}_"}

    def convolve(source: str, branch: str, use_relu: bool, *sizes: Any) -> str:
        ConvBNLayer(net, source, f"branch{branch}", True, use_relu, *sizes, **fields)
        return f"res{block_name}_branch{branch}"

    shortcut = convolve(from_layer, "1", False, out2c, 1, 0, stride) if use_branch1 else from_layer
    name = convolve(from_layer, "2a", True, out2a, 1, 0, stride)
    name = convolve(name, "2b", True, out2b, 3, dilation, 1, dilation)
    name = convolve(name, "2c", False, out2c, 1, 0, 1)
    net[f"res{block_name}"] = top = L.Eltwise(net[shortcut], net[name])
    net[f"res{block_name}_relu"] = L.ReLU(top, in_place=True)


def _resnet(
    depths: Sequence[int], net: NetSpec, from_layer: str, use_pool5: bool = True,
    use_dilation_conv5: bool = False, **bn_param: Any,
) -> NetSpec:  # fmt: skip
    names: dict[str, Any] = _NO_POSTFIXES | {"bn_prefix": "bn_", "scale_prefix": "scale_"}
    ConvBNLayer(net, from_layer, "conv1", True, True, 64, 7, 3, 2, **names, **bn_param)
    net.pool1, source = L.Pooling(net.conv1, pool=P.Pooling.MAX, kernel_size=3, stride=2), "pool1"
    for stage, depth in enumerate(depths, 2):
        width, dilation = 16 << stage, 2 if stage == 5 and use_dilation_conv5 else 1
        for block in "abc" if depth == 3 else ["a", *(f"b{number}" for number in range(1, depth))]:
            name, stride = f"{stage}{block}", 2 if block == "a" and stage > 2 and dilation == 1 else 1
            ResBody(net, source, name, width, width, 4 * width, stride, block == "a", dilation, **bn_param)
            source = f"res{name}"
    if use_pool5:
        net.pool5 = L.Pooling(net[source], pool=P.Pooling.AVE, global_pooling=True)
    return net


ResNet101Body = functools.partial(_resnet, (3, 4, 23, 3))
ResNet152Body = functools.partial(_resnet, (3, 8, 36, 3))


def _for_each(layers: Sequence[str], name: str, values: Sequence[Any], absent: Any) -> Sequence[Any]:
    if values and len(values) != len(layers):
        raise ModelError(f"{name} needs a value for each of the {len(layers)} from_layers, not {len(values)}")
    return values or [absent] * len(layers)


def CreateMultiBoxHead(
    net: NetSpec, data_layer: str = "data", num_classes: int = 0, from_layers: Sequence[str] = (),
    use_objectness: bool = False, normalizations: Sequence[float] = (), use_batchnorm: bool = True,
    lr_mult: float = 1, use_scale: bool = True, min_sizes: Sequence[Any] = (), max_sizes: Sequence[Any] = (),
    prior_variance: Sequence[float] = (0.1,), aspect_ratios: Sequence[Any] = (), steps: Sequence[float] = (),
    img_height: int = 0, img_width: int = 0, share_location: bool = True, flip: bool = True,
    clip: bool = True, offset: float = 0.5, inter_layer_depth: Sequence[int] = (), kernel_size: Any = 1,
    pad: Any = 0, conf_postfix: str = "", loc_postfix: str = "", **bn_param: Any,
) -> list[Top]:  # fmt: skip
    """The tops mbox_loc, mbox_conf, mbox_priorbox and, if asked for, mbox_objectness."""
    if not (num_classes and from_layers and min_sizes):
        raise ModelError("give num_classes, from_layers and min_sizes")
    parts: dict[str, list[Top]] = {"loc": [], "conf": [], "priorbox": [], "objectness": []}
    shared = {"clip": clip, "variance": _listed(prior_variance), "offset": offset}
    if img_height and img_width:
        shared |= (
            {"img_size": img_height} if img_height == img_width else {"img_h": img_height, "img_w": img_width}
        )

    def predict(source: str, part: str, postfix: str, channels: int) -> None:
        name = f"{source}_mbox_{part}{postfix}"
        ConvBNLayer(
            net,
            source,
            name,
            use_batchnorm,
            False,
            channels,
            kernel_size,
            pad,
            1,
            lr_mult=lr_mult,
            **bn_param,
        )
        net[f"{name}_perm"] = L.Permute(net[name], order=[0, 2, 3, 1])
        net[f"{name}_flat"] = L.Flatten(net[f"{name}_perm"], axis=1)
        parts[part].append(net[f"{name}_flat"])

    for source, scale, depth, step, *sizes in zip(
        from_layers,
        _for_each(from_layers, "normalizations", normalizations, -1),
        _for_each(from_layers, "inter_layer_depth", inter_layer_depth, 0),
        _for_each(from_layers, "steps", steps, 0),
        _for_each(from_layers, "min_sizes", min_sizes, []),
        _for_each(from_layers, "max_sizes", max_sizes, []),
        _for_each(from_layers, "aspect_ratios", aspect_ratios, []),
    ):
        if scale != -1:
            top, source = net[source], f"{source}_norm"
            net[source] = L.Normalize(
                top, scale_filler=_constant(scale), across_spatial=False, channel_shared=False
            )
        if depth > 0:
            ConvBNLayer(
                net,
                source,
                f"{source}_inter",
                use_batchnorm,
                True,
                depth,
                3,
                1,
                1,
                lr_mult=lr_mult,
                **bn_param,
            )
            source += "_inter"
        small, large, ratios = map(_listed, sizes)
        priors = len(small) * (1 + len(ratios) * (1 + flip)) + len(large)
        predict(source, "loc", loc_postfix, priors * 4 * (1 if share_location else num_classes))
        predict(source, "conf", conf_postfix, priors * num_classes)
        fields = (
            shared
            | ({"aspect_ratio": ratios, "flip": flip} if ratios else {})
            | ({"step": step} if step else {})
        )
        top = L.PriorBox(net[source], net[data_layer], min_size=small, max_size=large, **fields)
        net[f"{source}_mbox_priorbox"] = top
        parts["priorbox"].append(top)
        if use_objectness:
            predict(source, "objectness", "", priors * 2)
    joined = {
        f"mbox_{part}": L.Concat(*tops, axis=2 if part == "priorbox" else 1)
        for part, tops in parts.items()
        if tops
    }
    net.tops.update(joined)
    return list(joined.values())
