"""Work that must grow no faster than it has to. It is counted in bytes and flops, not timed."""

import numpy as np
import pytest

import typedgrad as tg
from typedgrad.backends.devices import own_backend

TAKINGS = {
    "rows": lambda x: list(x),
    "steps": lambda x: [y[:, t] for y in [x.swapaxes(0, 1)] for t in range(len(x))],
    "windows": lambda x: [x[t : t + 2, ::-1] for t in range(len(x))],
    "index arrays": lambda x: [x[[t, 0]] for t in range(len(x))],
    "a step for each sample": lambda x: [x[[t, 0], [0, 1]] for t in range(len(x))],
    "a slice and an array": lambda x: [x[[t], 1:] for t in range(len(x))],
    "channels last": lambda x: [y[:, :, [t]] for y in [x.permute(1, 2, 0)] for t in range(len(x))],
}


def loss_of(parts):
    return sum(part.sin().sum() for part in parts)


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("take", TAKINGS.values(), ids=TAKINGS)
def test_the_backward_pass_of_n_parts_is_linear_in_n(device, take, create_graph, monkeypatch):
    backend, sizes = own_backend(device), []
    allocate = backend.allocate
    monkeypatch.setattr(backend, "allocate", lambda one: sizes.append(one.size) or allocate(one))

    def allocated(n):
        x = tg.ones((n, 2, 16), device=device, requires_grad=True)
        sizes.clear()
        tg.grad(loss_of(take(x)), x, create_graph=create_graph)
        return sum(sizes)

    assert allocated(32) < 6 * allocated(8)  # 16 times if it were quadratic.


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_gradients_of_parts_and_of_the_whole_add_up_and_spoil_nothing(device, dtype):
    x = tg.zeros((40, 2), dtype, device=device, requires_grad=True)
    seed = tg.ones_like(x)

    def step():
        y = x + x[0] + x[[1, 1]].sum(0) + x[[2], [1]] + x[0, ::-1] + x + x[[3]]
        return tg.grad(y, x, seed)[0]

    want = [[82, 82], [82, 82], [2, 82], [42, 42]] + [[2, 2]] * 36
    jitted = tg.jit(step)
    for run in (step, jitted, jitted):
        assert run().tolist() == want
    assert seed.sum().item() == 80


def test_second_derivatives_through_many_parts():
    def slope(x):
        parts = [part for take in TAKINGS.values() for part in take(x)]
        return tg.grad(loss_of(parts) + x.cos().sum(), x, create_graph=True)

    assert tg.gradcheck(slope, [tg.randn((2, 2, 2), tg.f64)])


def einsum_flops(subscripts, *shapes):
    with tg.profile() as report:
        operands = [tg.randn(shape, tg.f64) for shape in shapes]
        y = tg.einsum(subscripts, *operands)
    want = np.einsum(subscripts, *(x.numpy() for x in operands), optimize="greedy")
    np.testing.assert_allclose(y.numpy(), want, 1e-9)
    return sum(kernel.flops for kernel in report.kernels if kernel.name == "matmul")


def test_einsum_multiplies_in_the_cheapest_order():
    n = 12
    assert einsum_flops("ij,jk,k->i", (n, n), (n, n), (n,)) == 4 * n**2
    assert einsum_flops("ab,cd,bc->ad", (n, n), (n, n), (n, n)) == 4 * n**3
    assert einsum_flops("ab,bc,cd,de->ae", (n, n), (n, 1), (1, n), (n, n)) == 6 * n**2
    assert einsum_flops("pi,qj,ijkl,rk,sl->pqrs", *[(4, 4)] * 2, (4,) * 4, *[(4, 4)] * 2) == 8192
    assert einsum_flops("...i,iij,...j,k", (1, n), (n, n, 2), (3, 2), (0,)) < 8 * n**2


def test_einsum_orders_many_operands_greedily():
    letters = "abcdefghijklm"
    terms = [letters[i : i + 2] for i in (*range(0, 12, 2), *range(1, 12, 2))]
    assert einsum_flops(",".join([*terms, "m"]), *[(6, 6)] * 12, (6,)) <= 12 * 2 * 6**3
