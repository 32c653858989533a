"""The rewrites of a function that only computes its results."""

import pickle

import numpy as np
import pytest

import typedgrad as tg
from typedgrad import nn, optim
from typedgrad.context import observing
from typedgrad.jit import lowering, rewrites
from typedgrad.jit.lowering import PureGraph
from typedgrad.jit.steps import Elementwise


def graph_of(function, x):
    recorder = PureGraph()
    recorder.add_input(x.raw)
    with tg.no_grad(), observing(recorder):
        y = function(x)
    recorder.graph.outputs = [recorder.value_of(y)]
    assert recorder.is_complete
    return recorder.graph


def names(graph):
    return [node.name for node in graph.nodes if node.outputs]


def host(x):
    return x.to(tg.CPU()).numpy()


def assert_replays(function, x, jitted=None, exact=False):
    jitted = jitted or tg.jit(function, exact=exact)
    for scale in (1, 2, 3):
        compare = np.testing.assert_array_equal if exact else np.testing.assert_allclose
        tolerances = {} if exact else {"rtol": 1e-4, "atol": 1e-5}
        compare(host(jitted(x * scale)), host(function(x * scale)), **tolerances)
    return jitted


def formulas_in(steps):
    return [step.formula.name for step in steps if isinstance(step, Elementwise)]


def with_norm(layer, norm, shape, device=None):
    device = device or tg.CPU()
    model = nn.Sequential(layer, norm)
    for parameter in norm.parameters():
        nn.init.uniform_(parameter, 0.5, 2)
    model(tg.randn(shape, device=device) * 3 + 1)  # It moves the running statistics.
    return model.eval(), tg.randn(shape, device=device)


def convolution_with_norm(device=None):
    device = device or tg.CPU()
    layers = (
        nn.Conv2d(4, 6, 3, bias=False, groups=2, device=device),
        nn.BatchNorm2d(6, device=device),
    )
    return with_norm(*layers, (2, 4, 5, 5), device)


def test_a_batch_norm_goes_into_the_layer_before(device):
    linear = nn.Linear(4, 6, device=device), nn.BatchNorm1d(6, affine=False, device=device)
    for model, x in (convolution_with_norm(device), with_norm(*linear, (5, 4), device)):
        _, main = rewrites.split_constants(rewrites.fold_batch_norms(graph_of(model, x)))
        assert names(main) in (["convolved"], ["Linear"])
        assert_replays(model, x)


def test_a_batch_norm_stays_if_the_layers_result_is_read_elsewhere():
    (convolve, norm), x = convolution_with_norm()

    def model(x):
        y = convolve(x)
        return norm(y) + y

    assert "batch_norm" in names(rewrites.fold_batch_norms(graph_of(model, x)))
    assert_replays(model, x)


def test_products_of_one_input_are_joined(device):
    query, key, value = (nn.Linear(8, size, device=device) for size in (8, 8, 4))
    gate = nn.Linear(8, 4, bias=False, device=device)

    def model(x):
        return tg.softmax(query(x) @ key(x).mT) @ value(x) * gate(x)

    x = tg.randn((2, 5, 8), device=device)
    joined = rewrites.join_products(rewrites.share_repeats(graph_of(model, x)))
    assert [node.outputs[0].shape[1] for node in joined.nodes if node.name == "Linear"] == [20, 4]
    assert_replays(model, x)


def test_a_loop_joins_its_weights_once(tapes):
    gate, update = nn.Linear(4, 4), nn.Linear(4, 4)

    def model(h):
        for _ in range(5):
            h = tg.sigmoid(gate(h)) * update(h)
        return h

    assert_replays(model, tg.randn((2, 4)))
    assert formulas_in(tapes[0]) == ["copy"] * 4


def test_what_depends_on_weights_alone_is_computed_once(tapes):
    weight = nn.Parameter(tg.randn((4, 4)))

    @tg.no_grad()
    def model(x):
        return x @ (tg.tril(weight.exp()) * tg.variable([1.0, 2, 3, 4]))

    assert_replays(model, tg.randn((3, 4)), exact=True)
    before, main = tapes
    assert formulas_in(before) and not formulas_in(main)


def train_a_step(model, x):
    optimizer = optim.SGD(model.parameters(), 0.1)

    def step(x):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    return step


CHANGES = {
    "assign": lambda model, x: model[0].weight.assign(tg.randn_like(model[0].weight)),
    "index": lambda model, x: model[1].running_var.at[[0, 2]].assign(7.0),
    "statistics": lambda model, x: (model.train()(x + 5), model.eval()),
    "optimizer": lambda model, x: train_a_step(model, x)(x),
    "loading": lambda model, x: model.load_state_dict(convolution_with_norm()[0].state_dict()),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_folded_weights_follow_a_change(change):
    model, x = convolution_with_norm()
    jitted, before = assert_replays(model, x), host(model(x))
    change(model, x)
    assert not np.allclose(host(model(x)), before)
    assert_replays(model, x, jitted)


def test_folded_weights_follow_replayed_training_a_file_and_another_library(tmp_path):
    model, x = convolution_with_norm()
    jitted, step = assert_replays(model, x), tg.jit(train_a_step(model, x))
    for _ in range(4):
        model.train()
        step(x)
        assert_replays(model.eval(), x, jitted)
    tg.save(convolution_with_norm()[0].state_dict(), tmp_path / "weights.safetensors")
    tg.io.load_into(model, tmp_path / "weights.safetensors")
    assert_replays(model, x, jitted)
    outside = np.from_dlpack(model[1].running_mean)
    for _ in range(2):
        outside += 1
        assert_replays(model, x, jitted)


def test_exact_gives_the_plain_bits_also_after_a_pickle():
    model, x = convolution_with_norm()
    with tg.no_grad():
        assert_replays(model, x, exact=True)
        assert_replays(model, x, pickle.loads(pickle.dumps(tg.jit(model, exact=True))), exact=True)
        assert_replays(model, x, tg.jit(exact=True)(lambda x: model(x)), exact=True)


def test_a_rewritten_call_still_checks_its_indices_and_counts():
    table, seen = tg.randn((5, 3)), {"calls": 0}

    @tg.jit
    def look_up(ids):
        seen["calls"] += 1
        return tg.embedding(ids, table.exp())

    for _ in range(3):
        look_up(tg.variable([1, 4]))
    assert seen == {"calls": 3}
    with pytest.raises(IndexError, match="index of 5"):
        look_up(tg.variable([1, 5]))


def test_a_sum_into_constant_zeros_starts_afresh():
    index = tg.variable([0, 1, 1])
    assert_replays(lambda x: tg.scatter_add(tg.ones((2,)), 0, index, x), tg.randn((3,)), exact=True)


def test_nothing_is_folded_beyond_a_limit_of_memory(tapes, monkeypatch):
    monkeypatch.setattr(lowering, "_MOST_BYTES", 100)
    model, x = convolution_with_norm()
    with tg.no_grad():
        assert_replays(model, x, tg.jit(model), exact=True)
    assert len(tapes) == 1


COPYING = {
    "concat": lambda x: tg.concat([tg.relu(x @ x.mT), x.sin().cos()], 2),
    "stack": lambda x: tg.stack([tg.softmax(x).exp(), tg.log_softmax(x).sin()]),
    "swapaxes": lambda x: (x * 2).swapaxes(0, 2).reshape(-1),
    "pad": lambda x: tg.pad(x.tanh(), 1),
}


@pytest.mark.parametrize("function", COPYING.values(), ids=COPYING)
def test_a_formula_writes_where_its_copy_would_go(function, tapes, device, target):
    assert_replays(function, tg.randn((2, 3, 4), device=device), exact=device is tg.CPU())
    copies = [step for step in tapes[-1] if formulas_in([step]) == ["copy"]]
    if target == "numpy" and function is COPYING["stack"]:
        del copies[0]  # NumPy runs the second softmax as a live step, which nothing moves past.
    assert all(isinstance(step.operands[0], int | float) for step in copies)


def test_a_formula_does_not_move_past_a_write_to_its_operand():
    def function(x):
        own = x * 1
        y = own.exp()
        own.at[0].assign(0.0)
        return tg.concat([y, own], 1)

    assert_replays(function, tg.randn((2, 3)), exact=True)
