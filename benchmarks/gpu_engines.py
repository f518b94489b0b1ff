"""One piece of work on a GPU: in demitasse, and in PyTorch with cuDNN, compiled or not.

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
from torch._inductor import config as inductor
from torch_nets import Module

from demitasse.formats.schema import TEST
from demitasse.kernels.step import Candidate, Step
from demitasse.net.loading import load_net
from demitasse.runtime.tuning import Options
from demitasse.solvers.solver import Solver

# "compiled" is torch.compile as it comes. The last adds max-autotune and, for inference, frozen weights.
PEERS = ("eager", "compiled", "xla", "autotuned")
_TYPES = {"fp64": torch.float64, "bf16": torch.bfloat16, "fp16": torch.float16}


class Work(NamedTuple):
    net: str
    batch: int = 1
    precision: str = "fp32"
    training: bool = False
    device: str = "cuda:0"
    own: bool = False  # whether to do without NVIDIA's libraries

    @classmethod
    def parse(cls, text: str) -> "Work":
        """From words in any order after the net's name, such as resnet50,64,bf16,training."""
        net, *words = text.split(",")
        if net not in NETS:
            raise ValueError(net)
        work = cls(net)
        for word in words:
            if word in ("fp32", "tf32", "bf16"):
                work = work._replace(precision=word)
            elif word in ("training", "own"):
                work = work._replace(**{word: True})
            elif word == "opencl":
                work = work._replace(device="opencl:0")
            else:
                work = work._replace(batch=int(word))
        return work

    def __str__(self) -> str:
        words = [
            self.net,
            "training" * self.training,
            f"batch {self.batch}" * (self.batch > 1),
            self.precision,
            "OpenCL" * self.device.startswith("opencl"),
            "no vendor library" * self.own,
        ]
        return ", ".join(filter(None, words))

    def for_peers(self) -> "Work":
        return Work(self.net, self.batch, self.precision, self.training)


class Problem:
    """Random weights and input."""

    def __init__(self, work: Work) -> None:
        self.net, random = NETS[work.net](), np.random.default_rng(0)
        if not work.training:  # scores show errors that a softmax over them would hide
            self.net.layers = [layer for layer in self.net.layers if layer.type != "Softmax"]
        self.module = Module(self.net, softmax=False)
        if work.training:
            self.module.steady()
        self.x = random.standard_normal((work.batch, *self.net.image), np.float32)
        self.labels = random.integers(10, size=work.batch)


def _own_kernels(step: Step, candidates: list[Candidate]) -> list[Candidate]:
    return [candidate for candidate in candidates if not candidate.is_vendors]


class Ours:
    def __init__(self, work: Work, problem: Problem, folder: Path, *, at_once: bool = True) -> None:
        """It is tuned `at_once`, or else beside its runs, like a program that does not ask."""
        if work.own and work.training:
            raise SystemExit("to train without NVIDIA's libraries, set DEMITASSE_VENDOR_LIBRARIES=0")
        self._problem, self._solver = problem, None
        (folder / "net.prototxt").write_text(problem.net.prototxt(work.batch, training=work.training))
        if work.training:
            (folder / "solver.prototxt").write_text(
                f'net: "{folder / "net.prototxt"}" lr_policy: "fixed" base_lr: {LEARNING_RATE}\n'
                f"momentum: {MOMENTUM} weight_decay: {WEIGHT_DECAY} max_iter: 1000000\n"
            )
            self._solver = Solver(folder / "solver.prototxt", work.device, precision=work.precision, keep=())
            self.net = self._solver.net
            self.net.blobs["label"].values.write(problem.labels)
        else:
            options = Options(precision=work.precision, choose=_own_kernels if work.own else None)
            self.net = load_net(folder / "net.prototxt", TEST, device=work.device, options=options, keep=[])
        self.net.blobs["data"].values.write(problem.x)
        self._load_weights()
        self.run(2)
        if at_once:
            (self._solver or self.net).tune()
        while not self.plan.is_settled:
            self.run(1)
        self.run(2)

    def _load_weights(self) -> None:
        for key, values in self._problem.module.caffe_weights().items():
            layer, index = key.split("/")
            self.net.nodes[self.net.index(layer)].layer.blobs[int(index)].values.write(values)

    @property
    def plan(self):
        (plan,) = (self._solver._program.programs[0] if self._solver else self.net.program("forward")).plans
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
            module.parts[layer.name] = nn.Identity()
            module.steps[number - 1] = before, module.parts[before.name]
            module.steps[number] = layer, module.parts[layer.name]


def prepared_module(work: Work, problem: Problem) -> Module:
    module = copy.deepcopy(problem.module).train(work.training)
    if not work.training:
        _fold_batch_norm(module)
    return module


def _loss(scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(scores.flatten(1), labels)


class Baseline:
    """In 16 bits its weights have 16 bits too, which spares it the float32 master copies that we keep."""

    def __init__(
        self, work: Work, problem: Problem, peer: str = "eager", *, channels_last: bool = True
    ) -> None:
        torch.backends.cudnn.benchmark = work.precision != "fp64"
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = work.precision != "fp32"
        layout = torch.channels_last if channels_last else torch.contiguous_format
        place = {
            "device": "cuda",
            "dtype": _TYPES.get(work.precision, torch.float32),
            "memory_format": layout,
        }
        module = prepared_module(work, problem)
        self._x, self._parameters = (
            torch.from_numpy(problem.x).to(**place),
            list(module.to(**place).parameters()),
        )
        self._labels = torch.from_numpy(problem.labels).cuda() if work.training else None
        self._optimizer = torch.optim.SGD(
            self._parameters, LEARNING_RATE, MOMENTUM, 0, WEIGHT_DECAY, fused=True
        )
        traced = torch.fx.symbolic_trace(module)  # straight-line code, as a module written by hand is
        self._forward = (
            (lambda x, labels: _loss(traced(x), labels)) if work.training else lambda x, _: traced(x)
        )
        if peer != "eager":
            self._forward = torch.compile(self._forward, fullgraph=True, dynamic=False)
        tunes = peer == "autotuned"
        with inductor.patch(
            max_autotune=tunes, coordinate_descent_tuning=tunes, freezing=tunes and not work.training
        ):
            self._result = [values.detach().double().cpu().numpy().ravel() for values in self._compute()]
        self._graph = None

    def _compute(self) -> list[torch.Tensor]:
        with torch.set_grad_enabled(self._labels is not None):
            result = self._forward(self._x, self._labels)
        if self._labels is None:
            return [result]
        gradients = torch.autograd.grad(result, self._parameters)
        return [result, torch.cat([gradient.flatten() for gradient in gradients])]

    def _step(self) -> None:
        with torch.set_grad_enabled(self._labels is not None):
            result = self._forward(self._x, self._labels)
        if self._labels is not None:
            self._optimizer.zero_grad()
            result.backward()
            self._optimizer.step()

    def capture(self) -> None:
        """From now on replay a graph."""
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            self.run(3)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self._step()

    def run(self, count: int) -> None:
        step = self._graph.replay if self._graph else self._step
        for _ in range(count):
            step()
        torch.cuda.synchronize()

    def result(self) -> list[np.ndarray]:
        return self._result
