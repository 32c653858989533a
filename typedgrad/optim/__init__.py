"""Optimizers, gradient clipping and learning-rate schedules, under PyTorch's names."""

from typedgrad.optim import lr_scheduler
from typedgrad.optim.adam import Adam, AdamW
from typedgrad.optim.adaptive import Adadelta, Adagrad, RMSprop
from typedgrad.optim.clipping import clip_grad_norm_, clip_grad_value_
from typedgrad.optim.lbfgs import LBFGS
from typedgrad.optim.optimizer import Optimizer
from typedgrad.optim.sgd import SGD

__all__ = [
    "LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop",
    "clip_grad_norm_", "clip_grad_value_", "lr_scheduler",
]  # fmt: skip
