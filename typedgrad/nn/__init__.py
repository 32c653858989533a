"""Layers, with PyTorch's names, arguments, initialisation and `state_dict` keys."""

from typedgrad.nn.module import Module
from typedgrad.nn.parameter import Buffer, Parameter

__all__ = ["Buffer", "Module", "Parameter"]
