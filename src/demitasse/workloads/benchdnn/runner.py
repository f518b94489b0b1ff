"""Reading words from left to right, running each descriptor's cases, and keeping the score."""

import contextlib
import copy
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence

from demitasse.devices.base import Device
from demitasse.errors import Error, ModelError, concerning
from demitasse.log import log
from demitasse.workloads.benchdnn import batch, performance, summaries
from demitasse.workloads.benchdnn.draft import compile_together
from demitasse.workloads.benchdnn.drivers import DRIVERS
from demitasse.workloads.benchdnn.outcome import FAILING, PASSING, Outcome
from demitasse.workloads.benchdnn.settings import Settings
from demitasse.workloads.benchdnn.trial import Trial
from demitasse.workloads.onednn.verbose import Log

_MOST_WAITING = 128  # cases whose kernels are compiled together


class Runner:
    def __init__(self) -> None:
        self._settings, self._log = Settings(), Log()
        self._waiting: deque[Trial] = deque()
        self._counts: Counter[str] = Counter()
        self._kernels: Counter[str] = Counter()
        self._failures: list[str] = []
        self._phases = dict.fromkeys(("create", "check", "execute"), 0.0)
        self._timed: list[tuple[float, float]] = []
        self._header = ""
        self._named: set[Device] = set()
        self._start = time.perf_counter()

    def run(self, arguments: Sequence[str]) -> int:
        """The exit status."""
        try:
            for text, origin in batch.Reader(lambda: self._settings.driver).expand(
                map(batch.Word, arguments)
            ):
                with concerning(origin) if origin else contextlib.nullcontext():
                    if text.startswith("-"):
                        self._settings.apply(text)
                    elif text:
                        self._queue(text)
        except Error:
            self._run_waiting()  # the cases before a faulty word still run
            raise
        self._run_waiting()
        self._summarize()
        if self._counts and (last := arguments[-1]).startswith("-") and not last.startswith("--batch="):
            log.warning("%s came too late for any case: options go before their descriptor.", last)
        return int(bool(self._failures))

    def _trials(self, text: str) -> Iterator[Trial]:
        settings = copy.copy(self._settings)
        if not settings.driver:
            raise ModelError(f"name a driver, such as --conv, before {text[:80]!r}")
        with concerning(f"{text[:80]!r} is not a descriptor for --{settings.driver}"):
            parsed = DRIVERS[settings.driver].parse(text)
        for chosen in settings.combinations():
            problem = parsed.with_batch(int(chosen["mb"])) if int(chosen.get("mb", 0)) else parsed
            if settings.match.search(text) or settings.match.search(Trial(settings, problem, chosen).repro):
                yield from (Trial(settings, problem, chosen) for _ in range(settings.repeats))

    def _queue(self, text: str) -> None:
        for trial in self._trials(text):
            if self._counts.total() + len(self._waiting) < trial.settings.start:
                trial.outcome = Outcome("SKIPPED", "before --start")
            elif trial.settings.mode == "L":
                trial.outcome = Outcome("LISTED")
            for created in [trial] if trial.outcome else trial.created():
                self._waiting.append(created)
                # The first lines come soon, and nothing is created beside a timing.
                if (
                    len(self._waiting) >= min(8 + self._counts.total(), _MOST_WAITING)
                    or trial.settings.is_timed
                ):
                    self._run_waiting()

    def _run_waiting(self) -> None:
        start, drafted = time.perf_counter(), [trial for trial in self._waiting if trial.draft]
        compile_together(trial.draft for trial in drafted if trial.draft)
        share = (time.perf_counter() - start) / max(len(drafted), 1)
        del drafted  # each case's memory goes with it
        while self._waiting:
            trial = self._waiting.popleft()
            if trial.draft:
                trial.seconds["create"] += share
                self._name(trial.draft.device)
                trial.run(self._log)
            self._record(trial)

    def _name(self, device: Device) -> None:
        if device.name != "cpu" and device not in self._named:
            self._named.add(device)
            print(f"engine: {device.name} ({device.description})")

    def _record(self, trial: Trial) -> None:
        outcome, number = trial.outcome, self._counts.total()
        assert outcome
        self._phases = {name: seconds + trial.seconds[name] for name, seconds in self._phases.items()}
        if trial.times:
            self._timed.append((trial.times.least, trial.times.mean))
            if self._header != trial.settings.template:
                self._header = trial.settings.template
                print(performance.header(self._header))
            print(trial.report(number), flush=True)
        line = f"{number}:{outcome} ({1e3 * sum(trial.seconds.values()):.0f} ms) __REPRO: {trial.repro}"
        self._counts[outcome.status] += 1
        if trial.kernel != "none":
            self._kernels[trial.kernel] += 1
        if outcome.status in FAILING:
            self._failures.append(line)
        if not trial.times or outcome.status != "EXECUTED":
            print(line, flush=True)

    def _summarize(self) -> None:
        counts, seconds = self._counts, time.perf_counter() - self._start
        if not counts:
            log.warning("Nothing was run: no descriptor was given, or --match found none.")
        for line in summaries.lines(self._settings.summaries, self._kernels, self._failures):
            print(line)
        print(
            f"tests:{counts.total()} passed:{sum(counts[status] for status in PASSING)} "
            f"skipped:{counts['SKIPPED']} mistrusted:{counts['MISTRUSTED']} "
            f"unimplemented:{counts['UNIMPLEMENTED']} invalid_arguments:{counts['INVALID_ARGUMENTS']} "
            f"failed:{len(self._failures)} listed:{counts['LISTED']}"
        )
        if self._timed:
            least, mean = (1e3 * sum(column) for column in zip(*self._timed))
            print(f"total perf: min(ms):{least:g} avg(ms):{mean:g}")
        parts = (f" {name}: {part:.2f}s ({part / seconds:.0%});" for name, part in self._phases.items())
        print(f"total: {seconds:.2f}s;{''.join(parts)}")
