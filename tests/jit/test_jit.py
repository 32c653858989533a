import dataclasses
import gc
import itertools
import os
import signal
import sys
import threading

import numpy as np
import pytest

import typedgrad as tg
from typedgrad import nn, optim
from typedgrad.context import context
from typedgrad.jit.record import Record


def counted(function):
    """The function jitted, and a list that grows when its Python code runs."""
    runs = []

    def noted(*args, **kwargs):
        runs.append(None)
        return function(*args, **kwargs)

    return tg.jit(noted), runs


def trained(device, wrap, kind):
    tg.seed(1)
    model = nn.Sequential(
        *(nn.Conv2d(1, 4, 3, device=device), nn.BatchNorm2d(4, device=device), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.3), nn.Linear(36, 5, device=device)),
    )
    optimizer = kind(model.parameters())
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, 50)
    runs = []

    @wrap
    def step(x, y):
        runs.append(None)
        optimizer.zero_grad()
        loss = tg.cross_entropy(model(x.to(device)), y)
        loss.backward()
        optim.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        return loss

    batches = ((tg.rand((6, 1, 8, 8)), tg.randint(0, 5, (6,), device=device)) for _ in range(50))
    losses = [step(x, y) for x, y in batches]
    state = [*model.state_dict().values(), *(p.grad for p in model.parameters())]
    return np.concatenate([np.ravel(x.tolist()) for x in (*losses, *state)]), len(runs)


@pytest.mark.parametrize("kind", [optim.AdamW, lambda params: optim.SGD(params, 0.1, 0.9)])
def test_a_jitted_step_gives_the_eager_numbers_over_50_steps(kind, device):
    want, _ = trained(device, lambda step: step, kind)
    have, runs = trained(device, tg.jit, kind)
    np.testing.assert_allclose(
        have, want, 0 if device is tg.CPU() else 1e-4, 0 if device is tg.CPU() else 1e-5
    )
    assert runs == 1


def test_results_of_two_calls_share_no_memory(device):
    f = tg.jit(lambda x: x + 1)
    results = [f(tg.variable(value, device=device)) for value in (1.1, 1.2, 1.3)]
    assert [y.item() for y in results] == pytest.approx([2.1, 2.2, 2.3])


def test_a_gradient_that_was_taken_keeps_its_values(device):
    w = tg.ones((2,), device=device, requires_grad=True)

    @tg.jit
    def step(x):
        w.grad = None
        (w * x).sum().backward()

    kept = []
    for value in range(3):
        step(tg.full((2,), float(value), device=device))
        kept.append(w.grad)
    assert [g.tolist() for g in kept] == [[0, 0], [1, 1], [2, 2]]


def test_gradients_accumulate_across_calls_and_reach_a_separate_update():
    w = tg.zeros((2,), requires_grad=True)
    optimizer = optim.SGD([w], 1.0)
    accumulate, runs = counted(lambda x: (w * x).sum().backward())
    update = tg.jit(lambda: (optimizer.step(), optimizer.zero_grad()))
    for _ in range(3):
        for value in (1.0, 2.0, 4.0):
            accumulate(tg.full((2,), value))
        update()
    assert (w.tolist(), w.grad, len(runs)) == ([-21, -21], None, 2)


def test_elementwise_chains_fuse_and_share_memory(monkeypatch, device):
    from typedgrad.jit import record

    bound = []
    monkeypatch.setattr(
        record, "bind", lambda steps, bind=record.bind: bound.extend(steps) or bind(steps)
    )

    def f(x):
        for _ in range(6):
            x = (x * 2 + (x > 0).astype(tg.f32)).tanh().cumsum(0)
        return x

    jitted, x = tg.jit(f), tg.randn((5,), device=device)
    jitted(x * 0)
    np.testing.assert_allclose(jitted(x).tolist(), f(x).tolist(), 1e-6)
    assert [step.formula.name for step in bound if hasattr(step, "formula")] == ["fused"] * 6
    assert len({step.results[0].slot.storage for step in bound if hasattr(step, "formula")}) <= 2


def test_writes_in_place_keep_their_order(device):
    def f(x, total):
        before = total * 1
        total.assign(total + x)
        total[1:].assign(total[:-1] * 2)
        return before - total

    results = []
    for wrap in (tg.jit, lambda plain: plain):
        run, total = wrap(f), tg.zeros((3,), device=device)
        results.append([run(tg.arange(3.0, device=device) + n, total).tolist() for n in range(3)])
        results[-1].append(total.tolist())
    assert results[0] == results[1]


def test_shapes_dtypes_options_and_modes_each_get_a_record():
    dropout = nn.Dropout(1.0)
    f, runs = counted(lambda x, scale=1: dropout(x) * scale)
    for _ in range(2):
        dropout.eval()
        assert f(tg.ones((2,))).tolist() == [1, 1]
        assert f(tg.ones((1,))).tolist() == [1]
        assert f(tg.ones((2,), tg.f64)).dtype is tg.f64
        assert f(tg.ones((2,)), scale=3).tolist() == [3, 3]
        dropout.train()
        assert f(tg.ones((2,))).tolist() == [0, 0]
    assert len(runs) == 5


@pytest.mark.filterwarnings("ignore:tg.jit would record")
def test_the_number_of_records_is_bounded():
    f = tg.jit(lambda x: x + 1)
    gc.collect()
    before = sum(type(one) is Record for one in gc.get_objects())
    for size in range(12):
        for _ in range(70):
            f(tg.zeros((size,)))
    assert sum(type(one) is Record for one in gc.get_objects()) - before == 8


def test_freezing_replacing_and_rebinding_are_noticed():
    layer, scale = nn.Linear(2, 2), 1.0

    @tg.jit
    def step(x):
        layer.zero_grad()
        y = layer(x).sum() * scale
        y.backward()
        return y

    x = tg.ones((1, 2))
    step(x), step(x)
    layer.weight.requires_grad = False
    step(x)
    assert layer.weight.grad is None
    scale = 2.0
    step(x)
    assert layer.bias.grad.tolist() == [2, 2]
    layer.weight = nn.Parameter(tg.zeros((2, 2)))
    assert step(x).item() == pytest.approx(2 * layer.bias.sum().item())


@pytest.mark.parametrize(
    "read", [lambda x: x.item(), bool, lambda x: x.tolist(), lambda x: x[x > 0]]
)
def test_reading_a_value_names_the_line(read, device):
    def f(x):
        return read(x)

    with pytest.raises(RuntimeError, match=r"cannot read a value.*test_jit\.py, line \d+"):
        tg.jit(f)(tg.ones((1,), device=device))


def test_a_replay_still_checks_labels(device):
    f = tg.jit(lambda y: tg.cross_entropy(tg.zeros((2, 3), device=device), y))
    good = tg.variable([0, 2], device=device)
    f(good)
    with pytest.raises(IndexError, match="3"):
        f(tg.variable([0, 3], device=device))
    assert f(good).item() == pytest.approx(np.log(3))


def test_state_made_on_first_use_is_kept_and_replaced_state_raises():
    state = {}

    @tg.jit
    def add(x):
        if not state:
            state["total"] = tg.zeros(())
        state["total"].assign(state["total"] + x)

    for _ in range(4):
        add(tg.ones(()))
    assert state["total"].item() == 4

    @tg.jit
    def replace(x):
        state["total"] = state["total"] + x

    kept = [state["total"]]  # Holding the old values must not hide the fault.
    replace(tg.ones(()))
    kept.append(state["total"])
    with pytest.raises(RuntimeError, match="assign"):
        replace(tg.ones(()))


def test_no_gradient_silently_stops_at_the_border():
    w = tg.ones((2,), requires_grad=True)
    f = tg.jit(lambda x: x * w)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="border of a jitted function"):
            (f(tg.ones((2,))) + w).sum().backward()


def test_grad_raises_at_the_border_only_for_what_lies_beyond_it():
    w, v, other = (tg.ones((2,), requires_grad=True) for _ in range(3))
    captured = v * 3
    f = tg.jit(lambda x: (x * w * captured, w * 2))
    for _ in range(3):
        x = other * 2
        y, without_x = f(x)
        for beyond in (x, other, w, captured, v):
            with pytest.raises(RuntimeError, match="border of a jitted function"):
                tg.grad(y.sum(), beyond, retain_graph=True)
        assert tg.grad((without_x * x).sum(), other)[0].tolist() == [4, 4]


def test_grad_inside_raises_for_what_an_argument_was_computed_from():
    w = tg.ones((2,), requires_grad=True)
    with pytest.raises(RuntimeError, match="border of a jitted function"):
        tg.jit(lambda x: tg.grad((x * w).sum(), w))(w * 2)


def test_a_jitted_function_has_a_jacobian_and_a_hessian():
    f, x = tg.jit(lambda x: (x * x * x).sum()), tg.variable([1.0, 2.0])
    for _ in range(3):
        assert f(x).item() == 9
        assert tg.jacobian(f, x).tolist() == [3, 12]
        assert tg.hessian(f, x).tolist() == [[6, 0], [0, 12]]


@dataclasses.dataclass
class Batch:
    x: tg.Variable
    name: str


def test_nested_arguments_methods_and_nested_jit():
    class Model:
        @tg.jit
        def run(self, batch, extra):
            return {batch.name: (inner(batch.x), extra[0] * 2)}

    inner, model = tg.jit(lambda x: -x), Model()
    for value in (1, 2):
        found = model.run(Batch(tg.variable(value), "a"), [tg.variable(5 * value)])
        assert [y.item() for y in found["a"]] == [-value, 10 * value]
    with pytest.raises(TypeError, match="ndarray"):
        inner(np.zeros(2))


def test_a_dry_run_records_nothing():
    f, runs = counted(lambda x: x + 1)
    with tg.dry_run():
        f(tg.ones((2,)))
    assert (f(tg.ones((2,))).tolist(), len(runs)) == ([2, 2], 2)


def test_threads_share_a_jitted_function():
    f, wrong = tg.jit(lambda x: (x @ x).sum()), []

    def work(value):
        x = tg.full((40, 40), float(value))
        wrong.extend(value for _ in range(50) if f(x).item() != value**2 * 40**3)

    threads = [threading.Thread(target=work, args=(value,)) for value in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong


@pytest.mark.parametrize("replayed", [False, True])
def test_a_stale_copy_of_an_argument_is_refused(replayed):
    state, table = tg.zeros((2,)), tg.zeros((2, 2))

    def f(a, b):
        a.assign(a + 1)
        state.assign(state + 1)
        return b * 1

    for arguments in ((table[0], table[:, 0]), (table[0], state)):
        jitted = tg.jit(f)
        if replayed:
            jitted(tg.zeros((2,)), tg.zeros((2,)))
        with pytest.raises(RuntimeError, match="shares memory"):
            jitted(*arguments)


def test_arguments_may_share_memory_where_copies_do_no_harm():
    state, table = tg.ones((2,)), tg.zeros((2, 2))

    @tg.jit
    def f(a, b, old):
        a.assign(a + 1)
        b.assign(b + a)
        state.assign(old * 2)

    for _ in range(3):
        f(table[:, 0], table[:, 1], state)
    assert (table.tolist(), state.tolist()) == ([[3, 6]] * 2, [8, 8])


def test_what_was_known_of_assigned_integers_is_forgotten(device):
    labels, logits = tg.variable([0, 1], device=device), tg.zeros((2, 3), device=device)

    @tg.jit
    def loss_then_next(new):
        loss = tg.cross_entropy(logits, labels)
        labels.assign(new)
        return loss

    losses = [loss_then_next(tg.variable([0, -100], device=device)).item() for _ in range(3)]
    assert losses == pytest.approx([np.log(3)] * 3)

    @tg.jit
    def next_rows(rows):
        rows.assign(rows + 1)
        return logits[rows]

    next_rows(tg.variable([0], device=device))
    with pytest.raises(IndexError):
        next_rows(tg.variable([1], device=device))


def test_ctrl_c_at_any_change_of_the_tape_leaves_none_behind():
    x = tg.ones((2,))

    def interrupt_at(turns):
        def watch(frame, event, _):
            if frame.f_code.co_name in ("__enter__", "__exit__") and event in ("call", "return"):
                turns[0] -= 1
                if not turns[0]:
                    raise KeyboardInterrupt

        return watch

    x.cumsum(0) + 1  # Builds the kernels.
    for turn in itertools.count(1):
        f = tg.jit(lambda x: x.cumsum(0) + 1)
        sys.setprofile(interrupt_at([turn]))
        try:
            f(x)
            break
        except KeyboardInterrupt:
            assert not context.observers
        finally:
            sys.setprofile(None)
        assert not context.observers
        assert [f(x * n).tolist() for n in (1, 2)] == [[2, 3], [3, 5]]
    assert turn > 10


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.posix
def test_a_child_forked_during_another_threads_turn_gets_its_own():
    inside, forked, parent = threading.Event(), threading.Event(), os.getpid()

    @tg.jit
    def f(x):
        if os.getpid() == parent:
            inside.set()
            forked.wait()
        return x + 1

    x = tg.ones(()) + 1
    thread = threading.Thread(target=f, args=(x,))
    thread.start()
    inside.wait()
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        try:
            os._exit(int(f(x).item()))
        finally:
            os._exit(1)
    forked.set()
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
