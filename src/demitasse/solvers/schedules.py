"""The learning rate at each iteration."""

import math

from demitasse.errors import ModelError, suggestion
from demitasse.formats.schema import Message
from demitasse.log import log
from demitasse.solvers.plateau import Plateau

# The fields that each policy reads.
POLICIES = {
    "fixed": (),
    "step": ("gamma", "stepsize"),
    "multistep": ("gamma", "stepvalue"),
    "exp": ("gamma",),
    "inv": ("gamma", "power"),
    "poly": ("power", "max_iter"),
    "sigmoid": ("gamma", "stepsize"),
    "cosine": ("max_iter",),
    "plateau": ("gamma", "plateau_winsize"),
    "multifixed": ("stagelr", "stageiter"),
}
_WARM_UPS = {"warmup_iter": "warmup_start_lr", "rampup_interval": "rampup_lr"}  # a length, and a first rate


def _warm_up(settings: Message) -> int:
    return int(settings.warmup_iter or settings.rampup_interval)


def _check_limits(settings: Message) -> None:
    """Of the warm-up and of min_lr."""
    for name in (*_WARM_UPS, *_WARM_UPS.values(), "min_lr"):
        if getattr(settings, name) < 0:
            raise ModelError(f"{name} must be at least 0, not {getattr(settings, name):g}")
    if settings.warmup_iter and settings.rampup_interval:
        raise ModelError("give warmup_iter or rampup_interval, not both")
    for length, first in _WARM_UPS.items():
        if getattr(settings, first) and not settings.HasField(length):
            raise ModelError(f"{first} needs a {length}")
        if settings.lr_policy == "cosine" and getattr(settings, length) > settings.max_iter:
            raise ModelError(
                f"{length} is {getattr(settings, length)}, so the cosine would start after "
                f"max_iter, {settings.max_iter}"
            )
    if settings.min_lr > max(settings.base_lr, 0):
        raise ModelError(f"min_lr is {settings.min_lr:g}, which is above base_lr, {settings.base_lr:g}")


def _check(settings: Message) -> None:
    policy = settings.lr_policy
    if policy not in POLICIES:
        advice = suggestion(policy, POLICIES) or f" Give one of {', '.join(POLICIES)}."
        raise ModelError(f"there is no lr_policy {policy!r}.{advice}" if policy else f"no lr_policy.{advice}")
    if divisor := {"step": "stepsize", "poly": "max_iter", "cosine": "max_iter"}.get(policy):
        only_tests = policy == "poly" and settings.HasField("max_iter") and settings.max_iter == 0
        if getattr(settings, divisor) <= 0 and not only_tests:
            raise ModelError(
                f"lr_policy {policy!r} needs a {divisor} above 0, not {getattr(settings, divisor)}"
            )
    if settings.gamma < 0 and policy in ("step", "multistep", "exp", "inv"):
        raise ModelError(f"lr_policy {policy!r} needs a gamma of 0 or more, not {settings.gamma:g}")
    _check_limits(settings)
    if policy == "plateau":
        if min(settings.plateau_winsize, default=0) < 1:
            raise ModelError("lr_policy 'plateau' needs a plateau_winsize above 0 for each drop of the rate")
        if not 0 < settings.gamma < 1:
            raise ModelError(f"lr_policy 'plateau' needs a gamma between 0 and 1, not {settings.gamma:g}")
    if policy == "multifixed":
        rates, ends = settings.stagelr, settings.stageiter
        if not rates or len(rates) != len(ends) or not all(0 <= rate < math.inf for rate in rates):
            raise ModelError("lr_policy 'multifixed' needs a finite stagelr of 0 or more for each stageiter")
        return
    given = {field.name for field, _ in settings.ListFields()}
    for name in ("base_lr", *POLICIES[policy]):
        if name not in given:
            log.warning(f"The learning rate of lr_policy {policy!r} depends on {name}, which is not given.")
    if policy == "multistep" and list(settings.stepvalue) != sorted(settings.stepvalue):
        log.warning("The stepvalues are taken in the order given, and they do not rise.")


def _between(start: float, end: float, share: float) -> float:
    return start + (end - start) * share


class Schedule:
    def __init__(self, settings: Message) -> None:
        _check(settings)
        self._settings = settings
        self.step = 0  # how often the rate has dropped: a snapshot's current_step
        self.plateau = Plateau(settings, _warm_up(settings)) if settings.lr_policy == "plateau" else None

    def advance(self, iteration: int) -> bool:
        """Move on to an iteration. Returns whether a stepvalue was passed; as in Caffe, at most one is."""
        settings = self._settings
        if settings.lr_policy == "step":
            self.step = iteration // settings.stepsize
        elif settings.lr_policy == "multistep" and self.step < len(settings.stepvalue):
            passed = bool(iteration >= settings.stepvalue[self.step])
            self.step += passed
            return passed
        return False

    def observe(self, losses: list[float]) -> None:
        """Give a plateau the losses that it has not seen, the oldest first."""
        assert self.plateau
        self.plateau.observe(losses)
        self.step = self.plateau.drops

    def rate(self, iteration: int) -> float:
        settings = self._settings
        base, least = settings.base_lr, settings.min_lr
        if iteration < settings.warmup_iter:
            return _between(settings.warmup_start_lr, base, iteration / settings.warmup_iter)
        if iteration < settings.rampup_interval:
            return max(
                _between(settings.rampup_lr, base, (iteration / settings.rampup_interval) ** 2), float(least)
            )
        if settings.lr_policy == "multifixed":
            rates = (rate for rate, last in zip(settings.stagelr, settings.stageiter) if iteration <= last)
            return max(float(next(rates, settings.stagelr[-1])), float(least))
        try:
            rate = _between(least * (settings.lr_policy in ("poly", "cosine")), base, self._factor(iteration))
            return max(rate, float(least)) if least else rate
        except (OverflowError, ZeroDivisionError):
            raise ModelError(f"the learning rate is infinite at iteration {iteration}") from None

    def _factor(self, iteration: int) -> float:
        settings = self._settings
        match settings.lr_policy:
            case "step" | "multistep" | "plateau":
                return settings.gamma**self.step
            case "exp":
                return settings.gamma**iteration
            case "inv":
                return (1 + settings.gamma * iteration) ** -settings.power
            case "poly" if not settings.max_iter:
                raise ModelError("to train, lr_policy 'poly' needs a max_iter above 0")
            case "poly":
                return max(1 - iteration / settings.max_iter, 0.0) ** settings.power
            case "cosine":
                start = _warm_up(settings)
                done = min((iteration - start) / max(settings.max_iter - start, 1), 1)
                return (1 + math.cos(math.pi * done)) / 2
            case "sigmoid":
                exponent = settings.gamma * (settings.stepsize - iteration)
                return 1 / (1 + math.exp(min(exponent, 700)))
        return 1.0
