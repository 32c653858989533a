"""Einstein summation, as a chain of batched matrix products."""

import math
from collections.abc import Collection, Sequence
from typing import Any

from typedgrad.annotations.typevars import Num
from typedgrad.context import composite
from typedgrad.core.check import check
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev
from typedgrad.ops.creation import arange
from typedgrad.ops.indexing import getitem
from typedgrad.ops.products import MatMul
from typedgrad.ops.shape import Permute
from typedgrad.ops.support.broadcasting import Sum, stretch, with_shape
from typedgrad.ops.support.contraction_order import choose_order
from typedgrad.rules import products as rules

_Labelled = tuple[Variable, list[str]]


@composite
def einsum(subscripts: str, *operands: Variable[Num, Any, Dev]) -> Variable[Num, Any, Dev]:
    """A sum of products over labelled axes, as in NumPy: `einsum("bij,bjk->bik", a, b)`.

    Operands are multiplied in the order that takes the fewest multiplications. Beyond eight of
    them, that order is found greedily.
    """
    check(rules.einsum, subscripts, *operands)
    inputs, output = rules.parse_einsum(subscripts, [x.raw.layout.spec for x in operands])
    terms = [_diagonal(x, labels) for x, labels in zip(operands, inputs, strict=True)]
    sizes, waiting = _sizes_in(terms), dict(enumerate(terms))
    order = choose_order([frozenset(labels) for labels in inputs], frozenset(output), sizes)
    for number, (first, second) in enumerate(order, len(terms)):
        a, b = waiting.pop(first), waiting.pop(second)
        later = set(output).union(*(labels for _, labels in waiting.values()))
        waiting[number] = _contract(a, b, later)
    (result,) = waiting.values()
    return _arranged(_summed(result, output), [[label] for label in output])


def _diagonal(x: Variable, labels: list[str]) -> _Labelled:
    """`x` with one axis for each label that it repeats."""
    distinct = list(dict.fromkeys(labels))
    if len(distinct) == len(labels):
        return x, labels
    indices = []
    for label, size in zip(labels, x.shape, strict=True):
        shape = tuple(size if other == label else 1 for other in distinct)
        indices.append(with_shape(arange(size, device=x.device), shape))
    return getitem(x, tuple(indices)), distinct


def _summed(term: _Labelled, kept: Collection[str]) -> _Labelled:
    x, labels = term
    axes = tuple(axis for axis, label in enumerate(labels) if label not in kept)
    shape = tuple(size for size, label in zip(x.shape, labels, strict=True) if label in kept)
    return with_shape(Sum(axes)(x) if axes else x, shape), [k for k in labels if k in kept]


def _arranged(term: _Labelled, groups: Sequence[Sequence[str]]) -> Variable:
    """One axis for each group of labels."""
    x, labels = term
    shape = tuple(math.prod(x.shape[labels.index(label)] for label in group) for group in groups)
    return with_shape(
        Permute([labels.index(label) for group in groups for label in group])(x), shape
    )


def _sizes_in(terms: Sequence[_Labelled]) -> dict[str, int]:
    """The size of each label. An axis of size 1 broadcasts."""
    sizes: dict[str, int] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.shape, strict=True):
            sizes[label] = size if sizes.get(label, 1) == 1 else sizes[label]
    return sizes


def _contract(a: _Labelled, b: _Labelled, later: set[str]) -> _Labelled:
    a, b = _summed(a, later | set(b[1])), _summed(b, later | set(a[1]))
    sizes = _sizes_in([a, b])
    a, b = ((stretch(x, tuple(sizes[k] for k in labels)), labels) for x, labels in (a, b))
    batch = [label for label in a[1] if label in b[1] and label in later]
    inner = [label for label in a[1] if label in b[1] and label not in later]
    rows = [label for label in a[1] if label not in b[1]]
    columns = [label for label in b[1] if label not in a[1]]
    product = MatMul()(_arranged(a, [batch, rows, inner]), _arranged(b, [batch, inner, columns]))
    labels = batch + rows + columns
    return with_shape(product, tuple(sizes[label] for label in labels)), labels
