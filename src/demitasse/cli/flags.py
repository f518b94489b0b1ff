"""Flags in all the spellings that Caffe's commands accept: -name V, --name V, -name=V and --name=V."""

import argparse
from typing import Any

from demitasse.devices import selection
from demitasse.devices.base import Device
from demitasse.devices.precision import PRECISIONS
from demitasse.errors import ModelError

_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0"), False
)


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str, example: str) -> None:
        super().__init__(
            prog=f"demitasse {command}",
            description=description,
            epilog=f"example:\n  {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
            add_help=False,
        )
        self._spellings: dict[str, str] = {}  # of whole words; help shows one spelling of each flag
        self._valued: set[str] = set()
        self.add_argument("-h", "--help", action="help", help="show this text")
        self._spellings["-help"] = "--help"

    def flag(self, name: str, help: str, **options: Any) -> None:
        """A flag with a value. `options` are argparse's."""
        self.add_argument(f"-{name}", help=help, **options)
        self._valued.add(name)

    def switch(self, name: str, help: str) -> None:
        """A flag that is off unless given. As with gflags, -noname and -name=false turn it off again."""
        self.add_argument(f"-{name}", action="store_true", help=help)
        self.add_argument(
            f"-no{name}", action="store_false", dest=name.replace("-", "_"), help=argparse.SUPPRESS
        )
        for dashes in ("-", "--"):
            self._spellings |= {f"{dashes}{name}": f"-{name}", f"{dashes}no{name}": f"-no{name}"}
            for word, truth in _TRUTHS.items():
                for spelt in (word, word.title(), word.upper()):
                    self._spellings[f"{dashes}{name}={spelt}"] = f"-{name}" if truth else f"-no{name}"

    def device_flags(self, *, several: bool = False) -> None:
        """The flags that `chosen_device` reads, or with `several`, `chosen_names`."""
        more = "; several, with commas" * several
        self.flag(
            "device", f"cpu, cuda:0, opencl:0, hip:0 or sycl:0{more}; see `demitasse devices`", metavar="NAME"
        )
        self.flag("gpu", f"a GPU by its number, as in Caffe{more}{', or all' * several}", metavar="N")

    def precision_flag(self) -> None:
        purpose = "less than the default, fp32, is faster where the device has it"
        self.flag("precision", purpose, type=str.lower, choices=PRECISIONS, default="fp32")

    def parse(self, arguments: list[str]) -> argparse.Namespace:
        words, rest = [], iter(arguments)
        for word in rest:
            name, equals, value = word.lstrip("-").partition("=")
            if word.startswith("-") and name in self._valued:
                # Joined to its flag, a value may start with a dash.
                given = value if equals else next(rest, None)
                words.append(f"-{name}" if given is None else f"-{name}={given}")
            else:
                words.append(self._spellings.get(word, word))
        return self.parse_intermixed_args(words)


def chosen_device(flags: argparse.Namespace) -> Device | None:
    """The device that -device or -gpu names, or None if neither was given."""
    if flags.device and flags.gpu:
        raise ModelError("give -device or -gpu, not both")
    if flags.gpu:
        if not flags.gpu.strip().isdecimal():
            raise ModelError(f"-gpu takes the number of one GPU here, not {flags.gpu!r}")
        return selection.gpu(int(flags.gpu))
    return selection.named(flags.device) if flags.device else None


def chosen_names(flags: argparse.Namespace) -> list[str]:
    """The names of all the devices that -device or -gpu lists. None of them is opened."""
    if flags.device and flags.gpu:
        raise ModelError("give -device or -gpu, not both")
    if not flags.gpu:
        return comma_list(flags.device or "")
    numbers = comma_list(flags.gpu)
    if numbers != ["all"] and not (numbers and all(map(str.isdecimal, numbers))):
        raise ModelError(f"-gpu takes numbers, such as 0 or 0,1, or all, not {flags.gpu!r}")
    if len(numbers) == 1 and numbers != ["all"]:
        return [selection.gpu(int(numbers[0])).name]  # this probes no further than it must
    names = selection.gpu_names()
    wanted = list(range(len(names) or 1) if numbers == ["all"] else map(int, numbers))
    return [names[number] if number < len(names) else selection.gpu(number).name for number in wanted]


def comma_list(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def positive(text: str) -> int:
    """A type for argparse."""
    if not text.strip().isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)
