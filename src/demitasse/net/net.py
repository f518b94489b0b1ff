"""A net that can be run."""

from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial
from typing import Literal

import numpy as np

from demitasse import ops
from demitasse.blob import Blob
from demitasse.devices import selection
from demitasse.devices.base import Device
from demitasse.errors import ModelError, suggestion
from demitasse.formats.schema import Message
from demitasse.layers.layer import HostLayer
from demitasse.net import debugging, keeping
from demitasse.net.graph import Graph
from demitasse.net.node import Recording
from demitasse.net.program import Action, Program, Traced
from demitasse.net.sparing import SparingForward
from demitasse.plan.tuning import Options
from demitasse.plan.variable import Variable

Moment = Literal["before_forward", "after_forward", "before_backward", "after_backward"]


class Net:
    """Ranges of layers are Python's: from `start` up to, and not including, `stop`."""

    def __init__(
        self,
        definition: Message,
        device: Device | None = None,
        options: Options | None = None,
        *,
        keep: Collection[str] | None = None,
        supplied: Collection[str] = (),
    ) -> None:
        """`definition` is a NetParameter with its state set. With no device, each run takes the thread's.

        With `keep`, the net stores only those blobs and its inputs and outputs, and only runs forward.
        The layers named in `supplied` run no fillers, because the caller is about to give them weights.
        """
        self.definition = definition
        self.name: str = definition.name
        self.options = options or Options()
        if device:
            device.require(self.options.precision)
        self.debug_info: bool = definition.debug_info
        self._device = device
        self._graph = graph = Graph(definition, supplied, trains=keep is None)
        self.nodes, self.blobs, self.parameters, self.outputs = (
            graph.nodes,
            graph.blobs,
            graph.parameters,
            graph.outputs,
        )
        self.loaded = graph.loaded  # the parameters' values that came from a file or from another net
        self.inputs = [
            name for node in self.nodes if node.layer.type == "Input" for name in node.layer.spec.top
        ]
        self._trains = keep is None
        self._unstored = frozenset[Variable]() if keep is None else self._keep_only(keep)
        self._checked = [node for node in self.nodes if node.faults]
        self._weighted = [(index, node) for index, node in enumerate(self.nodes) if any(node.loss_weights)]
        self.hooks: list[tuple[Moment, Callable[[int], None]]] = []
        self._programs: dict[tuple[str, int, int | None, bool], Program] = {}

    def _keep_only(self, names: Collection[str]) -> frozenset[Variable]:
        names = [names] if isinstance(names, str) else names
        unstored = keeping.unstored_values(self.nodes, map(self.blob, [*names, *self.outputs]))
        for blob in self.blobs.values():
            blob.is_stored = blob.values not in unstored
        return unstored

    @property
    def device(self) -> Device:
        return self._device or selection.current()

    @property
    def is_watched(self) -> bool:
        """Whether the host has work to do after each layer."""
        return self.debug_info or bool(self.hooks)

    def blob(self, name: str) -> Blob:
        if name not in self.blobs:
            raise ModelError(f"the net has no blob {name!r}.{suggestion(name, self.blobs)}")
        return self.blobs[name]

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {node.name: index for index, node in reversed(list(enumerate(self.nodes)))}

    def index(self, name: str) -> int:
        """The place of the first layer of this name."""
        if name not in self._indices:
            raise ModelError(f"the net has no layer {name!r}.{suggestion(name, self._indices)}")
        return self._indices[name]

    def add_hook(self, moment: Moment, hook: Callable[[int], None]) -> None:
        """Call `hook` with the index of each layer, in every pass from now on."""
        self.hooks.append((moment, hook))
        self._programs.clear()

    def _hook_actions(self, moment: Moment, index: int) -> list[Action]:
        return [partial(hook, index) for when, hook in self.hooks if when == moment]

    def forward_actions(
        self, start: int = 0, stop: int | None = None, *, watched: bool = True
    ) -> Iterator[Action]:
        for index, node in list(enumerate(self.nodes))[start:stop]:
            yield from self._hook_actions("before_forward", index) * watched
            if isinstance(node.layer, HostLayer):
                if any(blob in node.tops for blob in node.bottoms):
                    yield Traced(node.trace_shadows)
                if node.layer.type != "Input":
                    yield node.forward_on_host
            else:
                yield Traced(node.trace_forward, node.feed if node.layer.feeds else None)
            if self.debug_info and watched:
                yield partial(debugging.log_forward, node)
            yield from self._hook_actions("after_forward", index) * watched

    def backward_actions(self, start: int = 0, stop: int | None = None) -> Iterator[Action]:
        if not self._trains:
            raise ModelError("a net that was loaded with `keep` has no backward pass")
        for index, node in reversed(list(enumerate(self.nodes))[start:stop]):
            yield from self._hook_actions("before_backward", index)
            if node.needs_backward and node.layer.type != "Input":
                on_host = isinstance(node.layer, HostLayer)
                yield node.backward_on_host if on_host else Traced(node.trace_backward)
                if self.debug_info:
                    yield partial(debugging.log_backward, node)
            yield from self._hook_actions("after_backward", index)
        if self.debug_info and (start, stop) == (0, None):
            yield partial(debugging.log_norms, self.parameters)

    def trace_clearing(self, recording: Recording) -> None:
        """Set the parameters' gradients to zero."""
        for parameter in self.parameters:
            recording.set_gradients(parameter.blob, ops.full(parameter.blob.shape, 0))

    @cached_property
    def _sparing(self) -> SparingForward:
        losses = [top for _, node in self._weighted for top in node.tops]
        inputs, outputs = ([self.blobs[name] for name in names] for names in (self.inputs, self.outputs))
        return SparingForward(
            partial(self.forward_actions, watched=False), self.options, inputs, outputs + losses
        )

    def _is_plain(self, start: int, stop: int | None) -> bool:
        return (start, stop) == (0, None) and self._trains and not self.is_watched

    def program(self, direction: str, start: int = 0, stop: int | None = None) -> Program:
        whole = self._sparing.whole()
        if direction == "forward" and self._is_plain(start, stop):
            return whole
        key = direction, start, stop, self.debug_info
        if key not in self._programs:
            actions = self.forward_actions if direction == "forward" else self.backward_actions
            if direction == "forward":
                keeping.check_start(self.nodes[start:stop], self._unstored)
            unstored = frozenset() if self.is_watched else self._unstored
            self._programs[key] = Program(actions(start, stop), self.options, unstored)
        return self._programs[key]

    def forward(self, start: int = 0, stop: int | None = None) -> None:
        program = self._sparing if self._is_plain(start, stop) else self.program("forward", start, stop)
        program.run(self.device)
        self.raise_faults()

    def backward(self, start: int = 0, stop: int | None = None) -> None:
        self.program("backward", start, stop).run(self.device)

    def clear_gradients(self) -> None:
        for parameter in self.parameters:
            parameter.blob.gradients.write(0)

    def reshape(self) -> None:
        """Carry new input shapes through the net without running it."""
        if self._sparing.has_new_shapes:
            self._sparing.whole()
        self._graph.reshape()

    def raise_faults(self) -> None:
        """Raise what the layers' checks found since the last call. This waits for the device."""
        for node in self._checked:
            node.raise_faults()

    def loss(self, start: int = 0, stop: int | None = None) -> float:
        """The weighted loss of the last forward pass. This waits for the device."""
        layers = range(len(self.nodes))[start:stop]
        return sum(
            weight * float(blob.values.read().sum(dtype=np.float64))
            for index, node in self._weighted
            for blob, weight in zip(node.tops, node.loss_weights)
            if weight and index in layers
        )
