"""Checkpoints, and the errors of reading files."""

from typedgrad.core.state_dicts import section
from typedgrad.io.checkpoints import load, read_metadata, save
from typedgrad.io.files import FileFormatError
from typedgrad.io.weights import load_into

__all__ = ["FileFormatError", "load", "load_into", "read_metadata", "save", "section"]
