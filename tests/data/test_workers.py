"""Decoding in worker processes: the same batches and messages, and no process left behind."""

import functools
import gc
import io
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from data import samples
from data.samples import batch, batches, net_of
from PIL import Image

from demitasse import system
from demitasse.cli.main import main
from demitasse.data import database, images, resizing, source, threads, worker_process, workers
from demitasse.errors import DataError, FileError, ModelError
from demitasse.formats import schema

COUNT, SHAPE = 7, (3, 80, 90)


@pytest.fixture
def in_processes(monkeypatch):
    """Gives the list of the processes that are started."""
    started, start = [], worker_process._start
    monkeypatch.setattr(
        worker_process, "_start", lambda *a, **k: started.append(start(*a, **k)) or started[-1]
    )
    monkeypatch.setattr(workers, "BUSY_SECONDS", 0)
    monkeypatch.setattr(workers, "_pools", type(workers._pools)())
    monkeypatch.setattr(system, "core_count", lambda: 2)
    monkeypatch.setenv(source.CACHE_VARIABLE, "0")
    return started


def soon(condition):
    end = time.monotonic() + 30
    while not condition() and time.monotonic() < end:
        time.sleep(0.02)
    return condition()


def encoded(image, label):
    return schema.Datum(data=images.encode(image, "PNG"), label=label, encoded=True).SerializeToString()


def listed_net(more=""):
    return net_of("ImageData", f'image_data_param {{ source: "list.txt" batch_size: 4 }} {more}')


def test_batches_are_right_and_workers_end_with_the_net(in_processes):
    pictures = samples.pictures(COUNT, SHAPE)
    samples.write_records(map(encoded, pictures, range(COUNT)))
    samples.write_list(pictures)
    nets, expected = [samples.data_net(4), listed_net()], np.arange(40) % COUNT
    for net in nets:
        np.testing.assert_equal(batches(net, 10), (pictures[expected], expected))
    assert 1 <= len(in_processes) <= 2  # the nets share them
    in_processes[0].kill()
    np.testing.assert_array_equal(batches(net, 10)[0], pictures[np.arange(40, 80) % COUNT])
    del net, nets
    gc.collect()
    assert soon(lambda: all(process.returncode is not None for process in in_processes))


def test_images_of_other_shapes_are_cropped_as_without_workers(in_processes, monkeypatch):
    # The second has as many bytes as the first, and so lands in the batch's array.
    shapes = [SHAPE, (3, 90, 80), (3, 81, 99), SHAPE, SHAPE]
    samples.write_list([samples.pictures(number + 1, shape)[0] for number, shape in enumerate(shapes)])
    nets = [listed_net("transform_param { crop_size: 50 mirror: true }") for _ in range(2)]
    nets[1].nodes[0].layer.resume(nets[0].nodes[0].layer.progress())
    first = batches(nets[0], 6)
    assert in_processes
    monkeypatch.setattr("demitasse.data.decoding._PARALLEL_VALUES", 1 << 40)
    np.testing.assert_equal(batches(nets[1], 6), first)


def test_a_bad_record_names_its_key_in_its_own_batch(in_processes):
    values = list(map(encoded, samples.pictures(12, SHAPE), range(12)))
    values[9] = schema.Datum(data=b"not an image", encoded=True).SerializeToString()
    samples.write_records(values)
    net = samples.data_net(4)
    assert batches(net, 2)[1].tolist() == list(range(8))
    for _ in range(2):
        with pytest.raises(FileError, match=r"db, key 'k000009': it is damaged"):
            batch(net)
    assert 1 <= len(in_processes) <= 2


def test_converting_keeps_order_warnings_and_the_current_folder(in_processes, warned):
    pictures, pool = samples.pictures(30), workers.shared_pool()
    assert pool.submit(os.getpid, "").result() != os.getpid()
    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    samples.write_list(pictures)
    samples.write_text("7.png", "nothing")
    Image.fromarray(np.ones((6, 7), np.uint16)).save("9.png")
    pictures[9] = 0
    assert main(["convert_imageset", "-encode_type", "png", "./", "list.txt", "db"]) == 0
    stored = [schema.Datum.FromString(value) for _, value in database.Database("db", "lmdb")]
    assert [datum.label for datum in stored] == [*range(7), *range(8, 30)]
    np.testing.assert_array_equal([images.decode(datum.data) for datum in stored], np.delete(pictures, 7, 0))
    assert any("list.txt:8" in text for text in warned) and any("black" in text for text in warned)
    assert main(["compute_image_mean", "db", "mean"]) == 0
    mean = schema.BlobProto.FromString(images.read_file("mean")).data
    np.testing.assert_allclose(mean, np.delete(pictures, 7, 0).mean(0).ravel(), rtol=1e-6)


def test_a_task_that_kills_its_worker_is_named(in_processes):
    with pytest.raises(DataError, match=r"a\.jpg, or an image soon after it, .* ended with 3"):
        workers.shared_pool().submit(functools.partial(os._exit, 3), "a.jpg").result()


def test_idle_workers_end(in_processes, monkeypatch):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.05)
    pool = workers.shared_pool()
    pool.submit(os.getpid, "").result()
    assert soon(lambda: in_processes[0].returncode is not None)
    assert pool.submit(os.getpid, "").result() != os.getpid()


def test_threads_do_the_work_if_no_process_starts(in_processes, monkeypatch, warned):
    monkeypatch.setattr(sys, "executable", os.path.abspath("python"))
    pool = workers.shared_pool()
    assert [pool.submit(os.getpid, "").result() for _ in range(2)] == [os.getpid()] * 2
    assert len(warned) == 1


def test_a_stream_works_only_a_little_ahead_when_items_become_slow(monkeypatch):
    monkeypatch.setattr(worker_process, "can_start", lambda: False)
    monkeypatch.setattr(time, "thread_time", lambda: len(slow))
    slow, taken = [], []

    def work(number):
        slow.extend([number] * (number >= 3000))
        return number

    for number in workers.Pool(2).stream(work, range(3600), str):
        taken.append(number)
        assert len(slow) - max(len(taken) - 3000, 0) <= 20
    assert taken == list(range(3600))


_UNGUARDED = """
import os, sys, time
from demitasse import system
from demitasse.data import workers
workers.BUSY_SECONDS, system.core_count = 0, lambda: 2
pool = workers.shared_pool()
worker = pool.submit(os.getpid, "").result()
assert worker != os.getpid()
if hasattr(os, "fork"):
    if not (child := os.fork()):
        sys.exit(pool.submit(os.getpid, "").result() in (worker, os.getpid()))
    assert os.waitpid(child, 0)[1] == 0 and pool.submit(os.getpid, "").result() == worker
print("ready", flush=True)
time.sleep(600)
"""


def test_a_script_needs_no_guard_may_fork_and_leaves_no_worker_when_killed():
    samples.write_text("script.py", _UNGUARDED)
    script = subprocess.Popen([sys.executable, "script.py"], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    line = script.stdout.readline()
    script.kill()
    # Workers inherit standard error, so it ends only when they have.
    assert (line.strip(), *script.communicate(timeout=60)) == (b"ready", b"", b"")


@pytest.mark.parametrize("text", ["0", "many", "-1", "1000"])
def test_a_wrong_number_of_workers(text, monkeypatch):
    monkeypatch.setenv(workers.WORKERS_VARIABLE, text)
    with pytest.raises(ModelError, match=workers.WORKERS_VARIABLE):
        workers.shared_pool()


def test_resizing_is_opencvs_for_any_view_and_orientation():
    cv2, random = pytest.importorskip("cv2"), np.random.default_rng(0)
    for orientation in [*range(1, 9)] * 3:
        height, width, *size = random.integers(1, 200, 4).tolist()
        exif, file = Image.Exif(), io.BytesIO()
        exif[0x112] = orientation
        Image.fromarray(random.integers(256, size=(height, width, 3), dtype=np.uint8)).save(
            file, "JPEG", exif=exif
        )
        whole = cv2.imdecode(np.frombuffer(file.getvalue(), np.uint8), cv2.IMREAD_COLOR)
        expected = cv2.resize(whole, size[::-1]).transpose(2, 0, 1)
        np.testing.assert_array_equal(images.decode(file.getvalue(), True, size), expected)
        np.testing.assert_array_equal(resizing.resize(whole.transpose(2, 0, 1)[::-1], *size), expected[::-1])
