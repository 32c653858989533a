import numpy as np
import pytest
import torch

import typedgrad as tg
from tests import targets
from typedgrad import distributions


def draws(device):
    tg.seed(7)
    weights = tg.variable([[1.0, 0, 2, 3]] * 3, device=device)
    return [
        tg.rand((3, 5), device=device),
        tg.rand((9,), tg.f64, device=device),
        tg.rand((9,), tg.f16, device=device),
        tg.randn((7,), device=device),
        tg.randint(-5, 2**40, (6,), device=device),
        tg.randperm(1000, device=device),
        tg.bernoulli(weights / 3),
        tg.multinomial(weights, 3),
        tg.multinomial(weights, 9, replacement=True),
    ]


def test_one_seed_gives_one_stream_on_every_device(device):
    found = [x.tolist() for x in draws(device)]
    with targets.using("numpy") as cpu:
        for have, want in zip(found, draws(cpu), strict=True):
            np.testing.assert_allclose(
                have, want.numpy(), 1e-5 if want.dtype is tg.f32 else 0, 1e-6
            )


def test_the_stream_is_philox(device):
    # The published answer for a key and a counter of zeros.
    words = [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert tg.rand((4,), device=device).tolist() == [(word >> 8) / 2**24 for word in words]


def test_draws_follow_their_distributions():
    count = 100_000
    assert tg.rand((3,)).tolist() != tg.rand((3,)).tolist()
    normal, uniform = tg.normal(1, 2, (count,)).numpy(), tg.uniform(-1, 3, (count,)).numpy()
    assert (normal.mean(), normal.std()) == pytest.approx((1, 2), abs=0.03)
    assert np.mean(abs(normal - 1) > 4) == pytest.approx(0.0455, abs=0.003)
    assert (uniform.min(), uniform.mean(), uniform.max()) == pytest.approx((-1, 1, 3), abs=0.02)
    assert tg.rand((count,), tg.f16).max().item() < 1
    assert sorted(tg.randperm(50).tolist()) == list(range(50))
    assert tg.bernoulli(tg.full((count,), 0.2)).mean().item() == pytest.approx(0.2, abs=0.01)
    weights = tg.variable([0.0, 1, 0, 3, 6, 0])
    for classes, shares in [
        (tg.randint(0, 6, (count,)), [1 / 6] * 6),
        (tg.multinomial(weights, count, replacement=True), weights.numpy() / 10),
        (tg.multinomial(weights.broadcast_to((count, 6)), 1)[:, 0], weights.numpy() / 10),
    ]:
        found = np.bincount(classes.numpy(), minlength=6) / count
        np.testing.assert_allclose(found, shares, 0.04)
    assert sorted(tg.multinomial(weights, 3).tolist()) == [1, 3, 4]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda v: tg.bernoulli(v([0.5, 1.5])), "probs between 0 and 1, but one is 1.5"),
        (lambda v: tg.bernoulli(v([np.nan])), "nan"),
        (lambda v: tg.multinomial(v([1.0, -2.0]), 1), "probs .* -2"),
        (lambda v: tg.multinomial(v([1.0, 0.0]), 2), "2 or more probs above 0"),
        (lambda v: distributions.Normal(v([0.0]), -1.0), "scale"),
        (lambda v: distributions.Bernoulli(v([-0.25])), "-0.25"),
        (lambda v: distributions.Categorical(v([0.0, 0.0])), "probs"),
        (lambda v: distributions.Categorical(), "either"),
    ],
)
def test_bad_probabilities_are_named(call, message, device):
    with pytest.raises(ValueError, match=message):
        call(lambda values: tg.variable(values, device=device))


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        ("Normal", ("loc", "scale")),
        ("Bernoulli", ("probs",)),
        ("Bernoulli", ("logits",)),
        ("Categorical", ("probs",)),
        ("Categorical", ("logits",)),
    ],
)
def test_distributions_match_pytorch(kind, parameters, device):
    arrays = np.random.default_rng(0).uniform(0.1, 0.9, (2, len(parameters), 3, 4))
    ours = tg.variable(arrays, device=device, requires_grad=True)
    theirs = torch.tensor(arrays, requires_grad=True)
    results = []
    for library, values in ((distributions, ours), (torch.distributions, theirs)):
        p, q = (getattr(library, kind)(**dict(zip(parameters, own, strict=True))) for own in values)
        if library is distributions:
            value = p.sample((5,))
        else:
            value = torch.tensor(value.to(tg.CPU()).numpy())
            assert value.shape == p.sample((5,)).shape
        outputs = [p.log_prob(value), p.entropy(), library.kl_divergence(p, q)]
        sum(y.sin().sum() for y in outputs).backward()
        results.append([y.tolist() for y in (*outputs, values.grad)])
    for have, want in zip(*results, strict=True):
        np.testing.assert_allclose(have, want, 1e-8, 1e-10)


def test_rsample_carries_gradients_and_sample_does_not():
    loc, scale = (tg.variable(x, requires_grad=True) for x in (1.0, 2.0))
    normal = distributions.Normal(loc, scale)
    (normal.rsample((100_000,)) ** 2).mean().backward()
    assert (loc.grad.item(), scale.grad.item()) == pytest.approx((2, 4), abs=0.08)
    assert not normal.sample().requires_grad


def test_masked_classes_are_never_drawn_and_keep_gradients_finite():
    logits = tg.variable([0.0, -np.inf, 1.0], requires_grad=True)
    policy = distributions.Categorical(logits=logits)
    assert set(policy.sample((500,)).tolist()) == {0, 2}
    policy.entropy().backward()
    assert logits.grad.isfinite().all().item()
