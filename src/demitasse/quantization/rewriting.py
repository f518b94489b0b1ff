"""A float net's definition and weights, with some of its layers in int8."""

import copy
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from demitasse.formats import schema
from demitasse.formats.schema import Message
from demitasse.formats.weights import SavedLayer, StoredLayer
from demitasse.layers.quantization import as_bytes
from demitasse.net.net import Net
from demitasse.net.node import Node
from demitasse.net.wiring import is_included
from demitasse.ops import Grid
from demitasse.ops.quantization import MOST_TERMS
from demitasse.ops.tensor import Values

_POOLS = ("Pooling", "MaxPool", "AveragePool")


class Place(NamedTuple):
    """A layer as the definition has it, with no splits before it, and as it runs."""

    spec: Message
    node: Node

    @property
    def can_be_int8(self) -> bool:
        layer = self.node.layer
        if not layer.may_use_integers or len(self.spec.bottom) != 1 or any(p.name for p in self.spec.param):
            return False
        return layer.blobs[0].count // self.filters <= MOST_TERMS

    @property
    def filters(self) -> int:
        is_product = self.spec.type == "InnerProduct"
        return int(
            self.spec.inner_product_param.num_output if is_product else self.node.layer.blobs[0].shape[0]
        )

    @property
    def has_few_channels(self) -> bool:
        """As a depthwise layer has in each group, and a first one."""
        return self.spec.type != "InnerProduct" and self.node.layer.blobs[0].shape[1] <= 4

    @property
    def is_sum(self) -> bool:
        is_add = (
            self.spec.type == "Eltwise" and schema.enum_name(self.spec.eltwise_param, "operation") == "SUM"
        )
        return is_add and set(self.spec.top).isdisjoint(self.spec.bottom)

    @property
    def is_max_pool(self) -> bool:
        return self.spec.type == "MaxPool" or getattr(self.node.layer, "pool", "") == "MAX"


def places_of(net: Net) -> list[Place]:
    specs = [spec for spec in net.definition.layer if is_included(net.definition.state, spec)]
    splits = {spec.name for spec in specs if spec.type == "Split"}
    nodes = [node for node in net.nodes if node.layer.type != "Split" or node.name in splits]
    return [Place(*pair) for pair in zip(specs, nodes, strict=True)]


def _mean_response(place: Place, weights: Values, mean: Values) -> Values:
    """What each filter gives for the mean input, leaving out the padding."""
    if place.spec.type == "InnerProduct":
        rows = weights.T if place.spec.inner_product_param.transpose else weights
        return rows @ mean.reshape(-1, rows.shape[1]).mean(0)
    axis = place.node.layer.axis  # type: ignore[attr-defined]
    by_group = (
        np.moveaxis(mean, axis, 0).reshape(mean.shape[axis], -1).mean(1).reshape(-1, 1, weights.shape[1])
    )
    sums = weights.reshape(len(by_group), -1, weights.shape[1], weights[0, 0].size).sum(3)
    return (sums * by_group).sum(2).ravel()


def in_bytes(place: Place, mean_input: Values, small_pairs: bool) -> SavedLayer:
    """Rounding the weights moves the mean of each output. The bias moves it back."""
    weights, *bias = (blob.values.read().reshape(blob.shape) for blob in place.node.layer.blobs)
    spec = copy.deepcopy(place.spec)
    if small_pairs and not place.has_few_channels:
        spec.quantization_param.small_pairs = True
    numbers, steps = as_bytes(spec, weights)
    correction = _mean_response(place, weights - numbers * steps, mean_input)
    return SavedLayer(spec, [numbers, (sum(bias) + correction).astype(np.float32)], steps=steps)


def _read_as_bytes(places: list[Place], chosen: Collection[int]) -> dict[int, list[bool]]:
    """For each layer that reads any bytes, which of its bottoms.

    Beside the layers in int8, these are the sums and the pooling between them, which would else need floats.
    """
    written = {top: number for number, place in enumerate(places) for top in place.spec.top}
    as_bytes_already = {places[number].spec.bottom[0] for number in chosen}
    follows: set[str] = set()  # the blobs that come of a layer in int8, with no float product since
    found = {number: [True] for number in chosen}
    for number, place in enumerate(places):
        bottoms, tops = place.spec.bottom, place.spec.top
        if number in chosen or (not place.node.layer.may_use_integers and follows.intersection(bottoms)):
            follows.update(tops)
        if place.is_sum:  # the last to be made is added as it is made, and never stored
            last = max(bottoms, key=written.__getitem__)
            found[number] = [name != last and name in follows for name in bottoms]
        elif place.spec.type in _POOLS and not place.is_max_pool:
            found[number] = [bottoms[0] in as_bytes_already]
    return {number: own for number, own in found.items() if any(own)}


def shared_grids(places: list[Place], grids: Mapping[str, Grid]) -> dict[str, Grid]:
    """The maxima of a blob take its grid, so that one array of bytes serves both."""
    result, products = dict(grids), {place.spec.bottom[0] for place in places if place.can_be_int8}
    for place in (place for place in places if place.is_max_pool):
        bottom, top = place.spec.bottom[0], place.spec.top[0]
        is_changed = any(top in other.spec.top for other in places if other is not place)
        if bottom in products and top in result and not is_changed:
            result[top] = result[bottom]
    return result


class Rewritten(NamedTuple):
    definition: Message
    layers: list[SavedLayer]

    @property
    def stored(self) -> list[StoredLayer]:
        """As they would be read back."""
        result = []
        for spec, (first, *others), *_, steps in self.layers:
            blobs = [first if steps is None else first * steps, *others]
            result.append(StoredLayer(spec.name, spec.type, blobs, [False] * len(blobs)))
        return result


def rewritten(
    name: str,
    outputs: list[str],
    places: list[Place],
    chosen: Mapping[int, SavedLayer],
    grids: Mapping[str, Grid],
) -> Rewritten:
    """`chosen` has the layers in int8, by their numbers among the places."""
    definition, layers = schema.NetParameter(name=name, output=outputs), []
    readers = _read_as_bytes(places, chosen)
    for number, place in enumerate(places):
        spec = definition.layer.add()
        spec.CopyFrom(place.spec)
        for field in ("blobs", "include", "exclude", "quantization_param"):
            spec.ClearField(field)
        if number in readers:
            own = [grids[name] if is_read else Grid(0) for name, is_read in zip(spec.bottom, readers[number])]
            spec.quantization_param.bw_layer_in = 8
            spec.quantization_param.scale_in[:] = [grid.scale for grid in own]
            spec.quantization_param.zero_point_in[:] = [grid.zero_point for grid in own]
        if number in chosen:
            spec.quantization_param.MergeFrom(chosen[number].spec.quantization_param)
            spec.quantization_param.bw_params = 8
            (
                spec.inner_product_param if spec.type == "InnerProduct" else spec.convolution_param
            ).bias_term = True
            layers.append(chosen[number]._replace(spec=spec))
        elif blobs := place.node.layer.blobs:
            layers.append(SavedLayer(spec, [blob.values.read().reshape(blob.shape) for blob in blobs]))
    return Rewritten(definition, layers)
