"""Work that nobody waits for, in threads that live only as long as there is any.

The threads are not daemons, since a compiler that runs while its library is unloaded may crash. So the end
of the process waits for the tasks that have begun, and so does a fork, whose child would inherit their locks.
"""

import contextlib
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from demitasse import system

_state = threading.Condition(threading.Lock())
_waiting: deque[tuple[weakref.ref["Job"], int]] = deque()
_workers = _forks = 0


class Job:
    """Its tasks have a low priority, and begin with the next `wait`. Dropping it drops those not begun."""

    def __init__(self, tasks: Sequence[Callable[[], Any]]) -> None:
        self.tasks, self.outcomes = tasks, dict[int, Any]()
        _waiting.extend([(weakref.ref(self), number) for number in range(len(tasks))])

    def results(self) -> list[Any]:
        """Once `wait` has said that all is done. Raises what a task raised."""
        for number, outcome in self.outcomes.items():
            if isinstance(outcome, BaseException):
                del outcome  # kept here, it would form a cycle with its traceback
                raise self.outcomes.pop(number)
        return [self.outcomes[number] for number in range(len(self.tasks))]


def _take() -> tuple[Callable[[], Any], dict[int, Any], int] | None:
    with _state:
        while _waiting and not _forks:
            reference, number = _waiting.popleft()
            if job := reference():
                return job.tasks[number], job.outcomes, number
        return None


def _work() -> None:
    system.lower_thread_priority()
    while taken := _take():
        task, outcomes, number = taken
        try:
            outcomes[number] = task()
        except BaseException as error:
            outcomes[number] = error
        if not threading.main_thread().is_alive():
            break  # if other threads go on, their waits start more


def _run(work: Callable[[], object]) -> None:
    global _workers
    try:
        with contextlib.suppress(Exception):
            work()
    finally:
        with _state:
            _workers -= 1
            _state.notify_all()


def _start(work: Callable[[], object]) -> None:
    """With the state's lock held."""
    global _workers
    threading.Thread(target=_run, args=(work,), name="demitasse background").start()
    _workers += 1


def begin(task: Callable[[], object]) -> None:
    """At once and at the usual priority, for work that will soon be needed. Its outcome is dropped."""
    with _state, contextlib.suppress(RuntimeError):  # no thread can be had now
        if not _forks:
            _start(task)


def wait(seconds: float, threads: int = 1) -> bool:
    """Whether all the jobs of the process were done within that time. It starts threads if there are none."""
    with _state, contextlib.suppress(RuntimeError):  # no thread can be had now
        if _waiting and not _workers and not _forks:
            for _ in range(min(len(_waiting), threads)):
                _start(_work)
        return _state.wait_for(lambda: not _workers and not _waiting, seconds)
    return False


def _before_fork() -> None:
    global _forks
    _state.acquire()
    _forks += 1
    try:
        _state.wait_for(lambda: not _workers)
    finally:
        _forks -= 1


def _in_child() -> None:
    global _forks
    _forks = 0
    _state.release()


system.at_fork(before=_before_fork, after_in_parent=_state.release, after_in_child=_in_child)
