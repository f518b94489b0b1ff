"""Databases whose classes have different numbers are matched by name."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

import caffe
from demitasse.cli.main import main
from demitasse.errors import DataError
from demitasse.formats import schema, weights

COLOURS = {"ant": (220, 0, 0), "bee": (0, 220, 0), "cat": (0, 0, 220), "cats": (0, 0, 220)}
HEAD = """
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc" inner_product_param { num_output: 3 } }
layer { name: "acc" type: "Accuracy" bottom: "fc" bottom: "l" top: "acc" }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "l" top: "loss" }"""


def source(name, classes=(), rule="", backend="lmdb", tops=("x", "l")):
    """A Data layer. With `classes`, its database is made too."""
    for each in classes:
        Path(name, each).mkdir(parents=True)
        Image.new("RGB", (2, 2), COLOURS[each]).save(f"{name}/{each}/a.png")
    if classes:
        assert main(["convert_imageset", "-noshuffle", "-backend", backend, name, f"{name}_db"]) == 0
    return f"""layer {{ name: "{name}" type: "Data" top: "{tops[0]}" top: "{tops[1]}"
        {rule and f"include {{ {rule} }}"} transform_param {{ scale: 0.004 }}
        data_param {{ source: "{name}_db" backend: {backend.upper()} batch_size: 6 }} }}"""


def write(path, text):
    Path(path).write_text(text)
    return path


def both(test_classes, backend="lmdb"):
    train = source("train", ["ant", "bee", "cat"], "phase: TRAIN", backend)
    return write("net", train + source("test", test_classes, "phase: TEST", backend) + HEAD)


def solver(more='net: "net" test_iter: 1'):
    settings = 'base_lr: 0.5 lr_policy: "fixed" test_interval: 100 snapshot_prefix: "s" '
    return caffe.get_solver(write("solver", settings + more))


def labels(net):
    net.forward()
    return net.blobs["l"].data.tolist()


@pytest.mark.parametrize("backend", ["lmdb", "leveldb"])
def test_training_reports_the_true_accuracy(backend, capsys):
    both(["ant", "cat"], backend)
    solver('net: "net" test_iter: 1 max_iter: 100 test_initialization: false solver_mode: CPU')
    assert main(["train", "-solver", "solver"]) == 0
    assert "Test net output #0: acc = 1\n" in capsys.readouterr().err


def test_several_test_nets():
    write("a", source("train", ["ant", "bee", "cat"]) + HEAD)
    write("b", source("one", ["bee", "cat"]) + HEAD)
    write("c", source("two", ["cat"]) + HEAD)
    trainer = solver('train_net: "a" test_net: ["b", "c"] test_iter: [1, 1]')
    assert list(map(labels, trainer.test_nets)) == [[1, 2] * 3, [2] * 6]
    alone = caffe.Net("c", caffe.TEST)
    assert labels(alone) == [0] * 6
    alone.share_with(trainer.net)
    assert labels(alone) == [2] * 6


@pytest.mark.parametrize(("form", "ending"), [("BINARYPROTO", ""), ("HDF5", ".h5")])
def test_weights_remember_their_classes(form, ending, capsys):
    both(["bee", "cat"])
    trainer = solver(f'net: "net" snapshot_format: {form}')
    trainer.step(20)
    trainer.snapshot()
    shutil.rmtree("train_db")
    write("alone", source("test") + HEAD)
    path = f"s_iter_20.caffemodel{ending}"
    assert main(["test", "-model", "alone", "-weights", path, "-iterations", "1"]) == 0
    assert "] acc = 1\n" in capsys.readouterr().err
    net = caffe.Net("net", caffe.TEST)
    net.copy_from(path)
    assert labels(net) == [1, 2] * 3


def test_without_names_in_the_weights_the_training_phase_counts():
    both(["cat"])
    weights.write_weights(
        "w", "", [weights.SavedLayer(schema.LayerParameter(name="fc"), [[[0] * 12] * 3, [0] * 3])]
    )
    assert labels(caffe.Net("net", caffe.TEST, weights="w")) == [2] * 6


def test_fine_tuning_goes_by_the_new_classes():
    caffe.Net(write("old", source("old_set", ["bee", "cats"]) + HEAD), caffe.TRAIN).save("w")
    both(["bee", "cat"])
    assert labels(solver('net: "net" test_iter: 1 weights: "w"').test_nets[0]) == [1, 2] * 3


def test_a_class_that_training_lacks_is_refused():
    both(["ant", "cats"])
    with pytest.raises(DataError, match=r"test_db has images of 'cats'.*Did you mean 'cat'"):
        solver()


def test_labels_that_nothing_reads_may_be_of_other_classes(warned):
    write("net", source("train", ["ant"], "phase: TRAIN") + source("test", ["bee", "cat"], "phase: TEST"))
    assert labels(caffe.Net("net", caffe.TEST)) == [0, 1] * 3
    assert "keep their own numbers" in warned[0]


def test_a_stored_class_without_records_is_no_obstacle():
    both(["bee", "cat"])
    write("test_db/labels.txt", "0 bee\n1 cat\n2 __MACOSX\n")
    assert labels(solver().test_nets[0]) == [1, 2] * 3


def test_a_database_without_names_keeps_its_numbers(warned):
    both(["bee", "cat"])
    Path("test_db/labels.txt").unlink()
    assert labels(solver().test_nets[0]) == [0, 1] * 3
    assert "cannot be matched by name" in warned[0]


def test_batches_that_are_joined_agree():
    first, second = source("a", ["ant", "bee"], tops="pq"), source("b", ["bee"], tops="rs")
    join = 'layer { type: "Concat" bottom: "q" bottom: "s" top: "l" concat_param { axis: 0 } }'
    assert labels(caffe.Net(write("net", first + second + join), caffe.TRAIN)) == [0, 1] * 3 + [1] * 6
