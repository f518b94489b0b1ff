"""One engine, ready to run one piece of work. rounds.py starts this file as a process for each engine.

The folder holds what prepare.py made. Each engine's result is compared with PyTorch's before it is timed.
Real Caffe runs this file too, so it stays within Python 3.6.
"""

import ctypes
import json
import os
import statistics
import subprocess
import sys
import time

import numpy as np

# At a usual rate, a deep random net is chaotic: in three steps, even PyTorch's two layouts drift apart.
LEARNING_RATE, MOMENTUM, WEIGHT_DECAY = 1e-5, 0.9, 0.0005
CEILING_OPERATIONS, AMX_OPERATIONS = 2**33, 2**39


def rate(work):
    return 100 * LEARNING_RATE if work["steady"] else LEARNING_RATE


def caffe_net(work, x, labels, **options):
    import caffe

    if work["device"] != "cpu":
        options["device"] = work["device"]
    solver = caffe.get_solver("solver.prototxt", **options) if work["training"] else None
    net = solver.net if solver else caffe.Net("net.prototxt", caffe.TEST, **options)
    for key, values in np.load("weights.npz").items():
        layer, index = key.split("/")
        net.params[layer][int(index)].data[...] = values

    def forward():
        return next(iter(net.forward(data=x).values()))

    def step():
        net.blobs["data"].data[...], net.blobs["label"].data[...] = x, labels
        solver.step(1)
        return net.blobs[net.outputs[0]].data.copy()

    run = step if solver else forward
    run.tune = getattr(solver or net, "tune", None)  # real Caffe has none
    return run


def imported(work, x, labels, path="net.onnx", precision="fp32"):
    import demitasse

    model = demitasse.load(path, precision=precision)

    def run():
        return model(x)[model.outputs[0]]

    run.tune = model.tune
    return run


def pytorch(work, x, labels, *, channels_last=False, compiled=False, bfloat=False):
    import torch
    from nets import NETS
    from torch_nets import Module

    layout = torch.channels_last if channels_last else torch.contiguous_format
    module = Module(NETS[work["net"]](), softmax=not work["training"]).to(memory_format=layout)
    x = torch.from_numpy(x).to(memory_format=layout)
    if not work["training"]:
        torch.set_grad_enabled(False)
        dtype = torch.bfloat16 if bfloat else torch.float32
        traced = torch.jit.trace(module.eval().to(dtype), x[:1].to(dtype) if bfloat else x)
        frozen = torch.jit.freeze(traced) if bfloat else torch.jit.optimize_for_inference(traced)
        return lambda: frozen(x.to(dtype)).float().numpy()
    if work["steady"]:
        module.steady()
    labels = torch.from_numpy(labels).long()
    optimizer = torch.optim.SGD(module.parameters(), rate(work), MOMENTUM, 0, WEIGHT_DECAY, fused=True)
    forward = torch.compile(module.train()) if compiled else module.train()

    def step():
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat):
            loss = torch.nn.functional.cross_entropy(forward(x).flatten(1), labels)
        loss.backward()
        optimizer.step()
        return loss.detach().numpy()

    return step


def onnxruntime(work, x, labels, path="net.onnx"):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = work["threads"]
    session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, {"data": x})[0]


def openvino(work, x, labels, path="net.onnx"):
    import openvino

    # Left alone, it would compute in bfloat16 where the processor can.
    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    request = compiled.create_infer_request()
    return lambda: request.infer([x])[0]


def ncnn(work, x, labels):
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = work["threads"]
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = net.opt.use_vulkan_compute = False
    net.load_param("net.ncnn.param")
    net.load_model("net.ncnn.bin")

    def one(image):
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(image))
            return np.array(extractor.extract("out0")[1])

    return lambda: [one(image) for image in x]  # it has no batches


def ceiling(work, x, labels, name="peak.c", flags=(), operations=CEILING_OPERATIONS):
    """Not a net: bare multiply-adds, whose rate the nets' rates are compared with."""
    source = os.path.join(os.path.dirname(__file__), name)
    library = os.path.abspath(f"peak{os.getpid()}.so")
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC", *flags]
    subprocess.run(["cc", *flags, source, "-o", library], check=True)
    spend = ctypes.CDLL(library).spend
    return lambda: spend(ctypes.c_long(operations), ctypes.c_float(0.5))


ENGINES = {
    "demitasse": caffe_net,
    "demitasse, imported": imported,
    "Caffe": caffe_net,
    "PyTorch": pytorch,
    "PyTorch, channels last": lambda *given: pytorch(*given, channels_last=True),
    "PyTorch, compiled": lambda *given: pytorch(*given, channels_last=True, compiled=True),
    "ONNX Runtime": onnxruntime,
    "OpenVINO": openvino,
    "demitasse, int8": lambda *given: imported(*given, path="int8"),
    "ONNX Runtime, int8": lambda *given: onnxruntime(*given, path="int8.onnx"),
    "OpenVINO, int8": lambda *given: openvino(*given, path="int8.xml"),
    "demitasse, imported, bf16": lambda *given: imported(*given, precision="bf16"),
    "demitasse, lean": lambda *given: caffe_net(*given, keep=[]),
    "demitasse, lean, bf16": lambda *given: caffe_net(*given, keep=[], precision="bf16"),
    "PyTorch, bf16": lambda *given: pytorch(*given, channels_last=True, bfloat=True),
    "ncnn": ncnn,
    "ceiling": ceiling,
    "ceiling, bf16": lambda *given: ceiling(*given, "amx_peak.c", ["-DBYTES=2"], AMX_OPERATIONS),
    "ceiling, int8": lambda *given: ceiling(*given, "amx_peak.c", ["-DBYTES=1"], AMX_OPERATIONS),
}


def difference(actual, expected):
    return float(np.abs(np.ravel(actual) - expected.ravel()).max() / np.abs(expected).max())


def error(results, expected, training):
    """NaN if any result holds one, which Python's own max could drop."""
    if not training:
        # The last result comes after the runs in which an engine tunes itself.
        return np.max([difference(results[0], expected), difference(results[-1], expected)])
    # How far the loss falls depends on all the gradients.
    losses = np.ravel(results[: len(expected)])
    return np.max([difference(losses, expected), difference(losses[0] - losses, expected[0] - expected)])


def main(engine):
    answers = os.fdopen(os.dup(1), "w", 1)
    os.dup2(2, 1)  # what the engines print must not get in among the answers
    with open("work.json") as file:
        work = json.load(file)
    data = np.load("data.npz")
    run = ENGINES[engine](work, data["x"], data["labels"])
    results = [np.array(run())]
    if getattr(run, "tune", None):
        run.tune()
    results += [np.array(run()) for _ in range(11)]
    print(0 if "ceiling" in engine else error(results, data["expected"], work["training"]), file=answers)
    for line in sys.stdin:
        times, end = [], time.perf_counter() + float(line)
        while time.perf_counter() < end:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        time.sleep(0.05)  # its threads stop spinning before the next engine starts
        print(statistics.median(times), file=answers)


if __name__ == "__main__":
    main(sys.argv[1])
