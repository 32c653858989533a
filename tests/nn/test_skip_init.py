import copy
import tracemalloc

import pytest

import typedgrad as tg
from typedgrad import nn
from typedgrad.core import random_stream


class Model(nn.Module):
    """Makes its weights in each of the usual ways."""

    def __init__(self, device):
        self.embed = nn.Embedding(5, 4, padding_idx=0, device=device)
        self.blocks = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, device=device), 2)
        self.rest = [nn.LSTM(4, 4, device=device), nn.BatchNorm1d(4, device=device)]
        self.token = nn.Parameter(tg.concat([tg.randn((2,), device=device) * 0.02] * 2))
        self.mix = nn.Parameter(nn.init.orthogonal_(tg.zeros((4, 4), device=device)))
        self.shift = nn.Parameter(nn.init.trunc_normal_(tg.zeros((4,), device=device)))
        self.gain = nn.Parameter(tg.norm(self.mix @ self.mix.T, axis=1).detach())
        self.shift.at[0].assign(1)
        self.shift.at[tg.variable([1, 2], device=device)].assign(0)
        self.table = tg.cos(tg.arange(4, device=device).astype(tg.f32))
        self.ramp = nn.Buffer(tg.linspace(0, 1, 4, device=device))

    def forward(self, ids):
        h = self.blocks(self.embed(ids) + self.token + self.table + self.ramp)
        return h @ self.mix * self.gain + self.shift


def test_it_draws_nothing_and_then_loads_as_any_other(device):
    source, before = Model(device).eval(), random_stream.get_state()
    with nn.skip_init():
        model = Model(device).eval()
    assert random_stream.get_state() == before
    assert all("not loaded" in repr(x) for x in model.parameters())
    assert model.ramp.tolist() == source.ramp.tolist()
    optimizer = tg.optim.SGD(model.parameters(), lr=0.1)
    model.load_state_dict(source.state_dict())
    ids = tg.variable([[1, 2]], device=device)
    assert model(ids).tolist() == source(ids).tolist()
    model(ids).sum().backward()
    optimizer.step()
    assert model.shift.tolist() != source.shift.tolist()


def test_it_takes_no_memory():
    tracemalloc.start()
    with nn.skip_init():
        model = nn.Sequential(nn.Embedding(10**6, 10**5), nn.Linear(10**5, 10**6))
    twin = copy.deepcopy(model).to(dtype=tg.f16)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6 and twin.state_dict()["1.weight"].shape == (10**6, 10**5)


def test_a_weight_that_is_not_loaded_names_itself(device, tmp_path):
    ids, state = tg.variable([[1, 2]], device=device), Model(device).state_dict()
    with nn.skip_init():
        model = Model(device)
        with pytest.raises(RuntimeError, match=r"embed\.weight of Model has no values"):
            model(ids)
    del state["blocks.layers.1.linear2.bias"]
    model.load_state_dict(state, strict=False)
    for use in (
        lambda: model(ids),
        lambda: tg.jit(model)(ids),
        lambda: model.blocks.layers[1].linear2.bias.tolist(),
        lambda: model.blocks.layers[1].linear2.bias.at[0].assign(1),
        lambda: tg.save(model.state_dict(), tmp_path / "w"),
        lambda: Model(device).load_state_dict(model.state_dict()),
    ):
        with pytest.raises(RuntimeError, match=r"blocks\.layers\.1\.linear2\.bias .*skip_init"):
            use()
    model.blocks.layers[1].linear2.reset_parameters()
    assert tg.isfinite(model(ids)).all().item()


def test_a_dry_run_needs_no_values_and_loads_none():
    with nn.skip_init():
        layer = nn.Linear(3, 2)
    with tg.dry_run():
        layer.reset_parameters()
        layer.load_state_dict(nn.Linear(3, 2).state_dict())
        assert layer(tg.zeros((5, 3))).shape == (5, 2)
    with pytest.raises(RuntimeError, match="of Linear has no values"):
        layer(tg.zeros((5, 3)))


def test_what_was_drawn_in_it_has_no_values():
    with nn.skip_init():
        order, noise = tg.randperm(4), nn.Buffer(tg.rand((3,)))
    for x in (order, noise):
        with pytest.raises(RuntimeError, match="draw outside"):
            x.tolist()
