"""What a run keeps in its model folder, so that it can be resumed and an expert can go on from it."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from demitasse.errors import FileError
from demitasse.formats import files, model_folder, prototxt, schema
from demitasse.formats.files import FilePath
from demitasse.formats.schema import Message

VERSION = 1
RECORD, SOLVER, NET = "finetune.json", "solver.prototxt", "train_val.prototxt"
TRAINING, VALIDATION, SNAPSHOTS = "train.txt", "validation.txt", "snapshots/finetune"

_SETTING_WORDS = {"pictures": "other pictures", "ranks": "another number of ranks"}


class Epoch(NamedTuple):
    """Epoch 0 has fitted only the last layer."""

    number: int
    loss: float | None  # in training
    accuracy: float | None  # on the pictures held out


def best_of(epochs: list[Epoch]) -> Epoch:
    """Of equals the latest, which has learned the most."""
    return max(epochs, key=lambda epoch: (epoch.accuracy or 0, epoch.number))


class RunFolder:
    def __init__(self, path: FilePath, settings: dict[str, Any]) -> None:
        """`settings` are all that decides the result, as plain JSON values."""
        self.given, self.path, self._settings = os.fspath(path), Path(os.path.abspath(path)), settings
        if not str(self.path).isprintable():
            raise FileError(f"a solver file cannot hold the path {str(self.path)!r}: choose another -output")

    def is_started(self) -> bool:
        """False if there is room for a new run. Anything but this same run is refused."""
        with files.accessing(self.given, "write to"):
            if (self.path / RECORD).exists():
                self._require_same(self._read()["settings"])
                return True
            if self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir())):
                raise FileError(f"{self.given} exists already. Remove it, or choose another -output")
            self.path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path.parent).close()
        return False

    def _require_same(self, stored: dict[str, Any]) -> None:
        if other := [name for name, value in self._settings.items() if stored.get(name) != value]:
            words = ", ".join(_SETTING_WORDS.get(name, f"another -{name}") for name in other)
            raise FileError(
                f"{self.given} holds a run with {words}. Choose another -output, or repeat that run's "
                f"command to resume it. Its settings are in {RECORD}"
            )

    def _read(self) -> dict[str, Any]:
        path = self.path / RECORD
        try:
            record = json.loads(bytes(files.read_bytes(path)))
            if record["version"] > VERSION:
                raise FileError(f"{path}: a later demitasse wrote it: upgrade")
            return {"settings": dict(record["settings"]), "epochs": [Epoch(**x) for x in record["epochs"]]}
        except (ValueError, KeyError, TypeError, RecursionError):
            raise FileError(f"{path} is damaged, so the run cannot go on. Choose another -output") from None

    def epochs(self) -> list[Epoch]:
        """Those that are done and scored."""
        return list(self._read()["epochs"])

    def write_record(self, epochs: list[Epoch], folder: Path | None = None) -> None:
        record = {"version": VERSION, "settings": self._settings, "epochs": [x._asdict() for x in epochs]}
        with files.atomic_write((folder or self.path) / RECORD) as file:
            file.write(json.dumps(record, indent=2).encode() + b"\n")

    def write_recipe(self, solver: Message, net: Message, folder: Path | None = None) -> None:
        """With absolute paths, so that `caffe train` works from anywhere."""
        solver.net, solver.snapshot_prefix = str(self.path / NET), str(self.path / SNAPSHOTS)
        solver.weights[:] = [str(self.path / model_folder.WEIGHTS)]
        for spec in net.layer:
            if spec.type == "ImageData":
                validates = solver.test_iter and any(rule.phase == schema.TEST for rule in spec.include)
                spec.image_data_param.source = str(self.path / (VALIDATION if validates else TRAINING))
        prototxt.write((folder or self.path) / NET, net)
        prototxt.write((folder or self.path) / SOLVER, solver)

    def prepare_to_resume(self) -> None:
        """A kill may leave half a file. A folder that was moved or copied must not write to its old place."""
        for partial in self.path.rglob(".*.partial"):
            partial.unlink()
        solver = prototxt.read_solver(self.path / SOLVER)
        if solver.net != str(self.path / NET):
            self.write_recipe(solver, prototxt.read_net(self.path / NET))
