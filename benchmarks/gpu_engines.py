"""One piece of work on a GPU: in demitasse, and in PyTorch with cuDNN, replayed as a CUDA graph.

Both have `run(count)`, which waits for the card, and `result()`: the output, or for training the loss and
the gradient of every weight, as they are computed by the kernels that are timed.
"""

import copy
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from engines import LEARNING_RATE, MOMENTUM, WEIGHT_DECAY
from nets import NETS
from torch import nn
from torch_nets import Module

from demitasse.formats.schema import TEST
from demitasse.net.loading import load_net
from demitasse.plan.tuning import RUNS_BEFORE_TUNING, Options
from demitasse.solvers.solver import Solver

_TYPES = {"fp64": torch.float64, "bf16": torch.bfloat16, "fp16": torch.float16}


class Work(NamedTuple):
    net: str
    batch: int = 1
    precision: str = "fp32"
    training: bool = False
    device: str = "cuda:0"

    def __str__(self) -> str:
        words = [
            self.net,
            "training" * self.training,
            f"batch {self.batch}" * (self.batch > 1),
            self.precision,
        ]
        return ", ".join(filter(None, [*words, "OpenCL" * self.device.startswith("opencl")]))


class Problem:
    """Random weights and input."""

    def __init__(self, work: Work) -> None:
        self.net, random = NETS[work.net](), np.random.default_rng(0)
        if not work.training:  # scores show errors that a softmax over them would hide
            self.net.layers = [layer for layer in self.net.layers if layer.type != "Softmax"]
        self.module = Module(self.net, softmax=False)
        if work.training:
            # With branches at full strength, rounding alone turns a deep random net's gradients around.
            for branch in [layer.bottoms[1] for layer in self.net.layers if layer.type == "Eltwise"]:
                norm = next(
                    f for layer, f in self.module.steps if (layer.type, layer.top) == ("BatchNorm", branch)
                )
                norm.weight.data *= 0.05
        self.x = random.standard_normal((work.batch, *self.net.image), np.float32)
        self.labels = random.integers(10, size=work.batch)


class Ours:
    def __init__(self, work: Work, problem: Problem, folder: Path) -> None:
        self._problem, self._solver = problem, None
        (folder / "net.prototxt").write_text(problem.net.prototxt(work.batch, training=work.training))
        if work.training:
            (folder / "solver.prototxt").write_text(
                f'net: "{folder / "net.prototxt"}" lr_policy: "fixed" base_lr: {LEARNING_RATE}\n'
                f"momentum: {MOMENTUM} weight_decay: {WEIGHT_DECAY} max_iter: 1000000\n"
            )
            self._solver = Solver(folder / "solver.prototxt", work.device, precision=work.precision)
            self.net = self._solver.net
            self.net.blobs["label"].values.write(problem.labels)
        else:
            options = Options(precision=work.precision)
            self.net = load_net(folder / "net.prototxt", TEST, device=work.device, options=options, keep=[])
        self.net.blobs["data"].values.write(problem.x)
        self._load_weights()
        self.run(RUNS_BEFORE_TUNING + 2)

    def _load_weights(self) -> None:
        for key, values in self._problem.module.caffe_weights().items():
            layer, index = key.split("/")
            self.net.nodes[self.net.index(layer)].layer.blobs[int(index)].values.write(values)

    @property
    def plan(self):
        (plan,) = (self._solver._program.whole if self._solver else self.net.program("forward")).plans
        return plan

    def run(self, count: int) -> None:
        if self._solver:
            self._solver.step(count)
        else:
            for _ in range(count):
                self.net.forward()
        self.net.device.synchronize()

    def result(self) -> list[np.ndarray]:
        if not self._solver:
            return [self.net.blobs[self.net.outputs[0]].values.read().copy()]
        # After a step, the diffs hold the change that it made.
        learned = [parameter.blob for parameter in self.net.parameters if parameter.spec.lr_mult]
        self._load_weights()
        before, weights = (
            np.concatenate([getattr(b, kind).read() for b in learned]) for kind in ("gradients", "values")
        )
        self.run(1)
        change = np.concatenate([blob.gradients.read() for blob in learned]) - MOMENTUM * before.astype(float)
        return [np.array([self.net.loss()]), change / LEARNING_RATE - WEIGHT_DECAY * weights]


def _fold_batch_norm(module: Module) -> None:
    for number, (layer, function) in enumerate(module.steps):
        if isinstance(function, nn.BatchNorm2d):
            before, convolution = module.steps[number - 1]
            module.parts[before.name] = nn.utils.fuse_conv_bn_eval(convolution, function)
            module.steps[number - 1], module.steps[number] = (
                (before, module.parts[before.name]),
                (layer, nn.Identity()),
            )


class Baseline:
    """In 16 bits its weights have 16 bits too, which spares it the float32 master copies that we keep."""

    def __init__(self, work: Work, problem: Problem, *, channels_last: bool = False) -> None:
        torch.backends.cudnn.benchmark = work.precision != "fp64"
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = work.precision != "fp32"
        layout = torch.channels_last if channels_last else torch.contiguous_format
        place = {
            "device": "cuda",
            "dtype": _TYPES.get(work.precision, torch.float32),
            "memory_format": layout,
        }
        module = copy.deepcopy(problem.module).train(work.training)
        if not work.training:
            _fold_batch_norm(module)
        self._module, self._x = module.to(**place), torch.from_numpy(problem.x).to(**place)
        self._labels = torch.from_numpy(problem.labels).cuda() if work.training else None
        self._result = [values.detach().double().cpu().numpy().ravel() for values in self._compute()]
        self._graph = None

    def _compute(self) -> list[torch.Tensor]:
        if self._labels is None:
            with torch.no_grad():
                return [self._module(self._x)]
        loss = nn.functional.cross_entropy(self._module(self._x).flatten(1), self._labels)
        gradients = torch.autograd.grad(loss, list(self._module.parameters()))
        return [loss, torch.cat([gradient.flatten() for gradient in gradients])]

    def capture(self) -> None:
        optimizer = torch.optim.SGD(
            self._module.parameters(), LEARNING_RATE, MOMENTUM, 0, WEIGHT_DECAY, fused=True
        )

        def step() -> None:
            with torch.set_grad_enabled(self._labels is not None):
                scores = self._module(self._x)
            if self._labels is not None:
                optimizer.zero_grad()
                nn.functional.cross_entropy(scores.flatten(1), self._labels).backward()
                optimizer.step()

        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                step()
        self._graph, self._optimizer = torch.cuda.CUDAGraph(), optimizer  # the graph uses its memory
        with torch.cuda.graph(self._graph):
            step()

    def run(self, count: int) -> None:
        for _ in range(count):
            self._graph.replay()
        torch.cuda.synchronize()

    def result(self) -> list[np.ndarray]:
        return self._result
