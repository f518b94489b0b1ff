"""A queue for each thread, so that one model's work does not wait behind another's.

A queue runs in order. Between queues, order matters only through buffers: before a thread uses one, it waits
for what other queues still have to do with it. No lock is held while anything waits.
"""

import itertools
import threading
from collections.abc import Callable, Collection
from typing import Any

_IN_FLIGHT = 16  # uploads and replays that a thread may be ahead of the device by


class Queue:
    """A driver's queue, and the work in it that is not known to be done."""

    def __init__(self, handle: Any) -> None:
        self.handle, self.thread = handle, threading.current_thread()
        self.tickets = itertools.count()
        self.pending: dict[int, tuple[Any, object]] = {}  # by ticket: an event, and what must outlive it

    def wait_for(self, ticket: int) -> None:
        if work := self.pending.get(ticket):
            try:
                work[0].wait()
            except Exception:
                self.pending.pop(ticket, None)  # work that failed is reported once
                raise
            for earlier in list(self.pending):
                if earlier <= ticket:
                    self.pending.pop(earlier, None)

    def wait(self) -> None:
        self.wait_for(max(list(self.pending), default=-1))


class Uses(dict[Queue, int]):
    """A buffer's last ticket in each queue."""


class Queues:
    def __init__(self, create: Callable[[], Any], finish: Callable[[Any], None]) -> None:
        """`create` makes a driver's in-order queue, and `finish` waits until one is empty."""
        self._create, self._finish = create, finish
        self._all: list[Queue] = []
        self._own, self._lock = threading.local(), threading.Lock()

    def own(self) -> Queue:
        """A new thread takes over the queue of one that has ended."""
        if not hasattr(self._own, "queue"):
            with self._lock:
                queue = next((queue for queue in self._all if not queue.thread.is_alive()), None)
                if queue is None:
                    self._all.append(queue := Queue(self._create()))
                queue.thread = threading.current_thread()
                self._own.queue = queue
        own: Queue = self._own.queue
        return own

    def submit(self, enqueue: Callable[[Any], Any], buffers: Collection[Uses], held: object = None) -> Queue:
        """`enqueue` takes the driver's queue, and returns the event of its last command."""
        own = self.own()
        for other in self._all:
            if other is not own and other.pending:
                other.wait_for(max((uses.get(other, -1) for uses in buffers), default=-1))
        if len(own.pending) >= _IN_FLIGHT:
            # For half of them at once, since each wait costs as much as a launch.
            own.wait_for(max(sorted(own.pending)[: _IN_FLIGHT // 2], default=-1))
        try:
            ticket = next(own.tickets)
            own.pending[ticket] = enqueue(own.handle), held
            for uses in buffers:
                uses[own] = ticket
        except BaseException:
            self._finish(own.handle)  # some of the work may be queued with no record of it
            raise
        return own

    def wait_for_all(self) -> None:
        for queue in self._all:
            queue.wait()
