"""The native API for inference: load a model, call it with arrays, get arrays."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from demitasse.blob import Blob
from demitasse.devices.precision import Precision
from demitasse.dlpack import HOST_TYPES, DeviceArray
from demitasse.errors import DeviceError, FileError, ModelError, listing, suggestion
from demitasse.formats.files import FilePath
from demitasse.formats.model_folder import Metadata
from demitasse.formats.schema import TEST
from demitasse.log import log
from demitasse.net import weights as net_weights
from demitasse.net.loading import Weights, load_net, read_model
from demitasse.net.net import Net
from demitasse.net.untrained import untrained_layers
from demitasse.ops import Shape, describe
from demitasse.ops.types import FLOAT32
from demitasse.prediction.answers import BATCH, Answer, answers_for, listed
from demitasse.prediction.predictor import Predictor
from demitasse.prediction.preparation import Picture, Preparer
from demitasse.runtime.tuning import Options


class Model:
    """What `load` returns. Calls from several threads take turns."""

    def __init__(self, net: Net, outputs: Sequence[str], metadata: Metadata) -> None:
        self._net, self._preparation = net, metadata.preparation
        self.classes: tuple[str, ...] = tuple(metadata.classes)
        self.device: str = net.device.name
        self.inputs: dict[str, Shape] = {name: net.blobs[name].shape for name in net.inputs}  # as declared
        self.outputs: tuple[str, ...] = tuple(outputs)
        wanted = {net.blobs[name].values for name in outputs}
        writers = [i for i, node in enumerate(net.nodes) if any(top.values in wanted for top in node.tops)]
        self._stop = max(writers, default=-1) + 1
        specs = [node.layer.spec for node in net.nodes if node.layer.type == "Input"]
        self._fixed_axes = {top: tuple(spec.input_param.fixed_axis) for spec in specs for top in spec.top}
        self._overwritten = {
            top.values
            for node in net.nodes
            if not node.layer.shares_values
            for top in node.tops
            if node.bottoms
        }

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}: {describe(shape)}" for name, shape in self.inputs.items())
        return f"Model({inputs} -> {', '.join(self.outputs)}, on {self.device})"

    def __call__(self, /, *arrays: Any, **named: Any) -> dict[str, NDArray[np.float32]]:
        """The outputs, as new arrays. Inputs come in their order or by name, in any size that the net allows.

        An input is anything that NumPy can convert, or that supports DLPack.
        """
        with self._net.running():
            blobs = self._run(arrays, named)
            return {name: blob.values.copy().reshape(blob.shape) for name, blob in blobs.items()}

    def run_on_device(self, /, *arrays: Any, **named: Any) -> dict[str, DeviceArray | NDArray[np.float32]]:
        """Like a call, but the outputs are the model's own memory, which its next call overwrites.

        They support DLPack. On CUDA and HIP they stay on the GPU.
        """
        with self._net.running():
            results = {name: self._share(blob) for name, blob in self._run(arrays, named).items()}
            self._net.device.synchronize()
            return results

    def predict(
        self,
        pictures: Picture | Iterable[Picture],
        *,
        top: int | None = None,
        threshold: float | None = None,
        batch: int = BATCH,
    ) -> list[Answer]:
        """The best classes or boxes of each picture, as `demitasse predict -json` lists them.

        A picture is a path, a Pillow image or an RGB array of bytes. A folder stands for those in it.
        """
        if not self._preparation:
            raise ModelError(
                "this model does not say how pictures are prepared. Call it with prepared arrays, or load a "
                'model folder whose model.json has a "preparation"'
            )
        if len(self.outputs) != 1:
            raise ModelError(f"predict needs one output: load the model with one of {listing(self.outputs)}")
        if batch < 1 or (top is not None and top < 1):
            raise ModelError(f"batch and top must be at least 1, not {batch} and {top}")
        preparer = Preparer(self._preparation)
        predictor = Predictor(self._net, self.outputs[0], preparer.shape)
        names, answers = predictor.named(self.classes), []
        for answer in answers_for(
            predictor, preparer, listed(pictures), names, batch=batch, top=top, threshold=threshold
        ):
            if "error" in answer:
                raise FileError(answer["error"])
            answers.append(answer)
        return answers

    def get_weights(self, layer: str) -> list[NDArray[np.float32]]:
        """Copies of a layer's parameters, such as its weights and then its bias."""
        with self._net.running():
            blobs = self._net.nodes[self._net.index(layer)].layer.blobs
            return [blob.values.copy().reshape(blob.shape) for blob in blobs]

    def set_weights(self, layer: str, arrays: Sequence[ArrayLike]) -> None:
        """Replace all of a layer's parameters. If one does not fit, none changes."""
        with self._net.running():
            self._net.index(layer)
            net_weights.copy(self._net, [net_weights.of_arrays({layer: arrays})])

    def tune(self) -> None:
        """Find the fastest kernels now, for the sizes of the last call or else the declared ones.

        Otherwise that is done bit by bit from the tenth call on.
        """
        self._net.tune(self._stop)

    def _run(self, arrays: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Blob]:
        given = dict(zip(self.inputs, arrays), **named)
        if len(arrays) + len(named) != len(self.inputs) or given.keys() != self.inputs.keys():
            hints = "".join(suggestion(name, self.inputs) for name in named if name not in self.inputs)
            raise ModelError(
                f"the model takes {list(self.inputs)}, but is given {len(arrays)} array(s) by position and "
                f"{list(named)} by name.{hints}"
            )
        for name, array in given.items():
            self._feed(self._net.blobs[name], self._imported(name, array))
        self._net.forward(0, self._stop)
        return {name: self._net.blobs[name] for name in self.outputs}

    def _imported(self, name: str, source: Any) -> DeviceArray | NDArray[Any]:
        if isinstance(source, np.ndarray) or not hasattr(source, "__dlpack__"):
            return np.asarray(source)
        place = tuple(map(int, source.__dlpack_device__()))
        if place[0] in HOST_TYPES:
            return np.from_dlpack(source)
        if place != self._net.device.dlpack:
            raise DeviceError(
                f"the input {name!r} is on another device than the model's, {self.device}. "
                "Move it to the host, or load the model with that device."
            )
        return DeviceArray.taken_from(source, self._net.device)

    def _feed(self, blob: Blob, array: DeviceArray | NDArray[Any]) -> None:
        declared = self.inputs[blob.name]
        if array.dtype.kind not in "biuf":
            raise ModelError(f"the input {blob.name!r} takes real numbers, not {array.dtype}")
        if declared and len(array.shape) != len(declared):
            raise ModelError(
                f"the input {blob.name!r} has {len(declared)} axes, as in {describe(declared)}, "
                f"but the array for it is {describe(array.shape)}"
            )
        for axis in self._fixed_axes[blob.name] if array.shape != declared else ():
            if array.shape[axis : axis + 1] != declared[axis : axis + 1]:
                raise ModelError(
                    f"axis {axis} of the input {blob.name!r} is fixed, as in {describe(declared)}, but the "
                    f"array for it is {describe(array.shape)}. Resize it, or export the net with free sizes"
                )
        blob.reshape(*array.shape)
        if (
            isinstance(array, DeviceArray)
            and blob.values not in self._overwritten
            and (lent := array.buffer())
        ):
            blob.values.borrow(self._net.device, lent)
        else:
            blob.values.write(np.asarray(array))

    def _share(self, blob: Blob) -> DeviceArray | NDArray[np.float32]:
        device, layout = self._net.device, blob.values.layout
        if not device.dlpack or not blob.count:
            return blob.data
        if layout and (len(blob.shape) < 3 or layout.shape[:2] != blob.shape[:2] or layout.dtype != FLOAT32):
            layout = None  # strides cannot express a reshaped view of it, and outputs are float32
        return DeviceArray.of(
            device, blob.values.before_reading(device, layout), blob.shape, channels_last=bool(layout)
        )


def load(
    prototxt: FilePath,
    weights: FilePath | None = None,
    *,
    device: str = "cpu",
    outputs: Sequence[str] | None = None,
    precision: Precision = "fp32",
    layer_weights: Mapping[str, Sequence[ArrayLike]] | None = None,
) -> Model:
    """A net in its TEST phase. `outputs` names the blobs to return, by default those that no layer reads.

    `prototxt` may also be a model folder or an ONNX file, which have their own weights.
    `weights` must cover the layers that the outputs need. With none, the fillers' values stand in, which
    is good only for trying shapes and speed. `layer_weights` has arrays for layers that the file lacks, or
    to use in place of the file's. Layers that `outputs` do not need are left out, and may be unknown.
    """
    names = [outputs] if isinstance(outputs, str) else list(outputs or ())
    stored = read_model(prototxt, names)
    given: list[Weights] = (
        [] if weights is None else [*weights] if isinstance(weights, list | tuple) else [weights]
    )
    if layer_weights:
        given.append(net_weights.of_arrays(layer_weights))
    net = load_net(
        stored,
        TEST,
        weights=given or None,
        device=device,
        options=Options(precision=precision),
        keep=names,
        trained=bool(given or stored.weights),
    )
    for name in layer_weights or ():
        net.index(name)
    names = names or net.outputs
    if not names:
        raise ModelError(
            "the model has no outputs: every blob is read by a layer. Name the blobs to return in `outputs`."
            if net.blobs
            else "the model has no outputs: it has no layer with a top in the TEST phase"
        )
    if untrained := untrained_layers(net, names):
        log.warning(
            "No weights were given, so %s are untrained: the answers mean nothing", listing(untrained)
        )
    return Model(net, names, stored.metadata)
