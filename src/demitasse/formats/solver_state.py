"""The .solverstate file, as a binary SolverState or in HDF5."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demitasse.errors import FileError, concerning
from demitasse.formats import blobs, files, hdf5, roles, schema, wire
from demitasse.formats.files import FilePath

_FIELDS = {field.name: field.number for field in schema.SolverState.DESCRIPTOR.fields}
_ONNX_GRAPH = 7  # an ONNX model has that field, and would otherwise pass for a state without history
_MAX_TEXT = 1 << 30  # bytes


class State(NamedTuple):
    iteration: int
    current_step: int
    learned_net: str  # the path of the weights
    history: Sequence[NDArray[Any]]  # when read, perhaps read-only views of the file
    progress: bytes = b""  # our own addition, which Caffe passes over


def _read_binary(path: FilePath) -> State:
    content = files.read_bytes(path)
    numbers, texts = {}, {}
    history: list[NDArray[np.float32]] = []
    with concerning(str(path)):
        for number, kind, value in wire.fields(content):
            if (number, kind) == (_FIELDS["history"], wire.BYTES):
                with concerning(f"history blob {len(history)}"):
                    history.append(blobs.decode_blob(value).values)
            elif kind == wire.VARINT:
                numbers[number] = value
            elif kind == wire.BYTES:
                texts[number] = value
        if _FIELDS["iter"] not in numbers or _ONNX_GRAPH in texts:
            raise FileError("it is damaged, or not a solver state: it has no iteration")
    return State(
        numbers[_FIELDS["iter"]],
        numbers.get(_FIELDS["current_step"], 0),
        os.fsdecode(bytes(texts.get(_FIELDS["learned_net"], b""))),
        history,
        bytes(texts.get(_FIELDS["progress"], b"")),
    )


def _hdf5_number(file: Any, name: str) -> int:
    found = hdf5.dataset(file, name)
    if found.size != 1:
        raise FileError(f"{name} must be one number, not {found.size}")
    return int(found[()].item())


def _hdf5_text(file: Any, name: str) -> bytes:
    if name not in file:
        return b""
    found = file[name]
    if (
        getattr(found, "shape", None) != ()
        or found.dtype.kind not in "SO"
        or found.dtype.itemsize > _MAX_TEXT
    ):
        raise FileError(f"{name} is not a string")
    return bytes(found[()])


def _read_hdf5(path: FilePath) -> State:
    with hdf5.reading(path) as file:
        return State(
            _hdf5_number(file, "iter"),
            _hdf5_number(file, "current_step"),
            os.fsdecode(_hdf5_text(file, "learned_net")),
            [hdf5.read_array(file["history"], str(index)) for index in range(len(file["history"]))],
            _hdf5_text(file, "progress"),
        )


def read_state(path: FilePath) -> State:
    """Either format, told apart by the contents."""
    with roles.expecting(path, roles.STATE):
        state = _read_hdf5(path) if hdf5.is_hdf5(path) else _read_binary(path)
    if not (0 <= state.iteration < 2**31 and 0 <= state.current_step < 2**31):
        raise FileError(f"{path}: it is damaged: iteration {state.iteration}, step {state.current_step}")
    return state


def _write_binary(path: FilePath, state: State) -> None:
    head = schema.SolverState(iter=state.iteration, current_step=state.current_step)
    texts = {"learned_net": os.fsencode(state.learned_net), "progress": state.progress}
    with files.atomic_write(path) as file:
        # The history comes last, so that a copy that was cut short anywhere is seen to lack some.
        file.write(head.SerializeToString())
        for name, text in texts.items():
            file.write(wire.header(_FIELDS[name], len(text)) + text)
        for values in state.history:
            pieces = blobs.encode_blob(values)
            file.writelines([wire.header(_FIELDS["history"], sum(map(len, pieces))), *pieces])


def _write_hdf5(path: FilePath, state: State) -> None:
    with hdf5.writing(path) as file:
        file["iter"] = np.array([state.iteration], "<i4")
        file["current_step"] = np.array([state.current_step], "<i4")
        for name, text in (("learned_net", os.fsencode(state.learned_net)), ("progress", state.progress)):
            file[name] = np.array(text, f"S{len(text) + 1}")  # Caffe needs the closing zero
        history = file.create_group("history")
        for index, values in enumerate(state.history):
            history[str(index)] = values


def write_state(path: FilePath, state: State, *, as_hdf5: bool = False) -> None:
    """Write it atomically and durably."""
    (_write_hdf5 if as_hdf5 else _write_binary)(path, state)
