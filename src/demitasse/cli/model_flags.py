"""The flags with which commands are given a model."""

import argparse
import os
import re
from collections.abc import Collection

from demitasse.cli.flags import Parser
from demitasse.devices.base import Device
from demitasse.errors import FileError, ModelError, suggestion
from demitasse.formats import model_folder, schema
from demitasse.formats.schema import Message
from demitasse.net import loading
from demitasse.net.loading import StoredModel, load_net
from demitasse.net.net import Net
from demitasse.runtime.tuning import Options

MODEL_PURPOSE = "a model folder, an ONNX file, or a net's prototxt"


def add_state_flags(parser: Parser) -> None:
    parser.flag("level", "the net's level (%(default)s)", type=int, default=0, metavar="N")
    parser.flag("stage", "the net's stages, with commas between them", default="", metavar="NAMES")


def add_model_flags(parser: Parser, *, weights: str = "a prototxt needs them") -> None:
    """`weights` says what happens without them."""
    parser.flag("model", MODEL_PURPOSE, metavar="MODEL", required=True)
    parser.flag("weights", f"the trained weights; {weights}", metavar="FILE.caffemodel")
    parser.flag(
        "shape",
        "another shape for the first input, or for a named one: 1x3x480x640 or data=1x3x480x640",
        action="append",
        default=[],
        metavar="SHAPE",
    )
    add_state_flags(parser)


def require_weights(parser: Parser, flags: argparse.Namespace, stored: StoredModel) -> None:
    """Only a prototxt comes without any."""
    if not flags.weights and not stored.weights:
        parser.error("the following arguments are required: -weights")


def _set_shape(definition: Message, text: str) -> None:
    name, _, sizes = text.rpartition("=")
    if not re.fullmatch(r"\s*\d{1,10}(\s*[x,]\s*\d{1,10})*\s*", sizes):
        raise ModelError(f"-shape takes sizes such as 1x3x480x640, not {sizes!r}")
    layers = [spec for spec in definition.layer if spec.type == "Input"]
    inputs = [top for spec in layers for top in spec.top]
    if not inputs or (name and name not in inputs):
        raise ModelError(
            f"-shape: the net has no input{f' {name!r}' if name else ''}.{suggestion(name, inputs)}"
        )
    for spec in layers:
        shapes = spec.input_param.shape
        for index in (index for index, top in enumerate(spec.top) if top == (name or inputs[0])):
            while len(shapes) < len(spec.top):  # one shape may stand for all the tops
                shapes.add(dim=list(shapes[0].dim) if shapes else [])
            shapes[index].dim[:] = map(int, re.findall(r"\d+", sizes))


def read_model(flags: argparse.Namespace, phase: int = schema.TEST) -> StoredModel:
    """With the state and the input shapes that the flags ask for."""
    stored = loading.read_model(flags.model)
    definition = stored.definition
    stages = [stage.strip() for stage in flags.stage.split(",") if stage.strip()]
    definition.state.CopyFrom(schema.NetState(phase=phase, level=flags.level, stage=stages))
    for text in flags.shape:
        _set_shape(definition, text)
    return stored


def load_model(
    flags: argparse.Namespace,
    stored: StoredModel,
    device: Device | None = None,
    options: Options | None = None,
    keep: Collection[str] | None = None,
    *,
    trained: bool = False,
) -> Net:
    state = stored.definition.state
    return load_net(
        stored,
        state.phase,
        level=state.level,
        stages=state.stage,
        weights=flags.weights,
        device=device,
        options=options,
        keep=keep,
        trained=trained,
    )


def check_output(output: str | os.PathLike[str], *inputs: str | os.PathLike[str] | None) -> None:
    parts = model_folder.DEPLOY, model_folder.WEIGHTS, model_folder.LABELS, model_folder.MANIFEST
    for path in [*inputs, *(os.path.join(folder, part) for folder in inputs if folder for part in parts)]:
        if path and os.path.exists(path) and os.path.exists(output) and os.path.samefile(path, output):
            raise FileError(f"{output} is one of the inputs: choose another -output")
