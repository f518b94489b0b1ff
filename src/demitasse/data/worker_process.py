"""Another Python process, which runs the tasks that it is sent.

It is a fresh interpreter that imports only what the tasks need, never the user's script, so it works alike on
every system, in notebooks, and without a `__main__` guard. It ends when its input does, so it cannot outlive
its parent. Pixels come back as a stream, straight into the array that they are for. Shared memory would save
a copy, but containers have little of it, and a process that is killed leaves it behind.
"""

import contextlib
import logging
import os
import pickle
import socket
import struct
import subprocess
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from demitasse import system
from demitasse.log import log

_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_GREETING = b"demitasse worker"
_LENGTH = struct.Struct("=Q")
_SETTINGS = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would give each image's memory back to the system, and then fault it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}

_workers: weakref.WeakValueDictionary[int, "WorkerProcess"] = weakref.WeakValueDictionary()


class WorkerEnded(Exception):
    """The process could not be started, or has gone."""


def can_start() -> bool:
    """In a program that embeds Python, `sys.executable` may be that program."""
    return Path(sys.executable or "").name.lower().startswith("python") and not hasattr(sys, "frozen")


def _start(channel: int, **options: Any) -> subprocess.Popen[bytes]:
    # The current folder is left out: it may have changed, and a file there could stand in for an import.
    folders = [*(folder for folder in sys.path if os.path.isabs(folder)), Path(__file__).parents[2]]
    command = [sys.executable, "-P", "-c", _PROGRAM, *map(str, folders)]
    with system.sheltering_children():
        return subprocess.Popen(command, stdin=channel, stdout=channel, env=os.environ | _SETTINGS, **options)


class WorkerProcess:
    """For one thread at a time. Dropping it ends the process."""

    def __init__(self) -> None:
        self._closing = contextlib.ExitStack()
        self._write: Callable[[bytes], object]
        self._read: Callable[[memoryview], int]
        try:
            self._connect_by_pipes() if system.WINDOWS else self._connect_by_socket()
            _workers[id(self)] = self
            if self._receive(len(_GREETING)) != _GREETING:
                raise WorkerEnded("something else writes to its output")
        except OSError as error:
            raise WorkerEnded(str(error)) from None

    def _connect_by_socket(self) -> None:
        """A pipe would give 64 KB at a time, and the reader would need the GIL for each."""
        ours, theirs = socket.socketpair()
        self._closing.enter_context(ours)
        with theirs:
            for end in ours, theirs:
                end.setblocking(True)  # whatever socket.setdefaulttimeout says
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
            self._process = _start(theirs.fileno(), process_group=0)  # out of reach of Ctrl-C
        self._closing.enter_context(self._process)
        self._closing.callback(self._process.kill)
        self._write, self._read = ours.sendall, lambda memory: ours.recv_into(memory, 0, socket.MSG_WAITALL)

    def _connect_by_pipes(self) -> None:
        self._process = _start(subprocess.PIPE, creationflags=system.CHILD_FLAGS)
        self._closing.enter_context(self._process)
        self._closing.callback(self._process.kill)
        tasks: Any = self._process.stdin
        results: Any = self._process.stdout
        self._write, self._read = lambda message: (tasks.write(message), tasks.flush()), results.readinto

    def _fill(self, memory: memoryview) -> None:
        while memory:
            if not (count := self._read(memory)):
                raise WorkerEnded(f"it ended with {self._process.wait()}")
            memory = memory[count:]

    def _receive(self, size: int) -> bytearray:
        self._fill(memoryview(message := bytearray(size)))
        return message

    def call(self, task: Callable[[], Any], into: NDArray[Any] | None = None) -> Any:
        """What `task` returns or raises. If its arrays would just fill `into`, they are views of that."""
        folder = None
        with contextlib.suppress(OSError):  # it may have been deleted
            folder = os.getcwd()
        try:
            self._write(pickle.dumps((folder, task)))
            (length,) = _LENGTH.unpack(self._receive(_LENGTH.size))
            outcome, sizes, logged = pickle.loads(self._receive(length))
            if into is None or into.nbytes != sum(sizes):
                into = np.empty(sum(sizes), np.uint8)
            self._fill(memory := into.data.cast("B"))
        except OSError as error:
            raise WorkerEnded(str(error)) from None
        buffers = []
        for size in sizes:
            buffers.append(memory[:size])
            memory = memory[size:]
        for level, message in logged:
            log.log(level, "%s", message)
        return pickle.loads(outcome, buffers=buffers)

    def disown(self) -> None:
        """In a fork's child, whose copy of the connection would keep the parent's worker alive."""
        self._process.returncode = 0  # so that it is neither killed nor waited for
        self._closing.close()

    def __del__(self) -> None:
        with contextlib.suppress(OSError):
            self._closing.close()


def _disown_all() -> None:
    for worker in list(_workers.values()):
        worker.disown()


system.at_fork(after_in_child=_disown_all)


class _Collector(logging.Handler):
    """The parent decides what is shown, and where."""

    def __init__(self) -> None:
        super().__init__()
        self.logged: list[tuple[int, str]] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.logged.append((record.levelno, record.getMessage()))


def _answer(folder: str | None, task: Callable[[], Any], results: BinaryIO) -> None:
    collector = _Collector()
    log.handlers = [collector]
    try:
        if folder:
            os.chdir(folder)
        outcome = task()
    except Exception as error:
        outcome = error
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(outcome, 5, buffer_callback=buffers.append)
    arrays = [buffer.raw() for buffer in buffers]
    message = pickle.dumps((pickled, list(map(len, arrays)), collector.logged))
    results.writelines([_LENGTH.pack(len(message)), message, *arrays])
    results.flush()


def serve() -> None:
    """The worker's own side."""
    log.setLevel(logging.INFO)
    with (
        contextlib.suppress(EOFError, OSError, pickle.UnpicklingError),  # the parent has gone
        open(os.dup(1), "wb", 1 << 16) as results,
    ):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # a library may print
        results.write(_GREETING)
        results.flush()
        while True:
            folder, task = pickle.load(sys.stdin.buffer)
            _answer(folder, task, results)
