"""Samplers, which choose the items of each epoch for `loader`."""

from __future__ import annotations

import itertools
import reprlib
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.devices import CPU
from typedgrad.core import random_stream
from typedgrad.core.check import check
from typedgrad.core.state_dicts import host_values
from typedgrad.core.variable import Variable
from typedgrad.rules.errors import IndexRangeError, OptionError, ShapeError
from typedgrad.rules.spec import need_whole


class Sampler(Protocol):
    """Positions in a data set, such as a list of them or one of PyTorch's samplers."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[object]: ...


class WeightedRandomSampler:
    """Draws `num_samples` positions for each epoch, in proportion to a weight for each item.

    By default it draws as many as there are weights. Its numbers come from `tg.seed`'s stream.
    """

    def __init__(
        self,
        weights: Variable[Any, Any, Any] | NDArray[Any] | Sequence[float],
        num_samples: int | None = None,
        replacement: bool = True,
    ) -> None:
        name = type(self).__name__
        self.weights: NDArray[np.float64] = np.array(host_values(weights), np.float64)
        if self.weights.ndim != 1:
            raise ShapeError(f"takes one weight for each item, but got {self.weights.shape}", name)
        usable = np.isfinite(self.weights) & (self.weights >= 0)
        if not usable.all():
            item = usable.argmin()
            got = f"that of item {item} is {self.weights[item]}"
            raise OptionError(f"needs finite weights of at least 0, but {got}", name)
        self.num_samples = len(self.weights) if num_samples is None else num_samples
        self.replacement = replacement
        check(need_whole, "num_samples", self.num_samples, name=name)
        needed = min(self.num_samples, 1) if replacement else self.num_samples
        if (positive := np.count_nonzero(self.weights)) < needed:
            raise OptionError(
                f"cannot draw {self.num_samples} items with replacement={replacement}, "
                f"since {positive} weights are above 0",
                name,
            )

    def __len__(self) -> int:
        return int(self.num_samples)

    def __iter__(self) -> Iterator[int]:
        items = np.flatnonzero(self.weights)
        weights = self.weights[items]
        count = len(self) if self.replacement else len(items)
        draws = host_values(Variable(random_stream.draw(CPU(), count, "f64")))
        if self.replacement:
            ends = np.cumsum(weights / weights.max(initial=0))
            chosen = np.searchsorted(ends[:-1], draws * ends[-1:], side="right")
        else:  # Give each item an exponential time at the rate of its weight; take the earliest.
            with np.errstate(divide="ignore"):
                chosen = np.argsort(np.log(-np.log1p(-draws)) - np.log(weights), kind="stable")
        return map(int, items[chosen[: len(self)]])


def count_of(sampler: Sampler, size: int) -> int:
    """How many items it gives in an epoch, from a data set of this size."""
    is_sized = isinstance(sampler, Sized) and isinstance(sampler, Iterable)
    if not is_sized or isinstance(sampler, Iterator):
        raise OptionError(
            "takes a sampler that has a length and can be iterated for each epoch, but got this "
            f"{type(sampler).__name__}; for fixed positions, pass a list of them",
            "loader",
        )
    if isinstance(sampler, WeightedRandomSampler) and len(sampler.weights) != size:
        raise ShapeError(
            f"has {size} items, but its sampler has {len(sampler.weights)} weights; give each item "
            "the weight of its class, as in class_weights[labels]",
            "loader",
        )
    if len(sampler) and not size:
        raise ShapeError("has a sampler, but its data set is empty", "loader")
    return len(sampler)


def rows_from(sampler: Sampler, count: int, size: int) -> NDArray[np.int64]:
    """The `count` positions of one epoch, checked."""
    is_array = isinstance(sampler, Variable | np.ndarray)
    given = sampler if is_array else list(itertools.islice(sampler, count + 1))
    try:
        rows = host_values(given)
    except ValueError:  # Lists of different lengths.
        rows = np.array(None)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        got = reprlib.repr(given)
        raise OptionError(f"takes single whole numbers from its sampler, but got {got}", "loader")
    if len(rows) != count:
        got = "more" if len(rows) > count else str(len(rows))
        raise ShapeError(f"was given a sampler of length {count}, but it gave {got}", "loader")
    if (outside := rows[(rows < 0) | (rows >= size)]).size:
        raise IndexRangeError(
            f"got the position {outside[0]} from its sampler, but takes 0 to {size - 1}", "loader"
        )
    return rows.astype(np.int64)


def stand_in_rows(sampler: Sampler, count: int, size: int) -> NDArray[np.int64]:
    """Positions that leave the sampler as it is: iterating one may move a generator of its own."""
    if isinstance(sampler, Sequence | np.ndarray):
        return rows_from(sampler, count, size)
    if isinstance(sampler, WeightedRandomSampler):  # A weight of 0 may hide an unreadable item.
        return np.resize(np.flatnonzero(sampler.weights), count)
    return np.arange(count, dtype=np.int64) % size
