"""The mypy plugin: it runs each op's rule on what the types tell. Turn it on in pyproject.toml:

[tool.mypy]
plugins = ["typedgrad.mypy"]
allow_redefinition = true
"""

from mypy.plugin import Plugin

from typedgrad.mypy.findings_cache import source_digest
from typedgrad.mypy.hooks import TypedgradPlugin

# mypy drops its cache when this changes. By itself it would notice a change in this file only.
__version__ = source_digest()


def plugin(version: str) -> type[Plugin]:
    return TypedgradPlugin
