"""The action that writes an annotation."""

import pytest

from typedgrad.lsp.annotating import offers
from typedgrad.lsp.workspace import Workspace

TG = "import typedgrad as tg\n"


def annotated(folder, text, line):
    """The text after each offer."""
    path = folder / "a.py"
    for offer in offers(Workspace().follow({path: text})[path], line, line):
        lines = text.encode().splitlines(keepends=True)
        for row, column, new in reversed(offer.insertions):
            lines[row - 1] = lines[row - 1][:column] + new.encode() + lines[row - 1][column:]
        yield b"".join(lines).decode()


def test_each_offer_passes_the_guards(tmp_path):
    text = f'''"""Words."""
from __future__ import annotations
{TG}@tg.checked
def double(x, /,  # a: b
           scale=(2),  # c: d
):
    return x * scale
double(tg.ones((2, 3))), double(tg.ones((5, 3)))
'''
    results = list(annotated(tmp_path, text, 5))
    assert len(results) == 4
    assert "double(x: Variable[f32, D2[Any, 3], CPU], /," in results[0]
    assert ") -> Variable[f32, D2, CPU]:" in results[3]
    for result in results:
        exec(result, {})


def test_a_name_that_is_taken_is_left_alone(tmp_path):
    text = f"{TG}from typedgrad import f32 as single\nCPU = 1\nx = tg.ones(2)\n"
    assert "x: Variable[single, D1[2], tg.CPU] =" in next(annotated(tmp_path, text, 4))


@pytest.mark.parametrize(
    "text",
    [
        "x = tg.ones(2)\nx = x[None]",
        "x, y = tg.ones((2, 2))",
        "class A: x = tg.ones(2)",
        "def f(): global x; x = tg.ones(2)\nf()",
        "def f(x=None): print(x)\nf(tg.ones(2))",
        "def f(a):\n    if a: return tg.ones(2)\nf(1)",
    ],
)
def test_none_where_it_could_be_wrong(tmp_path, text):
    assert not list(annotated(tmp_path, TG + text, 2))
