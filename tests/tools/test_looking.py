"""`summary`, `draw` and `plot`."""

import math
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from data.samples import write_text
from PIL import Image
from tools.small_nets import definition, layer

import caffe
import demitasse
from demitasse.cli.main import main
from demitasse.formats import prototxt, schema
from demitasse.formats.training_log import read_curves

NET = definition(
    layer("Convolution", "convolution_param { num_output: 4 kernel_size: 3 }", "a", "b", "conv")
    + layer("ReLU", "", "b", "b", "relu")
    + layer("InnerProduct", "inner_product_param { num_output: 5 bias_term: false }", "b", "c", "scores")
    + layer("Softmax", "include { phase: TRAIN }", "c", "d", "only_training"),
    (1, 2, 5, 5),
)
LOG = """\
I0101 10:00:00.1 7 solver.cpp:330] Iteration 0, Testing net (#0)
I0101 10:00:00.1 7 solver.cpp:397]     Test net output #0: accuracy = 0.1
I0101 10:00:00.1 7 solver.cpp:397]     Test net output #1: per class = 0.2
I0101 10:00:00.1 7 solver.cpp:397]     Test net output #2: per class = 0.3
I0101 10:00:00.1 7 solver.cpp:330] Iteration 0, Testing net (#1)
I0101 10:00:00.1 7 solver.cpp:397]     Test net output #0: $x_{ loss = 1e+02 (* 2 = 200 loss)
I0101 10:00:00.1 7 solver.cpp:218] Iteration 0 (-7.00649e-45 iter/s, 0s/2 iters), loss = 2.5
I0101 10:00:00.1 7 sgd_solver.cpp:105] Iteration 0, lr = 1e-05
I0101 10:00:00.1 7 solver.cpp:228] Iteration 20, loss = 9
I0101 10:00:00.1 7 solver.cpp:228] Iteration 30, loss = 9
I0101 10:00:00.1 8 caffe.cpp:242] Resuming from run_iter_10.solverstate
I0101 10:00:00.1 8 solver.cpp:228] Iteration 10, loss = 1.5
I0101 10:00:00.1 8 solver.cpp:228] Iteration 20, loss = inf
"""


def texts(svg):
    return [item.text.strip() for item in ElementTree.fromstring(svg).findall(".//{*}text")]


def test_summary_counts(capsys):
    write_text("net.prototxt", NET)
    assert main(["summary", "-model", "net.prototxt", "-shape", "2x2x5x5"]) == 0
    rows = {
        cells[0]: cells[1:]
        for line in capsys.readouterr().out.splitlines()
        if (cells := re.split("  +", line))
    }
    assert rows["conv"] == ["Convolution", "2 x 4 x 3 x 3", "76", "2.66 k", "288 B"]  # 72 x (2 x 18 + 1)
    assert rows["scores"] == ["InnerProduct", "2 x 5", "180", "720", "40 B"]
    assert rows["Parameters"] == ["256 (1.02 kB)"]
    assert "only_training" not in rows


def test_summary_times_a_chain_in_its_first_layer(device, capsys):
    write_text("net.prototxt", NET)
    assert main(["summary", "-model", "net.prototxt", "-time", "-device", device.name]) == 0
    output = capsys.readouterr().out
    assert re.findall(r"^(\w+) .* \d+\.\d{3} +\d+%$", output, re.MULTILINE) == ["conv", "scores"]


def test_draw_keeps_names_as_text():
    name = r'<b>\N & "é" -> {x}'
    write_text("net.prototxt", NET.replace('"conv"', f"'{name}'".replace("\\", "\\\\")))
    assert main(["draw", "-model", "net.prototxt", "-phase", "test"]) == 0
    shown = texts(Path("net.svg").read_bytes())
    assert {name, "4 filters, kernel 3", "relu: ReLU"} <= set(shown)
    assert "only_training" not in shown


def test_pycaffes_drawing():
    net = prototxt.parse(NET, schema.NetParameter())
    caffe.draw.draw_net_to_file(net, "net.png")
    assert Image.open("net.png").width > Image.open("net.png").height
    assert "Softmax (TRAIN)" in texts(caffe.draw.draw_net(net, "TB", "svg", caffe.TRAIN))
    assert len(caffe.draw.get_pydot_graph(net, "LR").get_edges()) == 3


def test_drawing_where_graphviz_cannot_be_loaded(monkeypatch, capsys):
    Path("broken").mkdir()
    write_text("broken/pygraphviz.py", "raise ImportError('libgobject-2.0.so.0: no such file')")
    monkeypatch.syspath_prepend("broken")
    monkeypatch.delitem(sys.modules, "pygraphviz", raising=False)
    write_text("net.prototxt", NET)
    assert main(["draw", "-model", "net.prototxt"]) == 1
    assert re.search(r"libgobject.*apt-get install", capsys.readouterr().err)
    with pytest.raises(demitasse.Error, match="libgobject"):
        caffe.draw.draw_net(prototxt.parse(NET, schema.NetParameter()), "TB")
    assert main(["draw", "-model", "net.prototxt", "-output", "net.dot"]) == 0


def test_a_log_that_was_resumed():
    write_text("train.log", "\ufeff" + LOG.replace("\n", "\r\n"))
    assert read_curves("train.log") == {
        ("test", "accuracy"): {0: 0.1},
        ("test 1", "$x_{ loss"): {0: 100},
        ("solver", "loss"): {0: 2.5, 10: 1.5, 20: math.inf},
        ("solver", "lr"): {0: 1e-5},
    }
    assert main(["plot", "train.log", "-output", "runs.svg"]) == 0
    assert "<!-- test 1 $x_{ loss -->" in Path("runs.svg").read_text()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("plot net.prototxt", "no line like"),
        ("plot train.log -output train.log", "one of the inputs"),
        ("plot train.log -output chart.docx", "cannot be saved"),
        ("draw -model net.prototxt -output net.docx", "cannot be drawn"),
    ],
)
def test_mistakes_are_named(line, words, capsys):
    write_text("net.prototxt", NET)
    write_text("train.log", LOG)
    assert main(line.split()) == 1
    assert words in capsys.readouterr().err
