"""The folders in model_folders/ are what earlier releases stored, and are never written again."""

import contextlib
import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from demitasse.errors import FileError
from demitasse.formats import model_folder, prototxt
from demitasse.formats.model_folder import Metadata
from demitasse.formats.preparation import Preparation
from demitasse.formats.weights import SavedLayer, read_weights

FIRST = Path(__file__).with_name("model_folders") / "version_1"
CLASSES = ["red", "2 greens", "bleu marin é"]
PREPARATION = Preparation(
    (8, 8), (10, 10), "cover", "antialiased", "RGB", (120, 110, 100), (0.02, 0.03, 0.04)
)


def write(path, metadata):
    deploy = prototxt.read_net(FIRST / "deploy.prototxt")
    model_folder.write(path, deploy, [SavedLayer(deploy.layer[2], [np.eye(3), np.zeros(3)])], metadata)


def test_a_stored_folder_opens_whole():
    folder = model_folder.read(FIRST)
    assert folder.metadata == (CLASSES, PREPARATION)
    np.testing.assert_array_equal(read_weights(folder.weights)[0].blobs[0], np.eye(3))


@pytest.mark.parametrize(
    "metadata",
    [
        Metadata([], None),
        Metadata(["10", "2", "1"], PREPARATION),
        Metadata(CLASSES, Preparation((1, 2), (1, 2), channels="grey", mean=([[0.1, 7.0]],))),
    ],
)
def test_what_is_written_is_read(metadata):
    write("new/run", metadata)
    assert model_folder.read("new/run").metadata == metadata


def test_a_folder_is_never_replaced():
    write("run", Metadata(CLASSES))
    with pytest.raises(FileError, match="exists already"):
        write("run", Metadata())
    assert model_folder.read("run").metadata.classes == CLASSES


def test_a_write_that_is_cut_short_leaves_a_whole_folder_or_none(monkeypatch):
    for allowed in itertools.count():
        calls = itertools.count()

        def fsync(descriptor, calls=calls, allowed=allowed):
            if next(calls) == allowed:
                raise KeyboardInterrupt

        monkeypatch.setattr(os, "fsync", fsync)
        with contextlib.suppress(KeyboardInterrupt):
            write("run", Metadata(CLASSES, PREPARATION))
        if os.listdir():
            break
    assert allowed >= 4
    assert model_folder.read("run").metadata == (CLASSES, PREPARATION)


def test_files_as_an_editor_saves_them():
    shutil.copytree(FIRST, "run")
    for path in Path("run/labels.txt"), Path("run/model.json"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n") + b"\r\n")
    assert model_folder.read("run").metadata == (CLASSES, PREPARATION)


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        ("{", "not JSON"),
        ([], 'no "version"'),
        ({"version": 2}, "Upgrade demitasse"),
        ({"version": 1, "preparation": {}}, 'at least a "size"'),
        ({"version": 1, "preparation": {"size": [8]}}, "a height and a width"),
        ({"version": 1, "preparation": {"size": 8, "resize": 10**6}}, "outside the limit"),
        ({"version": 1, "preparation": {"size": 8, "means": 1}}, "Did you mean 'mean'"),
        ({"version": 1, "preparation": {"size": 8, "scale": "1/255"}}, '"scale" is a number'),
        ({"version": 1, "preparation": {"size": 8, "channels": "YUV"}}, "one of BGR, RGB, grey"),
    ],
)
def test_a_bad_manifest_is_named(manifest, words):
    shutil.copytree(FIRST, "run")
    Path("run/model.json").write_text(manifest if isinstance(manifest, str) else json.dumps(manifest))
    with pytest.raises(FileError, match=rf"model\.json: .*{words}"):
        model_folder.read("run")


def test_a_missing_file_is_named():
    shutil.copytree(FIRST, "run")
    os.remove("run/weights.caffemodel")
    with pytest.raises(FileError, match=r"has no weights\.caffemodel"):
        model_folder.read("run")
