"""Reading words from left to right, running each descriptor's cases, and keeping the score."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from demitasse.errors import DeviceError, ModelError, concerning
from demitasse.log import log
from demitasse.runtime.plan import Plan
from demitasse.runtime.tuning import Options
from demitasse.workloads.benchdnn import batch, options, performance, selection
from demitasse.workloads.benchdnn.case import Case
from demitasse.workloads.benchdnn.checking import Numbers, Sample
from demitasse.workloads.benchdnn.descriptors import Problem
from demitasse.workloads.benchdnn.drivers import DRIVERS
from demitasse.workloads.benchdnn.outcome import FAILING, PASSING, NotRun, Outcome
from demitasse.workloads.benchdnn.settings import Settings

_TIMED_MODES = ("P", "F", "S", "CP")
_SHOWN = 10  # wrong elements of a result, and failed cases before the summary


class Runner:
    def __init__(self) -> None:
        self._settings = Settings()
        self._counts: Counter[str] = Counter()
        self._failures: list[str] = []
        self._phases = dict.fromkeys(("create", "check", "execute"), 0.0)
        self._timed: list[tuple[float, float]] = []
        self._header = ""
        self._start = self._case_start = time.perf_counter()

    def run(self, arguments: Iterable[str]) -> int:
        """The exit status."""
        for text, origin in batch.Reader().expand(map(batch.Word, arguments)):
            with concerning(origin) if origin else contextlib.nullcontext():
                if text.startswith("-"):
                    self._settings.apply(text)
                elif text:
                    self._run_descriptor(text)
        self._summarize()
        return int(bool(self._failures))

    def _run_descriptor(self, text: str) -> None:
        settings = self._settings
        if not settings.driver:
            raise ModelError(f"name a driver, such as --conv, before {text[:80]!r}")
        with concerning(f"{text[:80]!r} is not a descriptor for --{settings.driver}"):
            parsed = DRIVERS[settings.driver].parse(text)
        for chosen in settings.combinations():
            problem = parsed.with_batch(int(chosen["mb"])) if int(chosen.get("mb", 0)) else parsed
            if settings.match.search(text) or settings.match.search(self._repro(problem, chosen)):
                self._case_start = time.perf_counter()
                try:
                    self._run_case(problem, chosen)
                except NotRun as reason:
                    self._record(reason.outcome, self._repro(problem, chosen))

    def _repro(self, problem: Problem, chosen: dict[str, str]) -> str:
        return " ".join([*self._settings.words(chosen), str(problem)])

    @contextlib.contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        except ModelError as error:
            raise NotRun("INVALID_ARGUMENTS", str(error)) from None
        except DeviceError as error:
            raise NotRun("FAILED", str(error)) from None
        finally:
            self._phases[name] += time.perf_counter() - start

    def _run_case(self, problem: Problem, chosen: dict[str, str]) -> None:
        settings = self._settings
        if settings.mode == "L":
            raise NotRun("LISTED", "")
        case = Case(chosen, checked="C" in settings.mode)
        algorithm = chosen["alg"] if settings.driver.endswith("conv") else "auto"
        wanted = selection.Selection(algorithm, chosen["impl"], settings.skipped)
        with self._phase("create"):
            options.require_support(case)
            DRIVERS[settings.driver].build(case, problem)
            names = wanted.names(case, settings.device)
        numbers: tuple[Numbers, ...] = ("integer", "real")
        samples = {kind: Sample(case, kind) for kind in numbers}
        for name in names if wanted.name == selection.ALL else [wanted.name]:
            repro = self._repro(problem, chosen | {"impl": name})
            try:
                outcome = self._run_kernel(case, problem, replace(wanted, name=name), samples, repro)
            except NotRun as reason:
                outcome = reason.outcome
            self._record(outcome, repro)

    def _run_kernel(
        self,
        case: Case,
        problem: Problem,
        wanted: selection.Selection,
        samples: dict[Numbers, Sample],
        repro: str,
    ) -> Outcome:
        settings, mode = self._settings, self._settings.mode
        if self._counts.total() < settings.start:
            return Outcome("SKIPPED", "before --start")
        self._say(1, f"run: {repro}")
        start = time.perf_counter()
        with self._phase("create"):
            tuned = Options("now" if mode in _TIMED_MODES else "never", wanted.choose)
            plan = Plan(case.assignments, settings.device, tuned)
        creation = time.perf_counter() - start
        kernel = max(plan.choices, key=lambda choice: selection.weight(choice.step)).candidate.name
        self._say(5, f"implementation: {kernel}")
        if mode == "I":
            return Outcome("INITIALIZED")
        with self._phase("execute"):
            if "C" not in mode:
                samples["real"].write()
            plan.run()
            plan.device.synchronize()
        outcome = Outcome("EXECUTED")
        with self._phase("check"):
            if "C" in mode:
                outcome = self._check(
                    plan, [s for kind, s in samples.items() if settings.fill in (kind, "both")]
                )
            elif mode == "B":
                first, second = (np.concatenate(samples["real"].run(plan)).view(np.int32) for _ in range(2))
                outcome = self._verdict(int((first != second).sum()), first.size)
        if mode in _TIMED_MODES and outcome.status not in FAILING:
            with self._phase("execute"):
                self._time(case, problem, plan, {"prb": repro, "impl": kernel}, creation)
        return outcome

    @staticmethod
    def _verdict(errors: int, total: int) -> Outcome:
        return Outcome("FAILED", f"errors:{errors} total:{total}") if errors else Outcome("PASSED")

    def _check(self, plan: Plan, samples: list[Sample]) -> Outcome:
        verbosity, trusted = self._settings.verbosity, False
        for sample in samples:
            comparisons = sample.check(plan)
            for item in comparisons:
                places = (
                    np.arange(item.wrong.size) if verbosity >= 99 else np.flatnonzero(item.wrong)[:_SHOWN]
                )
                for line in item.lines(places):
                    print(line)
                if verbosity >= 6:
                    print(item.statistics())
                trusted = trusted or not item.proves_nothing
            if errors := sum(int(item.wrong.sum()) for item in comparisons):
                return self._verdict(errors, sum(item.wrong.size for item in comparisons))
        return Outcome("PASSED") if trusted else Outcome("MISTRUSTED", "every expected value is zero or NaN")

    def _time(self, case: Case, problem: Problem, plan: Plan, texts: dict[str, str], creation: float) -> None:
        settings, chosen = self._settings, case.options
        seconds = 0.01 if settings.mode == "F" else settings.milliseconds / 1e3
        times = performance.measure(plan, seconds, 1 if settings.mode == "S" else settings.fixed_runs)
        self._timed.append((times.least, times.mean))
        texts |= {name: chosen.get(name, "") for name in performance.OPTION_FIELDS}
        texts |= {"dt": "f32", "sdt": "f32", "ddt": "f32", "attr": chosen["attr-post-ops"]}
        texts |= {"desc": str(problem), "DESC": problem.columns(), "name": problem.name}
        texts |= {"engine": plan.device.name, "driver": settings.driver, "idx": str(self._counts.total())}
        amounts = {
            "ctime": 1e3 * creation,
            "ops": case.operations,
            "ibytes": sum(4 * variable.size for variable in case.inputs),
            "obytes": sum(4 * variable.size for variable in case.assignments),
        }
        if self._header != settings.template:
            self._header = settings.template
            print(f"Output template: {self._header}")
        print(performance.report(settings.template, texts, amounts, times), flush=True)

    def _say(self, level: int, line: str) -> None:
        if self._settings.verbosity >= level:
            print(line, flush=True)

    def _record(self, outcome: Outcome, repro: str) -> None:
        milliseconds = 1e3 * (time.perf_counter() - self._case_start)
        line = f"{self._counts.total()}:{outcome} ({milliseconds:.0f} ms) __REPRO: {repro}"
        self._counts[outcome.status] += 1
        if outcome.status in FAILING:
            self._failures.append(line)
        if outcome.status != "EXECUTED" or self._settings.mode == "R":  # a timing has printed its own line
            print(line, flush=True)
        self._case_start = time.perf_counter()

    def _summarize(self) -> None:
        counts, seconds = self._counts, time.perf_counter() - self._start
        if not counts:
            log.warning("Nothing was run: no descriptor was given, or --match found none.")
        if self._failures:
            print("=== Failed cases summary ===", *self._failures[:_SHOWN], "=" * 28, sep="\n")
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
