import threading

import numpy as np
import pytest

import typedgrad as tg


def totals(report):
    return {one.name: one for one in report.kernels}


def test_counts_calls_arithmetic_and_bytes(device):
    a, b = tg.ones((8, 16), device=device), tg.ones((16, 4), device=device)
    with tg.profile() as report:
        for _ in range(3):
            tg.tanh(a @ b)
    matmul = totals(report)["matmul"]
    assert (matmul.calls, matmul.device, matmul.flops) == (3, device, 3 * 2 * 8 * 16 * 4)
    assert matmul.nbytes == 3 * 4 * (8 * 16 + 16 * 4 + 8 * 4)
    assert matmul.seconds > 0
    assert totals(report)["tanh"].calls == 3
    header, *rows, _, last = str(report).splitlines()
    assert header.split() == ["kernel", "device", "calls", "ms", "GFLOP/s", "GB/s"]
    assert sorted(row.split()[0] for row in rows) == ["matmul", "tanh"]
    assert last == "no transfers between host and device"


def test_lists_every_transfer(gpu):
    with tg.profile() as report:
        x = tg.variable(np.ones((2, 3), np.float32), device=gpu.device)
        x.to(tg.CPU())
        x[x > 0]  # The host must learn the size.
    assert [(one.direction, one.shape, one.nbytes) for one in report.transfers] == [
        ("upload", (2, 3), 24),
        ("download", (2, 3), 24),
        ("download", (1,), 8),
    ]
    assert "upload f32 (2, 3)" in str(report)


def test_a_fused_gradient_counts_only_inside(gpu):
    x = tg.ones((2, 3), device=gpu.device, requires_grad=True)
    with tg.profile() as report:
        first, second = (tg.softmax(x, axis=-1).sum() for _ in range(2))
        first.backward()
    second.backward()
    assert (totals(report)["softmax"].calls, totals(report)["softmax_grad"].calls) == (2, 1)


def test_profiles_nest_and_end_with_an_error():
    x = tg.ones((3,))
    with tg.profile() as outer:
        with pytest.raises(tg.ShapeError), tg.profile() as inner:
            tg.tanh(x).reshape(2)
        tg.tanh(x)
    tg.tanh(x)
    assert (totals(outer)["tanh"].calls, totals(inner)["tanh"].calls) == (2, 1)


def test_other_threads_are_not_recorded():
    with tg.profile() as report:
        thread = threading.Thread(target=lambda: tg.tanh(tg.ones((3,))))
        thread.start()
        thread.join()
    assert not report.kernels


def test_a_dry_run_stays_dry_inside_a_profile():
    with tg.dry_run(), tg.profile() as report:
        assert tg.ones((10**6, 10**6), device=tg.CUDA(7)).sum(axis=0).shape == (10**6,)
    assert not report.transfers
