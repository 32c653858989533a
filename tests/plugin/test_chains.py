import collections

import pytest

from tests.plugin import chains, running

pytestmark = running.shares_the_cache


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 400), marks=pytest.mark.slow)])
def test_mypy_agrees_with_the_run_time(seeds, tmp_path):
    source = chains.program(seeds)
    report = running.check(tmp_path, {"chains": running.revealing(source)})
    lines = source.splitlines()
    errors, types = running.expected_errors(source), running.expected_types(source)
    assert len(errors) > len(seeds) and len(types) > 4 * len(seeds)

    found = {line: running.described(text) for line, text in report.types["chains"].items()}
    found |= {e.line: f"{e.code}: {e.message.split()[0]}" for e in report.errors["chains"]}
    expected = types | {e.line: f"{e.code}: {e.message}" for e in errors}
    wrong = [line for line in sorted(found | expected) if found.get(line) != expected.get(line)]
    assert [(lines[line - 1], found.get(line)) for line in wrong] == []
    # One message a fault. These steps can hold two faults, of which the run time meets the first.
    double = ("nn.MultiheadAttention(", "x @ x.mT")
    for line, count in collections.Counter(e.line for e in report.errors["chains"]).items():
        assert count <= 1 + lines[line - 1].strip().startswith(double)
