"""pycaffe's Net."""

import itertools
import os
from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from demitasse.blob import Blob
from demitasse.devices.precision import Precision
from demitasse.errors import ModelError, suggestion
from demitasse.formats.files import FilePath
from demitasse.layers.python import PythonLayer
from demitasse.net import net as engine
from demitasse.net import weights as net_weights
from demitasse.net.loading import load_net
from demitasse.net.sparing import SparingForward
from demitasse.ops import describe
from demitasse.runtime.tuning import Options

Arrays = dict[str, NDArray[Any]]


class Net:
    """A net, its blobs and its layers. Arrays that it returns are views, which later passes overwrite.

    `device` names where it runs, such as "cuda:0". Without one it follows `set_mode_cpu` and `set_mode_gpu`.
    With `keep`, only those blobs and the inputs and outputs are stored, and there is no backward pass.
    `precision` may be "tf32", "bf16" or "fp16" where the device has them.
    """

    def __init__(
        self,
        network_file: FilePath,
        phase: int | FilePath,
        level: int = 0,
        stages: Iterable[str] | None = None,
        weights: FilePath | None = None,
        *,
        device: str | None = None,
        keep: Collection[str] | None = None,
        precision: Precision = "fp32",
    ) -> None:
        if isinstance(phase, str | bytes | os.PathLike):  # the older form: Net(network_file, weights, phase)
            weights, phase, level = phase, level, 0
        self._net = load_net(
            network_file,
            phase,
            level=level,
            stages=stages or (),
            weights=weights,
            device=device,
            keep=keep,
            options=Options(precision=precision),
        )

    @cached_property
    def blobs(self) -> OrderedDict[str, Blob]:
        """By name, from the bottom of the net to its top."""
        return OrderedDict(self._net.blobs)

    @cached_property
    def layers(self) -> list[Any]:
        """Each has a `type` and `blobs`. A Python layer is the instance of its own class."""
        layers = [node.layer for node in self._net.nodes]
        return [layer.instance if isinstance(layer, PythonLayer) else layer for layer in layers]

    @cached_property
    def layer_dict(self) -> OrderedDict[str, Any]:
        return OrderedDict(zip(self._layer_names, self.layers))

    @cached_property
    def params(self) -> OrderedDict[str, list[Blob]]:
        """The blobs of each layer that has any, such as its weights and biases."""
        return OrderedDict((node.name, node.layer.blobs) for node in self._net.nodes if node.layer.blobs)

    @cached_property
    def blob_loss_weights(self) -> OrderedDict[str, float]:
        weights = OrderedDict.fromkeys(self.blobs, 0.0)
        for node in self._net.nodes:
            weights.update(zip(node.layer.spec.top, node.loss_weights))
        return weights

    @cached_property
    def top_names(self) -> OrderedDict[str, list[str]]:
        return OrderedDict((node.name, list(node.layer.spec.top)) for node in self._net.nodes)

    @cached_property
    def bottom_names(self) -> OrderedDict[str, list[str]]:
        return OrderedDict((node.name, list(node.layer.spec.bottom)) for node in self._net.nodes)

    @cached_property
    def inputs(self) -> list[str]:
        return list(self._net.inputs)

    @cached_property
    def outputs(self) -> list[str]:
        return list(self._net.outputs)

    def forward(
        self,
        blobs: Iterable[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **inputs: ArrayLike,
    ) -> Arrays:
        """Run the layers from `start` to `end`, both included, on the given inputs or on the blobs' contents.

        Returns the data of the outputs (or the tops of `end`), and of the `blobs` named.
        """
        net = self._net
        first = 0 if start is None else net.index(start)
        stop = None if end is None else net.index(end) + 1
        wanted = self._named(net.outputs if end is None else self.top_names[end], blobs)
        with net.running(settled=False) as ownership:
            if inputs:
                for blob, values in self._given(inputs, net.inputs, "inputs"):
                    blob.values.write(values)
            if start is None and end is None:
                self._sparing.run(ownership)
            else:
                net.forward(first, stop)
            return {
                name: blob.view_of(blob.values, ownership) if blob.is_terminal else blob.data
                for name, blob in wanted.items()
            }

    def tune(self) -> None:
        """Find the fastest kernels for the present shapes now, and not bit by bit from the tenth pass on."""
        self._sparing.tune()

    @cached_property
    def _sparing(self) -> SparingForward:
        return SparingForward(self._net)

    def backward(
        self,
        diffs: Iterable[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **top_diffs: ArrayLike,
    ) -> Arrays:
        """Run backward from `start` down to `end`, from the given diffs of the outputs or from the loss.

        Returns the diffs of the inputs (or the bottoms of `end`), and of the blobs named in `diffs`.
        """
        net = self._net
        first = 0 if end is None else net.index(end)
        stop = None if start is None else net.index(start) + 1
        wanted = self._named(net.inputs if end is None else self.bottom_names[end], diffs)
        with net.running():
            if top_diffs:
                for blob, values in self._given(top_diffs, net.outputs, "outputs"):
                    blob.gradients.write(values)
            net.backward(first, stop)
            return {name: blob.diff for name, blob in wanted.items()}

    def forward_all(self, blobs: Iterable[str] | None = None, **inputs: ArrayLike) -> Arrays:
        """Run any number of items, batch by batch. The results are copies."""
        count, blobs = _item_count(inputs), list(blobs or ())
        values = []
        for batch in self._batch(inputs):
            with self._net.running(settled=False):
                values.append(_copies(self.forward(blobs, **batch)))
        return _joined(values, count)

    def forward_backward_all(
        self, blobs: Iterable[str] | None = None, diffs: Iterable[str] | None = None, **given: ArrayLike
    ) -> tuple[Arrays, Arrays]:
        """Like `forward_all`, with a backward pass for each batch. Names of outputs give their diffs."""
        count, blobs, diffs = _item_count(given), list(blobs or ()), list(diffs or ())
        values, gradients = [], []
        for batch in self._batch(given):
            top_diffs = {name: batch[name] for name in self.outputs if name in batch}
            inputs = {name: batch[name] for name in batch if name in self.inputs or name not in top_diffs}
            with self._net.running():
                values.append(_copies(self.forward(blobs, **inputs)))
                gradients.append(_copies(self.backward(diffs, **top_diffs)))
        return _joined(values, count), _joined(gradients, count)

    def reshape(self) -> None:
        """Carry new shapes of the inputs through the net. A forward pass does this too."""
        self._net.reshape()

    def clear_param_diffs(self) -> None:
        self._net.clear_gradients()

    def copy_from(self, path: FilePath) -> None:
        """Load the weights of the layers whose names are in the file."""
        net_weights.load(self._net, path)

    load_hdf5 = copy_from

    def share_with(self, other: "Net") -> None:
        """From now on use the other net's weights, in the layers of the same names."""
        net_weights.share(self._net, other._net)

    def save(self, path: FilePath) -> None:
        net_weights.save(self._net, path, hdf5=False)

    def save_hdf5(self, path: FilePath) -> None:
        net_weights.save(self._net, path, hdf5=True)

    def set_input_arrays(self, data: NDArray[Any], labels: NDArray[Any]) -> None:
        """Give the net's MemoryData layer the arrays that it reads its batches from."""
        layer: Any = next((node.layer for node in self._net.nodes if node.layer.type == "MemoryData"), None)
        if layer is None:
            raise ModelError("set_input_arrays needs a net with a MemoryData layer")
        with self._net.running():
            layer.set_arrays(data, labels)

    def before_forward(self, callback: Any) -> None:
        """Call `callback(layer_index)` before each layer's forward pass. The next three are alike."""
        self._net.add_hook("before_forward", callback)

    def after_forward(self, callback: Any) -> None:
        self._net.add_hook("after_forward", callback)

    def before_backward(self, callback: Any) -> None:
        self._net.add_hook("before_backward", callback)

    def after_backward(self, callback: Any) -> None:
        if not hasattr(callback, "bcast"):  # an NCCL object needs no hook: the solver averages the gradients
            self._net.add_hook("after_backward", callback)

    def _named(self, names: Iterable[str], more: Iterable[str] | None) -> dict[str, Blob]:
        blob = self._net.blob
        return {name: blob(name) for name in itertools.chain(names, more or ())}

    def _given(
        self, arrays: Mapping[str, ArrayLike], names: Sequence[str], role: str
    ) -> list[tuple[Blob, NDArray[Any]]]:
        if arrays.keys() != set(names):
            hints = "".join(suggestion(name, names) for name in arrays if name not in names)
            raise ModelError(f"the net's {role} are {list(names)}, but {list(arrays)} are given.{hints}")
        return [_fitted(name, self._net.blobs[name], np.asarray(array)) for name, array in arrays.items()]

    def _batch(self, arrays: Mapping[str, ArrayLike]) -> Iterator[dict[str, Any]]:
        """Batches of the size of the net's first blob. The last one is padded with zeros."""
        size = next(iter(self.blobs.values())).num
        whole = {name: np.asarray(array) for name, array in arrays.items()}
        for start in range(0, _item_count(whole), size):
            yield {name: _padded(array[start : start + size], size) for name, array in whole.items()}

    # Scripts written for Caffe use these in spite of their underscores.

    @cached_property
    def _layer_names(self) -> list[str]:
        return [node.name for node in self._net.nodes]

    @property
    def _blob_names(self) -> list[str]:
        return list(self.blobs)

    @property
    def _blobs(self) -> list[Blob]:
        return list(self.blobs.values())

    @property
    def _blob_loss_weights(self) -> list[float]:
        return list(self.blob_loss_weights.values())

    @property
    def _inputs(self) -> list[int]:
        return self._ids(self.inputs)

    @property
    def _outputs(self) -> list[int]:
        return self._ids(self.outputs)

    def _top_ids(self, layer: int) -> list[int]:
        return self._ids(self._net.nodes[layer].layer.spec.top)

    def _bottom_ids(self, layer: int) -> list[int]:
        return self._ids(self._net.nodes[layer].layer.spec.bottom)

    def _ids(self, names: Iterable[str]) -> list[int]:
        return list(map(self._blob_names.index, names))

    def _forward(self, start: int, end: int) -> float:
        with self._net.running():
            self._net.forward(start, end + 1)
            return self._net.loss(start, end + 1)

    def _backward(self, start: int, end: int) -> None:
        self._net.backward(end, start + 1)

    _set_input_arrays = set_input_arrays


def wrap(net: engine.Net) -> Net:
    """The pycaffe face of a net that exists already, such as a solver's."""
    wrapper = Net.__new__(Net)
    wrapper._net = net
    return wrapper


def _fitted(name: str, blob: Blob, array: NDArray[Any]) -> tuple[Blob, NDArray[Any]]:
    """As in Caffe, the batch size must be the blob's, and the other axes may be broadcast."""
    if array.shape == blob.shape:
        return blob, array
    sizes = zip(reversed(array.shape), reversed(blob.shape))
    if (
        array.ndim > len(blob.shape)
        or array.shape[:1] != blob.shape[:1]
        or any(given not in (1, size) for given, size in sizes)
    ):
        raise ModelError(
            f"the blob {name!r} is {describe(blob.shape)}, but the array for it is {describe(array.shape)}. "
            f"To change the blob, call net.blobs[{name!r}].reshape(*array.shape)"
        )
    return blob, np.broadcast_to(array, blob.shape)


def _padded(items: NDArray[Any], count: int) -> NDArray[Any]:
    lacking = count - len(items)
    return np.pad(items, [(0, lacking)] + [(0, 0)] * (items.ndim - 1)) if lacking else items


def _item_count(arrays: Mapping[str, Any]) -> int:
    counts = {name: len(array) for name, array in arrays.items()}
    if len(set(counts.values())) != 1 or 0 in counts.values():
        raise ModelError(f"give arrays with the same number of items, and at least one, not {counts}")
    return max(counts.values())


def _copies(arrays: Arrays) -> Arrays:
    return {name: np.array(array, ndmin=1) for name, array in arrays.items()}


def _joined(batches: Sequence[Arrays], count: int) -> Arrays:
    return {name: np.concatenate([batch[name] for batch in batches])[:count] for name in batches[0]}
