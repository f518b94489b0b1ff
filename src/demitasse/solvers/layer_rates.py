"""Learning rates for large batches, from each parameter's norms: Intel's LARS and NVIDIA's LARC."""

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.formats.schema import Message
from demitasse.layers.ranges import within
from demitasse.ops import Tensor


def check(settings: Message) -> None:
    if settings.larc and settings.local_lr_auto:
        raise ModelError("give larc or local_lr_auto, not both")
    if settings.larc or settings.local_lr_auto:
        within(settings, "larc_eta" if settings.larc else "local_gw_ratio", 0, above=True)
        if settings.type != "SGD":
            raise ModelError(f"larc and local_lr_auto work only with SGD, not with {settings.type}")
    if settings.larc and settings.larc_policy not in ("scale", "clip"):
        raise ModelError(f'larc_policy must be "scale" or "clip", not {settings.larc_policy!r}')


def _norm(x: Tensor) -> Tensor:
    flat = x.reshape(x.size)
    return ops.sqrt(ops.dot(flat, flat).reshape())


def of(settings: Message, weights: Tensor, gradient: Tensor, rate: Tensor) -> Tensor | None:
    """What takes the place of `rate` times lr_mult, if anything. The gradient is that before weight decay."""
    if not (settings.larc or settings.local_lr_auto):
        return None
    size, slope = _norm(weights), _norm(gradient)
    if settings.larc:
        trust = (1 - settings.momentum) * settings.larc_eta * size / slope
    else:
        trust = settings.local_gw_ratio * size / (slope + settings.weight_decay * size)
    trust = ops.where((size > 0) * (slope > 0), trust, 1)
    return ops.minimum(trust, rate) if settings.larc and settings.larc_policy == "clip" else trust * rate
