"""Checkpoints, and the errors of reading files."""

from typedgrad.core.state_dicts import section
from typedgrad.io.checkpoints import load, read_metadata, save
from typedgrad.io.files import FileFormatError
from typedgrad.io.onnx import ExportError, export_onnx
from typedgrad.io.weights import load_into

__all__ = [
    "ExportError",
    "export_onnx",
    "FileFormatError",
    "load",
    "load_into",
    "read_metadata",
    "save",
    "section",
]
