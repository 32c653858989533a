"""The mypy plugin: it runs each op's rule on what the types tell. Turn it on in pyproject.toml:

[tool.mypy]
plugins = ["typedgrad.mypy"]
allow_redefinition = true
"""

import hashlib
from pathlib import Path

from mypy.plugin import Plugin

from typedgrad.mypy.hooks import TypedgradPlugin


def _digest() -> str:
    package = Path(__file__).parent.parent
    sources = sorted([*package.glob("mypy/*.py"), *package.glob("rules/**/*.py")])
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


# mypy drops its cache when this changes. By itself it would notice a change in this file only.
__version__ = _digest()


def plugin(version: str) -> type[Plugin]:
    return TypedgradPlugin
