"""`assign` and `x.at[index]`: each write lands, or says that it did not."""

import numpy as np
import pytest

import typedgrad as tg

s = np.s_
MASK = np.arange(12).reshape(3, 4) % 5 == 0
KEYS = [
    s[1], s[:, ::-2], s[..., None, 2], s[[1, 0, 1]], s[:, [-1, 0]], s[[0, 1], :, [3, -4]],
    s[1, :, [0, 2]], s[:, [[0], [2]], [1, -1]], s[:, MASK], s[[0, 1, 1], MASK], s[0, MASK],
    s[[True, False], :, [True, False, True, False]], s[[]], s[True], s[:, False], (),
]  # fmt: skip
VIEWS = {
    "plain": lambda base: base[:2, :3, :4],
    "scrambled": lambda base: base.swapaxes(0, 2)[::-2, 1:, ::-1],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int64])
def test_assign_at_any_index_writes_what_numpy_does(device, view, dtype):
    for key in KEYS:
        want = np.arange(64, dtype=dtype).reshape(4, 4, 4)
        base = tg.variable(want, device=device)
        shape = view(want)[key].shape
        assert view(base)[key].tolist() == view(want)[key].tolist(), key
        for values in (-np.arange(np.prod(shape), dtype=dtype).reshape(shape), 7):
            given = tg.variable(values, device=device) if np.ndim(values) else values
            view(base).at[key].assign(given)
            view(want)[key] = values
            assert base.tolist() == want.tolist(), key


@pytest.mark.parametrize("count", [3, 300])
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_repeated_indices_combine_as_numpys_ufuncs_do(device, dtype, count):
    rng = np.random.default_rng(0)
    start, values = rng.integers(0, 3, (9, 8)).astype(dtype), rng.integers(0, 5, count)
    key = (rng.integers(-9, 9, count), rng.integers(0, 2, count))
    x, given = (tg.variable(a.astype(dtype), device=device) for a in (start, values))
    for how, ufunc in [("add", np.add), ("max", np.maximum), ("min", np.minimum)]:
        want = start.copy()
        ufunc.at(want, key, values.astype(dtype))
        assert getattr(x.at[key], how)(given).tolist() == want.tolist()
    assert x.tolist() == start.tolist()


def test_a_nan_wins_max_and_min(device):
    x, values = (tg.variable(a, device=device) for a in ([np.nan, 1, 1], [2, np.nan, 5.0]))
    for y in (x.at[[0, 1, 1]].max(values), x.at[[0, 1, 1]].min(values)):
        assert y.isnan().tolist() == [True, True, False]


def test_the_value_and_the_index_may_share_memory_with_the_target(device):
    x = tg.variable([1, 2, 3, 0], device=device)
    x.at[x].assign(x)
    assert x.tolist() == [0, 1, 2, 3]
    x.at[1:].assign(x[:-1])
    assert x.tolist() == [0, 0, 1, 2]


def test_assign_at_indices_is_seen_by_the_backward_pass_and_by_index_checks(device):
    w, x = tg.ones((3,), device=device, requires_grad=True), tg.ones((3,), device=device)
    loss = (w * x).sum()
    x.at[[2]].assign(5)
    with pytest.raises(RuntimeError, match="has changed"):
        loss.backward()
    index = tg.variable([0, 1], device=device)
    index.at[[1]].assign(9)
    with pytest.raises(IndexError):
        x[index]


def test_a_part_of_a_parameter_is_assigned_without_no_grad():
    w = tg.ones((2, 2), requires_grad=True)
    w.at[[0]].assign(0)
    w.at[w > 0].assign(3)
    assert w.tolist() == [[0, 0], [3, 3]]


@pytest.mark.parametrize(
    ("write", "error", "message"),
    [
        (lambda x: x.at[0].set(tg.ones((2,))), tg.ShapeError, r"set needs .* \(3,\), but got"),
        (lambda x: x.at[0].assign(tg.ones((2, 3))), tg.ShapeError, "broadcasts"),
        (lambda x: x.at[0].add(tg.ones((3,), tg.f64)), tg.DTypeError, "value as f32"),
        (lambda x: x.at[[2]].set(1), IndexError, "index of 2"),
        (lambda x: x.at[x > 0].set(tg.ones((4,))), tg.ShapeError, "selects 6 .* has 4"),
        (lambda x: x.astype(tg.i64).at[0].set(0.5), tg.DTypeError, "Python float"),
        (lambda x: (x > 0).at[0].add(True), tg.DTypeError, "bool_"),
        (lambda x: x.at[0].set([1, 2, 3]), tg.DTypeError, "tg.variable"),
        (lambda x: x[0].broadcast_to((2, 3)).at[[0]].assign(1), RuntimeError, "share memory"),
        (lambda x: x.__setitem__(0, 1), TypeError, r"x\.at\[index\]\.set"),
    ],
)
def test_a_bad_write_is_refused_and_changes_nothing(write, error, message):
    x = tg.ones((2, 3))
    with pytest.raises(error, match=message):
        write(x)
    assert x.sum().item() == 6


LOST = [
    lambda x: x[:, [1]].assign(1),
    lambda x: x[[0], [1]].assign(1),
    lambda x: x[[0]][0].assign(1),
    lambda x: x[[0]].at[0].assign(1),
    lambda x: x.T.reshape(-1)[::2].assign(1),
    lambda x: x.astype(tg.f64).assign(1),
]


@pytest.mark.parametrize("write", LOST)
def test_a_write_to_a_temporary_copy_warns_at_the_users_line(device, write):
    x = tg.zeros((2, 3), device=device)
    for run in (write, tg.jit(write), tg.dry_run()(write)):
        with pytest.warns(UserWarning, match=r"temporary copy.*x\.at\[index\]") as said:
            run(x)
        assert [one.filename for one in said] == [__file__]


def test_a_write_through_a_mask_warns():
    x = tg.zeros((2, 3))
    with pytest.warns(UserWarning, match="temporary copy"):
        x[x == 0].assign(1)


def test_a_write_that_cuts_a_gradient_warns():
    x, v = tg.zeros((2, 3)), tg.ones((3,), requires_grad=True) * 2
    row = x[0]
    for write in (
        lambda: x[1].assign(v),
        lambda: row.assign(v),
        lambda: row[:].assign(v),
        lambda: x.split(2)[0].assign(v[None]),
        lambda: x.at[[1]].assign(v),
    ):
        with pytest.warns(UserWarning, match=r"no gradient.*x\.at\[index\]\.set"):
            write()
        with tg.no_grad():
            write()


def test_writes_that_are_meant_do_not_warn():
    data, w = tg.randn((5, 2)), tg.ones((2, 2), requires_grad=True)
    centres = data[[0, 3]]
    centres.assign(0.9 * centres + 0.1 * w)  # A copy that is kept, and a running mean.
    centres[0].assign(w[0].detach())
    w.assign(w - 1)
    host = np.zeros(2, np.float32)
    tg.from_dlpack(host).assign(1)
    assert (centres[0].tolist(), host.tolist()) == ([1, 1], [1, 1])


def test_a_replay_writes_at_the_indices_of_its_own_call(device):
    cache, own = tg.zeros((2, 4), device=device), tg.zeros((4,), device=device)

    @tg.jit
    def step(position, value, mask, argument):
        cache.at[:, position].assign(value)
        argument.at[position].assign(1)
        return cache.at[:, mask].set(-1).at[0, mask].add(value[:, 0])

    for t in range(4):
        mask = tg.variable(np.isin(np.arange(4), [t, (t + 1) % 4]), device=device)
        value = tg.full((2, 1), t + 1.0, device=device)
        y = step(tg.variable([t], device=device), value, mask, own)
    assert cache.tolist() == [[1, 2, 3, 4]] * 2
    assert y.tolist() == [[3, 2, 3, 3], [-1, 2, 3, -1]]
    assert own.tolist() == [1] * 4
    with pytest.raises(tg.ShapeError, match="selects 4"):
        step(tg.variable([0], device=device), value, mask | True, own)


def test_a_dry_run_takes_a_masks_count_from_the_value_and_writes_nothing():
    x = tg.ones((2, 3), requires_grad=True)
    with tg.dry_run():
        x.at[x > 0].max(tg.ones((4,))).sum().backward()
        x.at[x > 0].set(x[x > 0] * 2)
        assert x[[0, 1], x[0] > 0].shape == (2,)
        x.at[[0]].assign(5)
    assert x.sum().item() == 6
