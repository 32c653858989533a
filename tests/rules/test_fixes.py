"""Makes each slip, reads the fix from its message, applies it, and checks the program's result."""

# The tables read best with one case a line.
# ruff: noqa: E501

import re

import numpy as np
import pytest

import typedgrad as tg
from typedgrad import D2, D3, Variable, f32, nn

NAMES = {**vars(tg), "tg": tg}
# An index or a chain of calls, as a message spells it.
CODE = re.compile(r"(?:\[[:,\sNone]+\]|\.mT\b|\.\w+\((?:[^()]|\(\))*\))+|mask [!=]= 0")


def floats(*shape):
    return tg.variable(np.random.default_rng(shape).standard_normal(shape), f32)


def ints(high, *shape, dtype=tg.i64):
    return tg.variable(np.random.default_rng(shape).integers(0, high, shape), dtype)


def message_of(program, *arguments):
    with pytest.raises(tg.MismatchError) as caught:
        program(*arguments)
    return str(caught.value)


def fixes_for(program, x):
    """Each piece of code that the message offers, applied to `x`."""
    found = CODE.findall(message_of(program, x).partition("; ")[2])
    return [
        eval(code if code.startswith("mask") else f"mask{code}", NAMES, {"mask": x, "src": SOURCE})
        for code in found
    ]


def same(a, b):
    np.testing.assert_allclose(a.numpy(), b.numpy(), 1e-5, strict=True)


def causal(length):
    return tg.ones((length, length), tg.bool_).tril()


def segment_sum(index):
    return tg.scatter_add(tg.zeros((3, 4)), 0, index, SOURCE)


@tg.checked
def takes_sequences(x: Variable[f32, D3[1, 5, 4]]):
    return x


@tg.checked
def takes_matrix(x: Variable[f32, D2[5, 4]]):
    return x


SOURCE, CUBE = floats(5, 4), floats(2, 3, 5)
GREY, COLOUR, NORM = nn.Conv2d(1, 2, 3), nn.Conv2d(3, 2, 3), nn.BatchNorm2d(3).eval()
LINEAR, LSTM, ATTENTION = nn.Linear(15, 2), nn.LSTM(4, 2), nn.MultiheadAttention(4, 2)
SERIES = nn.LSTM(1, 2)


def attend(mask):
    return tg.scaled_dot_product_attention(SOURCE, SOURCE, SOURCE, mask)


def attend_in_layer(mask):
    return ATTENTION(SOURCE[None], SOURCE[None], SOURCE[None], key_padding_mask=mask)[0]


# A program, the argument on which it slips, and what its author meant by that argument.
SLIPS = {
    "causal and padding": (lambda m: m & (ints(2, 2, 5) > 0)[:, None, None, :], causal(5), lambda m: m[None, None]),
    "a batch as long as the text": (lambda m: m & (ints(2, 5, 5) > 0)[:, None, None, :], causal(5), lambda m: m[None, None]),
    "transitions": (lambda t: floats(2, 3, 1) + t, floats(3, 3), lambda t: t[None]),
    "targets": (lambda y: floats(5, 1) - y, floats(5), lambda y: y[:, None]),
    "an outer product": (lambda y: floats(5, 1) * y, floats(3), lambda y: y[None]),
    "a gate for each step": (lambda m: floats(2, 3, 1) * m, floats(2, 3), lambda m: m[..., None]),
    "a scale for each channel": (lambda s: floats(2, 3, 1, 1) * s, floats(3), lambda s: s[None, :, None, None]),
    "a bias for each channel": (lambda b: floats(2, 3, 4, 4) + b, floats(3), lambda b: b[None, :, None, None]),
    "a weight for each sample": (lambda w: CUBE * w, floats(2), lambda w: w[:, None, None]),
    "a vector for each sequence": (lambda v: CUBE + v, floats(2, 5), lambda v: v[:, None]),
    "padded keys": (lambda m: floats(2, 3, 5, 5).masked_fill(m, 0), ints(2, 2, 5) > 0, lambda m: m[:, None, None]),
    "a sum by segment": (segment_sum, ints(3, 5), lambda i: i[:, None].broadcast_to((5, 4))),
    "a sum by column": (lambda i: tg.scatter_add(tg.zeros((5, 3)), 1, i, SOURCE), ints(3, 4), lambda i: i.broadcast_to((5, 4))),
    "one value for each row": (lambda i: tg.scatter_add(SOURCE, 1, i, i.astype(f32)), ints(4, 5), lambda i: i[:, None]),
    "a label for each row": (lambda i: tg.take_along_axis(SOURCE, i, 1), ints(4, 5), lambda i: i[:, None]),
    "a row for each column": (lambda i: tg.take_along_axis(SOURCE, i, 0), ints(5, 4), lambda i: i[None]),
    "an argmax": (lambda i: tg.take_along_axis(CUBE, i, 1), CUBE.argmax(1), lambda i: i[:, None]),
    "the last step": (lambda i: tg.take_along_axis(CUBE, i, 1), ints(3, 2), lambda i: i[:, None, None]),
    "some steps": (lambda i: tg.take_along_axis(CUBE, i, 1), ints(3, 2, 4), lambda i: i[..., None]),
    "float positions": (lambda i: SOURCE[i], tg.variable([2.0, 0, 1, 1, 4]), lambda i: i.astype(tg.i64)),
    "keys": (lambda k: floats(3, 4) @ k, SOURCE, lambda k: k.T),
    "a weight's gradient": (lambda x: x @ floats(5, 3), SOURCE, lambda x: x.T),
    "features": (LINEAR, CUBE, lambda x: x.reshape(2, 15)),
    "grey images": (GREY, floats(2, 5, 5), lambda x: x[:, None]),
    "one image": (COLOUR, floats(3, 5, 5), lambda x: x[None]),
    "one image to a norm": (NORM, floats(3, 5, 5), lambda x: x[None]),
    "a decoded image": (COLOUR, floats(4, 5, 3), lambda x: x.permute(2, 0, 1)[None]),
    "channels last": (COLOUR, floats(2, 4, 5, 3), lambda x: x.permute(0, 3, 1, 2)),
    "one image to a pool": (lambda x: tg.max_pool2d(x, 2), floats(3, 4, 4), lambda x: x[None]),
    "one sequence": (lambda x: LSTM(x)[0], SOURCE, lambda x: x[None]),
    "series of single numbers": (lambda x: SERIES(x)[0], SOURCE, lambda x: x[..., None]),
    "an annotated rank": (takes_sequences, SOURCE, lambda x: x[None]),
    "an annotated dtype": (takes_matrix, SOURCE.astype(tg.f64), lambda x: x.astype(f32)),
    "a column of labels": (lambda y: tg.cross_entropy(SOURCE, y), ints(4, 5, 1), lambda y: y[:, 0]),
    "a channel of labels": (lambda y: tg.cross_entropy(CUBE, y, axis=1), ints(3, 2, 1, 5), lambda y: y[:, 0]),
    "one-hot labels": (lambda y: tg.nll_loss(SOURCE, y), tg.one_hot(ints(4, 5), 4), lambda y: ints(4, 5)),
    "one-hot channels": (lambda y: tg.nll_loss(CUBE, y, axis=1), tg.one_hot(ints(3, 2, 5), 3).mT, lambda y: ints(3, 2, 5)),
    "float labels": (lambda y: tg.cross_entropy(SOURCE, y), ints(4, 5, dtype=f32), lambda y: ints(4, 5)),
    "a column of predictions": (lambda x: tg.mse_loss(x, floats(5)), floats(5, 1), lambda x: x[:, 0]),
    "a column of targets": (lambda y: tg.mse_loss(floats(5), y), floats(5, 1), lambda y: y[:, 0]),
    "integer targets": (lambda y: tg.mse_loss(floats(5), y), ints(9, 5), lambda y: y.astype(f32)),
    "f64 targets": (lambda y: tg.mse_loss(floats(5), y), floats(5).astype(tg.f64), lambda y: y.astype(f32)),
    "counts times floats": (lambda n: n * floats(5), ints(9, 5), lambda n: n.astype(f32)),
    "a mask times floats": (lambda m: floats(5) * m, ints(2, 5) > 0, lambda m: m.astype(f32)),
    "floats into integers": (ints(9, 5, 4).at[0].set, floats(4), lambda v: v.astype(tg.i64)),
    "bytes to a layer": (LINEAR, ints(9, 2, 15, dtype=tg.u8), lambda x: x.astype(f32)),
    "a mean of integers": (tg.mean, ints(9, 5), lambda x: x.astype(f32)),
    "half an integer": (lambda n: n * 0.5, ints(9, 5), lambda n: n.astype(f32)),
    "a large number": (lambda n: n + 300, ints(9, 5, dtype=tg.u8), lambda n: n.astype(tg.i64)),
    "an integer condition": (lambda m: tg.where(m, floats(5), 0), ints(2, 5), lambda m: m > 0),
    "a tokenizer's mask": (attend, tg.variable([[1, 1, 1, 0, 0]]), lambda m: m == 1),
    "a tokenizer's mask to a layer": (attend_in_layer, tg.variable([[1, 1, 1, 0, 0]]), lambda m: m == 0),
}  # fmt: skip


@pytest.mark.parametrize(("program", "x", "meant"), SLIPS.values(), ids=SLIPS)
def test_the_first_fix_is_what_was_meant_and_each_one_runs(program, x, meant):
    first, *others = fixes_for(program, x)
    same(program(first), program(meant(x)))
    for other in others:
        program(other)


def test_the_fix_for_scatter_add_keeps_every_value():
    index = ints(3, 5)
    same(segment_sum(*fixes_for(segment_sum, index)), tg.zeros((3, 4)).at[index].add(SOURCE))


def test_a_float_mask_is_offered_its_own_fix():
    mask = tg.variable([1.0, 0, 0, 1, 0])
    same(SOURCE[fixes_for(lambda m: SOURCE[m], mask)[1]], SOURCE[[0, 3]])


def test_the_fix_for_a_picture_puts_its_channels_first():
    for shape, meant in [((8, 9, 3), (3, 8, 9)), ((2, 8, 9, 3), (2, 3, 8, 9))]:
        assert [x.shape for x in fixes_for(tg.show, floats(*shape))] == [meant]


@pytest.mark.parametrize(
    "program",
    [
        lambda: floats(5, 4) + floats(3),
        lambda: floats(5, 4) @ floats(3, 2),
        lambda: COLOUR(floats(2, 5, 5)),
        lambda: floats().T,
        lambda: tg.take_along_axis(floats(5), ints(5, 2, 2)),
        lambda: tg.scatter_add(SOURCE, 0, ints(5, 3), SOURCE),
        lambda: tg.interpolate(SOURCE, scale_factor=2),
    ],
)
def test_no_fix_is_offered_where_none_would_work(program):
    assert ";" not in message_of(program)


# Fixes in words: the slip, the words, and the program that follows them.
WORDED = [
    (lambda: SOURCE.max(SOURCE), "tg.maximum", lambda: tg.maximum(SOURCE, SOURCE)),
    (lambda: tg.concat(SOURCE), "[a, b]", lambda: tg.concat([SOURCE, SOURCE])),
    (lambda: tg.split(SOURCE, 2), "where to cut", lambda: tg.split(SOURCE, [2, 4])),
    (lambda: tg.add(SOURCE, [1.0]), "tg.variable(data)", lambda: SOURCE + tg.variable([1.0])),
    (lambda: tg.exp(1.0), "tg.variable(data)", lambda: tg.exp(tg.variable(1.0))),
    (lambda: SOURCE.item(), "reduce it", lambda: SOURCE.sum().item()),
    (lambda: LINEAR.bias.backward(), ".sum()", lambda: LINEAR.bias.sum().backward()),
    (lambda: CUBE.T, "mT", lambda: CUBE.mT),
    (lambda: floats(5).T, "in place of T, use [:, None]", lambda: floats(5)[:, None]),
    (lambda: SOURCE.broadcast_to((2, -1, 4)), "write out", lambda: SOURCE.broadcast_to((2, 5, 4))),
    (lambda: takes_matrix(SOURCE.T), "permute", lambda: takes_matrix(SOURCE.T.permute(1, 0))),
    (lambda: tg.nll_loss(CUBE, ints(3, 2, 5)), "axis=1", lambda: tg.nll_loss(CUBE, ints(3, 2, 5), axis=1)),
    (lambda: tg.nll_loss(CUBE[None], ints(2, 1, 3, 5)), "axis=1", lambda: tg.nll_loss(CUBE[None], ints(2, 1, 3, 5), axis=1)),
    (lambda: nn.BatchNorm1d(4)(SOURCE[:1]), "to predict, call .eval()", lambda: nn.BatchNorm1d(4).eval()(SOURCE[:1])),
    (lambda: nn.BatchNorm1d(4)(SOURCE[:1]), "to train, use a larger", lambda: nn.BatchNorm1d(4)(SOURCE)),
    (lambda: nn.LSTM(4, 2, batch_first=False), "leave it out", lambda: nn.LSTM(4, 2)(SOURCE[:, None].swapaxes(0, 1))),
    (lambda: nn.Conv1d(3, 1, 7)(CUBE), "more padding", lambda: nn.Conv1d(3, 1, 7, padding=1)(CUBE)),
    (lambda: nn.ConvTranspose1d(3, 1, 1, padding=3)(CUBE), "less padding", lambda: nn.ConvTranspose1d(3, 1, 1, padding=2)(CUBE)),
    (lambda: nn.Conv1d(3, 1, 1, padding=5, padding_mode="reflect")(CUBE), "less padding", lambda: nn.Conv1d(3, 1, 1, padding=4, padding_mode="reflect")(CUBE)),
    (lambda: LINEAR(floats(15).to(tg.CUDA())), "device=", lambda: nn.Linear(15, 2, device=tg.CUDA())(floats(15).to(tg.CUDA()))),
    (lambda: SOURCE + SOURCE.to(tg.CUDA()), ".to(device)", lambda: SOURCE.to(tg.CUDA()) + SOURCE.to(tg.CUDA())),
    (lambda: SOURCE.to(tg.CUDA()).numpy(), ".to(CPU())", lambda: SOURCE.to(tg.CUDA()).to(tg.CPU()).numpy()),
]  # fmt: skip


@pytest.mark.parametrize(("slip", "words", "mended"), WORDED)
def test_a_fix_in_words_gives_a_program_that_passes(slip, words, mended):
    with tg.dry_run():
        assert words in message_of(slip)
        mended()
