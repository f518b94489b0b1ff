"""Copies on several threads, and through a card's pinned ring."""

import os
import threading
import warnings
import weakref

import numpy as np
import pytest
from devices.drivers import count, mock_device

from demitasse.devices import copying, selection
from demitasse.devices.cuda_like import staging

FLOAT32 = np.dtype(np.float32)
FORMS = {
    "plain": lambda x: x.astype(np.float32),
    "float64": lambda x: x / 3,
    "bytes": lambda x: x.astype(np.uint8),
    "other byte order": lambda x: x.astype(">f4"),
    "channels last": lambda x: x.astype(np.uint8).transpose(0, 3, 1, 2),
    "reversed": lambda x: x.astype(np.float32)[:, ::-1, :, ::-2],
    "broadcast": lambda x: np.broadcast_to(x[:, :1, :1], x.shape),
    "one long row": lambda x: x.reshape(1, -1)[:, ::2],
}


def numbers(seed=0):
    return np.random.default_rng(seed).integers(256, size=(7, 31, 53, 3))


@pytest.fixture(autouse=True)
def _small_pieces_on_four_threads(monkeypatch):
    """The arrays above then make many pieces, and go round the ring more than once."""
    monkeypatch.setattr(copying, "LEAST_SHARED", 4096)
    monkeypatch.setattr(copying, "PIECE", 1000)
    monkeypatch.setattr(copying._helpers, "_cores", 4)
    monkeypatch.setattr(staging, "_CHUNK", 4096)
    monkeypatch.setattr(staging, "_LEAST_OVERLAPPED", 2048)
    monkeypatch.setattr(staging, "_MOST_FOR_THE_DRIVER", 0)


@pytest.fixture(params=["cuda", "hip"])
def card(request):
    return mock_device(request.param)


def fetched(card, buffer, size):
    card.download(buffer, values := np.empty(size, np.float32))
    return values


@pytest.mark.parametrize("most", [1, 2, 5, 12, 13, 59, 60, 1000])
def test_blocks_are_runs_that_cover_an_array(most):
    array = np.arange(60).reshape(5, 1, 3, 4)
    blocks = [array[index].ravel() for index in copying.blocks(array.shape, most)]
    assert max(map(len, blocks)) <= most and len(blocks) <= 2 * -(-60 // most)
    assert np.concatenate(blocks).tolist() == list(range(60))


@pytest.mark.parametrize("form", FORMS)
def test_a_copy_converts_as_numpy_does(form):
    source = FORMS[form](numbers())
    np.testing.assert_array_equal(copying.contiguous(source, FLOAT32), source.astype(np.float32), strict=True)


def test_other_threads_take_part_and_are_waited_for(monkeypatch):
    copyto, meeting, threads = np.copyto, threading.Barrier(4, timeout=20), set()

    def meet(*arrays, **named):
        if threading.get_ident() not in threads:
            threads.add(threading.get_ident())
            meeting.wait()
        copyto(*arrays, **named)

    monkeypatch.setattr(np, "copyto", meet)
    assert (copying.contiguous(numbers(), FLOAT32) == numbers()).all()
    assert len(threads) >= 4


def test_a_source_may_overlap_its_target():
    array = np.arange(10_000.0)
    copying.copy(array, array[::-1])
    assert array.tolist() == list(range(10_000))[::-1]


def test_errors_and_their_settings_cross_threads():
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        copying.contiguous(np.append(np.zeros(100_000), 1e300), FLOAT32)
    with np.errstate(over="ignore"), warnings.catch_warnings(action="error"):
        assert np.isinf(copying.contiguous(np.full(100_000, 1e300), FLOAT32)).all()


def test_no_thread_keeps_the_arrays():
    source = numbers()
    references = weakref.ref(source), weakref.ref(copying.contiguous(source, FLOAT32))
    del source
    assert [reference() for reference in references] == [None, None]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_child_of_a_fork_has_threads_of_its_own():
    copying.contiguous(numbers(), FLOAT32)
    if not (child := os.fork()):
        try:
            is_right = (copying.contiguous(numbers(), FLOAT32) == numbers()).all()
            os._exit(0 if is_right and threading.active_count() == 4 else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("form", FORMS)
def test_uploads_that_run_ahead_of_the_card_keep_their_values(card, form):
    """The mock does its work as late as it may. Small uploads share the ring with the large ones."""
    sources = [FORMS[form](numbers(seed)[:, :rows]) for seed in range(3) for rows in (31, 2)]
    sources.insert(3, sources[0].flatten()[:100])
    expected = [source.astype(np.float32).ravel() for source in sources]
    buffers = [card.allocate(values.nbytes) for values in expected]
    for buffer, source in zip(buffers, sources):
        card.upload_as(buffer, source, FLOAT32)
        if source.flags.writeable:
            source[...] = 0
    for buffer, values in zip(buffers, expected):
        np.testing.assert_array_equal(fetched(card, buffer, values.size), values)


def test_the_ring_stops_growing(card):
    source = numbers().astype(np.float32)
    buffer = card.allocate(source.nbytes)
    for _ in range(2):
        card.upload(buffer, source)
    allocations = count("allocations")
    for _ in range(5):
        card.upload(buffer, source)
        card.upload(buffer, source)
        fetched(card, buffer, source.size)
    assert count("allocations") == allocations
    assert len(card._staging()._chunks) == staging._CHUNKS


@pytest.mark.parametrize("form", FORMS)
def test_an_array_that_the_driver_stages_may_be_reused_at_once(form, card, monkeypatch):
    monkeypatch.setattr(staging, "_MOST_FOR_THE_DRIVER", 1 << 20)
    source = numbers()
    array = FORMS[form](source)
    expected, buffer = array.astype(np.float32).ravel(), card.allocate(4 * array.size)
    card.synchronize()
    card.upload_as(buffer, array, FLOAT32)
    (array if array.flags.writeable else source)[...] = 0
    np.testing.assert_array_equal(fetched(card, buffer, array.size), expected)


@pytest.mark.parametrize("form", FORMS)
def test_the_pool_copies_all_and_no_more(form):
    array = FORMS[form](numbers())
    room = np.full(array.size + 2, -1, np.float32)
    selection.named("cpu").copy_on_host(room[1:-1].reshape(array.shape), array)
    np.testing.assert_array_equal(room, [-1, *array.astype(np.float32).ravel(), -1])


def test_the_pool_leaves_arrays_that_overlap_to_numpy():
    room = np.arange(1 << 18, dtype=np.float32)
    selection.named("cpu").copy_on_host(room[1:], room[:-1])
    np.testing.assert_array_equal(room[1:], np.arange(room.size - 1))
