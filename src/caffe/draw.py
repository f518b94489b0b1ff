"""Pictures of nets. `phase` is caffe.TRAIN, caffe.TEST, or None for the layers of both.

`display_lrm` shows the learning rate multipliers of the layers that learn.
"""

import os
from typing import Any

from demitasse.errors import ModelError
from demitasse.formats import prototxt, schema
from demitasse.formats.files import FilePath, atomic_write
from demitasse.formats.schema import Message
from demitasse.reports import drawing

__all__ = [
    "BLOB_STYLE", "LAYER_STYLE_DEFAULT", "NEURON_LAYER_STYLE", "choose_color_by_layertype", "draw_net",
    "draw_net_to_file", "get_edge_label", "get_layer_label", "get_layer_lr_mult", "get_pooling_types_dict",
    "get_pydot_graph",
]  # fmt: skip

_CONVOLUTIONS = ("Convolution", "Deconvolution")
_WEIGHTED = (*_CONVOLUTIONS, "InnerProduct")


def _source(
    caffe_net: Message, rankdir: str, phase: int | None, display_lrm: bool, label_edges: bool = True
) -> str:
    definition = prototxt.upgrade_net(schema.NetParameter.FromString(caffe_net.SerializeToString()))
    return drawing.dot_source(
        drawing.in_phase(definition, phase),
        rankdir,
        label_edges=label_edges,
        remark=_rates_in_words if display_lrm else None,
    )


def get_pydot_graph(
    caffe_net: Message,
    rankdir: str,
    label_edges: bool = True,
    phase: int | None = None,
    display_lrm: bool = False,
) -> Any:
    import pydot

    graphs = pydot.graph_from_dot_data(_source(caffe_net, rankdir, phase, display_lrm, label_edges))
    assert graphs
    return graphs[0]


def draw_net(
    caffe_net: Message, rankdir: str, ext: str = "png", phase: int | None = None, display_lrm: bool = False
) -> bytes:
    """The contents of an image file. With "raw", Graphviz's source."""
    return drawing.render(_source(caffe_net, rankdir, phase, display_lrm), ext)


def draw_net_to_file(
    caffe_net: Message,
    filename: FilePath,
    rankdir: str = "LR",
    phase: int | None = None,
    display_lrm: bool = False,
) -> None:
    picture = draw_net(caffe_net, rankdir, os.path.splitext(filename)[1], phase, display_lrm)
    with atomic_write(filename) as file:
        file.write(picture)


def get_layer_lr_mult(layer: Message) -> tuple[float, float]:
    """Of the weights and of the bias."""
    if layer.type not in _WEIGHTED or len(layer.param) > 2:
        raise ModelError(f"the layer {layer.name!r} ({layer.type}) is not one of weights and a bias")
    weights, bias, *_ = [entry.lr_mult for entry in layer.param] + [1.0, 1.0]
    return weights, bias


def _rates_in_words(layer: Message) -> str:
    rates = get_layer_lr_mult(layer) if layer.type in _WEIGHTED else ()
    return "lr mult: " + ", ".join(f"{round(rate, 6)}" for rate in rates) if any(rates) else ""


# The rest is for scripts that put together a graph of their own, in Caffe's look.

LAYER_STYLE_DEFAULT = {"shape": "record", "style": "filled", "fillcolor": "#6495ED"}
NEURON_LAYER_STYLE = LAYER_STYLE_DEFAULT | {"fillcolor": "#90EE90"}
BLOB_STYLE = LAYER_STYLE_DEFAULT | {"shape": "octagon", "fillcolor": "#E0E0E0"}
_COLORS = dict.fromkeys(_CONVOLUTIONS, "#FF5050") | {"Pooling": "#FF9900", "InnerProduct": "#CC33FF"}


def choose_color_by_layertype(layertype: str) -> str:
    return _COLORS.get(layertype, "#6495ED")


def get_pooling_types_dict() -> dict[int, str]:
    return {number: name for name, number in schema.PoolingParameter.PoolMethod.items()}


def get_edge_label(layer: Message) -> str:
    if layer.type in _WEIGHTED:
        return str(
            (layer.convolution_param if layer.type in _CONVOLUTIONS else layer.inner_product_param).num_output
        )
    return f"Batch {layer.data_param.batch_size}" if layer.type == "Data" else '""'


def get_layer_label(layer: Message, rankdir: str, display_lrm: bool = False) -> str:
    """In quotes, and on several lines unless the graph runs vertically."""
    pools = layer.type == "Pooling"
    method = f" {schema.enum_name(layer.pooling_param, 'pool')}" * pools
    parts = [layer.name, f"({layer.type}{method})"]
    if pools or layer.type in _CONVOLUTIONS:
        for field, default in (("kernel_size", 1), ("stride", 1), ("pad", 0)):
            sizes = (
                [getattr(layer.pooling_param, field)] if pools else getattr(layer.convolution_param, field)
            )
            parts.append(f"{field.replace('_', ' ')}: {next(iter(sizes), default)}")
    if display_lrm and (rates := _rates_in_words(layer)):
        parts.append(rates)
    return '"' + (" " if rankdir in ("TB", "BT") else r"\n").join(parts) + '"'
