"""One training iteration, as programs for the device."""

from collections.abc import Callable, Iterable
from functools import cached_property

from demitasse.formats.schema import Message
from demitasse.net.net import Net
from demitasse.net.program import Action, Program, Traced
from demitasse.solvers.losses import Losses
from demitasse.solvers.parallel.exchange import Exchange
from demitasse.solvers.update import Update

Callback = Callable[[], object]


class Iteration:
    """Usually one program does it all. It is run in pieces only if the host has work between them."""

    def __init__(self, net: Net, settings: Message, update: Update, losses: Losses) -> None:
        self._net, self._update, self._losses = net, update, losses
        self._passes: int = settings.iter_size
        self._exchange: Exchange | None = None
        self.on_start: list[Callback] = []
        self.on_gradients_ready: list[Callback] = []
        self._clearing = [Traced(update.trace_clearing), Traced(losses.trace_clearing)]
        scale = update.loss_scale
        # The first two surround each backward pass, and the third follows the last.
        self._raising, self._lowering, self._unscaling = scale.actions() if scale else ([], [], [])
        self._raise, self._lower = self._program(self._raising), self._program(self._lowering)
        self._clear = self._program(self._clearing)
        self._add_loss = self._program([Traced(losses.trace_pass)])
        self._average = self._program(self._unscaling)
        self._apply = self._program([Traced(update.trace)])
        self._note_loss = self._program([Traced(losses.trace_iteration)])

    def _program(self, actions: Iterable[Action]) -> Program:
        return Program(actions, self._net.options)

    def average_with(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._average = self._program([*exchange.actions(), *self._unscaling])
        vars(self).pop("whole", None)

    @cached_property
    def whole(self) -> Program:
        return self._program(
            [
                *self._net.forward_actions(),
                *self._clearing,
                Traced(self._losses.trace_pass),
                Traced(self._losses.trace_iteration),
                *self._raising,
                *(self._exchange or self._net).backward_actions(),
                *self._lowering,
                *self._unscaling,
                Traced(self._update.trace),
            ]
        )

    def run(self) -> None:
        net, device = self._net, self._net.device
        if self._passes == 1 and not (self.on_start or self.on_gradients_ready or net.is_watched):
            self.whole.run(device)
            return
        self._clear.run(device)
        for callback in self.on_start:
            callback()
        for _ in range(self._passes):
            net.program("forward").run(device)
            self._add_loss.run(device)
            self._raise.run(device)
            net.program("backward").run(device)
            self._lower.run(device)
        self._note_loss.run(device)
        self._average.run(device)
        for callback in self.on_gradients_ready:
            callback()
        self.apply()

    def apply(self) -> None:
        """Update the weights from the gradients as they are."""
        self._apply.run(self._net.device)
