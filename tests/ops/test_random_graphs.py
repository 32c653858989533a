"""Seeded property tests: random expression graphs beside PyTorch, and random keys beside NumPy."""

import random

import numpy as np
import pytest
import torch

import typedgrad as tg
from typedgrad.core.check import translate
from typedgrad.rules.registry import find_rule
from typedgrad.rules.sizes import UNKNOWN


def random_step(rng, pool):
    """An op's name, our arguments with pool positions for Variables, and PyTorch's function."""
    x, y = rng.choice(pool), rng.choice(pool)
    rank = x[0].ndim
    axis, other = (rng.randrange(-rank, rank) if rank else 0 for _ in range(2))
    keep = rng.random() < 0.5
    unary = rng.choice(["tanh", "sin", "sigmoid", "erf", "neg"])
    binary = rng.choice(["add", "subtract", "multiply", "matmul"])
    reduction = rng.choice(["sum", "mean", "logsumexp", "prod"])
    return rng.choice(
        [
            (unary, [x], {}, getattr(torch, unary)),
            *[(binary, [x, y], {}, getattr(torch, binary))] * 4,
            (
                reduction,
                [x],
                {"axis": axis, "keepdims": keep},
                lambda a: getattr(a, reduction)(axis, keep),
            ),
            ("cumsum", [x], {"axis": axis}, lambda a: a.cumsum(axis)),
            ("softmax", [x], {"axis": axis}, lambda a: a.softmax(axis)),
            ("flip", [x], {"axis": axis}, lambda a: a.flip(axis)),
            ("roll", [x], {"shift": other, "axis": axis}, lambda a: a.roll(other, axis)),
            ("swapaxes", [x], {"a": axis, "b": other}, lambda a: a.swapaxes(axis, other)),
            ("unsqueeze", [x], {"axis": axis}, lambda a: a.unsqueeze(axis)),
            ("flatten", [x], {"start_axis": axis}, lambda a: a.flatten(axis)),
            ("tile", [x], {"reps": (2,)}, lambda a: a.tile(2)),
            ("tril", [x], {"k": other}, lambda a: a.tril(other)),
        ]
    )


@pytest.mark.parametrize("seed", range(25))
def test_random_graphs_match_pytorch(seed, device):
    rng, values = random.Random(seed), np.random.default_rng(seed)
    shapes = [[rng.choice([1, 3, 3]) for _ in range(rng.randrange(4))] for _ in range(4)]
    leaves = [
        (
            tg.variable(array, device=device, requires_grad=True),
            torch.tensor(array, requires_grad=True),
        )
        for array in (np.asarray(values.standard_normal(shape)) for shape in shapes)
    ]
    pool = list(leaves)
    while len(pool) < 20:
        name, operands, options, reference = random_step(rng, pool)
        ours, theirs = zip(*operands, strict=True)
        rule = find_rule(name)
        try:
            y = getattr(tg, name)(*ours, **options)
        except tg.ShapeError:
            continue
        if rule:
            assert rule(*translate(ours), **options) == translate(y)
        if y.ndim < 6:
            pool.append((y, reference(*theirs)))
            np.testing.assert_allclose(y.tolist(), pool[-1][1].tolist(), 1e-8, 1e-10, strict=True)
    for side in zip(*pool, strict=True):
        sum(y.sin().sum() for y in side).backward()
    for ours, theirs in leaves:
        np.testing.assert_allclose(ours.grad.tolist(), theirs.grad.tolist(), 1e-7, 1e-9)


def random_index(rng, size):
    def bound():
        return rng.choice([None, rng.randrange(-6, 6)])

    return rng.choice(
        [
            rng.randrange(-size - 1, size + 1),
            slice(bound(), bound(), rng.choice([None, 1, 2, -1, -3])),
            slice(None),
            None,
            ...,
            np.array([rng.randrange(-size, size) for _ in range(2)]).reshape(
                rng.choice([2, (2, 1)])
            ),
            np.array([rng.random() < 0.6 for _ in range(size)]),
        ]
    )


def test_random_keys_match_numpy(device):
    rng, array = random.Random(0), np.arange(3**4).reshape(3, 3, 3, 3)
    x, agreed = tg.variable(array, device=device), 0
    for _ in range(400):
        key = tuple(random_index(rng, 3) for _ in range(rng.randrange(6)))
        try:
            want = array[key]
        except IndexError:
            with pytest.raises(tg.MismatchError):
                x[key]
            continue
        have = x[key]
        assert (have.shape, have.tolist()) == (want.shape, want.tolist()), key
        specs = [
            translate(tg.variable(k, device=device)) if isinstance(k, np.ndarray) else k
            for k in key
        ]
        answer = find_rule("getitem")(translate(x), specs).shape
        assert all(a in (b, UNKNOWN) for a, b in zip(answer, want.shape, strict=True)), key
        agreed += 1
    assert agreed > 200
