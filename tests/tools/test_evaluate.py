"""`evaluate`, with the stored model folder that names the strongest colour of a picture."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from demitasse.cli.main import main
from demitasse.reports import mistakes

STORED = Path(__file__).parents[1] / "formats/model_folders/version_1"
RED, GREEN, BLUE, PALE_BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (120, 110, 120)


@pytest.fixture(autouse=True)
def _photos(_in_scratch_folder):
    """The folders' order is not that of the model's classes, and one class has none."""
    shutil.copytree(STORED, "run")
    for folder, colours in {"red": [RED, PALE_BLUE, RED, BLUE], "2_Greens": [GREEN, GREEN, RED]}.items():
        Path("test", folder).mkdir(parents=True)
        for number, colour in enumerate(colours):
            Image.new("RGB", (12, 10), colour).save(f"test/{folder}/${number}$.png")


def evaluated(capsys, *words, status=0):
    assert main(["evaluate", "-model", "run", "-json", "-batch", "3", *words]) == status
    return json.loads(capsys.readouterr().out)


def test_each_picture_counts_once(capsys):
    report = evaluated(capsys, "test")
    assert (report["accuracy"], report["images"]) == (4 / 7, 7)
    assert report["confusion"] == [[2, 0, 2], [1, 2, 0], [0, 0, 0]]
    assert [tuple(row.values()) for row in report["classes"]] == [
        (0, "red", 4, 2 / 3, 1 / 2),
        (1, "2 greens", 3, 1, 2 / 3),
        (2, "bleu marin é", 0, 0, None),
    ]
    assert [Path(item["image"]).name for item in report["mistakes"]] == ["$3$.png", "$2$.png", "$1$.png"]
    assert report["mistakes"][-1]["score"] == pytest.approx(np.exp(0.8) / (2 + np.exp(0.8)))
    for name in "confusion", "mistakes":
        with Image.open(f"evaluation/{name}.png") as image:
            colours = {colour for _, colour in image.convert("RGB").getcolors(1 << 24)}
        assert ({BLUE, RED, PALE_BLUE} <= colours) == (name == "mistakes")


def test_a_list_and_a_broken_file(capsys):
    Path("list.txt").write_text("test/red/$0$.png 0\ngone.png 1\n")
    assert main(["evaluate", "-model", "run", "list.txt"]) == 1
    out, errors = capsys.readouterr()
    assert "Accuracy: 100.0% (1 of 1)" in out and "gone.png" in errors


def test_a_model_without_names_takes_numbered_folders(capsys):
    Path("run/labels.txt").unlink()
    assert main(["evaluate", "-model", "run", "test"]) == 1
    assert "name the folders 0 to 2" in capsys.readouterr().err
    Path("test/red").rename("test/00")
    Path("test/2_Greens").rename("test/1")
    assert evaluated(capsys, "test")["accuracy"] == 4 / 7


def test_what_cannot_be_scored_is_refused(capsys):
    Path("list.txt").write_text("test/red/$0$.png 3\n")
    Path("test/red").rename("test/redd")
    for words in ["list.txt"], ["test"], ["test", "-output", "test/out"]:
        assert main(["evaluate", "-model", "run", *words]) == 1
    errors = capsys.readouterr().err
    assert all(x in errors for x in ("list.txt:1: 3 is no class", "Did you mean 'red'", "one of the classes"))


def test_the_matrix_of_many_classes_stays_legible():
    Path("matrix.png").write_bytes(mistakes.confusion_matrix(np.eye(99, dtype=int), ["猫" * 99, *"a" * 98]))
    with Image.open("matrix.png") as image:
        assert image.width < 2500
