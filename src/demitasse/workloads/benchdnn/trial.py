"""One case with one choice of kernels: creating, checking and timing it."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from demitasse.devices.precision import Precision
from demitasse.errors import DeviceError, ModelError
from demitasse.runtime.plan import Plan
from demitasse.runtime.tuning import Options
from demitasse.workloads.benchdnn import description, options, performance, selection
from demitasse.workloads.benchdnn.case import Case
from demitasse.workloads.benchdnn.checking import Sample
from demitasse.workloads.benchdnn.descriptors import Problem
from demitasse.workloads.benchdnn.draft import Draft
from demitasse.workloads.benchdnn.drivers import DRIVERS
from demitasse.workloads.benchdnn.fills import Numbers
from demitasse.workloads.benchdnn.outcome import NotRun, Outcome
from demitasse.workloads.benchdnn.settings import Settings
from demitasse.workloads.benchdnn.summaries import SHOWN
from demitasse.workloads.onednn.verbose import Log


def _verdict(errors: int, total: int) -> Outcome:
    return Outcome("FAILED", f"errors:{errors} total:{total}") if errors else Outcome("PASSED")


@dataclass
class Trial:
    settings: Settings  # as they were at its descriptor
    problem: Problem
    chosen: Mapping[str, str]
    outcome: Outcome | None = None
    draft: Draft | None = None
    times: performance.Times | None = None
    kernel: str = "none"
    case: Case = field(init=False)
    _samples: dict[Numbers, Sample] = field(init=False)
    seconds: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("create", "check", "execute"), 0.0)
    )

    @property
    def repro(self) -> str:
        return " ".join([*self.settings.words(self.chosen), str(self.problem)])

    @contextlib.contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        """An error ends this case, and no other."""
        start = time.perf_counter()
        try:
            yield
        except NotRun as reason:
            self.outcome = reason.outcome
        except ModelError as error:
            self.outcome = NotRun("INVALID_ARGUMENTS", str(error)).outcome
        except DeviceError as error:
            self.outcome = NotRun("FAILED", str(error)).outcome
        finally:
            self.seconds[name] += time.perf_counter() - start

    def _say(self, level: int, line: str) -> None:
        if self.settings.verbosity >= level:
            print(line, flush=True)

    def created(self) -> Iterator["Trial"]:
        """Itself or, with --impl=all, one for each kernel. Each has a draft or an outcome."""
        settings, names = self.settings, []
        self.case = case = Case(self.chosen, checked="C" in settings.mode)
        numbers: tuple[Numbers, ...] = ("integer", "real")
        samples = {kind: Sample(case, kind) for kind in numbers}
        algorithm = self.chosen["alg"] if settings.driver.endswith("conv") else "auto"
        wanted = selection.Selection(algorithm, *settings.filters)
        with self._phase("create"):
            settings.require_support()
            DRIVERS[settings.driver].build(case, self.problem)
            options.require_applied(case)
            precision: Precision = (
                case.precision if case.precision in settings.device.traits.precisions else "fp32"
            )
            names = wanted.names(case, settings.device, precision) if wanted.may_leave_none else []
        if self.outcome:
            yield self
            return
        for name in names if selection.ALL in wanted.wanted else [""]:
            own, narrowed = self, wanted
            if name:
                own = Trial(settings.with_kernel(name), self.problem, self.chosen)
                narrowed = replace(wanted, wanted=[name])
            own.case, own._samples = case, samples
            with own._phase("create"):
                tuned = Options("now" if settings.is_timed else "never", narrowed.choose, precision)
                own.draft = Draft(case.assignments, settings.device, tuned)
            yield own

    def run(self, log: Log) -> None:
        """Leaves an outcome."""
        draft, mode, self.draft = self.draft, self.settings.mode, None
        assert draft
        self._say(1, f"run: {self.repro}")
        with self._phase("create"):
            plan = draft.plan()
        if self.outcome:
            return
        if plan.choices:
            self.kernel = max(plan.choices, key=lambda choice: selection.weight(choice.step)).candidate.name
        self._say(5, f"implementation: {self.kernel}")
        self._log(log, "create:cache_miss" if draft.is_new else "create:cache_hit", self.seconds["create"])
        self.outcome = Outcome("INITIALIZED" if mode == "I" else "EXECUTED")
        if mode != "I":
            with self._phase("execute"):
                self._execute(plan, log)
        if self.outcome.status == "EXECUTED" and mode in ("C", "CP", "B"):
            with self._phase("check"):
                self.outcome = self._repeat(plan) if mode == "B" else self._check(plan)
        if self.settings.is_timed and self.outcome.status in ("EXECUTED", "PASSED", "MISTRUSTED"):
            with self._phase("execute"):
                self._time(plan, log)

    def _log(self, log: Log, operation: str, seconds: float) -> None:
        if log.events:
            about = description.primitive(DRIVERS[self.settings.driver], self.case, self.problem, self.kernel)
            log.say(operation, self.settings.device, about, seconds)

    def _fill(self) -> None:
        """oneDNN times its small whole numbers too, and some kernels' speed depends on the values."""
        self._samples["real" if self.settings.fill == "real" else "integer"].write()

    def _execute(self, plan: Plan, log: Log) -> None:
        if "C" not in self.settings.mode:
            self._fill()
        plan.replay()  # which copies the inputs and packs the weights
        seconds = plan.device.time(plan.run)
        if not self.settings.is_timed:
            self._log(log, "exec", seconds)

    def _repeat(self, plan: Plan) -> Outcome:
        first, second = (self._samples["real"].run(plan) for _ in range(2))
        differences = [
            (a.view(f"u{a.itemsize}") != b.view(f"u{b.itemsize}")).sum() for a, b in zip(first, second)
        ]
        return _verdict(int(sum(differences)), sum(item.size for item in first))

    def _check(self, plan: Plan) -> Outcome:
        verbosity, trusted = self.settings.verbosity, False
        winograd = any(choice.candidate.kind == "winograd" for choice in plan.choices)
        for kind, sample in self._samples.items():
            comparisons = (
                sample.check(plan, winograd=winograd) if self.settings.fill in (kind, "both") else []
            )
            for item in comparisons:
                places = np.arange(item.wrong.size) if verbosity >= 99 else np.flatnonzero(item.wrong)[:SHOWN]
                for line in item.lines(places):
                    print(line)
                if verbosity >= 6:
                    print(item.statistics())
                trusted = trusted or not item.proves_nothing
            if errors := sum(int(item.wrong.sum()) for item in comparisons):
                return _verdict(errors, sum(item.wrong.size for item in comparisons))
        return Outcome("PASSED") if trusted else Outcome("MISTRUSTED", "every expected value is zero or NaN")

    def _time(self, plan: Plan, log: Log) -> None:
        if "C" in self.settings.mode:
            self._fill()
        replay = plan.replay()  # nothing changes the inputs, so the runs need no bookkeeping

        def timed() -> float:
            seconds = plan.device.time(replay)
            self._log(log, "exec", seconds)
            return seconds

        mode = self.settings.mode
        seconds = 0.01 if mode == "F" else self.settings.milliseconds / 1e3
        self.times = performance.measure(timed, seconds, 1 if mode == "S" else self.settings.fixed_runs)

    def report(self, number: int) -> str:
        """The line of a timing."""
        assert self.times
        case, chosen, problem = self.case, self.chosen, self.problem
        texts = {name: chosen.get(name.replace("_", "-"), "") for name in performance.OPTION_FIELDS}
        texts |= {name: texts[name] or texts["dt"] or texts["sdt"] for name in ("dt", "sdt", "ddt", "cfg")}
        texts["stag"] = texts["stag"] or texts["tag"]
        texts["attr"] = " ".join(word for word in self.settings.words(chosen) if word.startswith("--attr"))
        texts |= {"prb": self.repro, "desc": str(problem), "DESC": problem.columns(), "name": problem.name}
        texts |= {"impl": self.kernel, "engine": self.settings.device.name, "driver": self.settings.driver}
        amounts = {
            "ctime": 1e3 * self.seconds["create"],
            "ops": case.operations,
            "ibytes": sum(item.variable.size * item.variable.dtype.itemsize for item in case.inputs.values()),
            "obytes": sum(variable.size * variable.dtype.itemsize for variable in case.assignments),
        }
        return performance.report(self.settings.template, texts | {"idx": str(number)}, amounts, self.times)
