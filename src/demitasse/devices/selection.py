"""Finding devices by name or by Caffe's GPU number, and each thread's current device."""

import functools
import importlib
import os
import re
import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from demitasse.devices.base import Device
from demitasse.devices.cpu.device import CpuDevice
from demitasse.devices.discovery import Found
from demitasse.errors import DeviceError, Error, concerning, suggestion

BACK_ENDS = ("cuda", "hip", "opencl", "sycl")  # for a card that several reach, the best first

_thread = threading.local()
# Opening one back end's devices, which can take seconds, holds up no other's.
_locks = {back_end: threading.RLock() for back_end in ("cpu", *BACK_ENDS)}
_opened: dict[str, Device] = {}


class Survey(NamedTuple):
    """What one back end sees."""

    devices: dict[str, Found]
    absence: str = ""  # why there are none


@functools.cache
def survey(back_end: str) -> Survey:
    try:
        with _locks[back_end]:
            found = importlib.import_module(f"demitasse.devices.{back_end}").discover()
    except Exception as error:  # a broken driver can raise anything, and must not hide the other back ends
        return Survey({}, str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}")
    devices = {f"{back_end}:{number}": entry for number, entry in enumerate(found)}
    return Survey(devices, "" if devices else "its driver lists no device")


def _canonical(name: str) -> str:
    word = name.strip().lower()
    if word == "cpu":
        return word
    parts = re.fullmatch(r"([a-z]+)(?::([0-9]{1,9}))?", word)
    if not parts or parts[1] not in BACK_ENDS:
        forms = ["cpu", *(f"{back_end}:0" for back_end in BACK_ENDS)]
        raise DeviceError(
            f"there is no device named {name!r}.{suggestion(word, forms)} Names look like {', '.join(forms)}."
        )
    return f"{parts[1]}:{int(parts[2] or 0)}"


def _open(name: str) -> Device:
    if name == "cpu":
        return CpuDevice()
    devices, absence = survey(name.partition(":")[0])
    if name not in devices:
        raise DeviceError(
            f"there is no device {name}: {absence or 'this back end has ' + ', '.join(devices)}"
        )
    with concerning(f"{name} ({devices[name].description}) cannot be used"):
        if devices[name].problem:
            raise DeviceError(devices[name].problem)
        return devices[name].open(name)


def named(name: str) -> Device:
    """The one Device object for a name such as "cpu" or "cuda:0"."""
    name = _canonical(name)
    if name not in _opened:
        with _locks[name.partition(":")[0]]:
            if name not in _opened:
                _opened[name] = _open(name)
    return _opened[name]


def _model(entry: Found) -> list[str]:
    """Drivers add their own remarks: "Mesa Intel(R) UHD Graphics 620 (KBL GT2)"."""
    return re.sub(r"^mesa |\(.*?\)|\[.*?\]", " ", entry.description.lower()).split()


def _twin(entry: Found, cards: list[list[Found]]) -> list[Found] | None:
    """The card at this entry's address or, where one of the two has no address, the first of its model."""
    for card in cards if entry.address else []:
        addresses = [other.address for other in card if other.address]
        if any(address.endswith(entry.address) or entry.address.endswith(address) for address in addresses):
            return card
    possible = [card for card in cards if not (entry.address and any(other.address for other in card))]
    return next((card for card in possible if _model(entry) in map(_model, card)), None)


def _cards() -> Iterator[str]:
    """Each usable GPU once, under its best back end. A back end is probed only when the walk reaches it.

    One driver's entries are distinct, even with one address: a card can be partitioned. Each of another
    driver's entries is paired off with a known card.
    """
    known: list[list[Found]] = []  # for each card, its entries so far
    for back_end in BACK_ENDS:
        unpaired: dict[str, list[list[Found]]] = {}
        for name, entry in survey(back_end).devices.items():
            if entry.is_gpu and not entry.problem:
                others = unpaired.setdefault(entry.driver, known.copy())
                if twin := _twin(entry, others):
                    others[:] = [card for card in others if card is not twin]
                    twin.append(entry)
                else:
                    known.append([entry])
                    yield name


def _numbered() -> Iterable[str]:
    listed = [word for word in os.environ.get("DEMITASSE_DEVICES", "").split(",") if word.strip()]
    with concerning("DEMITASSE_DEVICES"):
        return [_canonical(word) for word in listed] or _cards()


def gpu_names() -> list[str]:
    """The devices that Caffe's GPU numbers count. This probes every back end."""
    return list(_numbered())


def has_gpu() -> bool:
    return any(_numbered())


def gpu(number: int) -> Device:
    for index, name in enumerate(_numbered()):
        if index == number:
            return named(name)
    known = ", ".join(f"GPU {index} is {name}" for index, name in enumerate(gpu_names()))
    raise DeviceError(f"there is no GPU {number}: {known or 'none was found'}. See `demitasse devices`.")


def best() -> Device:
    return gpu(0) if has_gpu() else named("cpu")


def current() -> Device:
    """The device of nets that were given none. As in Caffe, each thread has its own, at first the CPU."""
    if not hasattr(_thread, "device"):
        _thread.device = named("cpu")
    device: Device = _thread.device
    return device


def make_current(device: Device) -> None:
    _thread.device = device
