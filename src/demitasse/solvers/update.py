"""From summed gradients to new weights, on the device: clipping, averaging, decay, and then the rule."""

import functools
import math
import operator

import numpy as np

from demitasse import ops
from demitasse.blob import Blob
from demitasse.formats.schema import Message
from demitasse.log import log
from demitasse.net.graph import Parameter
from demitasse.net.net import Net
from demitasse.net.node import Tape
from demitasse.net.weights import StandIns
from demitasse.ops import Tensor
from demitasse.solvers import layer_rates
from demitasse.solvers.average import Average
from demitasse.solvers.loss_scale import LossScale, needs_loss_scale
from demitasse.solvers.rules import rule_for


class Update:
    """Frozen parameters are not touched at all, so what is derived from them is computed only once."""

    def __init__(self, net: Net, settings: Message) -> None:
        self._settings = settings
        self._rule = rule_for(settings)
        layer_rates.check(settings)
        self._parameters = net.parameters
        written = {
            blob.gradients
            for node in net.nodes
            for blob, learns in zip(node.layer.blobs, node.learns)
            if learns
        }
        # With force_backward, these include frozen ones.
        self.receivers = [p for p in net.parameters if p.blob.gradients in written or p.spec.lr_mult]
        # In the order of Caffe's snapshots: each parameter's first blob, and then each one's second.
        self.history = [Blob(p.blob.shape) for _ in range(self._rule.histories) for p in net.parameters]
        self._norm = Blob()  # of the gradients before they were clipped
        self._rate = Blob()
        self._fed_rate = 0.0
        self._factors = Blob((len(self._rule.factors(settings, 0)) if self._rule.factors else 0,))
        self.average = Average(net, settings.ema_decay) if settings.ema_decay else None
        self.loss_scale = LossScale(net, self.receivers) if needs_loss_scale(net) else None

    def set_rate(self, rate: float, iteration: int) -> None:
        if self._rule.correction:
            rate *= self._rule.correction(self._settings, iteration)
        if self._rule.factors:
            self._factors.values.write(np.array(self._rule.factors(self._settings, iteration)))
        if self.average:
            self.average.prepare()
        if rate != self._fed_rate:
            self._rate.values.write(rate)
            self._fed_rate = rate

    def averages(self) -> StandIns:
        """What tests and snapshots use in place of the weights."""
        return self.average.stand_ins() if self.average else {}

    def log_clipping(self) -> None:
        """Say if the last update was clipped. This waits for the device."""
        limit = self._settings.clip_gradients
        if limit >= 0 and (norm := float(self._norm.values.read()[0])) > limit:
            log.info(
                f"Gradient clipping: scaling down gradients (L2 norm {norm:g} > {limit:g}) "
                f"by scale factor {limit / norm:g}"
            )

    def trace_clearing(self, tape: Tape) -> None:
        for parameter in self.receivers:
            tape.set_gradients(parameter.blob, ops.full(parameter.blob.shape, 0))

    def _trace_norm(self, tape: Tape) -> Tensor:
        gradients = [tape.gradients(p.blob).reshape(p.blob.count) for p in self.receivers]
        norm = ops.sqrt(functools.reduce(operator.add, [ops.dot(g, g).reshape() for g in gradients]))
        tape.set_values(self._norm, norm)
        return norm

    def trace(self, tape: Tape) -> None:
        limit, count = self._settings.clip_gradients, len(self._parameters)
        factor: Tensor | float = 1.0
        is_finite = None
        if self.receivers and (limit >= 0 or self.loss_scale):
            norm = self._trace_norm(tape)
            if limit >= 0:
                factor = ops.where(norm > limit, limit / norm, 1.0)
            if self.loss_scale:
                is_finite = norm < math.inf
                self.loss_scale.adapt(tape, is_finite)
        for index, parameter in enumerate(self._parameters):
            if parameter.spec.lr_mult:
                self._trace_parameter(tape, parameter, self.history[index::count], factor, is_finite)
        for parameter in self.receivers:
            if not parameter.spec.lr_mult:
                tape.set_gradients(parameter.blob, ops.full(parameter.blob.shape, 0))
        if self.average:
            self.average.trace(tape)

    def _trace_parameter(
        self,
        tape: Tape,
        parameter: Parameter,
        history: list[Blob],
        factor: Tensor | float,
        is_finite: Tensor | None,
    ) -> None:
        """Where the gradients may have overflowed, nothing changes unless they are finite."""
        settings, blob = self._settings, parameter.blob
        weights, *before = map(tape.values, (blob, *history))
        gradient = tape.gradients(blob) * factor * (1 / settings.iter_size)
        own_rate = layer_rates.of(settings, weights, gradient, tape.values(self._rate))
        decay = settings.weight_decay * parameter.spec.decay_mult
        pull = decay * (ops.sign(weights) if settings.regularization_type == "L1" else weights)
        if decay and not self._rule.decays_apart:
            gradient = gradient + pull
        rate = tape.values(self._rate)
        factors = [
            tape.values(self._factors).slice(0, at, at + 1).reshape() for at in range(self._factors.count)
        ]

        def scale(x: Tensor) -> Tensor:
            return x * parameter.spec.lr_mult * rate if own_rate is None else x * own_rate

        change, *after = self._rule.apply(settings, scale, gradient, *before, *factors)
        if decay and self._rule.decays_apart:
            change = change + scale(pull)
        if is_finite is not None:
            change = ops.where(is_finite, change, 0)
            after = [ops.where(is_finite, new, old) for new, old in zip(after, before)]
        for target, tensor in zip((blob, *history), (weights - change, *after)):
            tape.set_values(target, tensor)
        tape.set_gradients(blob, change)
