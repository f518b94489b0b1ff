"""What the options that were read so far say."""

import copy
import itertools
import re
from collections.abc import Iterator, Mapping

from demitasse.devices import selection
from demitasse.devices.base import Device
from demitasse.errors import ModelError, concerning, suggestion
from demitasse.workloads.benchdnn import options, performance, summaries
from demitasse.workloads.benchdnn.descriptors import real, whole
from demitasse.workloads.benchdnn.drivers import DRIVERS
from demitasse.workloads.benchdnn.outcome import NotRun
from demitasse.workloads.benchdnn.selection import ALL, names_in
from demitasse.workloads.onednn import environment

_MODES = options.one_of("C", "P", "F", "R", "I", "L", "B", "S", "CP", pc="CP")
_FILLS = options.one_of("both", "integer", "real")
_THREADS = options.matching("", "(auto|[0-9]+)(:(auto|[0-9]+)){0,2}", "like 4 or auto:0:1")
# They steer parts of oneDNN that have no counterpart here.
_WITHOUT_EFFECT = {
    **dict.fromkeys(("allow-enum-tags-only", "attr-same-pd-check", "check-ref-impl"), options.FLAG),
    **dict.fromkeys(("debug-check-ws", "fast-ref", "fast-ref-gpu", "mem-check"), options.FLAG),
    **dict.fromkeys(("ctx-exe", "ctx-init"), _THREADS),
    "check-alg": options.one_of("auto", "0", "1", "2", prefix="alg_"),
    "cpu-isa-hints": options.one_of("none", "no_hints", "prefer_ymm"),
    "execution-mode": options.one_of("direct", "graph"),
    "memory-kind": options.one_of("usm", "buffer", "usm_device", "usm_shared"),
    "mode-modifier": options.matching("", "(?i)[PM]+", "made of the letters P and M"),
    "stream-kind": options.one_of("def", "in_order", "out_of_order"),
}
# Each with the values under which it changes nothing.
_LACKING = {"buffer-prefix": ("",), "cold-cache": ("", "none"), "num-streams": ("", "1")}
_FILTERS = ("impl", "skip-impl", "global-impl", "global-skip-impl")
_COMMON = (
    *("mode", "engine", "verbose", "fill", "start", "canonical", "perf-template", "match", "repeats-per-prb"),
    *("max-ms-per-prb", "fix-times-per-prb", "batch", "reset", "summary", *_FILTERS, *_LACKING),
)
_OTHER_DRIVERS = {
    "brgemm": "it tests the interface of oneDNN's own microkernels",
    "graph": "it tests how oneDNN's graph interface partitions its JSON files",
    "sdpa": "it tests a primitive that is internal to oneDNN",
    "self": "it tests the original benchdnn's own code",
    "zeropad": "it tests oneDNN's memory objects; every driver here checks that padding is zeros",
}


def _engine(text: str) -> Device:
    kind, _, number = text.lower().partition(":")
    if kind == "gpu":
        return environment.gpu(whole(number or "0"))
    return environment.limited(selection.named("cpu" if text.lower() == "cpu:0" else text))


class Settings:
    """Applying a word replaces attributes and changes none, so a shallow copy stays as it is."""

    def __init__(self) -> None:
        self.driver = ""
        self.mode, self.fill, self._template = "C", "both", "def"
        self.summaries = summaries.DEFAULT
        self.device = _engine("cpu")
        self.verbosity = self.start = self.fixed_runs = 0
        self.milliseconds, self.canonical = 3000, False
        self.repeats = 1
        self._texts: dict[str, str] = {}  # of the filters, and of the options that we lack
        self._reset()

    def _reset(self) -> None:
        self._lists: dict[str, list[str]] = {}
        self.match = re.compile("")
        self._texts = self._texts | {"impl": "", "skip-impl": ""}

    @property
    def is_timed(self) -> bool:
        return self.mode in ("P", "F", "S", "CP")

    @property
    def template(self) -> str:
        return performance.template(self._template, self.driver)

    def _set_filter(self, name: str, value: str) -> None:
        """Of a filter and its opposite, the later one holds. `all` is no filter, so it goes with either."""
        other = name.replace("skip-", "") if "skip" in name else name.replace("impl", "skip-impl")
        kept = self._texts.get(other, "") if ALL in (value, self._texts.get(other)) else ""
        self._texts = self._texts | {name: value, other: kept}

    def _filter(self, name: str) -> str:
        is_global = self._texts.get("global-impl") or self._texts.get("global-skip-impl")
        return self._texts.get(f"global-{name}", "") if is_global else self._texts[name]

    @property
    def filters(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The kernels that are wanted, and those that are skipped."""
        return names_in(self._filter("impl")), names_in(self._filter("skip-impl"))

    def with_kernel(self, name: str) -> "Settings":
        narrowed = copy.copy(self)
        narrowed._texts = self._texts | {"global-impl": name, "global-skip-impl": ""}
        return narrowed

    def require_support(self) -> None:
        for name, harmless in _LACKING.items():
            if self._texts.get(name, "") not in harmless:
                raise NotRun("UNIMPLEMENTED", f"--{name}={self._texts[name]}")

    @property
    def _options(self) -> dict[str, options.Option]:
        return {**DRIVERS[self.driver].options, **options.SHARED} if self.driver else {}

    def _set_common(self, name: str, value: str) -> None:
        match name:
            case "mode":
                self.mode = _MODES.check(value)
            case "fill":
                self.fill = _FILLS.check(value)
            case "engine":
                self.device = _engine(value)
            case "verbose":
                self.verbosity = whole(value)
            case "start":
                self.start = whole(value)
            case "canonical":
                self.canonical = options.FLAG.check(value) == "true"
            case "perf-template":
                self._template = performance.checked(value or "def")
            case "summary":
                self.summaries = summaries.changed(self.summaries, value)
            case "max-ms-per-prb":
                self.milliseconds = int(min(max(real(value), 10), 60_000))
            case "fix-times-per-prb":
                self.fixed_runs = whole(value or "0")
            case "repeats-per-prb":
                self.repeats = max(whole(value or "1"), 1)
            case _ if name in _WITHOUT_EFFECT:
                for part in filter(None, value.split(",")):
                    _WITHOUT_EFFECT[name].check(part)
            case _ if name in _FILTERS:
                self._set_filter(name, value)
            case _ if name in _LACKING:
                self._texts = self._texts | {name: value}
            case "match":
                try:
                    self.match = re.compile(value)
                except (re.error, OverflowError) as error:
                    raise ModelError(f"{value!r} is not a regular expression: {error}") from None

    def apply(self, word: str) -> None:
        word = re.sub(r"^-v(?=[0-9])", "--verbose=", word)
        spelt, has_value, value = word.lstrip("-").partition("=")
        name = spelt.replace("_", "-")
        name = name if name in self._options else {"cfg": "dt", "device": "engine"}.get(name, name)
        if name in DRIVERS and not has_value:
            if self.driver and self.driver != name:
                self._reset()
            self.driver = name
        elif name == "reset" and not has_value:
            self._reset()
        elif name in _OTHER_DRIVERS:
            raise ModelError(f"there is no driver --{name} here: {_OTHER_DRIVERS[name]}")
        elif name not in (*_COMMON, *_WITHOUT_EFFECT, *self._options):
            close = suggestion(
                name, (*_COMMON, *_WITHOUT_EFFECT, *self._options, *(() if has_value else DRIVERS))
            )
            if not self.driver:
                raise ModelError(f"name a driver, such as --conv, before --{spelt}.{close}")
            raise ModelError(f"--{self.driver} has no option --{spelt}.{close}")
        elif not has_value or name == "reset":
            raise ModelError(f"the form is --{spelt}{'' if has_value else '=VALUE'}")
        else:
            with concerning(f"--{spelt}"):
                if option := self._options.get(name):
                    values = [option.check(v) if v else option.default for v in value.split(",")]
                    self._lists = self._lists | {name: values}
                else:
                    self._set_common(name, value)

    def combinations(self) -> Iterator[dict[str, str]]:
        lists = {name: self._lists.get(name, [option.default]) for name, option in self._options.items()}
        return (dict(zip(lists, values)) for values in itertools.product(*lists.values()))

    def words(self, chosen: Mapping[str, str]) -> list[str]:
        """The options that repeat a case. Its batch size is in its descriptor."""
        common = {"mode": (self.mode, "C"), "fill": (self.fill, "both")}
        words = [f"--{name}={value}" for name, (value, default) in common.items() if value != default]
        words += [f"--{self.driver}"] + [f"--engine={self.device.name}"] * (self.device.name != "cpu")
        words += [f"--{name}={self._filter(name)}" for name in ("impl", "skip-impl") if self._filter(name)]
        return words + [
            options.word(name, chosen[name])
            for name, option in self._options.items()
            if name != "mb" and chosen[name] and (self.canonical or chosen[name] != option.default)
        ]
