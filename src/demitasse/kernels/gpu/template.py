"""Turning a C template and its arguments into a launch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from demitasse.devices.kernel import TensorMap, read_source
from demitasse.kernels.step import Arguments, Candidate, Launch, defines
from demitasse.kernels.view import VirtualBuffer

THREADS = 128
_COMMON = read_source("demitasse.kernels.gpu", "common.h")


def power_of_two(least: int) -> int:
    """The smallest one that is at least `least`."""
    return 1 << max(least - 1, 0).bit_length()


class Divisor(NamedTuple):
    """The twin of the struct in common.h. `quotient` is exact for every int that is not negative."""

    size: int
    magic: int
    shift: int

    @classmethod
    def of(cls, size: int) -> "Divisor":
        shift = (size - 1).bit_length()
        magic = (((1 << shift) - size) << 32) // size + 1
        return cls(size, magic - (magic >> 31 << 32), shift)


def _initializer(name: str, value: Any, numbers: dict[str, float]) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, tuple):
        keys = getattr(value, "_fields", range(len(value)))
        return "{" + ", ".join(_initializer(f"{name}_{k}", v, numbers) for k, v in zip(keys, value)) + "}"
    numbers[name] = value
    return name


@dataclass
class Prelude:
    """What goes in front of a template, and the arguments that it refers to."""

    source: str = ""
    arguments: Arguments = field(default_factory=Arguments)
    maps: tuple[TensorMap, ...] = ()

    def __or__(self, other: "Prelude") -> "Prelude":
        return Prelude(self.source + other.source, self.arguments | other.arguments, self.maps + other.maps)


def given(**values: Any) -> Prelude:
    """A number becomes an argument. A tuple `name` becomes NAME, the initializer of a struct.

    The numbers inside a tuple are arguments too, and its strings are C as they stand.
    """
    numbers: dict[str, float] = {}
    texts = {name: _initializer(name, value, numbers) for name, value in values.items()}
    structs = {name.upper(): text for name, text in texts.items() if text != name}
    return Prelude(defines(**structs), Arguments(numbers=numbers))


def arrays(reads: Mapping[str, VirtualBuffer], writes: Mapping[str, VirtualBuffer] | None = None) -> Prelude:
    return Prelude("", Arguments(dict(reads), dict(writes or {})))


class Template:
    def __init__(self, name: str, *headers: str) -> None:
        self.name = name
        self.source = "".join(read_source("demitasse.kernels.gpu", file) for file in (*headers, f"{name}.c"))

    def launch(self, prelude: Prelude, blocks: int, *, fixed: bool = False, **constants: int | str) -> Launch:
        """With `fixed`, every size is compiled in: the kernel is leaner, but serves only this shape."""
        constants = {"PLANNED_THREADS": THREADS, "FEWEST_THREADS": 1, "RANK": 0} | constants
        source, arguments = defines(**constants) + _COMMON, prelude.arguments
        if fixed:
            floats = {name: value for name, value in arguments.numbers.items() if isinstance(value, float)}
            sizes = [f"{name} = {value}" for name, value in arguments.numbers.items() if name not in floats]
            source += f"enum {{ {', '.join(sizes)} }};\n"
            arguments = Arguments(arguments.reads, arguments.writes, dict(floats))
        source += prelude.source + self.source
        launch = arguments.launch(
            f"tuned_{self.name}",
            source,
            blocks,
            threads=int(constants["PLANNED_THREADS"]),
            fewest_threads=int(constants["FEWEST_THREADS"]),
            shared_bytes=int(constants.get("DYNAMIC_SHARED_BYTES", 0)),
        )
        residents = int(constants.get("RESIDENT_BLOCKS", 0))
        if not (prelude.maps or residents):
            return launch
        return launch._replace(kernel=replace(launch.kernel, tensor_maps=prelude.maps, residents=residents))


def general_and_fixed(name: str, build: Callable[..., list[Launch]]) -> list[Candidate]:
    """The first takes its sizes as arguments, and the second has them compiled in."""
    return [
        Candidate(name, "direct", partial(build, fixed=False)),
        Candidate(f"{name}_fixed", "direct", partial(build, fixed=True)),
    ]
