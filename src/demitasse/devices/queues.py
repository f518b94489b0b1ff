"""A queue for each thread, so that one model's work does not wait behind another's.

A queue runs in order. Between queues, order matters only through buffers: before a thread uses one, it waits
for what other queues still have to do with it. No lock is held while anything waits.
"""

import itertools
import threading
from collections.abc import Callable, Collection
from typing import Any

_IN_FLIGHT = 16  # uploads and replays that a thread may be ahead of the device by
_HALF = _IN_FLIGHT // 2  # are waited for at once, since each wait costs as much as a launch


class Queue:
    """A driver's queue, and the work in it that is not known to be done."""

    def __init__(self, handle: Any, finish: Callable[[Any], None], mark: Callable[[Any], Any] | None) -> None:
        self.handle, self.thread = handle, threading.current_thread()
        self._finish, self._mark = finish, mark
        self.tickets = itertools.count()
        self.pending: dict[int, tuple[Any, object]] = {}  # by ticket: any event, and what must outlive it

    def wait_for(self, ticket: int) -> None:
        if work := self.pending.get(ticket):
            try:
                if work[0] is not None:
                    work[0].wait()
                elif self._mark and self.thread is not threading.current_thread():
                    self._mark(self.handle).wait()  # its own thread may never let it become empty
                else:
                    self._finish(self.handle)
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
    def __init__(
        self,
        create: Callable[[], Any],
        finish: Callable[[Any], None],
        mark: Callable[[Any], Any] | None = None,
    ) -> None:
        """`create` makes a driver's in-order queue, and `finish` waits until one is empty. `mark` gives an
        event at the present end of one."""
        self._create, self._finish, self._mark = create, finish, mark
        self._all: list[Queue] = []
        self._own, self._lock = threading.local(), threading.Lock()

    def own(self) -> Queue:
        """A new thread takes over the queue of one that has ended."""
        if not hasattr(self._own, "queue"):
            with self._lock:
                queue = next((queue for queue in self._all if not queue.thread.is_alive()), None)
                if queue is None:
                    self._all.append(queue := Queue(self._create(), self._finish, self._mark))
                queue.thread = threading.current_thread()
                self._own.queue = queue
        own: Queue = self._own.queue
        return own

    def submit(self, enqueue: Callable[[Any], Any], buffers: Collection[Uses], held: object = None) -> Queue:
        """`enqueue` takes the driver's queue, and returns the event of its last command.

        Where queues can be marked, it may save the cost of that event, and return None.
        """
        own = self.own()
        for other in self._all:
            if other is not own and other.pending:
                other.wait_for(max((uses.get(other, -1) for uses in buffers), default=-1))
        if len(own.pending) >= _IN_FLIGHT:
            oldest = dict(sorted(own.pending.copy().items())[:_HALF])
            marked = [ticket for ticket, (event, _) in oldest.items() if event is not None]
            own.wait_for(max(marked or oldest, default=-1))
        try:
            ticket, event = next(own.tickets), enqueue(own.handle)
            if event is None and self._mark and len(own.pending) % _HALF == _HALF - 1:
                event = self._mark(own.handle)
            own.pending[ticket] = event, held
            for uses in buffers:
                uses[own] = ticket
        except BaseException:
            self._finish(own.handle)  # some of the work may be queued with no record of it
            raise
        return own

    def wait_for_all(self) -> None:
        for queue in self._all:
            queue.wait()
