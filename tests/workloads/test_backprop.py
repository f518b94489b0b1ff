import hashlib
import re
from pathlib import Path

import numpy as np
import pytest

from demitasse.cli.main import main
from demitasse.workloads.backprop.network import Network

# From Rodinia's C program, built with -O2 -ffp-contract=off.
DUMPS = sorted(Path(__file__).with_name("backprop_dumps").iterdir())


@pytest.mark.parametrize("dump", DUMPS, ids=lambda path: path.stem)
def test_the_weights_are_those_of_the_c_program(dump, device, capsys):
    names = ("inputs", "hidden", "outputs", "iterations", "seed", "gap")
    flags = [f"--{name}={value}" for name, value in zip(names, re.findall(r"\d+", dump.stem), strict=True)]
    assert main(["backprop", *flags, "--device", device.name]) == 0
    np.testing.assert_allclose(np.array(capsys.readouterr().out.split(), float), np.loadtxt(dump), 0, 2e-6)


@pytest.mark.parametrize("size", [[], ["--small"]])
def test_the_checksum_of_the_full_size(size, device, capsys):
    """This shows the draws and the format. No weight in this dump is one that training changes."""
    assert main(["backprop", *size, "--device", device.name]) == 0
    output = capsys.readouterr()
    assert hashlib.md5(f"{output.out}exit 0\n".encode()).hexdigest() == "365b336d3ef6764dd9f769d0a0819453"
    assert "kernel time" in output.err


def test_both_layers_learn_at_the_full_size(device):
    """From weights that are centred and small, since those that are drawn saturate the hidden units."""
    inputs = 555_365
    network = Network(inputs, 16, 1, 7, device)
    start = [(layer.weights.read().reshape(layer.shape) - 0.5) / layer.shape[1] for layer in network.layers]
    start[1] *= 1e-3  # or one step would saturate them again
    for layer, values in zip(network.layers, start):
        layer.weights.write(values)
    sample, weights, changes = network.sample.read().astype(float), [w.astype(float) for w in start], [0, 0]

    def units(matrix, below):
        return np.append(1, 1 / (1 + np.exp(-matrix[1:] @ below)))

    for _ in range(2):
        network.step()
        hidden = units(weights[0], sample)
        result = units(weights[1], hidden)
        errors = result * (1 - result) * (0.1 - result)
        slopes = np.outer(hidden * (1 - hidden) * (errors @ weights[1]), sample), np.outer(errors, hidden)
        changes = [0.3 * slope + 0.3 * change for slope, change in zip(slopes, changes)]
        weights = [matrix + change for matrix, change in zip(weights, changes)]
    for layer, before, expected in zip(network.layers, start, weights):
        error = np.abs(layer.weights.read().reshape(layer.shape) - expected).max()
        assert error < 1e-4 * np.abs(expected - before).max()


@pytest.mark.parametrize(("flags", "words"), [("--gap 0", "at least 1"), ("--inputs 2000000000", "limit")])
def test_impossible_sizes(flags, words, capsys):
    assert main(["backprop", *flags.split()]) == 1
    assert words in capsys.readouterr().err
