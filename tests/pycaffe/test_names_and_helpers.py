"""What scripts written for pycaffe use besides nets and solvers."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from net.small_nets import perceptron, written

import caffe
import demitasse
from caffe import coord_map, draw, io, net_spec
from caffe import layers as L
from caffe.proto import caffe_pb2


@pytest.mark.parametrize("name", ["_caffe", "pycaffe"])
def test_the_classes_are_the_same_by_every_path(name):
    module = importlib.import_module(f"caffe.{name}")
    shared = set(module.__all__) & set(caffe.__all__)
    assert {"Net", "SGDSolver", "AdamSolver", "NCCL", "Timer"} <= shared
    assert all(getattr(module, each) is getattr(caffe, each) for each in shared)


def test_the_modules_need_no_import_and_describe_a_net():
    path = written(perceptron(), Path("net.prototxt"))
    code = (
        f"import caffe; blobs = caffe.pycaffe.Net({str(path)!r}, caffe.TEST).params['head'];"
        "assert isinstance(blobs, caffe._caffe.BlobVec) and isinstance(blobs[0], caffe._caffe.Blob)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_layers_and_parameters_can_be_made_anew():
    top = net_spec.Layers().Pooling(L.Input(), pool=net_spec.Parameters().Pooling.AVE)
    assert top.to_proto().layer[1].pooling_param.pool == caffe_pb2.PoolingParameter.AVE


def test_errors_are_of_the_classes_that_scripts_catch():
    with pytest.raises(TypeError, match=re.escape("Concat input 1 is not a Top (type is <class 'int'>)")):
        L.Concat(L.Input(), 3)
    with pytest.raises(ValueError, match="holds 2 values"):
        io.blobproto_to_array(caffe_pb2.BlobProto(data=[1, 2]))
    with pytest.raises(ValueError, match="holds 1 values"):
        io.datum_to_array(caffe_pb2.Datum(channels=1, height=2, width=2, data=b"a"))
    data = L.Input()
    for fields, words in (({"stride": 2}, "scale"), ({}, "negative")):
        with pytest.raises(AssertionError, match=words) as caught:
            coord_map.crop(L.Convolution(data, kernel_size=3, **fields), data)
        assert isinstance(caught.value, demitasse.Error)


# The values are those of scikit-image 0.26.
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [2.5, 2.5, 3.5, 5, 7, 7]),
        ({"mode": "edge"}, [2, 2.5, 3.5, 5, 7, 8]),
        ({"mode": "wrap"}, [3.5, 2.5, 3.5, 5, 7, 6.5]),
        ({"mode": "constant", "cval": 4}, [2.5, 2.5, 3.5, 5, 7, 7]),
        ({"mode": "constant"}, [2, 2.5, 3.5, 5, 7, 6]),
        ({"order": 0}, [2, 2, 4, 4, 8, 8]),
    ],
)
def test_resize_beyond_the_edges(options, expected):
    np.testing.assert_allclose(io.resize([[2.0, 4, 8]], (1, 6), **options), [expected])


def test_resize_smooths_and_treats_types_as_scikit_image_does():
    stripes = np.uint8([[255, 0, 0, 0] * 2] * 2)
    np.testing.assert_allclose(io.resize(stripes, (2, 2)), [[0.2344, 0.166]] * 2, atol=1e-4)
    assert not io.resize(stripes, (2, 2), anti_aliasing=False).any()
    assert io.resize(stripes, (4, 8), preserve_range=True).max() == 255
    assert io.resize(stripes, (4, 8), order=0).dtype == np.uint8
    result = io.resize(np.ones((8, 8, 5), np.float32), (4, 3))
    assert (result.shape, result.dtype) == ((4, 3, 5), np.float32)


def test_a_mean_image_of_another_size_is_resized():
    transformer = io.Transformer({"x": (1, 2, 4, 2)})
    transformer.set_transpose("x", (2, 0, 1))
    transformer.set_mean("x", np.float64([[[2, 6], [4, 8]], [[1, 1], [1, 1]]]))
    prepared = transformer.preprocess("x", np.zeros((4, 2, 2)))
    np.testing.assert_allclose(-prepared[0, [0, 3]], [[2, 6], [4, 8]])
    np.testing.assert_allclose(-prepared[1], 1)
    with pytest.raises(ValueError, match="the mean is 3 x 4 x 4"):
        transformer.set_mean("x", np.zeros((3, 4, 4)))


@pytest.mark.parametrize("image_dims", [caffe.TEST, caffe.TRAIN, 6, (6, 8), (2, 2)])
def test_a_classifier_takes_what_scripts_pass_as_image_dims(image_dims):
    spec = caffe.NetSpec()
    spec.x = L.Input(shape={"dim": [1, 3, 4, 4]})
    spec.y = L.Reduction(spec.x, axis=1)
    path = written(spec, Path("net.prototxt"))
    caffe.Net(path, caffe.TEST).save("net.caffemodel")
    net = caffe.Classifier(path, "net.caffemodel", image_dims)
    assert net.forward(x=np.ones((1, 3, 4, 4)))["y"] == 48
    if image_dims == (2, 2):
        with pytest.raises(demitasse.ModelError, match="smaller than the net's input"):
            net.predict([np.ones((5, 5, 3))])
    else:
        assert net.predict([np.full((5, 5, 3), 0.5)], oversample=False) == pytest.approx(24)


def test_drawing_with_learning_rates_and_its_helpers():
    spec = caffe.NetSpec()
    spec.conv = L.Convolution(L.Input(), num_output=7, kernel_size=3, param=[{"lr_mult": 0.01}])
    spec.pool = L.Pooling(spec.conv, pool=caffe.params.Pooling.AVE, kernel_size=2, stride=2)
    net = spec.to_proto()
    draw.draw_net_to_file(net, "net.raw", "LR", None, True)
    assert Path("net.raw").read_text().count("lr mult: 0.01, 1.0") == 1
    assert b"lr mult" not in draw.draw_net(net, "LR", "raw")
    _, convolution, pooling = net.layer
    assert draw.get_layer_label(pooling, "TB") == '"pool (Pooling AVE) kernel size: 2 stride: 2 pad: 0"'
    assert draw.get_layer_label(convolution, "LR").startswith(
        r'"conv\n(Convolution)\nkernel size: 3\nstride: 1'
    )
    assert draw.get_edge_label(convolution) == "7"
    assert draw.get_pooling_types_dict()[1] == "AVE"


def test_the_manuals_steps_make_a_checkouts_scripts_find_us():
    manual = (Path(__file__).parents[2] / "docs/coming-from-caffe.md").read_text()
    Path("python/caffe").mkdir(parents=True)
    Path("python/caffe/__init__.py").write_text("from ._caffe import Net")
    Path("python/script.py").write_text("import caffe; print(caffe.Net.__name__)")
    steps = re.search(r"^mv python/.*?^done", manual, re.MULTILINE | re.DOTALL)[0]
    uses = "python python/script.py; build/examples/mnist/convert_mnist_data.bin --help; build/tools/caffe"
    script = f'PATH="$0:$PATH"\n{steps}\n{uses}'
    printed = subprocess.check_output(["bash", "-ec", script, Path(sys.executable).parent], text=True)
    assert printed.startswith("Net\nusage:") and "convert_mnist_data" in printed.splitlines()[1]
