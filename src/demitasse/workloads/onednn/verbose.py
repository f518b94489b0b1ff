"""ONEDNN_VERBOSE: lines on standard output in oneDNN's form, so that its verbose_converter reads them."""

import re
import time
from typing import NamedTuple

from demitasse.devices.base import Device
from demitasse.errors import ModelError, suggestion
from demitasse.version import __version__
from demitasse.workloads.onednn.environment import setting

_TEMPLATE = (
    "operation,engine,primitive,implementation,prop_kind,memory_descriptors,attributes,auxiliary,"
    "problem_desc,exec_time"
)
_EVENTS = {
    **dict.fromkeys(("", "0", "none", "error", "warn", "check", "dispatch", "profile_externals"), ""),
    **dict.fromkeys(("1", "profile_exec"), "exec"),
    **dict.fromkeys(("2", "3", "profile", "all"), "exec create"),
    "profile_create": "create",
}


class Primitive(NamedTuple):
    name: str
    implementation: str
    propagation: str
    memories: str
    attributes: str
    auxiliary: str
    descriptor: str


def memory(
    role: str, type: str, tag: str, *, is_chosen: bool = True, strides: str = "", flags: str = "f0"
) -> str:
    return f"{role}:{type}:{'a' * is_chosen}:blocked:{tag}:{strides}:{flags}"


class Log:
    def __init__(self) -> None:
        self.events: set[str] = set()
        self._filter, self._introduced = re.compile(""), set[Device]()
        self._has_times = setting("VERBOSE_TIMESTAMP") not in ("", "0")
        for word in map(str.strip, setting("VERBOSE").lower().split(",")):
            name, _, value = word.partition("=")
            if name == "filter":
                try:
                    self._filter = re.compile(value)
                except (re.error, OverflowError) as error:
                    raise ModelError(
                        f"ONEDNN_VERBOSE: {value!r} is not a regular expression: {error}"
                    ) from None
            elif word in _EVENTS:
                self.events.update(_EVENTS[word].split())
            elif name != "debuginfo":
                raise ModelError(
                    f"ONEDNN_VERBOSE has {word!r}, and not 1, 2 or profile.{suggestion(word, _EVENTS)}"
                )

    def _introduce(self, device: Device, engine: str) -> None:
        facts = device.properties()
        lines = [f"info,demitasse v{__version__}"] * (not self._introduced)
        if engine == "cpu":
            lines += [
                f"info,cpu,runtime:demitasse,nthr:{facts['Threads']}",
                f"info,cpu,isa:{facts['Instruction set']}",
            ]
        else:
            lines += [f"info,gpu,engine,backend:{device.name},name:{device.description}"]
        lines += [f"primitive,info,template:{'timestamp,' * self._has_times}{_TEMPLATE}"] * (
            not self._introduced
        )
        print(*(f"onednn_verbose,v1,{line}" for line in lines), sep="\n")
        self._introduced.add(device)

    def say(self, operation: str, device: Device, primitive: Primitive, seconds: float) -> None:
        """`operation` is exec, or create with how the cache fared."""
        if operation.partition(":")[0] in self.events and self._filter.search(primitive.name):
            engine = "cpu" if device.name == "cpu" else "gpu"
            if device not in self._introduced:
                self._introduce(device, engine)
            start = [f"{1e3 * (time.time() - seconds):f}"] * self._has_times
            fields = [*start, "primitive", operation, engine, *primitive, f"{1e3 * seconds:g}"]
            print("onednn_verbose,v1", *(field.replace(",", ";") for field in fields), sep=",")
