"""`tg.checkpoint` gives what the plain call gives, and keeps less."""

import dataclasses
import weakref

import numpy as np
import pytest

import typedgrad as tg
from typedgrad import nn, optim


def plain(f, *args, **kwargs):
    return f(*args, **kwargs)


def assert_as_plain(program):
    results = []
    for call in (plain, tg.checkpoint):
        tg.seed(0)
        results.append([x.to(tg.CPU()).numpy() for x in (*program(call), tg.rand((2,)))])
    for expected, got in zip(*results, strict=True):
        np.testing.assert_array_equal(got, expected)


def network(device=None):
    place = {"device": device or tg.CPU()}
    layers = nn.Linear(4, 4, **place), nn.BatchNorm1d(4, momentum=None, **place), nn.Dropout(0.3)
    return nn.Sequential(*layers, nn.Tanh())


def outcome(model):
    return [*(p.grad for p in model.parameters()), *model.state_dict().values()]


def test_dropout_statistics_and_parameters_that_only_the_function_knows(device):
    def program(call):
        model, x = network(device), tg.randn((6, 4), device=device)
        loss = (call(model, call(model, x)) ** 2).sum()
        model.eval()
        loss.backward()
        assert not model[1].training
        return outcome(model)

    assert_as_plain(program)


def test_nested_retained_and_differentiated_twice():
    def program(call):
        model, x = network(), tg.randn((6, 4), requires_grad=True)
        outside = x.sin()

        def outer(h, *, power):
            return tg.dropout(call(model, tg.dropout(h)) * outside) ** power

        loss = call(outer, outside * x, power=2).sum()
        (slope,) = tg.grad(loss, x, create_graph=True)
        (slope**2).sum().backward(retain_graph=True)
        loss.backward()
        return [slope, x.grad, *outcome(model)]

    assert_as_plain(program)


@dataclasses.dataclass
class Results:
    values: list
    label: str


def test_results_of_any_kind_and_those_that_leave_by_the_side():
    def program(call):
        x, side = tg.randn((5,), requires_grad=True), {}

        def f(x, scale):
            side["extra"] = x.exp() * scale
            with tg.enable_grad():
                (slope,) = tg.grad(x.cos().sum(), x)
            return Results([x.sin() * slope, x, x.argmax(), x.tanh()], "text"), None

        results, _ = call(f, x, 3)
        first, same, position, _ = results.values
        assert same is x and results.label == "text"
        (first.sum() + side["extra"].sum()).backward()
        return [x.grad, position]

    assert_as_plain(program)


class Normalised(nn.Module):
    """It reads its state before it changes it, in each way that there is."""

    def __init__(self):
        self.level, self.count = nn.Buffer(tg.ones((3,))), nn.Buffer(tg.ones(()))
        self.calls = 0

    def forward(self, x):
        y = self.latest = (x * (self.level + self.count + self.calls)).sin()
        self.calls += 1
        self.level.assign(self.level + x.detach())
        self.level.at[tg.variable([1])].assign(0.5)
        self.count = self.count + 1
        return y


def test_state_of_ones_own_changes_once():
    def program(call):
        layer, x = Normalised(), tg.randn((3,), requires_grad=True)
        y = call(layer, call(layer, x))
        y.sum().backward()
        assert layer.calls == 2 and layer.latest is y
        return [x.grad, layer.level, layer.count]

    assert_as_plain(program)


@pytest.mark.parametrize("in_function", [False, True])
def test_a_lambda_in_a_loop_keeps_its_own_block(in_function):
    source = "for block in blocks: h = call(lambda: block(h).tanh())"
    if in_function:
        source = f"def run(h):\n    {source}\n    return h\nh = run(h)"

    def program(call):
        names = {"blocks": [nn.Linear(2, 2) for _ in range(3)], "h": tg.ones((2,)), "call": call}
        exec(source, names)
        names["h"].sum().backward()
        return [block.weight.grad for block in names["blocks"]]

    assert_as_plain(program)


def test_a_list_that_goes_on_growing():
    def program(call):
        features = [x := tg.randn((3,), requires_grad=True)]
        for _ in range(3):
            features.append(call(lambda earlier: sum(earlier).sin(), features))
        features[-1].sum().backward()
        return [x.grad]

    assert_as_plain(program)


def test_hooks_that_look_run_once_and_those_that_change_run_as_they_did():
    def program(call):
        model, seen = network(), []

        def look(module, args, output):
            output.retain_grad()
            seen.extend([output, (output**2).mean()])

        with (
            model[0].register_forward_hook(look),
            model[2].register_forward_hook(lambda module, args, y: y * y),
        ):
            y = call(call, model, tg.randn((6, 4)))
        (y.sum() + seen[1]).backward()
        assert len(seen) == 2
        return [seen[0].grad, *outcome(model)]

    assert_as_plain(program)


def test_activations_are_freed_and_computed_once_more():
    made = []

    def f(x):
        h = x.exp()
        made.append(weakref.ref(h.raw.storage))
        return tg.layer_norm(h * h, 3)

    x = tg.ones((2, 3), requires_grad=True)
    loss = tg.checkpoint(f, x).sum()
    assert [one() for one in made] == [None]
    loss.backward(retain_graph=True)
    assert [one() for one in made] == [None, None]
    with tg.no_grad():
        assert not tg.checkpoint(f, x).requires_grad


def test_under_jit(device):
    def program(call):
        model, runs = network(device), []
        optimizer = optim.SGD(model.parameters(), lr=0.1)

        def step(x):
            runs.append(0)
            optimizer.zero_grad()
            loss = (call(call, model, call(model, x)) * x).sum()
            loss.backward()
            optimizer.step()
            return loss.detach()

        run = step if call is plain else tg.jit(step)
        losses = [run(tg.randn((6, 4), device=device)) for _ in range(4)]
        assert len(runs) == (4 if call is plain else 1)
        return [*losses, *outcome(model), tg.rand((2,))]

    results = []
    for call in (plain, tg.checkpoint):
        tg.seed(0)
        results.append(program(call))
    for expected, got in zip(*results, strict=True):
        np.testing.assert_allclose(got.tolist(), expected.tolist(), atol=1e-4)


def test_in_a_dry_run():
    model = network()
    with tg.dry_run():
        tg.checkpoint(model, tg.zeros((10**6, 4))).sum().backward()
        assert model[0].weight.grad.shape == (4, 4)
        with pytest.raises(tg.ShapeError, match="Linear takes 4"):
            tg.checkpoint(model, tg.zeros((2, 5)))
    assert model[0].weight.grad is None and model[1].num_batches_tracked.item() == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model[0].bias.assign(1), r"shape \(4,\) that tg.checkpoint needs has chan"),
        (lambda model: model[0].requires_grad_(False), "does the same .* but it records"),
        (lambda model: model.__setitem__(0, nn.Linear(4, 4)), "reads another Variable"),
        (lambda model: model.__setitem__(3, nn.Dropout()), "draws more random numbers"),
    ],
)
def test_a_function_that_cannot_be_repeated_is_refused(change, message):
    model = network()
    loss = tg.checkpoint(model, tg.randn((6, 4))).sum()
    change(model)
    with pytest.raises(RuntimeError, match=message):
        loss.backward()
    assert model[1].num_batches_tracked.item() == 1


@pytest.mark.parametrize("made", [float, lambda number: tg.variable(np.float32([number]))])
def test_numbers_from_another_generator_are_refused(made):
    x, generator = tg.ones((1,), requires_grad=True), np.random.default_rng(0)
    loss = tg.checkpoint(lambda: (x * made(generator.random())).sin().sum())
    with pytest.raises(RuntimeError, match=r"computes with .* which it did not before"):
        loss.backward()


def test_a_result_in_place_of_the_function():
    with pytest.raises(TypeError, match=r"write tg.checkpoint\(block, x\)"):
        tg.checkpoint(tg.ones((2,)))
