"""Commands and `load` on a model folder. The stored one names the strongest colour of a picture."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import demitasse
from demitasse.cli.main import main
from demitasse.formats import model_folder

STORED = Path(__file__).parents[1] / "formats/model_folders/version_1"
CLASSES = ["red", "2 greens", "bleu marin é"]


@pytest.fixture
def photo():
    shutil.copytree(STORED, "run")
    pixels = np.random.default_rng(0).integers(256, size=(40, 100, 3), dtype=np.uint8)
    pixels[:, :30] = 0  # which the crop drops
    Image.fromarray(pixels).save("photo.png")
    return pixels


def expected(pixels, mean=(120, 110, 100)):
    small = np.asarray(Image.fromarray(pixels).resize((25, 10), Image.Resampling.BILINEAR))
    powers = np.exp((small[1:9, 8:16].mean((0, 1)) - mean) * (0.02, 0.03, 0.04))
    return pytest.approx(dict(zip(CLASSES, powers / powers.sum())), rel=1e-5)


def scores(answer):
    return {item["name"]: item["score"] for item in answer["predictions"]}


def predicted(capsys, *flags):
    capsys.readouterr()
    assert main(["predict", "-json", "photo.png", *flags]) == 0
    return scores(json.loads(capsys.readouterr().out)[0])


def test_predict_needs_no_flags_and_heeds_those_given(photo, capsys, warned):
    assert predicted(capsys, "-model", "run/") == expected(photo)
    assert predicted(capsys, "-model", "run", "-mean", "100") == expected(photo, 100)
    assert not warned


def test_python_takes_paths_folders_images_and_arrays(photo):
    model = demitasse.load("run/")
    Path("more").mkdir()
    shutil.copy("photo.png", "more")
    model(np.zeros((2, 3, 5, 5)))  # an earlier size does not stick
    answers = model.predict(["photo.png", Path("more"), Image.fromarray(photo), photo], batch=3)
    assert [answer["image"] for answer in answers] == ["photo.png", str(Path("more/photo.png")), None, None]
    for answer in [*answers, *model.predict(photo), *model.predict(photo[None]), *model.predict("photo.png")]:
        assert scores(answer) == expected(photo)
    assert (model.classes, model.predict([])) == (tuple(CLASSES), [])
    with pytest.raises(demitasse.ModelError, match="call the model"):
        model.predict(photo / 255)
    with pytest.raises(demitasse.FileError, match=r"absent\.png"):
        model.predict(["absent.png"])


def test_an_unknown_preparation_is_not_passed_over(photo, capsys, warned):
    Path("run/model.json").write_text('{"version": 1}')
    predicted(capsys, "-model", "run")
    assert "does not say how pictures are prepared" in warned[0]
    with pytest.raises(demitasse.ModelError, match="does not say how"):
        demitasse.load("run").predict(photo)


def test_names_must_fit_the_net(photo, capsys):
    Path("run/labels.txt").write_text("red\ngreen\n")
    assert main(["predict", "-model", "run", "photo.png"]) == 1
    assert "names 2 classes, but its net has 3" in capsys.readouterr().err


def exported(*flags):
    assert main(["export", "-output", "net.onnx", "-unchecked", *flags]) == 0
    return {entry.key: entry.value for entry in onnx.load("net.onnx").metadata_props}


def test_an_export_holds_the_classes_and_the_preparation(photo):
    properties = exported("-model", "run")
    assert json.loads(properties["classes"]) == CLASSES
    assert (
        json.loads(properties["preparation"]) == json.loads(Path("run/model.json").read_text())["preparation"]
    )
    assert model_folder.from_properties(properties) == model_folder.read("run").metadata
    larger = json.loads(exported("-model", "run", "-shape", "1x3x16x32")["preparation"])
    assert (larger["size"], larger["resize"]) == ([16, 32], [20, 40])


def test_an_export_of_a_prototxt_holds_only_what_the_flags_say(photo):
    files = "-model", "run/deploy.prototxt", "-weights", "run/weights.caffemodel"
    assert not exported(*files)
    classes, preparation = model_folder.from_properties(
        exported(*files, "-labels", "run/labels.txt", "-mean", "7")
    )
    assert (classes, preparation.mean, preparation.channels) == (CLASSES, (7,), "BGR")
    assert model_folder.from_properties({"classes": "another program's"}) == ((), None)


@pytest.mark.parametrize(
    "words", ["summary", "draw -output net.dot", "time -iterations 1", "test -iterations 1"]
)
def test_other_commands_take_a_folder(words, photo, capsys):
    assert main([*words.split(), "-model", "run"]) == 0
    assert "prob" in "".join([*capsys.readouterr(), *(path.read_text() for path in Path().glob("*.dot"))])


def test_no_output_replaces_a_part_of_the_folder(photo, capsys):
    assert main(["export", "-model", "run", "-output", "run/weights.caffemodel"]) == 1
    assert "is one of the inputs" in capsys.readouterr().err
