"""Whatever the program does, the analysis ends, runs none of it, and finds the fault after it."""

import pytest

from typedgrad import infer
from typedgrad.infer.engine import execution

START = "import json, itertools, typedgrad as tg\nfrom typedgrad import nn\n"
# `size` must be unknown, or 3.
END = "\nnn.Linear(3, 1)(tg.zeros((2, size)))\nnn.Linear(3, 1)(tg.zeros((2, 4)))\n"
NESTED_LOOPS = "".join(f"for _ in range(9):\n{' ' * depth}" for depth in range(1, 6))
CASES = {
    "a syntax error": ("from other import size", {"other.py": "size = 4\ndef ("}),
    "bytes that are no text": ("from other import size", {"other.py": "size = 4\0\udcff"}),
    "an import cycle": (
        "from a import size",
        {"a.py": "from b import size", "b.py": "import a\nsize = getattr(a, 'size', 3)"},
    ),
    "endless recursion": ("def f(n):\n    return f(n + 1)\nsize = f(0)", {}),
    "a tree of calls": ("def f(n):\n    return n and f(n - 1) + f(n - 1)\nsize = f(90)", {}),
    "while True": ("size = 0\nwhile True:\n    size += 1\n    if input():\n        break", {}),
    "an endless generator": ("def g():\n    while True:\n        yield 3\nsize = next(g())", {}),
    "a long range": ("size = 0\nfor i in range(10**9):\n    size += i", {}),
    "a longer range": ("size = len([i for i in range(10**30)])", {}),
    "nested loops": ("size = 0\n" + NESTED_LOOPS + "size = size % 7 + 1", {}),
    "a huge power": ("size = 2**10**9", {}),
    "a huge shift": ("size = 1 << 10**12", {}),
    "a number that keeps growing": ("size = 3\nfor _ in range(99):\n    size *= size", {}),
    "a text that keeps growing": ("s = 'a'\nfor _ in range(99):\n    s += s\nsize = len(s)", {}),
    "a list that keeps growing": ("s = [1]\nfor _ in range(99):\n    s += s\nsize = len(s)", {}),
    "nesting tuples": (
        "s = 1,\nfor _ in range(99):\n    s = s, s\nsize = len(s) + 1",
        {},
    ),
    "huge repeats": ("size = [0] * 10**10 and 'a' * 10**10 and len(f'{1:9999999999}')", {}),
    "a huge sum": ("size = sum(range(10**12)) + len(list(itertools.permutations(range(30))))", {}),
    "a config of 100 MB": ("size = json.load(open('c.json'))['size']", {"c.json": 100_000_000}),
    "a config that is broken": ("size = json.load(open('c.json'))['size']", {"c.json": "[" * 9999}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_value_is_unknown_and_the_rest_is_checked(name, tmp_path, monkeypatch):
    monkeypatch.setattr(execution, "LAST_STEP", 60_000)  # So none of them uses up the budget.
    code, files = CASES[name]
    for file, text in files.items():
        text = '{"size": 4}'.ljust(text) if isinstance(text, int) else text
        (tmp_path / file).write_text(text, errors="surrogateescape")
    (tmp_path / "main.py").write_text(source := START + code + END)
    findings = infer.analyse([tmp_path / "main.py"])
    assert not findings.failures
    assert [fault.line for fault in findings.faults] == [source.count("\n")]


def test_nothing_of_the_program_is_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    leave_a_mark = "import os, pathlib\nopen('a', 'w')\npathlib.Path('b').touch()\nos.mkdir('c')\n"
    (tmp_path / "other.py").write_text(leave_a_mark + "size = 4")
    (tmp_path / "main.py").write_text(START + leave_a_mark + "from other import size" + END)
    assert len(infer.analyse([tmp_path / "main.py"]).faults) == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["main.py", "other.py"]
