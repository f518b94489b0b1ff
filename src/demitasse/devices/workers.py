"""Calling one function on many items, on all cores.

ThreadPoolExecutor will not do. It refuses work once the main thread has ended, although other threads go on,
and Ctrl-C can leave one of its locks held.
"""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from queue import SimpleQueue
from typing import Any, Generic, Self, TypeVar

from demitasse import system

Item = TypeVar("Item", bound=Hashable)
Result = TypeVar("Result")


class Workers(Generic[Item, Result]):
    """Leaving the `with` drops the items that have not begun, and does not wait for the others."""

    def __init__(self, function: Callable[[Item], Result], items: Sequence[Item]) -> None:
        self._function, self._waiting = function, deque(items)
        self._outcomes: dict[Item, SimpleQueue[Any]] = {item: SimpleQueue() for item in items}

    def __enter__(self) -> Self:
        try:
            for _ in range(len(self._waiting) and min(len(self._waiting), system.core_count())):
                threading.Thread(target=self._work).start()
        except BaseException:
            self._waiting.clear()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._waiting.clear()

    def _work(self) -> None:
        while True:
            try:
                item = self._waiting.popleft()
            except IndexError:
                return
            try:
                self._outcomes[item].put(self._function(item))
            except BaseException as error:
                self._outcomes[item].put(error)

    def result(self, item: Item) -> Result:
        """Wait for it, or raise what the function raised. Each can be asked for once."""
        outcome: list[Any] = [self._outcomes[item].get()]
        if isinstance(outcome[0], BaseException):
            raise outcome.pop()  # kept here, it would form a cycle with its traceback
        result: Result = outcome[0]
        return result
