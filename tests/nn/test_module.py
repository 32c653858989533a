import collections
import copy
import dataclasses
import functools
import pickle
import types

import numpy as np
import pytest

import typedgrad as tg
from typedgrad import nn, optim


class Net(nn.Module):
    def __init__(self, device=tg.CPU()):  # noqa: B008
        super().__init__()
        self.scale = nn.Parameter(tg.ones((3,), device=device))
        self.offset = nn.Buffer(tg.ones((3,), device=device))
        self.plain = tg.ones((3,), device=device)
        self.blocks = [nn.Linear(3, 3, device=device), (nn.BatchNorm1d(3, device=device),)]
        self.heads = {"tied": nn.Linear(3, 3, bias=False, device=device)}
        self.heads["tied"].weight = self.blocks[0].weight

    def forward(self, x):
        return self.heads["tied"](self.blocks[1][0](self.blocks[0](x * self.scale + self.offset)))


def values(module):
    return {key: x.to(tg.CPU()).numpy().tolist() for key, x in module.state_dict().items()}


def test_members_are_found_in_containers():
    net = Net()
    assert list(dict(net.named_parameters())) == [
        "scale", "blocks.0.weight", "blocks.0.bias", "blocks.1.0.weight", "blocks.1.0.bias",
    ]  # fmt: skip
    assert set(net.state_dict()) - set(dict(net.named_parameters())) == {
        *dict(net.named_buffers()),
        "heads.tied.weight",
    }
    assert "plain" not in net.state_dict()
    assert list(dict(net.named_children())) == ["blocks.0", "blocks.1.0", "heads.tied"]
    assert not any(module.training for module in net.eval().modules())


def test_a_shared_parameter_gets_the_sum_of_its_gradients(device):
    tied, apart = Net(device), Net(device)
    apart.heads["tied"].weight = nn.Parameter(apart.blocks[0].weight)
    apart.load_state_dict(tied.state_dict())
    x = tg.randn((5, 3), device=device)
    for net in (tied, apart):
        net(x).sin().sum().backward()
    total = apart.blocks[0].weight.grad + apart.heads["tied"].weight.grad
    assert abs(tied.blocks[0].weight.grad - total).max().item() < 1e-5


def test_a_frozen_module_passes_gradients_on_and_stays(device):
    model = nn.Sequential(nn.Conv2d(1, 2, 1, device=device), nn.Conv2d(2, 2, 3, device=device))
    before = values(model[1].requires_grad_(False))
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    model(tg.randn((1, 1, 3, 3), device=device)).sum().backward()
    optimizer.step()
    assert [p.grad is None for p in model.parameters()] == [False, False, True, True]
    assert values(model[1]) == before


@pytest.mark.parametrize(
    ("input_learns", "needless"), [(False, "conv2d_data_grad"), (True, "conv2d_filter_grad")]
)
def test_a_gradient_that_is_not_needed_is_not_computed(input_learns, needless, monkeypatch):
    x = tg.randn((1, 1, 4, 4), requires_grad=input_learns)
    conv = nn.Conv2d(1, 1, 3).requires_grad_(not input_learns)
    monkeypatch.setattr(type(tg.CPU()._backend), needless, lambda *_: pytest.fail(needless))
    conv(x).sum().backward()
    assert (x if input_learns else conv.weight).grad is not None


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_equal_tied_and_independent(clone, device):
    net, x = Net(device).eval(), tg.randn((4, 3), device=device)
    net.scale.requires_grad = False
    net.more = [nn.LSTM(3, 2, device=device), nn.TransformerEncoderLayer(2, 1, 2, device=device)]
    twin, before = clone(net), values(net)
    assert values(twin) == before
    assert (twin(x) == net(x)).all().item()
    assert twin.more[1](twin.more[0](x[None])[0]).shape == (1, 4, 2)
    assert twin.heads["tied"].weight is twin.blocks[0].weight
    assert not twin.training and not twin.scale.requires_grad
    for parameter in twin.parameters():
        parameter.assign(7)
    assert values(net) == before


def test_state_crosses_devices_and_dtypes(device):
    source, target = nn.Linear(2, 2, dtype=tg.f64), nn.Linear(2, 2, device=device)
    target.load_state_dict(source.state_dict())
    assert (target.weight.to(tg.CPU()) == source.weight.astype(tg.f32)).all().item()


def test_a_bad_state_lists_every_fault_and_loads_nothing():
    net, state = Net(), Net().state_dict()
    before = values(net)
    del state["scale"], state["offset"]
    state |= {"typo": tg.ones((1,)), "blocks.0.bias": tg.ones((4,))}
    state["blocks.1.0.bias"] = np.zeros(3, np.int64)
    with pytest.raises(tg.ShapeError) as error:
        net.load_state_dict(state)
    assert [line.strip() for line in str(error.value).splitlines()] == [
        "Net cannot load this state, and is unchanged:",
        "missing: scale",
        "missing: offset",
        "extra: typo",
        "wrong shape: blocks.0.bias is (4,), not (3,)",
        "wrong dtype: blocks.1.0.bias is i64, not f32",
    ]
    with pytest.raises(tg.ShapeError, match="wrong shape"):
        net.load_state_dict(state, strict=False)
    assert values(net) == before


def test_loading_a_part_reports_the_rest():
    layer = nn.Linear(1, 1)
    assert layer.load_state_dict({"bias": [3.0], "x": 0}, strict=False) == (["weight"], ["x"])
    assert layer.bias.item() == 3


def test_a_state_without_the_batch_counter_loads():
    norm = nn.BatchNorm2d(1)
    keys = ("weight", "bias", "running_mean", "running_var")
    norm.load_state_dict(dict.fromkeys(keys, tg.full((1,), 2.0)))
    assert norm.running_var.item() == 2


def test_a_parameter_cannot_silently_become_a_plain_variable():
    net = Net()
    with pytest.raises(TypeError, match="scale is a Parameter"):
        net.scale = net.scale * 2
    net.offset = net.offset * 2
    assert values(net)["offset"] == [2, 2, 2]


def test_apply_visits_children_first_and_once():
    relu, seen = nn.ReLU(), []
    inner = nn.Sequential(relu)
    outer = nn.Sequential(inner, relu)
    assert outer.apply(seen.append) is outer
    assert seen == [relu, inner, outer]


def test_sequential_is_a_sequence():
    relu = nn.ReLU()
    model = nn.Sequential(nn.Linear(2, 3), relu, nn.Linear(3, 4), relu)
    assert len(model) == 4 and list(model)[1] is model[-1] is relu
    assert list(model[1:3].state_dict()) == ["2.weight", "2.bias"]
    model[2] = nn.Linear(3, 5)
    assert model(tg.ones((1, 2))).shape == (1, 5)
    assert nn.Sequential({"first": model[0]}).first is model[0]
    with pytest.raises(IndexError, match="has 4 modules, but got the index 4"):
        model[4]
    with pytest.raises(TypeError, match=r"Sequential\(\*layers\)"):
        nn.Sequential([relu])
    with pytest.raises(TypeError, match=r"write ReLU\(\)"):
        nn.Sequential(nn.ReLU)


def test_a_module_prints_as_a_tree():
    net = Net()
    net.stem = nn.Sequential(nn.Conv2d(1, 2, (3, 1), 2, dtype=tg.f64), nn.GRU(1, 2, bias=False))
    net.stem.owner = net
    assert repr(net).splitlines() == [
        "Net(",
        "  (blocks.0): Linear(3, 3)",
        "  (blocks.1.0): BatchNorm1d(3)",
        "  (heads.tied): Linear(3, 3, bias=False)",
        "  (stem): Sequential(",
        "    (0): Conv2d(1, 2, (3, 1), stride=2, dtype=f64)",
        "    (1): GRU(1, 2, bias=False)",
        "    (owner): ...",
        "  )",
        ")",
    ]


@pytest.mark.parametrize("name", ["cuda", "cpu", "half"])
def test_moving_a_module_says_what_to_write(name):
    net = Net()
    with pytest.raises(AttributeError, match=f"Net has no {name}: use model = model.to"):
        getattr(net, name)()
    setattr(net, name, 3)
    assert getattr(net, name) == 3


def test_keys_under_a_prefix_are_pointed_out():
    state = {f"model.module.{key}": x for key, x in Net().state_dict().items()}
    with pytest.raises(tg.ShapeError, match=r"section\(state, 'model.module'\)"):
        Net().load_state_dict({"epoch": tg.ones(()), **state})


@dataclasses.dataclass(slots=True)
class Heads:
    first: object


@pytest.mark.parametrize(
    "hold",
    [
        Heads,
        lambda layer: collections.deque([layer]),
        lambda layer: {layer},
        lambda layer: [types.SimpleNamespace(inner={"a": layer.weight})],
        lambda layer: collections.UserDict(a=layer),
        lambda layer: np.array([layer], object),
        lambda layer: {"a": layer}.values(),
        lambda layer: (one for one in [layer]),
        lambda layer: map(nn.Module.eval, [layer]),
        functools.partial,
        tg.jit,
    ],
)
def test_weights_where_modules_do_not_search_get_a_warning(hold):
    model = nn.Sequential(nn.Module())
    model[0].extra = hold(layer := nn.Linear(1, 1))
    for ask in (model.parameters, model.state_dict):
        with pytest.warns(RuntimeWarning, match=r"Sequential\.0\.extra.*neither trained") as said:
            ask()
        assert said[0].filename == __file__
    model.owned = layer  # A second reference to what it owns is no fault.
    assert len(list(model.parameters())) == 2


def test_references_that_are_no_containers_get_no_warning():
    model, teacher = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1)), nn.Linear(1, 1)
    model.optimizer = optim.SGD(teacher.parameters(), 0.1)
    model.teacher = lambda x: teacher(x)
    model[0].context = types.SimpleNamespace(owner=model, sizes=collections.deque([1, 2]))
    assert [len(list(one.parameters())) for one in (model, model[0])] == [4, 2]
