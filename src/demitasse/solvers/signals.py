"""Signals as requests that the solver answers between iterations."""

import enum
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


class Request(enum.Flag):
    NONE = 0
    SNAPSHOT = enum.auto()
    STOP = enum.auto()


class Requests:
    def __init__(self) -> None:
        self._waiting: list[Request] = []  # a list, since a handler can run between any two instructions

    def add(self, request: Request) -> None:
        self._waiting.append(request)

    def wants_stop(self) -> bool:
        return any(Request.STOP in request for request in self._waiting)

    def take(self) -> Request:
        taken = Request.NONE
        while self._waiting:
            taken |= self._waiting.pop()
        return taken


@contextmanager
def listening(effects: Mapping[signal.Signals, Request], requests: Requests) -> Iterator[None]:
    """Turn signals into requests. Only the main thread can do this."""
    handlers = {
        number: signal.signal(number, lambda received, _: requests.add(effects[signal.Signals(received)]))
        for number in effects
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
