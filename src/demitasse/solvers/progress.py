"""What our snapshots hold beyond Caffe's. Every later release must go on reading each version of it."""

import json
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demitasse.errors import FileError
from demitasse.solvers.positions import Positions

VERSION = 3  # 2 added the loss scale, and 3 the plateau and the average


class Progress(NamedTuple):
    solver_type: str
    weights_checksum: int
    state_checksum: int  # of the iteration, the step and the history
    # For each rank, or for rank 0 alone: the positions of the training net and then of each test net.
    positions: list[list[Positions]]
    loss_scale: list[float] | None = None  # in fp16: the scale, and the iterations since it changed
    plateau: dict[str, Any] | None = None
    # The updates in the average. If there are any, the weights file holds the average, and the weights
    # themselves follow the history.
    averaged: int = 0


def checksum(arrays: Iterable[NDArray[Any]]) -> int:
    total = 0
    for array in arrays:
        total = zlib.crc32(np.ascontiguousarray(array, "<f4").data, total)
    return total


def _seal(body: Any) -> int:
    return zlib.crc32(json.dumps(body).encode())


def encode(progress: Progress) -> bytes:
    body = progress._asdict()
    return json.dumps({"version": VERSION, "seal": _seal(body), "body": body}).encode()


def decode(text: bytes) -> Progress:
    try:
        stored = json.loads(text)
        if stored["version"] > VERSION:
            raise FileError(
                f"a later demitasse wrote it, in version {stored['version']} of the format: upgrade"
            )
        if stored["seal"] == _seal(stored["body"]):
            return Progress(**stored["body"])
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise FileError("it is damaged: its record of the position in the data cannot be read")
