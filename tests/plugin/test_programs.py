import re
import runpy
from pathlib import Path

import pytest

import typedgrad as tg
from tests.plugin import running
from tests.plugin.programs import MODELS, PROGRAMS

pytestmark = running.shares_the_cache


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_errors_are_just_the_expected_ones(name, report):
    running.assert_errors(report.errors[name], running.expected_errors(PROGRAMS[name]))


@pytest.mark.parametrize("name", [name for name in PROGRAMS if "  # is: " in PROGRAMS[name]])
def test_sizes_survive(name, report):
    found = {line: running.described(text) for line, text in report.types[name].items()}
    assert found == running.expected_types(PROGRAMS[name])


def test_the_first_example_has_its_two_errors_word_for_word(report):
    assert [error[1:] for error in report.errors["first_example"]] == [
        ("shape", "Linear takes 6272 features, but the input (B, 5408) has 5408"),
        ("device", "Net takes its input on OpenCL, but it is on CPU; use .to(device)"),
    ]


def test_no_message_shows_a_helper_class(report):
    assert not re.search(r"Known\[|Size\[|Literal\[", report.output)


def test_types_print_with_plain_sizes(report):
    assert list(report.types["printing"].values()) == [
        "Variable[f32, (B, T, 384), CPU]",
        "(B, T, 384)",
        "B * T",
        "list[Variable[bool_, (B * T, 384), CPU]]",
        "tuple[Variable[F, (*Lead, H // 2), Any], Variable[f32, (*batch, #n, ?), Any]]",
        "Variable[f32, (..., 3), CPU]",
        "Variable[f32, (), CPU]",
        "Parameter[f32, (3, 384), CPU]",
        "tuple[int, str]",
    ]


@pytest.mark.parametrize("path", [*(f"models/{name}" for name in MODELS), "cases/habits"])
def test_what_mypy_passes_does_run(path):
    program = runpy.run_path(str(Path(__file__).parent / f"{path}.py"))
    with tg.dry_run():
        program["main"]()
