import numpy as np
import pytest
import torch

import typedgrad as tg
from typedgrad import nn, optim

STARTS = (np.array([-1.2, 1, -0.5]), np.array([[0.3, 2]]), np.ones(1))


class Fit:
    """Rosenbrock's valley, over two parameters and one that the loss ignores."""

    def __init__(self, library, starts=STARTS, **options):
        make = torch.tensor if library is torch else tg.variable
        self.parameters = [library.nn.Parameter(make(x)) for x in starts]
        self.optimizer, self.calls = library.optim.LBFGS(self.parameters, **options), 0

    def closure(self):
        self.optimizer.zero_grad()
        self.calls += 1
        x, y, _ = self.parameters
        loss = (10 * (x[1:] - x[:-1] ** 2) ** 2).sum() + ((1 - x[:-1] * y[0]) ** 2).sum()
        loss = loss + ((y - 1) ** 2).sum()
        loss.backward()
        return loss

    def step(self):
        first = self.optimizer.step(self.closure).item()
        return np.concatenate([[first], *(x.ravel() for x in self.values())])

    def values(self):
        return [x.detach().numpy().copy() for x in self.parameters]


@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.2, "max_iter": 4},
        {"lr": 0.2, "max_iter": 1},
        {"line_search_fn": "strong_wolfe"},
        {"line_search_fn": "strong_wolfe", "max_iter": 5, "history_size": 2, "lr": 30},
        {"line_search_fn": "strong_wolfe", "max_iter": 3, "max_eval": 9, "lr": 1e-3},
    ],
)
def test_it_takes_pytorchs_steps(options):
    ours, theirs = Fit(tg, **options), Fit(torch, **options)
    for _ in range(4):
        np.testing.assert_allclose(ours.step(), theirs.step(), 1e-6, 1e-9)
        assert ours.calls == theirs.calls


@pytest.mark.parametrize("library", [tg, torch])
@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_it_resumes_from_a_file_or_from_pytorchs_state(library, search, tmp_path):
    first = Fit(library, lr=0.2, max_iter=4, line_search_fn=search)
    first.step()
    state = first.optimizer.state_dict()
    if library is tg:
        tg.save(state, tmp_path / "state.safetensors")
        state = tg.load(tmp_path / "state.safetensors")
    resumed = Fit(tg, first.values(), line_search_fn=None if search else "strong_wolfe")
    resumed.optimizer.load_state_dict(state)
    np.testing.assert_allclose(resumed.step(), first.step(), 0 if library is tg else 1e-9)


def test_a_state_that_does_not_fit_changes_nothing():
    fit, other = Fit(tg), Fit(tg, (*STARTS[:2], np.ones(2)), lr=0.1)
    other.step()
    with pytest.raises(tg.ShapeError, match=r"wrong shape: state.0.d is \(7,\), not \(6,\)"):
        fit.optimizer.load_state_dict(other.optimizer.state_dict())
    with pytest.raises(tg.ShapeError, match="unknown option"):
        fit.optimizer.load_state_dict(optim.Adam(fit.parameters).state_dict())
    assert fit.optimizer.param_groups[0]["lr"] == 1 and not fit.optimizer.state


def minimize(x, loss_of, wrap=lambda closure: closure, others=(), **options):
    optimizer = optim.LBFGS([x, *others], **options)

    def closure():
        optimizer.zero_grad()
        (loss := loss_of(x)).backward()
        return loss

    return optimizer.step(wrap(closure))


@pytest.mark.parametrize("wrap", [lambda closure: closure, tg.jit])
def test_the_search_backs_off_from_nan(wrap, device):
    x, frozen = (nn.Parameter(tg.full((2,), 0.5, device=device)) for _ in range(2))
    frozen.requires_grad = False
    options = {"others": [frozen], "lr": 10, "max_eval": 60, "line_search_fn": "strong_wolfe"}
    minimize(x, lambda x: (20 * frozen * x - x.log()).sum(), wrap, **options)
    np.testing.assert_allclose(x.to(tg.CPU()).numpy(), 0.1, 1e-3)
    assert frozen.sum().item() == 1


def test_an_error_or_a_nan_leaves_the_last_good_parameters():
    x = nn.Parameter(tg.full((1, 1), 0.5))
    with pytest.raises(tg.linalg.LinAlgError):
        minimize(x, lambda x: tg.linalg.cholesky(x).sum())
    assert x.item() == 0.5
    with pytest.raises(FloatingPointError, match="strong_wolfe"):
        minimize(x, lambda x: x.sqrt().sum())
    assert x.item() == 0.5


def test_a_dry_run_checks_the_closure_and_changes_nothing():
    fit = Fit(tg)
    with tg.dry_run():
        fit.optimizer.step(fit.closure)
    assert fit.calls == 1
    np.testing.assert_array_equal(fit.step(), Fit(tg).step())


def test_bad_input():
    fit = Fit(tg)
    for call in (fit.optimizer.step, tg.jit(lambda: fit.optimizer.step(fit.closure))):
        with pytest.raises(TypeError, match=r"needs step\(closure\)"):
            call()
    with pytest.raises(TypeError, match="returns the loss"):
        fit.optimizer.step(lambda: None)
    with pytest.raises(ValueError, match="one group"):
        optim.LBFGS([{"params": [x]} for x in fit.parameters])
    with pytest.raises(ValueError, match="strong_wolfe"):
        optim.LBFGS(fit.parameters, line_search_fn="armijo")
