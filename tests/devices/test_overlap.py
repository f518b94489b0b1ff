"""Which calls may run side by side."""

import random

import pytest

from demitasse.devices.overlap import Access, dependencies, place


def reads(memory):
    return Access(memory, False, None)


def writes(memory, value=None):
    return Access(memory, True, value or object())


def test_branches_and_the_parts_of_a_concatenation_are_independent():
    calls = [
        [writes("x")],
        [reads("x"), writes("y", "joined")],
        [reads("x"), writes("y", "joined")],
        [reads("y")],
    ]
    assert list(dependencies(calls)) == [set(), {0}, {0}, {1, 2}]
    assert [placement.stream for placement in place(calls, 4)] == [0, 0, 1, 1]


def test_memory_that_is_used_again_waits_for_its_readers_and_writers():
    calls = [
        [writes("x")],
        [reads("x")],
        [reads("x")],
        [writes("x")],
        [writes("x")],
        [reads("x"), writes("x")],
    ]
    assert list(dependencies(calls)) == [set(), {0}, {0}, {0, 1, 2}, {3}, {4}]


@pytest.mark.parametrize("streams", [1, 2, 4])
def test_streams_keep_every_conflict_in_order(streams):
    draw = random.Random(streams)
    calls = [[draw.choice([reads, reads, writes])(m) for m in draw.sample(range(25), 3)] for _ in range(300)]
    last, before = {}, []
    for number, (stream, awaited) in enumerate(place(calls, streams)):
        direct = [*awaited, *([last[stream]] if stream in last else [])]
        before.append(set(direct).union(*(before[other] for other in direct)))
        last[stream] = number
        for other in range(number):
            if any(
                a.memory == b.memory and (a.writes or b.writes) for a in calls[number] for b in calls[other]
            ):
                assert other in before[number]
    assert len(last) == streams
