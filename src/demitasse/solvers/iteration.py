"""One training iteration, as programs for the device."""

from collections.abc import Callable
from functools import partial

from demitasse.formats.schema import Message
from demitasse.net.net import Net
from demitasse.net.program import Action, Program, Traced
from demitasse.solvers.losses import Losses
from demitasse.solvers.parallel.exchange import Exchange
from demitasse.solvers.update import Update

Callback = Callable[[], object]


class Iteration:
    """One program does it all, unless the passes are repeated: a program takes one batch in each run."""

    def __init__(self, net: Net, settings: Message, update: Update, losses: Losses) -> None:
        self._net, self._update, self._losses = net, update, losses
        self._passes: int = settings.iter_size
        self._exchange: Exchange | None = None
        self._on_start: list[Action] = []
        self._on_gradients_ready: list[Action] = []
        self._programs: dict[tuple[bool, int], list[Program]] = {}
        self._apply = Program([Traced(update.trace)], net.options)

    def add_callbacks(self, on_start: Callback, on_gradients_ready: Callback) -> None:
        self._on_start.append(partial(self._net.ownership.lend_to, on_start))
        self._on_gradients_ready.append(partial(self._net.ownership.lend_to, on_gradients_ready))
        self._programs.clear()

    def average_with(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._programs.clear()

    def _stages(self) -> tuple[list[Action], list[Action], list[Action]]:
        """What comes before the passes, each forward and backward pass, and what follows them."""
        net, losses, scale = self._net, self._losses, self._update.loss_scale
        raising, lowering, unscaling = scale.actions() if scale else ([], [], [])
        clearing = [Traced(self._update.trace_clearing), Traced(losses.trace_clearing)]
        # Cleared as late as can be, the gradients are never stored as zeros, even with host layers.
        is_plain = self._passes == 1 and not self._on_start and not net.is_watched
        overlapped = self._exchange if is_plain else None
        before = [*clearing * (not is_plain), *self._on_start]
        passes = [
            *net.forward_actions(),
            *clearing * is_plain,
            Traced(losses.trace_pass),
            *raising,
            *(overlapped or net).backward_actions(),
            *lowering,
        ]
        after = [
            Traced(losses.trace_iteration),
            *(self._exchange.actions() if self._exchange and not overlapped else ()),
            *unscaling,
            *self._on_gradients_ready,
            Traced(self._update.trace),
        ]
        return before, passes, after

    @property
    def programs(self) -> list[Program]:
        """In the order in which they run."""
        net = self._net
        key = net.debug_info, len(net.hooks)
        if key not in self._programs:
            before, passes, after = self._stages()
            stages = [before + passes + after] if self._passes == 1 else [before, passes, after]
            programs = list(map(net.program_of, stages))
            self._programs[key] = [programs[0], *programs[1:2] * self._passes, *programs[2:]]
        return self._programs[key]

    def run(self) -> None:
        device, programs = self._net.device, self.programs
        for program in programs:
            program.run(device, 1 / len(programs))

    def tune(self) -> None:
        for program in self.programs:
            program.tune(self._net.device)

    def apply(self) -> None:
        """Update the weights from the gradients as they are."""
        self._apply.run(self._net.device)
