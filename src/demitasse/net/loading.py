"""From files to a net that is ready to run."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from demitasse.devices import selection
from demitasse.devices.base import Device
from demitasse.errors import ModelError, concerning
from demitasse.formats import model_folder, prototxt, schema
from demitasse.formats.files import FilePath
from demitasse.formats.model_folder import Metadata
from demitasse.formats.schema import Message
from demitasse.net import alignment, classes, onnx_files, unknown
from demitasse.net import weights as net_weights
from demitasse.net.net import Net
from demitasse.runtime.head_start import give_head_start
from demitasse.runtime.tuning import Options

Weights = FilePath | net_weights.WeightsFile


class StoredModel(NamedTuple):
    """All that a model's file or folder holds. A prototxt has no weights and no metadata."""

    path: str
    definition: Message
    weights: Sequence[net_weights.WeightsFile] = ()
    metadata: Metadata = Metadata()


def _set_state(definition: Message, phase: int, level: int, stages: Iterable[str]) -> None:
    if phase not in (schema.TRAIN, schema.TEST):
        raise ModelError(f"the phase must be TRAIN (0) or TEST (1), not {phase!r}")
    stages = [stages] if isinstance(stages, str) else stages
    definition.state.MergeFrom(schema.NetState(phase=phase, level=level, stage=stages))


def _copy(message: Message) -> Message:
    """By way of bytes, since the message may come from another build of caffe.proto."""
    return prototxt.upgrade_net(schema.NetParameter.FromString(message.SerializeToString()))


def _path(given: object, what: str) -> str:
    if isinstance(given, str | bytes | os.PathLike):
        path = os.fsdecode(given)
        if os.path.exists(path) or not re.search(r'[\0\n]|: *"', path):
            return path
        given = "a file's contents"
    else:
        given = f"an object of type {type(given).__name__}"
    raise ModelError(f"give the path of {what}, not {given}")


def read_definition(path: FilePath, outputs: Collection[str] = ()) -> Message:
    """With `outputs`, only the layers that those blobs need in the TEST phase."""
    definition = prototxt.read_net(path, keeps_unknown=True)
    if outputs:
        _set_state(definition, schema.TEST, 0, ())
        with concerning(str(path)):
            unknown.keep_needed(definition, outputs)
    unknown.check_fields(definition)
    return definition


def read_model(source: FilePath, outputs: Collection[str] = ()) -> StoredModel:
    """A prototxt, a model folder or an ONNX file. See `read_definition` for `outputs`."""
    path = _path(source, "the prototxt")
    if os.path.isdir(path):
        folder = model_folder.read(path)
        weights = [net_weights.read(folder.weights)]
        return StoredModel(path, read_definition(folder.deploy, outputs), weights, folder.metadata)
    if onnx_files.is_onnx(path):
        definition, layers, _, metadata = onnx_files.read(path)
        return StoredModel(path, definition, [net_weights.WeightsFile(path, layers)], metadata)
    return StoredModel(path, read_definition(path, outputs))


def _stored(source: FilePath | Message | StoredModel) -> StoredModel:
    """With a definition that is ours to change."""
    if isinstance(source, StoredModel):
        return source._replace(definition=_copy(source.definition))
    return StoredModel("", _copy(source)) if hasattr(source, "SerializeToString") else read_model(source)


def _weights(given: Weights) -> net_weights.WeightsFile:
    if isinstance(given, net_weights.WeightsFile):
        return given
    return net_weights.read(_path(given, "the weights"))


def load_net(
    source: FilePath | Message | StoredModel,
    phase: int,
    *,
    level: int = 0,
    stages: Iterable[str] = (),
    weights: FilePath | Sequence[Weights] | None = None,
    device: Device | str | None = None,
    options: Options | None = None,
    keep: Collection[str] | None = None,
    shares: Net | None = None,
    trained: bool = False,
) -> Net:
    """The net of a model's path or a NetParameter, in this phase and level. `stages` add to its own.

    Later `weights` files override earlier ones, and the model's own.
    Layers that the net `shares` has too use its parameters.
    With `trained`, the blobs in `keep`, or else the outputs, may not depend on a layer that got no weights.
    """
    device = selection.named(device) if isinstance(device, str) else device
    if weights is not None or trained:
        give_head_start(device)
    path, definition, own_weights, _ = _stored(source)
    _set_state(definition, phase, level, stages)
    listed: Sequence[Any] = (
        weights if isinstance(weights, list | tuple) else [] if weights is None else [weights]
    )
    files = [*own_weights, *map(_weights, listed)]
    supplied = {layer.name for file in files for layer in file.layers if layer.blobs}
    supplied.update(node.name for node in (shares.nodes if shares else []) if node.layer.blobs)
    with concerning(path) if path else nullcontext():
        unknown.check(definition)
        alignment.check(definition, path)
        net = Net(definition, device, options, keep=keep, supplied=supplied)
    if shares:
        net_weights.share(net, shares)
    net_weights.copy(net, files)
    classes.follow_definition(net)
    if trained:
        net_weights.require_trained(net, files, keep or net.outputs)
    else:
        net_weights.warn_of_unloaded(net, files)
    return net
