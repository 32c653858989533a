"""Formulas at the end of a product or a convolution, and weights that are packed once."""

import numpy as np
import pytest

import typedgrad as tg
from tests import targets
from typedgrad import nn, optim
from typedgrad.jit import lowering
from typedgrad.jit.steps import Elementwise, Launch, views_in


@pytest.fixture(autouse=True)
def c_kernels_on_three_threads():
    before = tg.get_num_threads()
    tg.set_num_threads(3)
    with targets.using("c"):
        yield
    tg.set_num_threads(before)


def kernels_in(steps):
    return [step.arguments[0].__name__ for step in steps if isinstance(step, Launch)]


def formulas_in(steps):
    names = (step.formula.name for step in steps if isinstance(step, Elementwise))
    return [name for name in names if name != "copy"]


def assert_replays(function, x, exact, jitted=None):
    jitted = jitted or tg.jit(tg.no_grad()(lambda x: function(x)), exact=exact)
    for scale in (1, 2, -3):
        with tg.no_grad():
            actual, wanted = (np.float32(f(x * scale).numpy()) for f in (jitted, function))
        np.testing.assert_allclose(actual, wanted, 0, 0 if exact else 1e-4 * abs(wanted).max())
    return jitted


def times(weight):
    return lambda x: x @ weight


def sparse(layer):
    return lambda x: layer(tg.relu(x - 0.3 * x.max()))


# Each way in which a kernel finishes its result: a layer, and the shape of its input.
LAYERS = {
    "blocks": lambda: (nn.Linear(400, 730), (215, 400)),
    "few rows": lambda: (nn.Linear(420, 150), (20, 420)),
    "narrow": lambda: (nn.Linear(30, 37), (2, 500, 30)),
    "dot products": lambda: (nn.Linear(100, 900), (2, 100)),
    "one row": lambda: (times(tg.randn((40, 300))), (1, 40)),
    "outer": lambda: (times(tg.randn((2, 1700))), (50, 2)),
    "sparse": lambda: (sparse(nn.Linear(70, 410)), (300, 70)),
    "pointwise": lambda: (nn.Conv2d(20, 33, 1), (2, 20, 9, 7)),
    "direct": lambda: (nn.Conv2d(5, 70, 3, 2, 1), (2, 5, 21, 19)),
    "by panels": lambda: (nn.Conv2d(80, 260, 3, 1, 1, groups=2), (1, 80, 6, 5)),
    "thin groups": lambda: (nn.Conv2d(32, 32, 3, groups=8), (1, 32, 6, 7)),
    "transposed": lambda: (nn.ConvTranspose2d(6, 40, 3, 2, bias=False), (2, 6, 5, 4)),
    "few pixels": lambda: (nn.Conv2d(20, 70, 3, 1, 1), (1, 20, 3, 3)),
    "winograd": lambda: (nn.Conv2d(9, 140, 3, 1, 1), (2, 9, 22, 19)),
    "few tiles": lambda: (nn.Conv2d(64, 200, 3, 1, 1), (1, 64, 14, 13)),
    "volume": lambda: (nn.Conv3d(8, 33, 3, 1, 1), (1, 8, 10, 13, 14)),
    "depthwise": lambda: (nn.Conv2d(35, 35, 3, 1, 1, groups=35), (2, 35, 23, 17)),
}


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("name", LAYERS)
def test_a_kernel_ends_in_a_formula_and_packs_nothing(name, exact, tapes):
    layer, shape = LAYERS[name]()
    x = tg.randn(shape)
    with tg.no_grad():
        residual = layer(tg.randn(shape))
    is_image = residual.ndim > 3
    shift = tg.randn((residual.shape[1], *[1] * (x.ndim - 2)) if is_image else residual.shape[-1:])
    # Run twice on an element, or never, this formula would give another result.
    for other in (residual, shift):
        assert_replays(lambda x, other=other: tg.relu(layer(x) + other) + 0.5, x, exact)
        assert isinstance(tapes[-1][-1], Launch)
        assert exact or "pack_weight" not in kernels_in(tapes[-1])


def test_a_training_step_keeps_its_bits(tapes):
    def trained(wrap):
        tg.seed(0)
        model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.SiLU(), nn.Conv2d(8, 8, 1), nn.Flatten())
        model = nn.Sequential(model, nn.Linear(128, 40), nn.SiLU(), nn.Linear(40, 5))
        optimizer = optim.SGD(model.parameters(), 0.1)

        @wrap
        def step(x):
            optimizer.zero_grad()
            model(x).sum().backward()
            optimizer.step()

        for _ in range(4):
            step(tg.randn((6, 3, 6, 6)))
        return np.concatenate([x.numpy().ravel() for x in model.parameters()])

    np.testing.assert_array_equal(trained(tg.jit), trained(lambda step: step))
    assert not {"silu", "silu_grad"} & {*formulas_in(tapes[0])}


OTHER_USES = {
    "also returned": lambda x, f: tg.concat([tg.relu(y := f(x)), y], 1),
    "read across": lambda x, f: (y := f(x)) + y.mT,
    "a part": lambda x, f: tg.relu(f(x)[1:]),
    "stretched": lambda x, f: f(x) + tg.stack([x, x]),
    "by rows": lambda x, f: f(x) + x[:, :1],
    "compared": lambda x, f: f(x) > x,
    "halves": lambda x, f: tg.relu(tg.linear(x.astype(tg.f16), f.weight.astype(tg.f16))),
    "narrowed": lambda x, f: f(x).astype(tg.f16),
}


@pytest.mark.parametrize("use", OTHER_USES.values(), ids=OTHER_USES)
def test_other_uses_of_a_product(use):
    layer = nn.Linear(200, 200)
    assert_replays(lambda x: use(x, layer), tg.randn((200, 200)), exact=True)


def test_a_formula_does_not_write_what_its_kernel_still_reads():
    layer, x = nn.Linear(500, 500), tg.randn((200, 500))

    def twice(x):
        own = x * 1
        own.assign(tg.relu(layer(own)))
        own.assign(layer(own))
        return own

    assert_replays(twice, x, exact=True)


@pytest.mark.parametrize("name", ["few rows", "direct", "thin groups", "winograd", "depthwise"])
def test_packed_weights_follow_a_change(name):
    layer, shape = LAYERS[name]()
    x = tg.randn(shape)
    jitted = assert_replays(layer, x, exact=False)
    nn.init.normal_(layer.weight)
    assert_replays(layer, x, False, jitted)


def test_records_share_packed_weights_and_each_sees_a_change(tapes):
    layer = nn.Linear(20, 30)
    first, second = tg.randn((8, 20)), tg.randn((9, 20))
    jitted = assert_replays(layer, first, exact=False)
    for x in (second, first, second):
        nn.init.normal_(layer.weight)
        assert_replays(layer, x, False, jitted)
    packed = {[*views_in(steps)][-1].slot.storage for steps in tapes[::2]}
    assert len(tapes) == 4 and len(packed) == 1


def test_only_so_many_weights_are_packed_and_no_halves(tapes, monkeypatch):
    model = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64), nn.Linear(64, 64))
    assert_replays(model.to(dtype=tg.f16), tg.randn((8, 64)).astype(tg.f16), exact=False)
    monkeypatch.setattr(lowering, "_MOST_BYTES", 2.5 * 64 * 64 * 4)
    assert_replays(model, tg.randn((8, 64)), exact=False)
    assert [*map(kernels_in, tapes)] == [["matmul"] * 3, ["pack_weight"] * 2, ["matmul"] * 3]


def test_folded_weights_are_kept_only_as_packed(tapes):
    parts = [(nn.Conv2d(16, 16, 1), nn.BatchNorm2d(16)) for _ in range(3)]
    model = nn.Sequential(*(layer for part in parts for layer in part)).eval()
    assert_replays(model, tg.randn((1, 16, 4, 4)), exact=False)
    folded = [step.arguments[2].slot.storage for step in tapes[0] if isinstance(step, Launch)]
    assert len(folded) == 3 and len(set(folded)) == 1


def test_a_change_packs_only_what_follows_from_it(tapes):
    parts = [(nn.Conv2d(16, 16, 1), nn.BatchNorm2d(16)) for _ in range(3)]
    model, x = nn.Sequential(*(y for part in parts for y in part)).eval(), tg.randn((1, 16, 4, 4))
    jitted = assert_replays(model, x, exact=False)
    for changed in (model[3].running_var, model[0].weight):
        nn.init.uniform_(changed, 2, 3)
        assert_replays(model, x, False, jitted)
        assert kernels_in(tapes[-1]) == ["pack_weight"]


def test_a_weight_that_another_library_shares_is_not_packed(tapes):
    values = np.ones((20, 30), np.float32)
    layer, x = times(tg.from_dlpack(values)), tg.randn((8, 20))
    jitted = assert_replays(layer, x, exact=False)
    values += 1
    assert_replays(layer, x, False, jitted)
    assert [*map(kernels_in, tapes)] == [["matmul"]]
