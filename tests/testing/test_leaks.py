import numpy as np
import pytest

import typedgrad as tg
from typedgrad import nn
from typedgrad.testing import assert_causal, assert_close, assert_independent


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs, **options):
        return self.function(*inputs, **options)


class Block(nn.Module):
    """It moves the steps to the last axis, pads them, and folds them into the batch."""

    def __init__(self, device, padding=(2, 0), middle=tg.relu):
        super().__init__()
        self.padding = padding
        self.conv = nn.Conv1d(6, 6, 3, device=device)
        self.norm = nn.BatchNorm1d(6, device=device)
        self.middle, self.drop = Apply(middle), nn.Dropout(0.5)

    def forward(self, x):
        h = self.norm(self.conv(tg.pad(x.mT, ((0, 0), (0, 0), self.padding))))
        return x + self.drop(self.middle(h.mT.reshape(-1, 6))).reshape(x.shape)


class Language(nn.Module):
    def __init__(self, device, **fault):
        super().__init__()
        self.embed = nn.Embedding(11, 6, device=device)
        self.blocks = nn.Sequential(Block(device), Block(device, **fault), Block(device, **fault))
        self.rnn = nn.LSTM(6, 10, device=device)

    def forward(self, tokens, scale):
        h, state = self.rnn(self.blocks(self.embed(tokens) * scale[:, None, None]))
        return {"steps": h, "state": state, "loss": h.mean()}


def batch(device):
    return tg.randint(0, 11, (3, 5), device=device), tg.rand((3,), device=device)


def test_a_sound_model_passes(device):
    assert_independent(Language(device), *batch(device))
    assert_causal(Language(device), *batch(device))


def test_the_first_module_at_fault_is_named(device):
    model = Language(device, middle=lambda h: h - h.mean(0))
    with pytest.raises(AssertionError, match=r"^blocks.1.middle \(Apply\) mixes samples"):
        assert_independent(model, *batch(device))
    model = Language(device, padding=(1, 1))
    assert_independent(model, *batch(device))
    with pytest.raises(AssertionError, match=r"^blocks.1 \(Block\) lets .* step 2 .*\['steps'\]"):
        assert_causal(model, *batch(device))


def test_in_training_batch_norm_mixes_samples_and_dropout_does_not():
    x = tg.randn((4, 6))
    assert_independent(nn.Dropout(0.5), x, training=True)
    with pytest.raises(AssertionError, match=r"^1 \(BatchNorm1d\)"):
        assert_independent(nn.Sequential(nn.Dropout(0.5), nn.BatchNorm1d(6)), x, training=True)


class Stateful(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.fc, self.norm = nn.Linear(6, 6, device=device), nn.BatchNorm1d(6, device=device)
        self.total, self.seen = tg.zeros((), device=device), []
        self.random = np.random.default_rng(0)

    def forward(self, x):
        self.seen.append(len(self.seen))
        self.total.assign(self.total + 1)
        self.last = self.fc(x)
        return self.norm(self.last) * self.total * self.random.random() + tg.rand_like(x)


def through_helpers(model):
    parts = {"net": model}

    def helper(x):
        return parts["net"](x)

    return lambda x: helper(x)


@pytest.mark.parametrize("wrap", [lambda model: model, through_helpers])
def test_the_model_is_left_as_it_was(device, wrap):
    def story(tested):
        tg.seed(1)
        model, x = Stateful(device), tg.randn((4, 6), device=device)
        model.fc.eval()
        model(x).square().sum().backward()
        waiting = model(x).square().sum()
        if tested:
            assert_independent(wrap(model), x)
            with pytest.raises(AssertionError, match=r"norm \(BatchNorm1d\)"):
                assert_independent(wrap(model), x, training=True)
        waiting.backward()
        modes = [(module.training, "forward" in vars(module)) for module in model.modules()]
        return modes, model.last, model(x), model.seen, model.state_dict(), model.fc.weight.grad

    assert_close(story(True), story(False), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: x / x.max(), np.ones((4, 3), "f4")),
        (lambda x: x + 1e-3 * x.mean(0), np.arange(12.0).reshape(4, 3)),
        (lambda x: x + tg.roll(x, 1, 0), np.zeros((4, 3), "i8")),
        (lambda x: tg.concat([x[:-1], x[36:37]]), np.arange(100.0)),
        (lambda x: (x, {"other": tg.flip(x, 0).mT}["other"].mT), np.eye(3, dtype="f2")),
    ],
)
def test_faint_leaks_and_dull_inputs(function, x):
    with pytest.raises(AssertionError, match="mixes samples"):
        assert_independent(function, tg.variable(x))


def test_values_that_the_model_cannot_take_raise_no_alarm():
    assert_causal(lambda p: tg.tril(tg.ones((5, 5))) @ tg.log(p), tg.rand((2, 5, 3)))
    table = nn.Embedding(10, 2)
    assert_independent(lambda p: table((p * 10).astype(tg.i64)), tg.rand((4, 3)))


def test_a_state_whose_size_fits_by_chance_raises_no_alarm():
    assert_independent(nn.LSTM(3, 4, num_layers=2), tg.randn((2, 5, 3)))
    assert_causal(nn.LSTM(3, 4), tg.randn((5, 5, 3)))


def test_other_axes_and_shared_inputs():
    x, mask = tg.randn((3, 200, 2)), tg.tril(tg.ones((200, 200)))
    assert_causal(Apply(lambda x, mask: mask @ x), x, mask)
    assert_causal(lambda x: tg.cumsum(x, -1), x.mT, axis=-1)
    assert_causal(lambda x: tg.cumsum(x, 1).mT, x)
    assert_independent(lambda x: x.sum(0), x, axis=1, output_axis=0)
    assert_independent(lambda x, w: x["a"] @ w, {"a": tg.randn((3, 3))}, w=tg.randn((3, 3)))
    with pytest.raises(AssertionError, match="later ones"):
        assert_causal(Apply(lambda x, mask: mask.mT @ x), x, mask)


@pytest.mark.parametrize(
    ("function", "shape", "message"),
    [
        (tg.relu, (1, 3), "2 or more samples"),
        (tg.relu, (), "2 or more samples"),
        (tg.sum, (4, 3), "no output has the 4 samples"),
        (lambda x: x * np.random.default_rng().random(), (4, 3), "two results"),
    ],
)
def test_what_cannot_be_tested_does_not_pass(function, shape, message):
    with pytest.raises(ValueError, match=message):
        assert_independent(function, tg.randn(shape))


def test_a_dry_run_checks_only_the_call():
    with tg.dry_run():
        assert_independent(lambda x: x - x.mean(0), tg.randn((4, 3)))
        with pytest.raises(tg.ShapeError):
            assert_causal(nn.Linear(2, 2), tg.randn((4, 3)))
