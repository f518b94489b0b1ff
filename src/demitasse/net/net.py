"""A net that can be run."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property, partial
from typing import Literal

import numpy as np

from demitasse.blob import Blob
from demitasse.devices import selection
from demitasse.devices.base import Device
from demitasse.errors import ModelError, suggestion
from demitasse.formats.schema import Message
from demitasse.layers.layer import HostLayer
from demitasse.net import debugging, keeping
from demitasse.net.graph import NetGraph
from demitasse.net.node import Node
from demitasse.net.program import Action, Program, Traced
from demitasse.ownership import FairLock, Ownership
from demitasse.runtime.tuning import Options
from demitasse.runtime.variable import Variable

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
        self.ownership = Ownership()
        self.turn = FairLock()  # for whole passes, during which the user's code gives up the ownership
        self._graph = graph = NetGraph(definition, self.ownership, supplied, trains=keep is None)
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
        self.transient = frozenset[Variable]()  # what is stored only as long as the device needs it
        self.keeps_all = True
        self._checked = [node for node in self.nodes if node.faults or node.layer.runs_user_code]
        self._weighted = [(index, node) for index, node in enumerate(self.nodes) if any(node.loss_weights)]
        self.hooks: list[tuple[Moment, Callable[[int], None]]] = []
        self._programs: dict[tuple[str, int, int | None, bool], Program] = {}
        if keep is not None:
            self.keep_only([keep] if isinstance(keep, str) else keep)

    def keep_only(self, names: Collection[str]) -> None:
        """Before the first pass. A backward pass must then be in one program with the forward one."""
        self.transient = keeping.transient_variables(self.nodes, map(self.blob, [*names, *self.outputs]))
        self.keeps_all = False
        for blob in self.blobs.values():
            blob.is_stored = blob.values not in self.transient

    @property
    def device(self) -> Device:
        return self._device or selection.current()

    def running(self, *, settled: bool = True) -> AbstractContextManager[Ownership]:
        """Around whatever must look like one step to other threads and to Ctrl-C."""
        return self.ownership.taken(settled=settled, for_pass=True, turn=self.turn)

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
        with self.running():
            self.hooks.append((moment, hook))
            self.forget_programs()

    def forget_programs(self) -> None:
        self._programs.clear()

    def _hook_actions(self, moment: Moment, index: int) -> list[Action]:
        return [partial(self.ownership.lend_to, hook, index) for when, hook in self.hooks if when == moment]

    def _range(self, start: int, stop: int | None) -> list[tuple[int, Node]]:
        return [(index, self.nodes[index]) for index in range(len(self.nodes))[start:stop]]

    def forward_actions(self, start: int = 0, stop: int | None = None) -> Iterator[Action]:
        for index, node in self._range(start, stop):
            yield from self._hook_actions("before_forward", index)
            if isinstance(node.layer, HostLayer):
                if any(blob in node.tops for blob in node.bottoms):
                    yield Traced(node.trace_saved_activations)
                if node.layer.type != "Input":
                    yield node.forward_on_host
            else:
                needs = [blob.values for blob in node.bottoms]
                yield Traced(node.trace_forward, node.feed if node.layer.feeds else None, needs)
            if self.debug_info:
                yield partial(debugging.log_forward, node)
            yield from self._hook_actions("after_forward", index)

    def backward_actions(self, start: int = 0, stop: int | None = None) -> Iterator[Action]:
        for index, node in reversed(self._range(start, stop)):
            yield from self._hook_actions("before_backward", index)
            if node.needs_backward and node.layer.type != "Input":
                on_host = isinstance(node.layer, HostLayer)
                yield (
                    node.backward_on_host
                    if on_host
                    else Traced(node.trace_backward, None, node.backward_reads)
                )
                if self.debug_info:
                    yield partial(debugging.log_backward, node)
            yield from self._hook_actions("after_backward", index)
        if self.debug_info and (start, stop) == (0, None):
            yield partial(debugging.log_norms, self.parameters)

    def program_of(self, actions: Iterable[Action]) -> Program:
        return Program(actions, self.options, frozenset() if self.is_watched else self.transient)

    def program(self, direction: str, start: int = 0, stop: int | None = None) -> Program:
        key = direction, start, stop, self.debug_info
        if key not in self._programs:
            if direction == "forward":
                keeping.check_start(self.nodes[start:stop], self.transient)
            elif not self.keeps_all:
                raise ModelError("a net that was given `keep` has no backward pass of its own")
            actions = self.forward_actions if direction == "forward" else self.backward_actions
            self._programs[key] = self.program_of(actions(start, stop))
        return self._programs[key]

    def forward(self, start: int = 0, stop: int | None = None) -> None:
        with self.running():
            self.program("forward", start, stop).run(self.device)
            self.raise_faults()

    def backward(self, start: int = 0, stop: int | None = None) -> None:
        with self.running():
            self.program("backward", start, stop).run(self.device)
            self.raise_faults()

    def tune(self, stop: int | None = None) -> None:
        """Tune the forward pass now, and the whole backward pass if one has run."""
        with self.running():
            self.program("forward", 0, stop).tune(self.device)
            if backward := self._programs.get(("backward", 0, None, self.debug_info)):
                backward.tune(self.device)

    def clear_gradients(self) -> None:
        with self.running():
            for parameter in self.parameters:
                parameter.blob.gradients.write(0)

    def reshape(self) -> None:
        """Carry new input shapes through the net without running it."""
        with self.running(settled=False):  # a blob whose shape changes settles for itself
            self._graph.reshape()

    def raise_faults(self) -> None:
        """Raise the first of what the layers' checks found since the last call. This waits for the device."""
        if self._checked:
            with ExitStack() as stack:  # all run, from the last to the first, and the last error wins
                for node in self._checked:
                    stack.callback(node.raise_faults)

    def loss(self, start: int = 0, stop: int | None = None) -> float:
        """The weighted loss of the last forward pass. This waits for the device."""
        layers = range(len(self.nodes))[start:stop]
        return sum(
            weight * float(blob.values.read().sum(dtype=np.float64))
            for index, node in self._weighted
            for blob, weight in zip(node.tops, node.loss_weights)
            if weight and index in layers
        )
