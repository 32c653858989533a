"""The code in the README and in docs/."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def programs():
    """Each Python block, under a name that can be a module's."""
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    return {
        f"{page.stem.lower().replace('-', '_')}_{number}": code
        for page in pages
        for number, code in enumerate(blocks(page, "python"), 1)
    }
