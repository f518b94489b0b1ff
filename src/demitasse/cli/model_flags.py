"""The flags with which predict, export and summary are given a model."""

import argparse
import os
import re
from collections.abc import Collection

from demitasse.cli.flags import Parser
from demitasse.devices.base import Device
from demitasse.errors import FileError, ModelError, concerning, suggestion
from demitasse.formats import prototxt, schema
from demitasse.formats.schema import Message
from demitasse.net.loading import load_net
from demitasse.net.net import Net
from demitasse.runtime.tuning import Options


def add_state_flags(parser: Parser) -> None:
    parser.flag("level", "the net's level (%(default)s)", type=int, default=0, metavar="N")
    parser.flag("stage", "the net's stages, with commas between them", default="", metavar="NAMES")


def add_model_flags(parser: Parser, *, weights: str | None) -> None:
    """`weights` says what happens without them, or is None if they are required."""
    parser.flag("model", "the net's definition", metavar="FILE.prototxt", required=True)
    purpose = "; ".join(filter(None, ["the trained weights", weights]))
    parser.flag("weights", purpose, metavar="FILE.caffemodel", required=weights is None)
    parser.flag(
        "shape",
        "another shape for the first input, or for a named one: 1x3x480x640 or data=1x3x480x640",
        action="append",
        default=[],
        metavar="SHAPE",
    )
    add_state_flags(parser)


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


def read_model(flags: argparse.Namespace, phase: int = schema.TEST) -> Message:
    """The NetParameter, with the state and the input shapes that the flags ask for."""
    definition = prototxt.read_net(flags.model)
    stages = [stage.strip() for stage in flags.stage.split(",") if stage.strip()]
    definition.state.CopyFrom(schema.NetState(phase=phase, level=flags.level, stage=stages))
    for text in flags.shape:
        _set_shape(definition, text)
    return definition


def load_model(
    flags: argparse.Namespace,
    definition: Message,
    device: Device | None = None,
    options: Options | None = None,
    keep: Collection[str] | None = None,
    *,
    trained: bool = False,
) -> Net:
    state = definition.state
    with concerning(flags.model):
        return load_net(
            definition,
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
    for path in inputs:
        if path and os.path.exists(path) and os.path.exists(output) and os.path.samefile(path, output):
            raise FileError(f"{output} is one of the inputs: choose another -output")
