import itertools
import time

import pytest

from benchmarks import registry
from benchmarks.rounds import Arena, Method
from benchmarks.worker import time_limit
from tests.cpu.processes import python


def constant(value):
    return lambda: value


def test_a_contender_that_disagrees_is_reported_and_not_timed():
    values = {"peer": 1, "close": 1.0001, "wrong": 1.1, "broken": float("nan")}
    entries = [
        registry.Entry(
            name, "one", "tests.cpu.test_benchmarks", "constant", {"value": value}, False
        )
        for name, value in values.items()
    ]
    arena = Arena(Method(threads=1, rounds=1, seconds=0))
    results = arena.race(registry.Workload("one", "a number", peer="peer"), entries)
    arena.close()
    assert [result.entry.contender for result in results] == ["peer", "close"]
    assert len(arena.failures) == 2 and "differ" in arena.failures[0]


def stalling(after):
    calls = itertools.count()

    def step():
        if next(calls) >= after:
            with time_limit(0.01):
                time.sleep(5)
        return 1

    return step


@pytest.mark.slow
def test_a_contender_that_runs_out_of_time_is_noted_and_the_others_go_on():
    entries = [
        registry.Entry(name, "one", "tests.cpu.test_benchmarks", "stalling", {"after": n}, False)
        for name, n in {"peer": 0, "later": 4, "ours": 10**9}.items()
    ]
    arena = Arena(Method(threads=1, rounds=2, seconds=0))
    results = arena.race(registry.Workload("one", "a number", peer="peer"), entries)
    arena.close()
    assert [result.entry.contender for result in results] == ["ours"]
    assert not arena.failures
    assert [note.split(" did not finish")[0] for note in arena.unfinished] == [
        "one: peer",
        "one: later",
    ]


@pytest.mark.slow
def test_the_command_prints_ratios():
    names = ("mlp", "masked-select", "sweep/conv-odd", "physics", "recurrent")
    table = python("-m", "benchmarks", "--quick", "--rounds=1", *names, timeout=600).stdout
    assert table.count("x PyTorch") >= 2 and "x NumPy" in table
