"""What the op table cannot show: errors, large sizes, and factors that are not unique."""

import numpy as np
import pytest
import torch

import typedgrad as tg
from typedgrad import f64, linalg

rng = np.random.default_rng(0)
COUNTING = np.arange(1.0, 10).reshape(3, 3)  # Singular, though rounding leaves it a last pivot.


def host(x):
    return x.to(tg.CPU()).numpy()


def with_one_bad(matrix, device):
    batch = np.tile(np.eye(3), (2, 3, 1, 1))
    batch[1, 2] = matrix
    return tg.variable(batch, tg.f32, device=device)


FAILING = {
    "solve": lambda a: linalg.solve(a, tg.ones((5, 1, 1, 3, 2), device=a.device)),
    "solve_triangular": lambda a: linalg.solve_triangular(a, a, upper=False),
    "inv": linalg.inv,
    "cholesky": linalg.cholesky,
}


@pytest.mark.parametrize("name", FAILING)
def test_an_error_names_the_op_and_the_place_but_not_in_a_dry_run(name, device):
    good, bad = (with_one_bad(np.diag([1, x, 1]), device) for x in (2, 0))
    jitted = tg.jit(FAILING[name])
    jitted(good)
    for function in (FAILING[name], jitted):
        with pytest.raises(linalg.LinAlgError, match=rf"^{name} .* at \[1, 2\] of the batch"):
            function(bad)
    np.testing.assert_allclose(host(jitted(good)), host(FAILING[name](good)))
    with tg.dry_run():
        assert FAILING[name](bad).shape == jitted(good).shape


def test_a_singular_matrix_is_found_despite_rounding_and_a_badly_scaled_one_passes(device):
    for dtype in (tg.f32, f64):
        with pytest.raises(np.linalg.LinAlgError, match="the matrix is singular"):
            linalg.inv(tg.variable(COUNTING / 8, dtype, device=device))
    scales, plain = np.array([1e-12, 1, 1e12]), COUNTING + 2 * np.eye(3)
    for a in (plain * scales, plain * scales[:, None]):
        found = host(linalg.inv(tg.variable(a, tg.f32, device=device)))
        np.testing.assert_allclose(found, np.linalg.inv(a), 1e-3)


@pytest.mark.parametrize("name", ["cholesky", "eigh", "svd"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_is_named(name, value):
    with pytest.raises(linalg.LinAlgError, match=rf"^{name} .* at \[1, 2\]"):
        getattr(linalg, name)(with_one_bad(np.diag([1, 1, value]), tg.CPU()))


@pytest.mark.parametrize("name", ["cholesky", "inv", "det", "slogdet", "eigh", "solve"])
def test_a_matrix_that_is_not_square_is_a_shape_error(name):
    a = tg.ones((2, 3, 4))
    with pytest.raises(tg.ShapeError, match=rf"^{name} takes square .* 3 rows and 4 columns"):
        getattr(linalg, name)(*[a] * (1 + (name == "solve")))


@pytest.mark.parametrize("function", [linalg.eigh, linalg.svd])
def test_iterative_methods_refuse_other_devices(function):
    with tg.dry_run(), pytest.raises(tg.DeviceError, match="only on CPU"):
        function(tg.ones((2, 2), device=tg.OpenCL()))


def test_the_gradient_of_a_large_cholesky_factor():
    values, upstream = np.cov(rng.standard_normal((150, 300))), rng.standard_normal((150, 150))
    a, twin = tg.variable(values, requires_grad=True), torch.tensor(values, requires_grad=True)
    (want,) = torch.autograd.grad(torch.linalg.cholesky(twin), twin, torch.tensor(upstream))
    (found,) = tg.grad(linalg.cholesky(a), a, tg.variable(upstream))
    np.testing.assert_allclose(found.numpy(), want, atol=1e-10)


def spectral(library, a):
    values, vectors = library.eigh(a + a.mT)
    return values, (vectors * values.exp()[..., None, :]) @ vectors.mT, vectors**2


def singular(library, a):
    u, s, vh = library.svd(a, full_matrices=False)
    return s, u @ vh, u**2, vh**2


def leading_part(library, a):
    u, s, vh = library.svd(a)
    return (u[..., : s.shape[-1]] @ vh[..., : s.shape[-1], :],)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        *((spectral, shape) for shape in [(2, 3, 3), (1, 1), (2, 0, 0)]),
        *((singular, shape) for shape in [(2, 3, 3), (4, 2), (2, 4), (1, 1), (0, 2)]),
        *((leading_part, shape) for shape in [(4, 2), (1, 3)]),
    ],
)
def test_eigh_and_svd_match_pytorch_up_to_signs(function, shape):
    values = rng.standard_normal(shape)
    a, twin = tg.variable(values.mT, requires_grad=True), torch.tensor(values, requires_grad=True)
    for y, want in zip(function(linalg, a.mT), function(torch.linalg, twin), strict=True):
        np.testing.assert_allclose(y.numpy(), want.detach(), atol=1e-9, strict=True)
        (slope,) = torch.autograd.grad(want.sin().sum(), twin, retain_graph=True)
        found = tg.grad(y.sin().sum(), a, retain_graph=True)[0]
        np.testing.assert_allclose(found.numpy().mT, slope, atol=1e-8)

    def gradient(a):
        return tg.grad(sum(y.sin().sum() for y in function(linalg, a)), a, create_graph=True)

    assert tg.gradcheck(gradient, tg.variable(values))


@pytest.mark.parametrize(
    "basis",
    [
        lambda a: linalg.qr(a, "complete").Q,
        lambda a: linalg.svd(a).U,
        lambda a: linalg.svd(a.mT).Vh.mT,
    ],
)
def test_a_null_space_has_a_gradient(basis):
    assert tg.gradcheck(lambda a: (rest := basis(a)[:, 2:]) @ rest.mT, tg.randn((4, 2), f64))


def test_equal_values_harm_no_loss_that_leaves_their_vectors_out():
    a = tg.variable(np.diag([0.0, 0, 2]))
    assert tg.gradcheck(lambda a: linalg.eigh(a + a.mT).eigenvectors[:, 2] ** 2, a)
    assert tg.gradcheck(lambda a: linalg.svd(a, False).U[:, 0] ** 2, tg.concat([a, a]))
    identity = tg.eye(3, requires_grad=True)
    for values in (linalg.eigh(identity).eigenvalues, linalg.svd(identity, compute_uv=False)):
        np.testing.assert_allclose(tg.grad(values.sum(), identity)[0].numpy(), np.eye(3))


def test_slogdet_of_a_singular_matrix_has_a_gradient_only_if_it_is_left_out(device):
    a = with_one_bad(np.ones((3, 3)), device)
    a.requires_grad = True
    sign, logs = linalg.slogdet(a)
    assert (sign[1, 2].item(), logs[1, 2].item()) == (0, -np.inf)
    assert host(tg.grad(logs[0].sum(), a, retain_graph=True)[0]).sum() == 9
    with pytest.raises(linalg.LinAlgError, match=r"gradient of slogdet .* \[1, 2\]"):
        logs.sum().backward()


def test_the_second_derivative_of_a_large_determinant():
    a, directions = tg.eye(70, dtype=f64), tg.randn((70, 70, 2), f64) / 70
    slope = lambda t: tg.grad(linalg.det(a + directions @ t), t, create_graph=True)  # noqa: E731
    assert tg.gradcheck(slope, tg.ones((2,), f64))
