"""`demitasse finetune`, from a small net of the tests' own."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from finetuning.small_runs import (
    BODY,
    COLOURS,
    COMMAND,
    HEAD,
    POOL,
    finetune,
    record,
    save,
    write_base,
    write_photos,
)
from PIL import Image
from solvers.runs import MPIEXEC

import demitasse
from demitasse.cli.main import main
from demitasse.finetuning import pictures
from demitasse.finetuning.reading import FilePreparer
from demitasse.finetuning.run_folder import RunFolder
from demitasse.finetuning.training import Training
from demitasse.formats import model_folder, prototxt
from demitasse.formats.schema import TEST
from demitasse.formats.weights import read_weights
from demitasse.net.loading import load_net
from demitasse.prediction.preparation import Preparer
from demitasse.solvers.solver import Solver


@pytest.fixture(autouse=True)
def _inputs(_in_scratch_folder, _same_start):
    write_base()
    write_photos()


def values(path="run/weights.caffemodel"):
    layers = [layer for layer in read_weights(path) if layer.blobs]
    return np.concatenate([blob.ravel() for layer in layers for blob in layer.blobs])


def listed(name, folder="run"):
    return pictures.read_examples(Path(folder, name))


def assert_classifies(folder="run"):
    write_photos("unseen", 3, seed=1)
    answers = demitasse.load(folder).predict("unseen", top=1)
    assert [x["predictions"][0]["name"] for x in answers] == [name for name in COLOURS for _ in range(3)]


def test_it_leaves_a_model_folder_that_an_expert_can_go_on_from(device, capsys, monkeypatch):
    assert finetune("-epochs", "3", device=device) == 0
    assert "Using -mean 104,117,123 -scale 1 -channels BGR" in capsys.readouterr().out
    assert_classifies()
    training, held_out = listed("train.txt"), listed("validation.txt")
    assert (len({*training, *held_out}), [label for _, label in held_out]) == (30, [0, 1, 2])
    assert [epoch["number"] for epoch in record()["epochs"]] == [0, 1, 2, 3]
    assert sorted(os.listdir("run/snapshots")) == [
        "finetune_iter_9.caffemodel",
        "finetune_iter_9.solverstate",
    ]
    assert not np.array_equal(values()[:384], values("base.caffemodel")[:384])
    monkeypatch.chdir("unseen")
    solver = Solver("../run/solver.prototxt", device)
    solver.restore("latest")
    solver.step(1)
    assert solver.test_nets[0].blobs["accuracy"].data == 1


@pytest.mark.parametrize("channels", ["RGB", "BGR"])
def test_training_prepares_pictures_as_the_model_folder_says(device, channels):
    y, x = np.mgrid[:48, :80]
    for name in COLOURS:
        save(f"held/{name}/slope.png", np.stack([3 * x, 5 * y, 255 - 2 * x], 2))
    flags = "-mean", "10,60,110", "-scale", "1,0.5,0.25", "-channels", channels, "-validation", "held"
    assert finetune("-epochs", "1", *flags, device=device) == 0
    net = load_net("run/train_val.prototxt", TEST)
    net.forward()
    for kind in Preparer, FilePreparer:
        prepared = kind(model_folder.read("run").metadata.preparation)("held/green/slope.png")
        np.testing.assert_allclose(net.blobs["data"].data[0], prepared.values, atol=1e-4)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("moment", ["between steps", "before the record", "Ctrl-C"])
def test_a_run_that_is_resumed_ends_as_an_unbroken_one(device, monkeypatch, moment):
    assert finetune("-epochs", "3", "-output", "whole", device=device) == 0
    iterate, accuracy = Solver._iterate, Training._accuracy

    def iterating(solver):
        if solver.iteration == 4 and moment == "Ctrl-C":
            signal.raise_signal(signal.SIGINT)
        if solver.iteration == 4 and moment == "between steps":
            raise Killed
        iterate(solver)

    def scoring(training):
        if training.solver.iteration == 6:
            raise Killed
        return accuracy(training)

    with monkeypatch.context() as patch:
        patch.setattr(Solver, "_iterate", iterating)
        patch.setattr(Training, "_accuracy", scoring)
        if moment == "Ctrl-C":
            assert finetune("-epochs", "3", device=device) == 130
        else:
            with pytest.raises(Killed):
                finetune("-epochs", "3", device=device)
    assert len(record()["epochs"]) == 2
    assert_classifies()
    shutil.move("run", "moved")
    Path("moved/snapshots/.finetune_iter_6.caffemodel.0a1b2c3d.partial").touch()
    assert finetune("-epochs", "3", "-output", "moved", device=device) == 0
    assert np.array_equal(values("moved/weights.caffemodel"), values("whole/weights.caffemodel"))
    assert sorted(os.listdir("moved/snapshots")) == sorted(os.listdir("whole/snapshots"))
    assert not os.path.exists("run")


def test_the_best_weights_are_kept(device, monkeypatch, capsys):
    accuracies, seen = [0.5, 0.7, 0.7, 0.6], []

    def scoring(training):
        seen.append(np.concatenate([p.blob.values.read() for p in training.solver.net.parameters]))
        return accuracies[len(seen) - 1]

    monkeypatch.setattr(Training, "_accuracy", scoring)
    assert finetune("-epochs", "3", device=device) == 0
    assert [np.array_equal(values(), weights) for weights in seen] == [False, False, True, False]
    assert "weights of epoch 2" in capsys.readouterr().out


def test_nothing_that_is_in_the_output_is_lost(device, capsys):
    assert finetune("-epochs", "1", device=device) == 0
    before = {path: path.stat().st_mtime_ns for path in Path("run").rglob("*")}
    assert finetune("-epochs", "1", device=device) == 0
    assert finetune("-epochs", "2", device=device) == 1
    write_photos(count=11)
    assert finetune("-epochs", "1", device=device) == 1
    assert finetune("-output", "photos", device=device) == 1
    assert {path: path.stat().st_mtime_ns for path in Path("run").rglob("*")} == before
    errors = capsys.readouterr().err
    assert all(words in errors for words in ("another -epochs", "other pictures", "photos exists already"))


def test_the_first_version_of_the_record_opens():
    Path("finetune.json").write_text(
        '{"version": 1, "settings": {"epochs": 3}, "epochs": [{"number": 0, "loss": null, "accuracy": 0.5}]}'
    )
    run = RunFolder(".", {"epochs": 3})
    assert (run.is_started(), run.epochs()) == (True, [(0, None, 0.5)])


CONVOLUTION_HEAD = """
layer { name: "scores" type: "Convolution" bottom: "label" top: "scores"
        convolution_param { num_output: 5 kernel_size: 1 } }
layer { name: "pool" type: "Pooling" bottom: "scores" top: "pool"
        pooling_param { pool: AVE global_pooling: true } }
"""
ONE_AT_A_TIME = """layer { name: "flat" type: "Reshape" bottom: "pool" top: "flat"
                           reshape_param { shape { dim: 1 dim: 16 } } }"""


@pytest.mark.parametrize(
    ("text", "flags", "layers"),
    [
        (POOL + HEAD % "pool", ["-size", "8"], ["pool"]),
        (HEAD % "label", [], ["features"]),
        (CONVOLUTION_HEAD, [], ["features"]),
        (POOL + ONE_AT_A_TIME + HEAD % "flat", [], ["pool", "flat"]),
    ],
    ids=["another size", "no pooling", "scores from a convolution", "a fixed batch"],
)
def test_it_replaces_the_last_layer_of_other_nets(device, text, flags, layers):
    write_base(BODY + text)
    assert finetune("-epochs", "1", *flags, device=device) == 0
    names = [spec.name for spec in prototxt.read_net("run/deploy.prototxt").layer]
    assert names == ["data", "first", "relu", "second", *layers, "classifier", "prob"]
    assert_classifies()


def test_it_starts_from_a_model_folder_and_keeps_its_values(device):
    assert finetune("-epochs", "1", "-mean", "7", "-channels", "rgb", device=device) == 0
    command = [
        "finetune",
        "-data",
        "photos",
        "-model",
        "run",
        "-output",
        "next",
        "-epochs",
        "1",
        "-batch",
        "8",
    ]
    assert main([*command, "-validation", "0", "-device", device.name]) == 0
    assert model_folder.read("next").metadata == model_folder.read("run").metadata
    assert len(listed("train.txt", "next")) == 30
    assert_classifies("next")


def test_it_starts_from_onnx_and_its_export_predicts_by_itself(device, capsys):
    assert (
        main(["export", "-model", "base.prototxt", "-weights", "base.caffemodel", "-output", "base.onnx"])
        == 0
    )
    flags = "-data", "photos", "-output", "run", "-epochs", "1", "-batch", "8", "-device", device.name
    assert main(["finetune", "-model", "base.onnx", *flags]) == 0
    assert "Using -mean 123.7,116.3,103.5" in capsys.readouterr().out
    assert main(["export", "-model", "run", "-output", "new.onnx"]) == 0
    assert_classifies("new.onnx")


def test_pictures_are_not_mirrored_where_that_changes_their_class(device):
    def mirrors(*flags):
        assert finetune("-epochs", "1", *flags, device=device) == 0
        return prototxt.read_net(f"{flags[-1]}/train_val.prototxt").layer[0].transform_param.mirror

    write_base(BODY + HEAD % "label")
    random, slope = np.random.default_rng(0), np.linspace(0, 255, 16)[:, None]
    for number in range(10):
        save(f"slopes/rising/{number}.png", random.normal(slope, 20, (16, 16, 3)))
        save(f"slopes/falling/{number}.png", random.normal(slope[::-1], 20, (16, 16, 3)))
    assert (mirrors("-output", "colours"), mirrors("-data", "slopes", "-output", "run")) == (True, False)


def test_broken_files_are_named_and_left_out(device, warned):
    Path("photos/green/cut.png").write_bytes(Path("photos/green/photo 0.png").read_bytes()[:200])
    assert finetune("-epochs", "1", device=device) == 0
    assert len(listed("train.txt") + listed("validation.txt")) == 30
    assert ["cut.png" in text for text in warned] == [True]


def test_folders_of_a_split_set_are_not_taken_for_classes():
    for part, count in ("train", 3), ("Val", 2), ("test", 1):
        write_photos(f"set/{part}", count)
    found = pictures.find("set", None)
    assert (found.classes, len(found.examples), len(found.held_out)) == ([*COLOURS], 9, 6)
    shutil.copytree("photos/green", "photos/train")
    assert pictures.find("photos", None).classes == [*COLOURS, "train"]


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        (None, "-data photos/green", "no subfolders with images"),
        (None, "-data one", "only the class 'green'"),
        (None, "-data one/gone", "cannot read it"),
        (None, "-data photos -validation other", "pictures of 'gren'.* Did you mean 'green'"),
        (None, "-validation photos", "are those for training"),
        (None, "-model nets/resnet.onnx", "nets/resnet.onnx: cannot read it"),
        (None, "-mean 1,2", "the mean has 2 channels"),
        (BODY, "", "gives no score for each class"),
        (
            BODY + HEAD % "label" + HEAD.replace('"fc"', '"more"').replace("prob", "last") % "fc",
            "-size 32",
            "cannot take pictures of 32 x 32",
        ),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_no_folder(device, capsys, text, flags, words):
    shutil.copytree("photos/green", "one/green")
    shutil.copytree("photos/green", "other/gren")
    if text:
        write_base(text)
    assert finetune(*flags.split(), device=device) == 1
    assert re.search(words, capsys.readouterr().err)
    assert not os.path.exists("run")


@pytest.mark.slow
@pytest.mark.skipif(not MPIEXEC and not os.environ.get("CI"), reason="there is no mpiexec")
def test_two_ranks_learn_what_one_does(device):
    for path in Path("photos").rglob("*.png"):  # stripes, since the ranks mirror other pictures than one does
        save(path, np.asarray(Image.open(path))[:, :1].repeat(24, 1))
    assert finetune("-epochs", "2", "-output", "alone", device=device) == 0
    command = [MPIEXEC, "-n", "2", sys.executable, "-m", "demitasse", *COMMAND, "-device", device.name]
    done = subprocess.run([*command, "-epochs", "2"], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout.count("Epoch 2 of 2")) == (0, 1), done.stderr
    assert [x["accuracy"] for x in record()["epochs"]] == [x["accuracy"] for x in record("alone")["epochs"]]
    start = values("base.caffemodel")[:384]  # of the first layer
    together, alone = (values(f"{name}/weights.caffemodel")[:384] - start for name in ("run", "alone"))
    assert np.linalg.norm(together - alone) < 0.01 * np.linalg.norm(alone)
    assert_classifies()
