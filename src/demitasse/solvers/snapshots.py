"""Writing a solver's snapshots, finding them, and going on from one."""

import os
import re
import tempfile
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demitasse.blob import Blob
from demitasse.errors import FileError, ModelError, concerning
from demitasse.formats import files, schema
from demitasse.formats.files import FilePath
from demitasse.formats.schema import Message
from demitasse.formats.solver_state import State, read_state, write_state
from demitasse.formats.weights import MAX_BINARY_BYTES
from demitasse.log import log
from demitasse.net import weights
from demitasse.net.net import Net
from demitasse.ops import describe
from demitasse.solvers import positions, progress
from demitasse.solvers.plateau import Plateau
from demitasse.solvers.positions import Positions
from demitasse.solvers.progress import Progress
from demitasse.solvers.update import Update

_MOST_OTHER_BYTES = 64 << 20  # in a snapshot, beside its values


def _array(blob: Blob) -> NDArray[Any]:
    return blob.values.read().reshape(blob.shape)


def _state_checksum(state: State) -> int:
    counters = np.array([state.iteration, state.current_step], "<i4").view("<f4")
    return progress.checksum([counters, *state.history])


def _weights_path(path: FilePath, state: State) -> Path:
    """Beside the state first, so that a folder that was moved or copied uses its own weights."""
    named = PureWindowsPath(state.learned_net).name  # this splits at both kinds of slash
    twin = Path(path).name.replace(".solverstate", ".caffemodel")
    choices = [Path(path).parent / named, Path(state.learned_net), Path(path).parent / twin]
    for choice in choices:
        if os.path.isfile(choice) and choice != Path(path):
            return choice
    raise FileError(f"{path}: its weights, {state.learned_net!r}, are neither there nor beside it")


def _folder(settings: Message) -> Path:
    return Path(os.path.dirname(settings.snapshot_prefix))


def newest_first(settings: Message) -> list[Path]:
    """The states that have this solver's prefix, in either format, from the highest iteration down."""
    name = re.compile(
        rf"{re.escape(os.path.basename(settings.snapshot_prefix))}_iter_([0-9]+)\.solverstate(\.h5)?"
    )
    folder = _folder(settings)
    found = [
        (int(match[1]), path.stat().st_mtime, path)
        for path in (folder.iterdir() if folder.is_dir() else [])
        if (match := name.fullmatch(path.name)) and path.is_file()
    ]
    return [path for *_, path in sorted(found, reverse=True)]


class Snapshots:
    def __init__(self, settings: Message, nets: list[Net], update: Update, plateau: Plateau | None) -> None:
        """`nets` are the training net and then the test nets."""
        self._settings, self._nets, self._history = settings, nets, update.history
        self._update, self._loss_scale, self._plateau = update, update.loss_scale, plateau
        self._parameters = [parameter.blob for parameter in nets[0].parameters]

    def prepare(self) -> None:
        """Make the folder and try it now, not after hours of training."""
        folder = _folder(self._settings)
        with concerning("snapshot_prefix"), files.accessing(folder, "write to"):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()

    def positions(self) -> list[Positions]:
        return [positions.of(net) for net in self._nets]

    def resume(self, places: list[Positions]) -> None:
        for net, place in zip(self._nets, places):
            positions.resume(net, place)

    def _weights_checksum(self, stand_ins: weights.StandIns) -> int:
        return progress.checksum(_array(stand_ins.get(blob.values, blob)) for blob in self._parameters)

    def _needs_hdf5(self, history: list[Blob]) -> bool:
        if schema.enum_name(self._settings, "snapshot_format") == "HDF5":
            return True
        stored = sum(blob.count for node in self._nets[0].nodes for blob in node.layer.blobs)
        values = max(stored * (1 + self._settings.snapshot_diff), sum(blob.count for blob in history))
        if is_too_big := 4 * values + _MOST_OTHER_BYTES > MAX_BINARY_BYTES:
            log.warning("This snapshot is in HDF5, since Caffe reads no binary proto of 2 GiB or more.")
        return is_too_big

    def write(self, iteration: int, step: int, places: list[list[Positions]]) -> None:
        """The weights come first, so a state that exists can be resumed."""
        settings, averages = self._settings, self._update.averages()
        history = self._history + self._parameters * bool(averages)
        as_hdf5 = self._needs_hdf5(history)
        kind, ending = ("HDF5", ".h5") if as_hdf5 else ("binary proto", "")
        stem = f"{settings.snapshot_prefix}_iter_{iteration}"
        state = State(iteration, step, f"{stem}.caffemodel{ending}", list(map(_array, history)))
        log.info(f"Snapshotting to {kind} file {state.learned_net}")
        weights.save(
            self._nets[0], state.learned_net, hdf5=as_hdf5, diffs=settings.snapshot_diff, stand_ins=averages
        )
        scale = self._loss_scale.state() if self._loss_scale else None
        extra = Progress(
            settings.type,
            self._weights_checksum(averages),
            _state_checksum(state),
            places,
            scale,
            self._plateau.state() if self._plateau else None,
            self._update.average.count if self._update.average and averages else 0,
        )
        log.info(f"Snapshotting solver state to {kind} file {stem}.solverstate{ending}")
        write_state(
            f"{stem}.solverstate{ending}", state._replace(progress=progress.encode(extra)), as_hdf5=as_hdf5
        )

    def _check_history(self, state: State, history: list[Blob]) -> None:
        if len(state.history) != len(history):
            raise ModelError(
                f"it has {len(state.history)} history blobs, but {self._settings.type} on this net needs "
                f"{len(history)}. To start from its weights alone, give them with -weights"
            )
        parameters = self._nets[0].parameters
        for index, (stored, blob) in enumerate(zip(state.history, history)):
            # Old states give every blob four axes.
            if stored.shape not in (blob.shape, (*[1] * (4 - len(blob.shape)), *blob.shape)):
                parameter = parameters[index % len(parameters)]
                raise ModelError(
                    f"parameter {parameter.index} of layer {parameter.node.name!r} is "
                    f"{describe(blob.shape)}, but its history is {describe(stored.shape)}"
                )

    def read(self, path: FilePath, rank: int, ranks: int) -> State:
        """Load the weights, the history and the positions. A file that is refused changes nothing."""
        state = read_state(path)
        with concerning(str(path)):
            extra = progress.decode(state.progress) if state.progress else None
            if extra and extra.state_checksum != _state_checksum(state):
                raise FileError("it is damaged: its contents do not match their checksum")
            averaged = extra.averaged if extra else 0
            history = self._history + self._parameters * bool(averaged)
            self._check_history(state, history)
        if state.learned_net:
            weights.load(self._nets[0], _weights_path(path, state))
        else:
            log.warning(f"{path} names no weights, so they stay as they are.")
        if extra and extra.weights_checksum != self._weights_checksum({}):
            log.warning(f"The weights that {path} names have changed since it was written.")
        if self._update.average:
            self._update.average.take_weights(averaged)
        for stored, blob in zip(state.history, history):
            blob.values.write(stored.reshape(-1))
        if self._plateau:
            self._plateau.resume(state.iteration, state.current_step, extra.plateau if extra else None)
        if extra:
            if extra.solver_type != self._settings.type:
                log.warning(f"{path} holds the history of {extra.solver_type}, not {self._settings.type}.")
            self.resume(extra.positions[rank if len(extra.positions) == ranks else 0])
            if self._loss_scale and extra.loss_scale:
                self._loss_scale.resume(extra.loss_scale)
        return state
