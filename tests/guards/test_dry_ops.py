"""Every row of the op table gives in a dry run the dtypes and shapes that it really gives."""

import re

import numpy as np

import typedgrad as tg
from tests import targets
from tests.test_op_table import SIZED_BY_DATA, arrays_for, call, differentiable, rows_where


def layouts(row, device):
    """Of the outputs, and of the gradients of the first and second order."""
    pairs = zip(arrays_for(row, np.float32), differentiable(row), strict=True)
    inputs = [tg.variable(array, device=device, requires_grad=wanted) for array, wanted in pairs]
    leaves = [x for x in inputs if x.requires_grad]
    found = latest = call(row, inputs)
    for create_graph in (False, *[True, False] * row.twice):
        sums = [y.sum().astype(tg.f32) for y in latest if y.requires_grad]
        if sums:
            gradients = tg.grad(sum(sums), leaves, create_graph=create_graph, retain_graph=True)
            found, latest = [*found, *gradients], gradients if create_graph else latest
    assert all(y.device is device for y in found)
    return [(y.dtype, y.shape) for y in found]


@rows_where()
def test_a_dry_run_agrees(row):
    with targets.using("numpy") as cpu:
        real = layouts(row, cpu)
    with tg.dry_run():
        dry = layouts(row, tg.CUDA())
    has_mask = any(array.dtype == bool for array in arrays_for(row, np.float32))
    has_mask = has_mask or re.search(r"(?<!grad=)(True|False)", repr(row.args))
    if has_mask and row.name in ("masked_select", "__getitem__"):  # Its size is an upper bound.
        (_, bound), (_, shape) = dry.pop(0), real.pop(0)
        assert all(np.greater_equal(bound, shape))
    if row.name in SIZED_BY_DATA:
        for (dtype, bound), (wanted, shape) in zip(dry, real, strict=True):
            assert dtype is wanted and all(np.greater_equal(bound, shape))
    else:
        assert dry == real
