"""The execution context: what its observers see, and how they nest."""

import threading

import pytest

import typedgrad as tg
from typedgrad import nn
from typedgrad.context import Observer, context, observing


class Log(Observer):
    def __init__(self):
        self.ops, self.gradients = [], []

    def op(self, run, op, arrays):
        self.ops.append(str(op))
        return run()

    def gradient(self, run, node):
        self.gradients.append(str(node.function))
        return run()


def test_plain_elementwise_and_fused_ops_pass_one_observer(device):
    x, weight = tg.ones((2, 3), device=device, requires_grad=True), tg.ones((4, 3), device=device)
    with observing(log := Log()):
        y = tg.softmax(tg.tanh(tg.linear(x, weight)))
        assert log.ops[:3] == ["Linear", "tanh", "softmax"]
        y.backward(tg.ones_like(y))
    assert log.gradients[-2:] == ["tanh", "Linear"]


def test_an_observer_sees_only_its_thread_and_leaves_after_an_error():
    x = tg.ones((2,))
    with pytest.raises(tg.ShapeError), observing(log := Log()):
        thread = threading.Thread(target=tg.exp, args=(x,))
        thread.start()
        thread.join()
        tg.tanh(x).reshape(3)
    assert log.ops == ["tanh"] and not context.observers


def test_a_profile_and_an_anomaly_check_work_together():
    x = tg.zeros((2,))
    with tg.profile() as report, tg.detect_anomaly():
        tg.exp(x)
        with pytest.raises(tg.AnomalyError, match="in divide"):
            x / x
    assert {"exp", "divide"} <= {kernel.name for kernel in report.kernels}


def test_a_dry_run_hides_from_outer_observers():
    layer = nn.Linear(3, 2)
    with tg.profile() as report, tg.detect_anomaly(), tg.dry_run():
        assert layer(tg.ones((5, 3))).shape == (5, 2)
    assert not report.kernels


def test_a_dry_run_inside_a_jitted_function_is_not_replayed_but_its_reads_are_watched():
    sizes = {"rows": 2}

    def rows():
        return tg.ones((sizes["rows"], 3)).sum(axis=1).size

    @tg.jit
    def scaled(x):
        with tg.dry_run():
            count = rows()
        return x * count

    assert [scaled(tg.ones(())).item() for _ in range(3)] == [2, 2, 2]
    sizes["rows"] = 5
    assert scaled(tg.ones(())).item() == 5
