import gc
import threading
import weakref

import numpy as np
import pytest

import typedgrad as tg


def leaf(values, **options):
    return tg.variable(values, requires_grad=True, **options)


def test_a_graph_100_000_ops_deep_runs_and_is_dropped():
    x = leaf(0.0)
    y = x
    for _ in range(100_000):
        y = y + 1
    y.backward(retain_graph=True)
    assert (y.item(), x.grad.item()) == (100_000, 1)
    del y  # Freeing it must not overflow the C stack.


def test_a_reused_node_gets_the_sum_of_its_gradients(device):
    x = leaf(1.0, device=device)
    y = x
    for _ in range(20):
        y = y + y
    y.backward()
    assert x.grad.item() == 2**20


def test_gradients_accumulate_on_leaves_alone():
    x = leaf([1.0, 2.0])
    for _ in range(2):
        middle = x * x
        middle.sum().backward()
    assert x.grad.tolist() == [4, 8]
    assert middle.grad is None


def test_each_gradient_owns_its_memory():
    a, b, seed = leaf([1.0, 2.0]), leaf([1.0, 2.0]), tg.ones((2,))
    (a + b).backward(seed)
    a.grad.assign(7)
    assert b.grad.tolist() == seed.tolist() == [1, 1]


@pytest.mark.parametrize("run_backward", [False, True])
def test_the_graph_is_freed_without_the_cycle_collector(run_backward):
    gc.disable()
    try:
        middle = leaf([1.0, 2.0]).exp()
        watched = weakref.ref(middle.raw.storage)
        loss = (middle * middle).tanh().max()
        del middle
        assert watched() is not None
        if run_backward:
            loss.backward()
        else:
            del loss
        assert watched() is None
    finally:
        gc.enable()


def test_a_second_pass_through_a_freed_graph_raises_and_changes_no_gradient():
    x, other = leaf(3.0), leaf(1.0)
    shared = x * x
    shared.backward()
    for again in (shared, shared + other * 2):
        with pytest.raises(RuntimeError, match="freed"):
            again.backward()
        with pytest.raises(RuntimeError, match="freed"):
            tg.grad(again, [x])
    assert (x.grad.item(), other.grad) == (6, None)


@pytest.mark.parametrize(
    "use", [lambda w: w * w, lambda w: w @ w, lambda w: w.T.log(), lambda w: w.max(), tg.exp]
)
def test_a_value_changed_between_the_passes_raises(use, device):
    w = leaf([[1.0, 2.0], [3.0, 4.0]], device=device)
    y = use(w)
    for changed in (w, y):
        changed.detach()[...].assign(0)
    with pytest.raises(RuntimeError, match="changed since the forward pass"):
        y.sum().backward()
    assert w.grad is None


def test_a_change_to_a_value_that_no_gradient_reads_is_allowed():
    w = leaf([1.0, 2.0])
    y = (w + 1).sum()
    w.assign(5)
    y.backward()
    assert w.grad.tolist() == [1, 1]


def test_backward_needs_rank_0_or_a_matching_gradient():
    y = leaf([1.0]) * 2
    with pytest.raises(tg.ShapeError, match=r"rank 0.*\(1,\)"):
        y.backward()
    with pytest.raises(tg.DTypeError):
        y.backward(tg.ones((1,), tg.f64))
    with pytest.raises(RuntimeError, match="no graph"):
        tg.ones(()).backward()


def test_no_grad_is_per_thread_and_decorates():
    x, seen = leaf(1.0), []
    with tg.no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        seen.append((x * 2).requires_grad)
    seen.append(tg.no_grad()(lambda: (x * 2).requires_grad)())
    assert [*seen, (x * 2).requires_grad] == [True, False, False, True]


def test_grad_reaches_results_of_ops_and_leaves_grad_alone():
    x, unused = leaf(2.0), leaf([1.0, 1.0])
    middle = x * x
    found = tg.grad(middle * middle, [middle, x, unused])
    assert [g.tolist() for g in found] == [8, 32, [0, 0]]
    assert x.grad is None


def test_third_derivative(device):
    x = leaf(0.5, device=device)
    y = x.sin() * x
    for _ in range(3):
        (y,) = tg.grad(y, [x], create_graph=True)
    assert y.item() == pytest.approx(-3 * np.sin(0.5) - 0.5 * np.cos(0.5), rel=1e-5)


def test_gradients_cross_devices(device):
    x = leaf([1.0, 2.0])
    (x.to(device) ** 2).sum().backward()
    assert x.grad.device is tg.CPU()
    assert x.grad.tolist() == [2, 4]
