"""Which calls may run side by side."""

import random

import pytest

from demitasse.devices import overlap
from demitasse.devices.overlap import Access, dependencies, nodes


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
    assert nodes(calls) == [(0, [], True), (1, [0], True), (2, [0], False), (3, [1, 2], True)]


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


def test_the_longest_chain_starts_the_graph():
    calls = [[writes("a")], [writes("x")], [reads("x"), writes("y")], [reads("a"), reads("x"), reads("y")]]
    assert nodes(calls) == [(1, [], True), (0, [1], False), (2, [1], True), (3, [2, 0], True)]


@pytest.mark.parametrize("remembered", [3, 1024])
def test_a_graph_keeps_every_conflict_in_order_and_nothing_else(remembered, monkeypatch):
    monkeypatch.setattr(overlap, "_REMEMBERED", remembered)
    draw = random.Random(remembered)
    calls = [[draw.choice([reads, reads, writes])(m) for m in draw.sample(range(25), 3)] for _ in range(300)]

    def conflict(first, second):
        return any(
            a.memory == b.memory and (a.writes or b.writes) for a in calls[first] for b in calls[second]
        )

    graph, before = nodes(calls), {}
    for number, parents, _ in graph:
        indirect = set().union(*(before[other] for other in parents))
        before[number] = indirect.union(parents)
        assert all(other in before[number] for other in range(number) if conflict(number, other))
        assert all(conflict(number, other) or other == graph[0].call for other in parents)
        assert remembered < len(calls) or indirect.isdisjoint(parents)
    assert len(before) == len(calls)
