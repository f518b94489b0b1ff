"""Timing a plan, and the templates that report it."""

import math
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from demitasse.errors import ModelError, suggestion

_FIGURES = "%Gops%,%+ctime%,%-time%,%-Gflops%,%0time%,%0Gflops%"
_CSV_COLUMNS = {
    **dict.fromkeys(("conv", "deconv"), "dir sdt bia_dt stag wtag dtag alg"),
    **dict.fromkeys(("binary", "reduction"), "sdt ddt stag dtag alg"),
    **dict.fromkeys(("bnorm", "gnorm"), "dir dt tag flags"),
    **dict.fromkeys(("eltwise", "lrn"), "dir dt tag alg"),
    "concat": "sdt ddt stag dtag axis",
    "ip": "dir sdt bia_dt stag wtag dtag",
    "lnorm": "dir dt tag stat_tag flags eps",
    "matmul": "sdt bia_dt stag wtag dtag",
    "pool": "dir sdt tag alg",
    "prelu": "dir sdt stag",
    "reorder": "sdt ddt stag dtag flags",
    "resampling": "dir sdt ddt tag alg",
    "rnn": "prop cfg stag alg activation direction",
    "shuffle": "dir dt tag group axis",
    "softmax": "dir sdt ddt stag dtag alg axis",
    "sum": "sdt ddt stag dtag",
}
OPTION_FIELDS = (
    *("dir", "prop", "alg", "activation", "direction", "axis", "group", "flags", "mb", "eps"),
    *("dt", "sdt", "ddt", "bia_dt", "cfg", "tag", "stag", "wtag", "dtag", "stat_tag"),
)

_TEXT_FIELDS = ("prb", "desc", "DESC", "name", "impl", "engine", "driver", "idx", "attr", *OPTION_FIELDS)
_UNMEASURED = dict.fromkeys(("clocks", "freq", "cpdtime"), 0.0)
_NUMBER_FIELDS = (
    "time",
    "ctime",
    "cptime",
    "ops",
    "flops",
    "bw",
    "ibytes",
    "obytes",
    "iobytes",
    *_UNMEASURED,
)
_FIELD = re.compile(r"%([-0+]?)([KMG]?)([A-Za-z_]+)%")
_UNITS = {"": 1, "K": 1e3, "M": 1e6, "G": 1e9}
_FEWEST_RUNS = 5


@dataclass
class Times:
    """In seconds."""

    least: float = math.inf
    most: float = 0
    total: float = 0
    runs: int = 0

    @property
    def mean(self) -> float:
        return self.total / self.runs


def measure(timed: Callable[[], float], seconds: float, runs: int) -> Times:
    """A number of runs or, if that is 0, as many as fit the time."""
    times, end = Times(), time.perf_counter() + seconds
    while times.runs < (runs or _FEWEST_RUNS) or (not runs and time.perf_counter() < end):
        one = max(timed(), 1e-9)
        times = Times(min(times.least, one), max(times.most, one), times.total + one, times.runs + 1)
    return times


def checked(text: str) -> str:
    known = _TEXT_FIELDS + _NUMBER_FIELDS
    for *_, name in _FIELD.findall(text):
        if name not in known:
            raise ModelError(f"a template has no field %{name}%.{suggestion(name, known)}")
    return text


def template(text: str, driver: str) -> str:
    if text == "csv":
        columns = ",".join(f"%{name}%" for name in _CSV_COLUMNS[driver].split())
        return f"perf,%engine%,%impl%,%name%,{columns},%attr%,%desc%,{_FIGURES}"
    return f"perf,%engine%,%impl%,%name%,%prb%,{_FIGURES}" if text == "def" else text


def header(template: str) -> str:
    """The two standard templates also get a row of names, so that their lines make a table."""
    words = {"": "", "-": "min_", "0": "avg_", "+": "max_"}
    names = _FIELD.sub(lambda found: words[found[1]] + found[2] + found[3], template)
    return f"Template entries: {template}" + f"\n{names}" * template.endswith(_FIGURES)


def report(template: str, texts: Mapping[str, str], amounts: Mapping[str, float], times: Times) -> str:
    """`amounts` holds ctime, ops, ibytes and obytes."""

    def field(found: re.Match[str]) -> str:
        statistic, unit, name = found.groups()
        if name in _TEXT_FIELDS:
            return texts[name]
        seconds = {"0": times.mean, "+": times.most}.get(statistic, times.least)
        moved = amounts["ibytes"] + amounts["obytes"]
        derived = {"time": 1e3 * seconds, "flops": amounts["ops"] / seconds, "bw": moved / seconds}
        derived |= {"iobytes": moved, "cptime": amounts["ctime"]}
        return f"{({**amounts, **derived, **_UNMEASURED})[name] / _UNITS[unit]:g}"

    return _FIELD.sub(field, template)
