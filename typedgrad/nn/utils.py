"""Gradient clipping, in the place where PyTorch has it."""

from typing import TYPE_CHECKING

from typedgrad.core import pytorch_hints as _advice
from typedgrad.optim.clipping import clip_grad_norm_, clip_grad_value_
from typedgrad.rules import pytorch_hints as _hints

if not TYPE_CHECKING:
    __getattr__ = _advice.advising(__name__, _hints.OF_LAYER_UTILITIES)

__all__ = ["clip_grad_norm_", "clip_grad_value_"]
