"""Habits of Linux that Windows punishes. They hold on every system, and .ci/windows runs them under wine."""

import math
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import caffe
from demitasse.data import database
from demitasse.devices import selection
from demitasse.devices.kernel import Call, Kernel, Parameter
from demitasse.formats import files
from demitasse.log import log

_EVERY_BYTE = b"\r\n\x1a" + bytes(range(256))  # text mode changes the first two, and stops at the third


def run(body, tasks):
    cpu, results = selection.named("cpu"), np.zeros(tasks, np.int32)
    kernel = Kernel("con", f"ENTRY {{ {body} }}", (Parameter("results", "int", True),), ())  # a reserved name
    cpu.record([Call(kernel, (cpu.borrow(results),), (), tasks)])()
    return results.tolist()


def test_a_frame_of_many_pages_grows_the_stack_and_keeps_vectors_aligned():
    body = """
        volatile int cells[60000] __attribute__((aligned(64)));
        int64_t address = (int64_t)cells;
        __asm__("" : "+r"(address));
        cells[task] = task;
        results[task] = cells[task] + address % 64;"""
    assert run(body, 64) == list(range(64))


def test_a_kernel_can_call_each_function_of_the_dialect():
    names = ["expf", "logf", "log1pf", "tanhf", "erff", "sinf", "cosf", "sqrtf", "fabsf", "floorf", "ceilf"]
    terms = " + ".join(
        [*(f"{name}(x)" for name in names), "powf(x, x) + powf(2, x) + powf(2, task) + powf(10, x)"]
    )
    x = 1.5
    expected = np.exp(x) + np.log(x) + np.log1p(x) + np.tanh(x) + x**0.5 + x + 1 + 2 + x**x + 2**x + 1 + 10**x
    expected += math.erf(x) + math.sin(x) + math.cos(x)
    assert run(f"float x = task + {x}f; results[task] = 100 * ({terms});", 1) == [int(100 * expected)]


def test_a_file_can_be_replaced_while_what_was_read_from_it_lives():
    Path("file").write_bytes(_EVERY_BYTE)
    content = files.read_bytes("file")
    with files.atomic_write("file") as file:
        file.write(content[1:])
    assert (content, Path("file").read_bytes()) == (_EVERY_BYTE, _EVERY_BYTE[1:])


@pytest.mark.parametrize(("save", "load"), [("save", "copy_from"), ("save_hdf5", "load_hdf5")])
def test_weights_can_be_saved_over_the_file_that_they_came_from(save, load):
    Path("net.prototxt").write_bytes(
        b'layer { name: "in" type: "Input" top: "x" input_param { shape { dim: [1, 2] } } }\r\n'
        b'layer { name: "fc" type: "InnerProduct" bottom: "x" top: "y"\r\n'
        b"inner_product_param { num_output: 1 } }\r\n"
    )
    net = caffe.Net("net.prototxt", caffe.TEST)
    for _ in range(3):
        net.params["fc"][0].data[...] += 1
        getattr(net, save)("poids 重.h5")
        getattr(net, load)("poids 重.h5")
    assert net.params["fc"][0].data.tolist() == [[3, 3]]


@pytest.mark.parametrize("backend", database.BACKENDS)
def test_a_database_replaces_an_empty_folder_and_is_no_larger_than_its_records(backend):
    os.mkdir("données 数")
    with database.create("données 数", backend) as new:
        new.put("key", _EVERY_BYTE)
    assert list(database.Database("données 数", backend)) == [(b"key", _EVERY_BYTE)]
    assert sum(path.stat().st_size for path in Path("données 数").iterdir()) < 1 << 18


def test_a_program_without_a_console_can_log(monkeypatch, warned):
    monkeypatch.setattr(sys, "stderr", None)
    log.warning("unseen")
    assert warned == ["unseen"]
