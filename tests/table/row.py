"""A row of the op table, and the descriptions of its inputs."""

import dataclasses
from collections.abc import Callable

import numpy as np

import typedgrad as tg

SPECIAL = [0.0, 1.0, -1.0, 0.5, -2.5, 1e-20, 201.7, -201.7, np.inf, -np.inf, np.nan]


@dataclasses.dataclass(frozen=True)
class Input:
    """Stands for a Variable. Float64 values take the dtype under test."""

    make: Callable  # From a NumPy generator to an array.
    grad: bool = True


def floats(*shape, grad=True):
    return Input(lambda rng: rng.standard_normal(shape), grad)


def between(low, high, *shape, grad=True):
    return Input(lambda rng: np.asarray(rng.uniform(low, high, shape)), grad)


def integers(low, high, *shape, dtype=np.int64):
    return Input(lambda rng: np.asarray(rng.integers(low, high, shape), dtype))


def booleans(*shape):
    return Input(lambda rng: np.asarray(rng.random(shape) < 0.5))


def given(values, grad=True):
    return Input(lambda rng: np.array(values), grad)


class Row:
    """`tg.<name>(*args, **kwargs)`, beside `reference`, which takes just the Inputs as tensors.

    Inputs may also be in lists, tuples and keyword arguments; the reference gets them flat, in
    order. Either side may return a tuple or a list.
    """

    def __init__(self, name, reference, /, *args, **kwargs):
        self.name = name
        self.reference = reference
        self.args = args
        self.kwargs = kwargs
        self.smooth = True
        self.twice = True
        self.tolerance = 1.0

    @property
    def function(self):
        if self.name.startswith("at_"):
            return lambda x, key, value: getattr(x.at[key], self.name.removeprefix("at_"))(value)
        return getattr(tg, self.name, None) or getattr(tg.Variable, self.name)

    def rough(self):
        """Skip finite differences: the inputs sit on a kink, or hold inf or NaN."""
        self.smooth = False
        return self

    def once(self):
        """The op has no second derivative, and must raise if asked for one."""
        self.twice = False
        return self

    def looser(self, factor):
        self.tolerance = factor
        return self
