"""Lowering the rate when the training loss has stopped falling."""

import math
from collections import deque
from collections.abc import Iterable
from typing import Any

from demitasse.formats.schema import Message
from demitasse.log import log

MOST_UNSEEN = 128  # losses that wait on the device


class Plateau:
    """It needs the losses only when a drop may be due, so the host seldom waits for the device."""

    def __init__(self, settings: Message, warm_up: int) -> None:
        self._windows, self._warm_up = settings.plateau_winsize, warm_up
        self._losses: deque[float] = deque(maxlen=settings.average_loss)
        self.resume(0, 0, None)

    def resume(self, iteration: int, drops: int, state: dict[str, Any] | None) -> None:
        self.seen, self.drops = iteration, drops  # `seen` counts the iterations whose losses it has had
        self._lowest = state["lowest"] if state else math.inf
        # The iteration of the last new low or drop.
        self._event = state["event"] if state else max(iteration, self._warm_up)
        self._losses.clear()
        self._losses.extend(state["losses"] if state else ())

    def state(self) -> dict[str, Any]:
        return {"lowest": self._lowest, "event": self._event, "losses": list(self._losses)}

    def _is_due_after(self, iteration: int) -> bool:
        return self.drops < len(self._windows) and iteration >= self._event + self._windows[self.drops]

    def needs_losses(self, iteration: int) -> bool:
        """Whether the rate of this iteration may depend on losses that it has not seen."""
        return iteration - self.seen >= MOST_UNSEEN or self._is_due_after(iteration - 1)

    def observe(self, losses: Iterable[float]) -> None:
        """The losses of the iterations from `seen` on."""
        for loss in losses:
            self._losses.append(loss)
            smoothed = sum(self._losses) / len(self._losses)
            if self.seen >= self._warm_up and smoothed < self._lowest:
                self._lowest, self._event = smoothed, self.seen
            if self._is_due_after(self.seen):
                self.drops, self._event = self.drops + 1, self.seen
                log.info(f"Plateau Status: Iteration {self.seen + 1}, step = {self.drops}")
            self.seen += 1
