"""Seeing inside a run: the lines of DEMITASSE_VERBOSE, and traces for Perfetto.

A watched plan runs step by step, and waits for the device after each. Any other runs in one piece.
"""

import functools
import itertools
import json
import os
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TextIO

from demitasse.devices.base import Device, Replay, compile_observers
from demitasse.devices.kernel import Buffer, Kernel
from demitasse.errors import FileError, ModelError
from demitasse.kernels.step import Candidate, Choice, Launch, Step
from demitasse.kernels.view import VirtualBuffer
from demitasse.passes import allocate
from demitasse.runtime.description import Description, describe_step
from demitasse.version import __version__

MAX_EVENTS = 1_000_000  # in one trace: about 250 MB

# The words are oneDNN's.
_LEVELS = {"": 0, "0": 0, "none": 0, "1": 1, "profile_exec": 1, "2": 2, "profile": 2, "dispatch": 2, "all": 2}

_lock = threading.RLock()
_introduced: set[str] = set()
_traces: list["_Trace"] = []


def verbosity() -> int:
    word = os.environ.get("DEMITASSE_VERBOSE", "").strip().lower()
    if word not in _LEVELS:
        raise ModelError(f"DEMITASSE_VERBOSE is {word!r}; it may be 0, 1 or 2")
    return _LEVELS[word]


def is_watching() -> bool:
    return bool(_traces or verbosity())


def _write(*fields: str) -> None:
    cells = [" ".join(field.replace(",", ";").split()) for field in fields]
    sys.stderr.write(",".join(["demitasse_verbose", *cells]) + "\n")


def _say(event: str, device: Device, *fields: str) -> None:
    with _lock:
        if not _introduced:
            _write("info", f"demitasse {__version__}")
            _write(
                "info", "template", "exec", "device", "op", "kernel", "options", "work", "descriptor", "ms"
            )
        if device.name not in _introduced:
            _introduced.add(device.name)
            _write("info", device.name, *(f"{key}: {value}" for key, value in device.properties().items()))
        _write(event, device.name, *fields)


class _Trace:
    """Chrome's trace event format. Events go straight to the file, so memory stays flat."""

    def __init__(self, file: TextIO) -> None:
        self.file, self.start, self.events = file, time.perf_counter(), 0
        process = {"ph": "M", "name": "process_name", "pid": os.getpid(), "args": {"name": "demitasse"}}
        file.write('{"displayTimeUnit": "ms", "traceEvents": [\n' + json.dumps(process))

    def add(self, name: str, category: str, start: float, seconds: float, details: dict[str, str]) -> None:
        self.events += 1
        if self.events <= MAX_EVENTS:
            times = {"ts": round(1e6 * (start - self.start), 3), "dur": round(1e6 * seconds, 3)}
            place = {"pid": os.getpid(), "tid": threading.get_native_id()}
            event = {"ph": "X", "name": name, "cat": category, **times, **place, "args": details}
            self.file.write(",\n" + json.dumps(event))


def _trace(name: str, category: str, start: float, seconds: float, details: dict[str, str]) -> None:
    with _lock:
        for trace in _traces:
            trace.add(name, category, start, seconds, details)


@contextmanager
def profile(path: str | os.PathLike[str]) -> Iterator[None]:
    """Write a trace of the nets and solvers that run inside. ui.perfetto.dev opens it."""
    try:
        file = open(path, "w", encoding="utf-8")  # noqa: SIM115
    except OSError as error:
        raise FileError(f"{path}: cannot write the profile: {error.strerror}") from None
    with file:
        trace = _Trace(file)
        _traces.append(trace)
        try:
            yield
        finally:
            with _lock:
                _traces.remove(trace)
            file.write("\n]}\n")
            if trace.events > MAX_EVENTS:
                print(f"{path} holds the first {MAX_EVENTS:,} of {trace.events:,} events", file=sys.stderr)


class WatchedReplay:
    """A replay of some of the choices' launches, which reports each step if anyone is watching."""

    def __init__(
        self,
        device: Device,
        choices: Sequence[Choice],
        launches: Sequence[Launch],
        memory: dict[VirtualBuffer, Buffer],
        event: str = "exec",
    ) -> None:
        self._device, self._choices, self._launches, self._memory = device, choices, launches, memory
        self._event, self._is_verbose = event, verbosity()
        self.whole = device.record(allocate.bind(launches, memory))

    @functools.cached_property
    def _steps(self) -> list[tuple[Replay, Description, str]]:
        owners = {id(launch): choice for choice in self._choices for launch in choice.launches}
        steps = []
        for _, group in itertools.groupby(self._launches, lambda launch: id(owners[id(launch)])):
            launches = list(group)
            step, candidate, _ = owners[id(launches[0])]
            replay = self._device.record(allocate.bind(launches, self._memory))
            steps.append((replay, describe_step(step), candidate.name))
        return steps

    def __call__(self) -> None:
        if not self._is_verbose and not _traces:
            return self.whole()
        device = self._device
        for run, about, kernel in self._steps:
            device.synchronize()
            start = time.perf_counter()
            seconds = device.time(run)
            if self._is_verbose:
                _say(self._event, device, about.op, kernel, *about[1:], f"{1e3 * seconds:.6g}")
            if _traces:
                details = {"device": device.name, "kernel": kernel, **about._asdict()}
                _trace(f"{about.op} {about.descriptor}", self._event, start, seconds, details)


def _report_compile(device: Device, kernel: Kernel, seconds: float, cached: bool) -> None:
    origin = "cache_hit" if cached else "cache_miss"
    if verbosity() > 1:
        _say("compile", device, kernel.name, origin, f"{1e3 * seconds:.6g}")
    # Kernels compile side by side, but slices of one thread may not overlap: so this one has no length.
    details = {"device": device.name, "cache": origin, "ms": f"{1e3 * seconds:.6g}"}
    _trace(f"compile {kernel.name}", "compile", time.perf_counter(), 0, details)


compile_observers.append(_report_compile)


def report_loss(device: Device, step: Step, candidate: str, reason: str) -> None:
    if verbosity() > 1:
        about = describe_step(step)
        _say("dispatch", device, about.op, candidate, *about[1:], reason)


def report_ranking(
    device: Device, step: Step, offered: Sequence[Candidate], ranking: Sequence[Candidate], timing: str | None
) -> None:
    """Why each candidate but the first is not used. A "new" timing has given its own reasons."""
    if verbosity() > 1 and ranking:
        allowed, winner = {candidate.name for candidate in ranking}, ranking[0].name
        for name, contends in ((candidate.name, candidate.contends) for candidate in offered):
            if name not in allowed:
                report_loss(device, step, name, "not of the kind that was asked for")
            elif name != winner and not contends:
                report_loss(device, step, name, f"only a fallback for {winner}")
            elif name != winner and timing != "new":
                reason = f"a stored timing chose {winner}" if timing else f"not timed: {winner} is the guess"
                report_loss(device, step, name, reason)


def report_timing(
    device: Device, step: Step, names: Sequence[str], seconds: Mapping[str, float], winner: str
) -> None:
    """How a search went. A candidate that has no time could not be built."""
    for name in names:
        if name not in seconds:
            report_loss(device, step, name, "could not be built")
        elif name != winner:
            times = f"{1e3 * seconds[name]:.4g} ms against {1e3 * seconds[winner]:.4g} ms for {winner}"
            verdict = "slower" if seconds[name] >= seconds[winner] else "too close or too inexact"
            report_loss(device, step, name, f"{verdict}: {times}")
