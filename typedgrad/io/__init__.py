"""Checkpoints, and the errors of reading files."""

from typedgrad.core.state_dicts import section
from typedgrad.io.checkpoints import load, save
from typedgrad.io.files import FileFormatError

__all__ = ["FileFormatError", "load", "save", "section"]
