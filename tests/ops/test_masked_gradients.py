"""An infinity or a NaN that the loss does not depend on leaves every gradient as it would be."""

import numpy as np
import pytest

import typedgrad as tg


def labels_for(x):
    return tg.ones(x.shape[:1], tg.i64, device=x.device)


# Each takes rows and a weight for each column, and keeps the rows apart.
BY_ROW = {
    "logsumexp": lambda x, w: tg.logsumexp(x + w, 1),
    "softmax": lambda x, w: tg.softmax(x * w),
    "log_softmax": lambda x, w: tg.log_softmax(x / w),
    "cross_entropy": lambda x, w: tg.cross_entropy(x + w, labels_for(x), reduction="none"),
    "smoothed": lambda x, w: tg.cross_entropy(
        x + w, labels_for(x), reduction="none", label_smoothing=0.1
    ),
    "layer_norm": lambda x, w: tg.layer_norm(x, 4, w, w),
    "group_norm": lambda x, w: tg.group_norm(x[:, :, None], 1, w, w),
    "rms_norm": lambda x, w: tg.rms_norm(x, 4, w),
    "normalize": lambda x, w: tg.normalize(x + w),
    "reductions": lambda x, w: (x + w).std(1) + x.prod(1) + x.max(1) + x.norm(3, 1),
    "activations": lambda x, w: tg.gelu(x).tanh() + tg.silu(x).exp() * w.sigmoid(),
    "mse_loss": lambda x, w: tg.mse_loss(w.broadcast_to(x.shape), x, reduction="none"),
}


@pytest.mark.parametrize("function", BY_ROW.values(), ids=BY_ROW)
def test_a_row_that_is_dropped_gets_zeros_and_spoils_nothing(device, function):
    def gradients(filler, **options):
        rows = [[filler] * 4, [0.5, -1.0, 2.0, 0.25], [1.0, filler, 3.0, 4.0]]
        x = tg.variable(rows, device=device, requires_grad=True)
        w = tg.variable([1.0, 2.0, 0.5, 1.5], device=device, requires_grad=True)
        found = tg.grad(function(x, w)[1].sin().sum(), [x, w], **options)
        return np.concatenate([g.flatten().tolist() for g in found])

    want = gradients(0.75)
    assert not want[:4].any() and want[4:8].any()
    for filler in (-np.inf, np.inf, np.nan):
        np.testing.assert_allclose(gradients(filler), want, 1e-4, 1e-6)
    np.testing.assert_allclose(gradients(-np.inf, create_graph=True), want, 1e-4, 1e-6)


def test_an_unreachable_state_has_zero_derivatives_of_both_orders(device):
    x = tg.variable([[-np.inf, -np.inf], [0.0, 0.0]], device=device, requires_grad=True)
    (slope,) = tg.grad(tg.logsumexp(tg.logsumexp(x, 1), 0), x, create_graph=True)
    np.testing.assert_allclose(slope.tolist(), [[0, 0], [0.5, 0.5]], 1e-6)
    np.testing.assert_allclose(tg.grad(slope[1, 0], x)[0].tolist(), [[0, 0], [0.25, -0.25]], 1e-6)


def test_an_ignored_label_may_have_a_masked_row(device):
    x = tg.variable([[-np.inf, -np.inf], [0.0, 0.0]], device=device, requires_grad=True)
    labels = tg.variable([-100, 0], device=device)
    for loss in (tg.cross_entropy(x, labels), tg.nll_loss(tg.log_softmax(x), labels)):
        np.testing.assert_allclose(tg.grad(loss, x)[0].tolist(), [[0, 0], [-0.5, 0.5]], 1e-6)


@pytest.mark.parametrize("function", [tg.softmax, tg.exp, lambda x: tg.layer_norm(x, 2)])
def test_a_nan_that_the_loss_depends_on_still_shows(device, function):
    x = tg.variable([[np.nan, 1.0]], device=device, requires_grad=True)
    assert tg.grad(function(x)[0, 0], x)[0].isnan().any()


def test_a_pole_is_not_taken_for_a_mask():
    x = tg.zeros((1,), requires_grad=True)
    assert tg.grad(x.sqrt().square().sum(), x)[0].isnan().all()  # The slope is 1, and not 0.


def test_the_second_derivative_is_right_where_the_first_is_zero():
    x = tg.zeros((), requires_grad=True)
    (slope,) = tg.grad((x.exp() - 1).square(), x, create_graph=True)
    assert (slope.item(), tg.grad(slope, x)[0].item()) == (0, 2)
