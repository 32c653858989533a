"""The order in which `einsum` multiplies its operands, chosen for the fewest multiplications."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

Labels: TypeAlias = frozenset[str]
# Operands are numbered as they are given, and each product takes the next number.
Order: TypeAlias = list[tuple[int, int]]
_Size: TypeAlias = Callable[[Iterable[str]], int]

_MOST_SEARCHED = 8  # The search takes 3 ** operands steps.


def choose_order(inputs: Sequence[Labels], output: Labels, sizes: Mapping[str, int]) -> Order:
    if len(inputs) < 3:
        return [(0, 1)][: len(inputs) - 1]
    return _chosen(tuple(inputs), output, tuple(sizes.items()))


@functools.lru_cache(maxsize=512)
def _chosen(inputs: Sequence[Labels], output: Labels, sizes: Sequence[tuple[str, int]]) -> Order:
    by_label = dict(sizes)

    def size(labels: Iterable[str]) -> int:
        return math.prod(by_label[label] for label in labels)

    return (_cheapest if len(inputs) <= _MOST_SEARCHED else _greedy)(inputs, output, size)


def _cheapest(inputs: Sequence[Labels], output: Labels, size: _Size) -> Order:
    """Tries each way to split each group of operands. Left to right wins a tie."""
    everyone = frozenset(range(len(inputs)))

    @functools.cache
    def kept(group: frozenset[int]) -> Labels:
        inside = frozenset().union(*(inputs[i] for i in group))
        return inside & output.union(*(inputs[i] for i in everyone - group))

    @functools.cache
    def best(group: frozenset[int]) -> tuple[int, frozenset[int]]:
        """The least cost of a group's product, and the operands of its right factor."""
        movable = sorted(group, reverse=True)[:-1]
        rights = (
            frozenset(right)
            for count in range(1, len(group))
            for right in itertools.combinations(movable, count)
        )
        costs = (
            (best(group - b)[0] + best(b)[0] + size(kept(group - b) | kept(b)), b) for b in rights
        )
        return min(costs, key=lambda option: option[0], default=(0, group))

    order: Order = []

    def number_of(group: frozenset[int]) -> int:
        if len(group) == 1:
            return min(group)
        right = best(group)[1]
        order.append((number_of(group - right), number_of(right)))
        return len(inputs) + len(order) - 1

    number_of(everyone)
    return order


def _greedy(inputs: Sequence[Labels], output: Labels, size: _Size) -> Order:
    """Of the pairs that share a label, takes the one whose product frees the most memory."""
    left, order = dict(enumerate(inputs)), Order()
    while len(left) > 1:
        uses = Counter(label for labels in (output, *left.values()) for label in labels)
        options = []
        for (i, a), (j, b) in itertools.combinations(left.items(), 2):
            product = frozenset(k for k in a | b if uses[k] > (k in a) + (k in b))
            growth = size(product) - size(a) - size(b)
            options.append((a.isdisjoint(b), growth, size(a | b), i, j, product))
        *_, i, j, product = min(options)
        del left[i], left[j]
        left[len(inputs) + len(order)] = product
        order.append((i, j))
    return order
