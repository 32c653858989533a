"""How work is cut into launches and work-groups on a GPU."""

import functools

import numpy as np
import pytest

import typedgrad as tg
from tests.gpu.compare import agree, assert_close, sample
from tests.targets.gpu import open_opencl
from typedgrad import DeviceError, OpenCL
from typedgrad.backends.array import layout_of
from typedgrad.backends.gpu import norms


def watched(most_lanes=None, runs=True, **traits):
    """A backend with the kernels for GPUs, and a list that gets each launch's groups and lanes."""
    backend, launches = open_opencl(OpenCL(), interprets=False, **traits), []
    driver, build = backend.driver, backend.driver.build
    if most_lanes:
        driver.most_lanes = lambda kernel: most_lanes

    def build_watched(source):
        enqueue = build(source) if runs else lambda *arguments: None

        def enqueue_watched(groups, *arguments):
            launches.append((groups, source.lanes))
            enqueue(groups, *arguments)

        return enqueue and enqueue_watched

    driver.build = build_watched
    return backend, launches


@functools.cache
def cramped():
    """Its kernels allow fewer lanes than it does, and a launch takes three work-groups at most."""
    return watched(most_lanes=32, lanes=64, launch_items=50)


def softmax_launches(rows, length):
    backend, launches = watched(runs=False, lanes=256)
    x = backend.empty((1,), "f32")
    layout = layout_of(OpenCL(), "f32", (rows, length))
    norms._by_rows(backend.driver, "softmax", layout, logarithm=False)(x, x)
    return [groups * lanes for groups, lanes in launches]


def test_short_rows_share_a_work_group():
    assert softmax_launches(64 * 512 * 512, 2) == [64 * 2 * 512 * 512]


def test_no_launch_reaches_two_to_the_31():
    items = softmax_launches(2**25 + 1, 256)
    assert max(items) < 2**31 and sum(items) == (2**25 + 1) * 256


@pytest.mark.parametrize("length", [1, 2, 3, 9, 16, 37])
def test_rows_in_pieces_of_small_groups(length):
    backend, launches = cramped()
    x = sample((53, length))
    (y,) = backend.softmax(backend.upload(x), log=False).outputs
    assert_close(backend.download(y), np.exp(x) / np.exp(x).sum(1, keepdims=True), "f32")
    assert {lanes for _, lanes in launches} == {16} and max(launches)[0] == 3


def test_a_product_in_pieces_of_small_groups():
    agree(cramped()[0], lambda on, a, b: on.matmul(a, b), sample((2, 37, 21)), sample((2, 21, 50)))


def test_a_replay_launches_every_piece(monkeypatch):
    monkeypatch.setattr(OpenCL(), "_backend", cramped()[0])
    doubled = tg.jit(lambda x: x * 2)
    for seed in range(4):
        values = sample((500,), seed=seed)
        assert doubled(tg.variable(values, device=OpenCL())).tolist() == (values * 2).tolist()


def test_a_kernel_that_fits_no_work_group_is_refused():
    backend, _ = watched(most_lanes=8, lanes=16)
    with pytest.raises(DeviceError, match="cannot run the kernel arange even in work-groups of 16"):
        backend.arange(3)
