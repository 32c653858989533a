import re
import subprocess
import sys

import pytest

from tests.project.manual import ROOT, blocks, programs

PROGRAMS = programs()


def test_the_code_in_the_manual_type_checks(tmp_path):
    for name, code in PROGRAMS.items():
        (tmp_path / f"{name}.py").write_text(code)
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--cache-dir",
        tmp_path / "cache",
        tmp_path,
    ]
    done = subprocess.run(command, cwd=ROOT, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_code_in_the_manual_runs(name, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAMS[name])
    done = subprocess.run(
        [sys.executable, "program.py"], cwd=tmp_path, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stderr


def test_the_wrong_model_in_the_readme_is_the_one_that_the_demo_checks():
    (excerpt,) = blocks("README.md", "py")
    assert excerpt in (ROOT / "examples/mistakes/quickstart.py").read_text()


def test_links_between_pages_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        prose = re.sub(
            r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL
        )
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
