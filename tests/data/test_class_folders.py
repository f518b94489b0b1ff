"""Databases that are made from a folder for each class."""

import sys
from pathlib import Path

import pillow_heif
import pytest
from PIL import Image

from demitasse.cli.main import main
from demitasse.data import class_names, datums
from demitasse.data.database import Database
from demitasse.formats.labels import read_labels


def put(name, kind="PNG"):
    path = Path("my photos", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.new("RGB", (16, 16), (200, 100, 0))
    pillow_heif.from_pillow(image).save(path) if kind == "HEIC" else image.save(path, kind)


def convert(*flags, path="db"):
    """The name, label and image of each record."""
    assert main(["convert_imageset", *flags, "my photos", path]) == 0
    return [(key.decode()[9:], *datums.decode(value)[::-1]) for key, value in Database(path, "lmdb")]


def test_junk_and_empty_folders_are_not_classes(warned):
    junk = ["__MACOSX/7 up/._a.png", ".ipynb_checkpoints/a.png", "@eaDir/a.png", "7 up/@eaDir/a.png/S.jpg"]
    for name in ["7 up/a.png", "7 up/more/b 2.PNG", "cafe\u0301/c.png", "$RECYCLE.BIN/a.png", *junk]:
        put(name)
    for folder in ("bare", "annotations"):
        Path("my photos", folder).mkdir()
    for name in ("annotations/a.xml", "7 up/Thumbs.db", "7 up/._a.png", ".DS_Store"):
        Path("my photos", name).touch()
    assert [label for _, label, _ in convert("-noshuffle")] == [0, 0, 1]
    assert read_labels("db/labels.txt", 2) == {0: "7 up", 1: "café"}
    assert not warned


@pytest.mark.parametrize("flags", [[], ["-encoded"]])
def test_pictures_are_known_by_their_contents(flags):
    kinds = {"a.jfif": "JPEG", "b.avif": "AVIF", "c.HEIC": "HEIC", "d": "PNG", "e.tga": "TGA", "f.txt": "BMP"}
    for name, kind in kinds.items():
        put(f"cats/{name}", kind)
    records = convert(*flags)
    assert sorted(name for name, _, _ in records) == [f"cats/{name}" for name in kinds]
    for _, _, image in records:
        assert image.mean((1, 2)) == pytest.approx([0, 100, 200], abs=4)


def test_what_is_left_out_is_named(warned, monkeypatch):
    for name in ("cats/a.png", "cats/.shy.png", "loose.png"):
        put(name)
    put("cats/phone.heic", "HEIC")
    Path("my photos/dogs").mkdir()
    for name in ("cats/raw.cr2", "cats/broken.jpg", "dogs/only.jpg"):
        Path("my photos", name).write_text("no picture")
    Path("my photos/cats/gone.png").symlink_to("nowhere")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert len(convert()) == 1 and class_names.read("db") == ["cats"]
    for word in (".shy.png", "loose.png", "raw.cr2", "broken.jpg", "only.jpg", "gone.png", "'heic' extra"):
        assert any(word in warning for warning in warned), word


def test_linked_folders_are_followed_once():
    put("../elsewhere/a.png")
    put("cats/b.png")
    Path("my photos/cats/more").symlink_to(Path("elsewhere").absolute())
    Path("my photos/cats/again").symlink_to("..")
    assert sorted(name for name, _, _ in convert()) == ["cats/b.png", "cats/more/a.png"]


def test_the_order_is_shuffled_and_the_same_each_time():
    for number in range(40):
        put(f"{'ab'[number // 20]}/{number}.png")
    first, second = ([record[:2] for record in convert(path=path)] for path in ("one", "two"))
    assert first == second and len(set(first)) == 40
    assert 5 <= sum(label for _, label in first[:20]) <= 15


def test_a_folder_with_no_classes(capsys):
    put("loose.png")
    assert main(["convert_imageset", "my photos", "db"]) == 1
    assert "has no subfolders with images" in capsys.readouterr().err
