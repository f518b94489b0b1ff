"""Whatever users and plans do in whichever order, everyone sees the latest values."""

import gc
import random

import numpy as np
import pytest
from net.shared_use import is_interrupted, meanwhile, needs_timers

from demitasse import ops
from demitasse.blob import Blob
from demitasse.devices.cpu.device import CpuDevice
from demitasse.net.program import Program, Traced
from demitasse.ops import Window
from demitasse.ownership import Ownership
from demitasse.runtime.tuning import Options
from demitasse.runtime.variable import Variable

SHAPE = (1, 3, 2, 2)
ONE = Window((1, 1), (1, 1), (0, 0), (1, 1))


class DistantCpu(CpuDevice):
    """Like a GPU, it sees only what is uploaded."""

    shares_host_memory = False


@pytest.fixture(scope="module")
def distant():
    return DistantCpu()


def program(target, function, *sources):
    def trace(tape):
        tape.set_values(target, function(*map(tape.values, sources)))

    return Program([Traced(trace)], Options())


def channels_last(x):
    return ops.sum_pool(x, ONE, SHAPE[2:])


@pytest.mark.parametrize("seed", range(20))
def test_random_sequences(seed, device, distant, monkeypatch):
    if seed % 2:  # then writes go straight to the device, as those of large arrays do
        monkeypatch.setattr("demitasse.runtime.variable._FEWEST_SENT", 1)
    choose = random.Random(seed)
    a, b, c, weights = blobs = [Blob(SHAPE), Blob(SHAPE), Blob(SHAPE), Blob(SHAPE, constant=True)]
    rules = [  # the target, the sources, and the same formula for the device and for NumPy
        (b, (a, weights), lambda x, w: channels_last(x) + channels_last(w), lambda x, w: x + w),
        (c, (b,), lambda x: x + 1, lambda x: x + 1),
        (b, (c,), lambda x: x + 1, lambda x: x + 1),
        (a, (a,), lambda x: x + 1, lambda x: x + 1),
        (weights, (weights,), lambda x: x + 1, lambda x: x + 1),
    ]
    programs = [program(target, traced, *sources) for target, sources, traced, _ in rules]
    truth, views = {blob: np.zeros(SHAPE, np.float32) for blob in blobs}, {}
    devices = choose.choice([[device], [distant], [device, distant]])
    for _ in range(400):
        blob, fresh = choose.choice(blobs), np.reshape(choose.choices(range(4), k=12), SHAPE)
        match choose.choice(
            ["run"] * 8 + ["read", "copy", "write", "write", "view", "edit", "edit", "drop", "drop"]
        ):
            case "run":
                number = choose.randrange(len(rules))
                target, sources, _, formula = rules[number]
                programs[number].run(choose.choice(devices))
                truth[target] = formula(*(truth[source] for source in sources))
            case "read":
                np.testing.assert_array_equal(blob.values.read().reshape(SHAPE), truth[blob])
            case "copy":
                np.testing.assert_array_equal(blob.values.copy().reshape(SHAPE), truth[blob])
            case "write":
                blob.values.write(fresh)
                truth[blob] = fresh
            case "view":
                views[blob] = blob.data
            case "edit" if blob in views:
                views[blob][...] = truth[blob] = fresh
            case "drop":
                views.pop(blob, None)
        for viewed in views:
            np.testing.assert_array_equal(views[viewed], truth[viewed])


@needs_timers
@pytest.mark.parametrize("seed", range(6))
def test_random_sequences_with_threads_and_interrupts(seed, device, distant):
    """Each pass adds one to three blobs and to a count, in two plans. Nobody may see that half done."""
    choose, ownership, passes = random.Random(seed), Ownership(), []
    a, b, weights = blobs = [Blob(SHAPE), Blob(SHAPE), Blob(SHAPE, constant=True)]
    for blob in blobs:
        blob.ownership = ownership

    def first(tape):
        tape.set_values(weights, tape.values(weights) + 1)
        tape.set_values(a, channels_last(tape.values(weights)))

    def second(tape):
        tape.set_values(b, tape.values(b) + tape.values(a) - tape.values(weights) + 1)

    whole = Program([Traced(first), lambda: passes.append(1), Traced(second)], Options())
    devices = choose.choice([[device], [distant], [device, distant]])

    def run():
        with ownership.taken(for_pass=True):
            whole.run(choose.choice(devices))

    def check():
        with ownership.taken():
            assert {*np.concatenate([blob.data for blob in blobs], None)} == {len(passes)}

    def rewrite():
        with ownership.taken():
            blob = choose.choice(blobs)
            blob.data[...] = len(passes)

    interrupted = 0
    with meanwhile(run, check, rewrite, lambda: choose.choice(blobs).data.sum()):
        for _ in range(150):
            action = choose.choice([run, run, check, rewrite])
            interrupted += is_interrupted(10 ** choose.uniform(-5.5, -3), action)
            check()
    assert interrupted > 10


def test_a_weight_that_is_written_during_its_update_keeps_what_was_written(distant, monkeypatch):
    weights = Blob(SHAPE, constant=True)
    update, view = program(weights, lambda w: w + 1, weights), weights.data
    update.run(distant)
    download = distant.download
    with monkeypatch.context() as patch:
        patch.setattr(distant, "download", lambda *given: (view[0, 0].fill(7), download(*given)))
        update.run(distant)
    update.run(distant)
    assert view[0, :, 0, 0].tolist() == [8, 3, 3]


def test_a_view_that_dies_during_an_update_rolls_nothing_back(distant, monkeypatch):
    weights = Blob(SHAPE, constant=True)
    update, views, record = program(weights, lambda w: w + 1, weights), [], distant.record

    def recorded(calls):
        replay = record(calls)
        return lambda: (replay(), calls and views.clear())

    monkeypatch.setattr(distant, "record", recorded)
    views.append(weights.data)
    for _ in range(3):
        update.run(distant)
    assert weights.data.max() == 3


def test_a_run_leaves_untouched_variables_alone(device, monkeypatch):
    x, y, z, weights = Blob(SHAPE), Blob(SHAPE), Blob(SHAPE), Blob(SHAPE, constant=True)
    programs = [program(y, lambda a, w: a + w, x, weights), program(z, lambda a: a + 1, y)]
    for item in programs * 3:
        item.run(device)
    visits = []
    for method in ("before_reading", "after_writing"):
        original = getattr(Variable, method)
        monkeypatch.setattr(
            Variable,
            method,
            lambda *args, call=original, **named: visits.append(args[0]) or call(*args, **named),
        )
    x.values.write(1)
    for item in programs * 3:
        item.run(device)
    assert visits == [x.values]
    assert z.values.read().tolist() == [2] * 12


def test_a_view_that_is_only_held_does_not_outdate_weights(device):
    y, weights = Blob(SHAPE), Blob(SHAPE, constant=True)
    plus_one, view = program(y, lambda w: w + 1, weights), weights.data
    plus_one.run(device)
    version = weights.values.version
    plus_one.run(device)
    assert weights.values.version == version
    view[0, 0, 0, 0] = 4
    plus_one.run(device)
    assert y.values.read()[0] == 5


def test_variables_forget_a_plan_that_is_gone(device):
    x, y = Blob(SHAPE), Blob(SHAPE)
    program(y, lambda a: a + 1, x).run(device)
    gc.collect()
    assert not x.values.readers and not y.values.writers
