"""Reading a SolverParameter, checking it, and building the nets that it names."""

import math
import os
from collections.abc import Mapping
from typing import Any

from demitasse.data.paths import located
from demitasse.devices.base import Device
from demitasse.devices.precision import Precision
from demitasse.errors import ModelError, concerning, listing
from demitasse.formats import prototxt, schema
from demitasse.formats.files import FilePath
from demitasse.formats.schema import Message
from demitasse.layers.forks.detection_evaluate import AP_VERSIONS
from demitasse.net.loading import load_net, read_definition
from demitasse.net.net import Net
from demitasse.runtime.tuning import Options

MAX_AVERAGE_LOSS = 1_000_000

_EVAL_TYPES = "classification", "detection", "detection_segmentation"
_TRAIN_NET_FIELDS = ("net", "net_param", "train_net", "train_net_param")
_LEAST = {"iter_size": 1, "average_loss": 1, "max_iter": 0, "display": 0, "snapshot": 0, "test_interval": 0}

Source = str | Message  # a net's file, or its NetParameter


def read(source: FilePath | Message) -> Message:
    """A SolverParameter in today's form, from a file or as a copy of one."""
    if isinstance(source, str | os.PathLike):
        return prototxt.read_solver(source)
    return prototxt.upgrade_solver(schema.SolverParameter.FromString(source.SerializeToString()))


def change(settings: Message, changes: Mapping[str, Any]) -> None:
    """Replace the fields whose new value is not None."""
    given = {name: value for name, value in changes.items() if value is not None}
    try:
        new = schema.SolverParameter(**given)
    except (TypeError, ValueError) as error:
        raise ModelError(f"{', '.join(given)} cannot be set: {error}") from None
    for name in given:
        settings.ClearField(name)
    settings.MergeFrom(new)


def check(settings: Message) -> None:
    for field, value in settings.ListFields():
        if isinstance(value, float) and not math.isfinite(value):
            raise ModelError(f"{field.name} must be a finite number, not {value}")
    for name, least in _LEAST.items():
        if getattr(settings, name) < least:
            raise ModelError(f"{name} must be at least {least}, not {getattr(settings, name)}")
    if settings.average_loss > MAX_AVERAGE_LOSS:
        raise ModelError(f"average_loss: {settings.average_loss} is past the limit of {MAX_AVERAGE_LOSS:,}")
    if not 0 <= settings.ema_decay < 1:
        raise ModelError(f"ema_decay must be at least 0 and below 1, not {settings.ema_decay:g}")
    if settings.regularization_type not in ("L1", "L2"):
        raise ModelError(f'regularization_type must be "L1" or "L2", not {settings.regularization_type!r}')
    for name, choices in ("eval_type", _EVAL_TYPES), ("ap_version", AP_VERSIONS):
        if getattr(settings, name) not in choices:
            raise ModelError(f"{name} must be one of {listing(choices)}, not {getattr(settings, name)!r}")
    given = [name for name in _TRAIN_NET_FIELDS if settings.HasField(name)]
    if len(given) != 1:
        raise ModelError(f"give one of {', '.join(_TRAIN_NET_FIELDS)}, not {' and '.join(given) or 'none'}")
    _check_tests(settings)


def _check_tests(settings: Message) -> None:
    counts, nets = list(settings.test_iter), len(_test_sources(settings))
    if len(counts) != nets:
        raise ModelError(f"give one test_iter for each of the {nets} test net(s), not {len(counts)}")
    if len(settings.test_state) not in (0, nets):
        raise ModelError(f"give a test_state for each of the {nets} test net(s), or for none")
    if min(counts, default=0) < 0:
        raise ModelError(f"test_iter must be at least 0, not {min(counts)}")
    if nets and not settings.test_interval:
        raise ModelError("a solver with a test_iter needs a test_interval above 0")


def _test_sources(settings: Message) -> list[Source]:
    """In Caffe's order. A net for both phases gets each test_iter that is left over."""
    sources = [*settings.test_net_param, *settings.test_net]
    both = [getattr(settings, name) for name in ("net", "net_param") if settings.HasField(name)]
    return sources + both * (len(settings.test_iter) - len(sources))


def _load(source: Source, phase: int, asked: Message, **arguments: Any) -> Net:
    """The solver's state is merged over the net's own, and that over the phase."""
    definition = read_definition(located(source)) if isinstance(source, str) else source
    state = schema.NetState(phase=phase)
    state.MergeFrom(definition.state)
    state.MergeFrom(asked)
    with concerning(source if isinstance(source, str) else "the net inside the solver"):
        return load_net(definition, state.phase, level=state.level, stages=state.stage, **arguments)


def build_nets(settings: Message, device: Device | str | None, precision: Precision) -> tuple[Net, list[Net]]:
    """The training net and the test nets, which share its weights."""
    # Kernels that timing chose would round differently from run to run.
    options = Options("never" if settings.random_seed >= 0 else "recurring", precision=precision)
    files = [located(path.strip()) for paths in settings.weights for path in paths.split(",") if path.strip()]
    source = next(getattr(settings, name) for name in _TRAIN_NET_FIELDS if settings.HasField(name))
    net = _load(source, schema.TRAIN, settings.train_state, device=device, options=options, weights=files)
    test_nets = []
    for index, source in enumerate(_test_sources(settings)):
        state = settings.test_state[index] if settings.test_state else schema.NetState()
        test_nets.append(
            _load(source, schema.TEST, state, device=device, options=options, weights=files, shares=net)
        )
    return net, test_nets
