"""Gradient clipping, in the place where PyTorch has it."""

from typedgrad.optim.clipping import clip_grad_norm_, clip_grad_value_

__all__ = ["clip_grad_norm_", "clip_grad_value_"]
