"""Jobs for background threads. A job that nobody holds any more is skipped, so dropping it cancels it.

ThreadPoolExecutor will not do. It refuses work once the main thread has ended, although other threads go on,
and Ctrl-C can leave one of its locks held.
"""

import os
import threading
import weakref
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from demitasse import system

Result = TypeVar("Result")

IDLE_SECONDS = 15.0

_crews: weakref.WeakValueDictionary[int, "Crew"] = weakref.WeakValueDictionary()
_exiting = threading.Event()


class Job(Generic[Result]):
    def __init__(self, function: Callable[[], Result]) -> None:
        self._function = [function]  # in lists, so that each is let go as it is used
        self._outcome: list[Any] = []
        self._process = os.getpid()
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def run(self) -> None:
        try:
            if _exiting.is_set():
                raise RuntimeError("the program is ending")
            self._outcome.append(self._function.pop()())
        except BaseException as error:
            self._outcome.append(error)
        self._unfinished.release()

    @property
    def is_lost(self) -> bool:
        """Whether a fork has left it behind with the parent's threads."""
        return self._unfinished.locked() and self._process != os.getpid()

    def result(self) -> Result:
        """Wait for it, or raise what the function raised. It can be asked for once."""
        self._unfinished.acquire()
        if isinstance(self._outcome[0], BaseException):
            raise self._outcome.pop()  # kept here, it would form a cycle with its traceback
        result: Result = self._outcome.pop()
        return result


_Queue = SimpleQueue[weakref.ref[Job[Any]] | None]


def _work(queue: _Queue, when_idle: Callable[[], None] | None) -> None:
    while True:
        try:
            reference = queue.get(timeout=IDLE_SECONDS if when_idle else None)
        except Empty:
            assert when_idle
            when_idle()
            continue
        if reference is None:
            queue.put(None)  # for the next thread
            return
        if job := reference():
            job.run()
            del job


class Crew:
    """Up to `size` threads, which begin jobs in order. They start when needed, and end with the crew."""

    def __init__(self, name: str, size: int = 1, when_idle: Callable[[], None] | None = None) -> None:
        self._name, self._size, self._when_idle = name, size, when_idle
        self._reset()
        _crews[id(self)] = self

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._queue: _Queue = SimpleQueue()
        self._threads: list[threading.Thread] = []

    def __del__(self) -> None:
        self._queue.put(None)

    def submit(self, function: Callable[[], Result]) -> Job[Result]:
        job = Job(function)
        with self._lock:
            if not self._threads:
                self._queue = SimpleQueue()
            if len(self._threads) < self._size:
                thread = threading.Thread(
                    None, _work, self._name, (self._queue, self._when_idle), daemon=True
                )
                thread.start()
                self._threads.append(thread)
            self._queue.put(weakref.ref(job))
        return job

    def rest(self) -> None:
        """Finish the jobs, and end the threads. The next job starts another."""
        if self._threads:
            with self._lock:
                threads, self._threads = self._threads, []
                self._queue.put(None)
                for thread in threads:
                    thread.join()


def _all_crews() -> list[Crew]:
    return [crew for reference in _crews.valuerefs() if (crew := reference())]


def _rest_all() -> None:
    for crew in _all_crews() * 2:  # one crew's last jobs may have given another some more
        crew.rest()


def cancel_all() -> None:
    """At exit: jobs that have not begun fail, and no thread is left in the middle of a library."""
    _exiting.set()
    _rest_all()
    _exiting.clear()


def _reset_all() -> None:
    for crew in _all_crews():
        crew._reset()


# A child process inherits no threads, so it would wait forever for a job that one had begun.
system.at_fork(before=_rest_all, after_in_child=_reset_all)
