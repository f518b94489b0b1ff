"""Building a net's layers and blobs, and working out what its backward pass needs."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from demitasse.blob import Blob
from demitasse.errors import ModelError, concerning
from demitasse.formats import blobs, schema
from demitasse.formats.schema import Message
from demitasse.layers import quantization, registry
from demitasse.layers.layer import MANY, HostLayer, Layer
from demitasse.net.free_sizes import Shaping
from demitasse.net.node import BlobVersion, Node, Tape
from demitasse.net.wiring import layer_specs
from demitasse.ops.tensor import Read, describe, in_order
from demitasse.ownership import Ownership
from demitasse.runtime.variable import Variable


@dataclass
class Parameter:
    """A blob that a solver updates. One that several layers share is listed once."""

    blob: Blob
    spec: Message  # its ParamSpec: name, lr_mult and decay_mult
    node: Node
    index: int


def _check_count(kind: str, count: int, bounds: tuple[int, float]) -> None:
    low, high = bounds
    if not low <= count <= high:
        wanted = f"{low}" if low == high else f"at least {low}" if high == MANY else f"{low} to {high}"
        raise ModelError(f"it takes {wanted} {kind}(s), not {count}")


def _loss_weights(layer: Layer, tops: int) -> list[float]:
    if layer.spec.loss_weight:
        if len(layer.spec.loss_weight) != tops:
            raise ModelError(f"give a loss_weight for each of the {tops} tops, or none")
        return list(layer.spec.loss_weight)
    return [float(layer.is_loss and index == 0) for index in range(tops)]


class NetGraph:
    def __init__(
        self,
        definition: Message,
        ownership: Ownership,
        supplied: Collection[str] = (),
        *,
        trains: bool = True,
    ) -> None:
        self.nodes: list[Node] = []
        self.blobs: dict[str, Blob] = {}
        self.parameters: list[Parameter] = []
        self.loaded: set[Variable] = set()
        self._unread: set[str] = set()
        self._named_parameters: dict[str, Parameter] = {}
        self._values: dict[Variable, BlobVersion] = {}
        self._stored: set[Variable] = set()
        self._flows_down: set[Blob] = set()  # blobs that have something to learn below them
        for spec in layer_specs(definition):
            with concerning(f"layer {spec.name!r} ({spec.type})"):
                layer = registry.create(spec)
                layer.ownership = ownership
                layer.fills = spec.name not in supplied and not spec.blobs
                node = self._connect(layer)
                self._load_inline_weights(layer)
            self.nodes.append(node)
            node.reshape()
        places = {name: place for place, name in enumerate(definition.output)}
        self.outputs = sorted(self._unread, key=lambda name: (places.get(name, len(places)), name))
        self._prune_backward()
        if definition.force_backward:
            self._force_backward()
        if trains:
            self._find_stored_values()
        for blob in (blob for node in self.nodes for blob in node.tops + node.layer.blobs):
            blob.ownership = ownership

    def reshape(self) -> None:
        for part in self._shapings:
            part.reshape()

    @cached_property
    def _shapings(self) -> list[Node | Shaping]:
        groups = itertools.groupby(self.nodes, lambda node: isinstance(node.layer, HostLayer))
        return [part for on_host, nodes in groups for part in (nodes if on_host else [Shaping(nodes)])]

    def _top(self, layer: Layer, index: int, bottoms: list[Blob]) -> Blob:
        name = layer.spec.top[index]
        if index < len(bottoms) and name == layer.spec.bottom[index]:
            if not layer.in_place:
                raise ModelError(f"it cannot work in place: give the top {name!r} a name of its own")
        elif name in self.blobs:
            raise ModelError(f"the top {name!r} is already made by another layer")
        else:
            self.blobs[name] = Blob()
            self.blobs[name].call(name)
            if layer.shares_values:
                self.blobs[name].share(bottoms[0], gradients=layer.shares_gradients)
        self._unread.add(name)
        return self.blobs[name]

    def _connect(self, layer: Layer) -> Node:
        spec = layer.spec
        bottoms = [self.blobs[name] for name in spec.bottom]
        _check_count("bottom", len(bottoms), layer.bottoms)
        if len(spec.propagate_down) not in (0, len(bottoms)):
            raise ModelError(f"give propagate_down for each of the {len(bottoms)} bottoms, or for none")
        self._unread.difference_update(spec.bottom)
        tops = [self._top(layer, index, bottoms) for index in range(len(spec.top))]
        tops += [Blob() for _ in range(layer.tops[0] - len(tops)) if layer.is_loss]
        _check_count("top", len(tops), layer.tops)
        if isinstance(layer, HostLayer):
            layer.setup_blobs(bottoms, tops)
        else:
            layer.setup(*(blob.shape for blob in bottoms))
        quantization.check_forced_input(spec, bool(layer.integer_filters))
        if any(layer.grids) and (isinstance(layer, HostLayer) or layer.shares_values):
            raise ModelError("it cannot round its bottoms: give the quantization_param to the layer after it")
        node = Node(spec.name, layer, bottoms, tops, _loss_weights(layer, len(tops)), stored=self._stored)
        node.bottom_values = [self._values[blob.values] for blob in bottoms]
        for blob in tops:
            if not layer.shares_values:
                if blob.values in self._values:
                    self._values[blob.values].saved_activation = Blob()
                self._values[blob.values] = BlobVersion()
            node.top_values.append(self._values[blob.values])
        self._add_parameters(node)
        node.propagates_down = list(spec.propagate_down) or [blob in self._flows_down for blob in bottoms]
        node.needs_backward = any(node.learns) or not self._flows_down.isdisjoint(bottoms)
        if node.needs_backward:
            self._flows_down.update(tops)
        return node

    def _add_parameters(self, node: Node) -> None:
        layer = node.layer
        if len(layer.spec.param) > len(layer.blobs):
            raise ModelError(
                f"it has {len(layer.blobs)} parameter blob(s), but {len(layer.spec.param)} param entries"
            )
        for index, blob in enumerate(layer.blobs):
            spec = layer.spec.param[index] if index < len(layer.spec.param) else schema.ParamSpec()
            if index in layer.statistics:
                if spec.HasField("lr_mult") and spec.lr_mult:
                    raise ModelError(f"parameter {index} holds statistics, so its lr_mult must be 0")
                spec.lr_mult = 0
            blob.call(f"{node.name}[{index}]")
            node.learns.append(spec.lr_mult != 0)
            if spec.name in self._named_parameters:
                self._share(blob, spec, self._named_parameters[spec.name])
                continue
            self.parameters.append(Parameter(blob, spec, node, index))
            if spec.name:
                self._named_parameters[spec.name] = self.parameters[-1]

    def _share(self, blob: Blob, spec: Message, owner: Parameter) -> None:
        permissive = schema.enum_name(spec, "share_mode") == "PERMISSIVE"
        if blob.count != owner.blob.count or not (permissive or blob.shape == owner.blob.shape):
            raise ModelError(
                f"the shared parameter {spec.name!r} is {describe(blob.shape)} here, "
                f"but {describe(owner.blob.shape)} in layer {owner.node.name!r}"
            )
        for field in ("lr_mult", "decay_mult"):
            if spec.HasField(field):
                if owner.spec.HasField(field) and getattr(owner.spec, field) != getattr(spec, field):
                    raise ModelError(
                        f"the shared parameter {spec.name!r} has another {field} in {owner.node.name!r}"
                    )
                setattr(owner.spec, field, getattr(spec, field))
        blob.share(owner.blob, gradients=True)

    def _load_inline_weights(self, layer: Layer) -> None:
        if not layer.spec.blobs:
            return
        if len(layer.spec.blobs) != len(layer.blobs):
            raise ModelError(
                f"it has {len(layer.blobs)} parameter blob(s), but {len(layer.spec.blobs)} given"
            )
        for blob, message in zip(layer.blobs, layer.spec.blobs):
            stored = blobs.decode_blob(message.SerializeToString())
            if not blobs.fits(stored, blob.shape):
                raise ModelError(
                    f"a parameter is {describe(blob.shape)}, but {describe(stored.values.shape)} is given"
                )
            blob.values.write(stored.values.reshape(-1))
            self.loaded.add(blob.values)

    def _prune_backward(self) -> None:
        """Leave out the layers that no loss depends on, and those that `propagate_down` cuts off."""
        under_loss: set[Blob] = set()
        cut_off: set[Blob] = set()
        for node in reversed(self.nodes):
            matters = any(node.loss_weights) or not under_loss.isdisjoint(node.tops)
            if node.needs_backward and cut_off.issuperset(node.tops):
                node.needs_backward = False
                node.propagates_down = [False] * len(node.bottoms)
            if matters:
                under_loss.update(node.bottoms)
            else:
                node.needs_backward = False
                node.propagates_down = [False] * len(node.bottoms)
            cut_off.update(blob for blob, wanted in zip(node.bottoms, node.propagates_down) if not wanted)

    def _force_backward(self) -> None:
        for node in self.nodes:
            node.needs_backward = True
            node.learns = [True] * len(node.learns)
            node.propagates_down = [
                wanted or node.layer.allows_forced_backward(index)
                for index, wanted in enumerate(node.propagates_down)
            ]

    def _find_stored_values(self) -> None:
        for node in self.nodes:
            if node.needs_backward and isinstance(node.layer, HostLayer):
                self._stored.update(saved.values for saved in node.saved_activations().values())
            elif node.needs_backward:
                tape = Tape()
                try:
                    node.trace_backward(tape)
                except ModelError:
                    continue  # it is reported if a backward pass is ever run
                reads = [tensor.op for tensor in in_order(tape.assignments.values())]
                node.backward_reads = [
                    op.source for op in reads if isinstance(op, Read) and isinstance(op.source, Variable)
                ]
                self._stored.update(node.backward_reads)
