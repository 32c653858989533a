import operator
import random

import pytest

from typedgrad.rules import shape
from typedgrad.rules.errors import ShapeError, Undecided
from typedgrad.rules.indexing import slice_size
from typedgrad.rules.sizes import UNKNOWN, differ, named, parse_size, substitute
from typedgrad.rules.spec import Spec

B, T, H, D = map(named, "BTHD")


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (2 * (H // 2), H),
        ((H - 1) // 2 + 1, H // 2),
        ((H - 1) // 2 * 2 + 1, H),
        (H * (D // H), D),
        (D // (D // H), H),
        (UNKNOWN + 1, B),
    ],
)
def test_expressions_that_can_be_equal_fit(a, b):
    assert not differ(a, b)


@pytest.mark.parametrize(
    ("a", "b"), [(B, T), (B, 784), (H // 2, H), (H - 2, H), (H // 2 + 1, H // 2), (2 * B, B + T)]
)
def test_other_expressions_differ(a, b):
    assert differ(a, b)


def test_normal_forms_keep_the_value_and_parse_back():
    rng = random.Random(0)
    values = {"B": 7, "T": 1000, "H": 45}

    def grow(depth):
        if not depth:
            name, number = rng.choice(list(values)), rng.randrange(1, 9)
            return rng.choice([(named(name), values[name]), (number, number)])
        (a, x), (b, y) = grow(depth - 1), grow(rng.randrange(depth))
        op = rng.choice([operator.add, operator.sub, operator.mul, operator.floordiv])
        return (a, x) if not y else (op(a, b), op(x, y))

    for _ in range(1000):
        size, value = grow(4)
        assert substitute(size, values) == value
        assert substitute(parse_size(str(size)), values) == value


@pytest.mark.parametrize("text", ["H / 2", "f(H)", "H //", "1.5", "H // 0", ""])
def test_a_malformed_size_says_how_to_write_one(text):
    with pytest.raises(ValueError, match="H // 2"):
        parse_size(text)


def test_branching_on_an_unknown_option_is_undecided():
    with pytest.raises(Undecided):
        shape.unsqueeze(Spec("f32", (B,), "CPU"), UNKNOWN)


def test_slices_of_named_sizes():
    pieces = [slice(1, None), slice(None, -1), slice(None, None, 2), slice(-B, None), slice(B)]
    assert [slice_size(T, piece) for piece in pieces] == [T - 1, T - 1, (T + 1) // 2, B, B]


def test_a_reshape_may_split_and_merge_named_axes_but_not_reorder_them():
    x = Spec("f32", (B, H, T, D), "CPU")
    assert shape.reshape(x, B * H, T, -1).shape == (B * H, T, D)
    with pytest.raises(ShapeError, match="permute"):
        shape.reshape(x, B, T, H * D)


@pytest.mark.parametrize("keys", [D, T, 2 * T - 1])
def test_the_relative_shift_is_no_scramble(keys):
    x = shape.reshape(Spec("f32", (B, H, T, keys + 1), "CPU"), B, H, keys + 1, T)
    x = x.with_size(2, slice_size(x.shape[2], slice(1, None)))
    assert shape.reshape(x, B, H, T, keys).shape == (B, H, T, keys)


def test_a_reshape_that_swaps_two_axes_says_how_to_insist():
    x = Spec("f32", (B, T, D), "CPU")
    with pytest.raises(ShapeError, match="flatten"):
        shape.reshape(x, B, D, T)
    assert shape.reshape(shape.flatten(x, 1), B, D, T).shape == (B, D, T)
