"""The update rules. Each returns the amount to subtract from a parameter, and then its new history."""

from collections.abc import Callable
from typing import NamedTuple

from demitasse import ops
from demitasse.errors import ModelError, suggestion
from demitasse.formats.schema import Message
from demitasse.ops import Tensor

# Multiplies by the parameter's learning rate.
Scale = Callable[[Tensor], Tensor]

_ADAMW_MOMENTUM = 0.9  # if none is given


def _blend(average: Tensor, new: Tensor, decay: float) -> Tensor:
    return decay * average + (1 - decay) * new


def _sgd(settings: Message, scale: Scale, gradient: Tensor, velocity: Tensor) -> tuple[Tensor, ...]:
    velocity = scale(gradient) + settings.momentum * velocity
    return velocity, velocity


def _nesterov(settings: Message, scale: Scale, gradient: Tensor, before: Tensor) -> tuple[Tensor, ...]:
    carried = settings.momentum * before
    velocity = scale(gradient) + carried
    return (1 + settings.momentum) * velocity - carried, velocity


def _adagrad(settings: Message, scale: Scale, gradient: Tensor, squares: Tensor) -> tuple[Tensor, ...]:
    squares = squares + gradient * gradient
    return scale(gradient / (ops.sqrt(squares) + settings.delta)), squares


def _rmsprop(settings: Message, scale: Scale, gradient: Tensor, squares: Tensor) -> tuple[Tensor, ...]:
    squares = _blend(squares, gradient * gradient, settings.rms_decay)
    return scale(gradient / (ops.sqrt(squares) + settings.delta)), squares


def _adadelta(
    settings: Message, scale: Scale, gradient: Tensor, squares: Tensor, moves: Tensor
) -> tuple[Tensor, ...]:
    squares = _blend(squares, gradient * gradient, settings.momentum)
    move = gradient * ops.sqrt((moves + settings.delta) / (squares + settings.delta))
    return scale(move), squares, _blend(moves, move * move, settings.momentum)


def _adam(
    settings: Message, scale: Scale, gradient: Tensor, mean: Tensor, squares: Tensor
) -> tuple[Tensor, ...]:
    mean = _blend(mean, gradient, settings.momentum)
    squares = _blend(squares, gradient * gradient, settings.momentum2)
    return scale(mean / (ops.sqrt(squares) + settings.delta)), mean, squares


def _adam_correction(settings: Message, iteration: int) -> float:
    steps = iteration + 1
    return float((1 - settings.momentum2**steps) ** 0.5 / (1 - settings.momentum**steps))


def _adamw_momentum(settings: Message) -> float:
    return float(settings.momentum if settings.HasField("momentum") else _ADAMW_MOMENTUM)


def _adamw(
    settings: Message,
    scale: Scale,
    gradient: Tensor,
    mean: Tensor,
    squares: Tensor,
    first: Tensor,
    second: Tensor,
) -> tuple[Tensor, ...]:
    """Unlike Caffe's Adam, and like PyTorch's, it corrects the moments before it adds `delta`."""
    mean = _blend(mean, gradient, _adamw_momentum(settings))
    squares = _blend(squares, gradient * gradient, settings.momentum2)
    return scale(mean * first / (ops.sqrt(squares * second) + settings.delta)), mean, squares


def _adamw_factors(settings: Message, iteration: int) -> list[float]:
    return [1 / (1 - decay ** (iteration + 1)) for decay in (_adamw_momentum(settings), settings.momentum2)]


class Rule(NamedTuple):
    apply: Callable[..., tuple[Tensor, ...]]
    histories: int = 1  # blobs for each parameter
    fractions: tuple[str, ...] = ()  # the fields that must be at least 0 and less than 1
    has_momentum: bool = True
    correction: Callable[[Message, int], float] | None = None  # a factor of the rate, by iteration
    factors: Callable[[Message, int], list[float]] | None = None  # by iteration: more arguments for `apply`
    decays_apart: bool = False  # whether weight decay goes around the rule, and not into the gradient


RULES = {
    "SGD": Rule(_sgd),
    "Nesterov": Rule(_nesterov),
    "AdaGrad": Rule(_adagrad, has_momentum=False),
    "RMSProp": Rule(_rmsprop, fractions=("rms_decay",), has_momentum=False),
    "AdaDelta": Rule(_adadelta, 2, ("momentum",)),
    "Adam": Rule(_adam, 2, ("momentum", "momentum2"), correction=_adam_correction),
    "AdamW": Rule(_adamw, 2, ("momentum", "momentum2"), factors=_adamw_factors, decays_apart=True),
}


def rule_for(settings: Message) -> Rule:
    name = settings.type
    if name not in RULES:
        advice = suggestion(name, RULES) or f" The types are {', '.join(RULES)}."
        raise ModelError(f"there is no solver type {name!r}.{advice}")
    if settings.momentum and not RULES[name].has_momentum:
        raise ModelError(f"{name} cannot be used with momentum: remove `momentum: {settings.momentum:g}`")
    for field in RULES[name].fractions:
        if not 0 <= (value := getattr(settings, field)) < 1:
            raise ModelError(f"{name} needs a {field} of at least 0 and below 1, not {value:g}")
    return RULES[name]
