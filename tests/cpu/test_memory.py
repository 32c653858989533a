import copy
import gc
import struct
import sys

import numpy as np
import pytest

from typedgrad.backends.array import layout_of
from typedgrad.backends.cpu import storage
from typedgrad.backends.cpu.storage import as_numpy
from typedgrad.backends.formula import ADD


@pytest.fixture
def blocks():
    return storage._Blocks()


def test_a_block_is_used_again_once_its_last_view_is_gone(tuned):
    view = tuned.download(tuned.full((12_345,), 1, "f32"))[5:]
    other = tuned.full((12_345,), 2, "f32")
    assert (view == 1).all()
    address = view.ctypes.data - 5 * 4
    del view
    assert tuned.allocate(other.layout).storage.buffer == address


def test_a_copied_storage_has_memory_of_its_own(tuned):
    x = tuned.full((5000,), 1, "f32")
    copied = copy.deepcopy(x)
    tuned.write(x, 2)
    assert (as_numpy(copied) == 1).all()


def use(blocks, size):
    blocks.give_back(blocks.take(size))


def test_idle_memory_is_bounded_while_sizes_keep_changing(blocks):
    for megabytes in range(1, 60):
        use(blocks, megabytes << 20)
    assert blocks.idle_bytes() <= 1.5 * (59 << 20) + (32 << 20)


def test_a_size_that_is_no_longer_asked_for_is_let_go(blocks):
    use(blocks, 1 << 20)
    for _ in range(20_000):
        use(blocks, 8192)
    assert blocks.idle_bytes() == 8192


def test_an_impossible_size_raises_and_loses_nothing(tuned):
    with pytest.raises(MemoryError):
        tuned.empty((1 << 50,), "f32")
    assert as_numpy(tuned.full((5000,), 3, "f32")).sum() == 15_000


@pytest.mark.parametrize("size", [4, 5000])
def test_the_shortcut_leaks_no_reference(tuned, size):
    x, scalar = tuned.full((size,), 1, "f32"), 2.5

    def calls():
        for _ in range(500):
            (y,) = tuned.elementwise(ADD, [x, scalar], "f32")
            tuned.elementwise(ADD, (y, x), "f32", [y])
            tuned.reduce("sum", x.narrow(0, 1, size - 1), (0,))
            with pytest.raises((TypeError, struct.error)):
                tuned.elementwise(ADD, (x, "two"), "f32")
        return y

    def counts():
        return [sys.getrefcount(one) for one in (x, x.layout, x.storage, scalar, ADD)]

    np.testing.assert_array_equal(as_numpy(calls()), 4.5)  # NumPy imports on first use.
    gc.collect()
    before, allocated = counts(), sys.getallocatedblocks()
    calls()
    gc.collect()
    assert counts() == before
    assert sys.getallocatedblocks() - allocated < 200


@pytest.mark.skipif(storage.SMALL < 0, reason="no block is kept under a sanitizer")
def test_the_shortcut_keeps_the_accounts_of_blocks(tuned):
    gc.collect()
    lent = storage.blocks.lent
    for size in (4097, 4608, 4609, 70_001):
        address = storage.allocate(layout := layout_of(tuned.device, "u8", (size,))).storage.buffer
        x = tuned.allocate(layout)
        assert x.storage.buffer == address
        assert storage.blocks.lent - lent == x.storage.memory.size
        del x
    for _ in range(2 * storage.SWEEP + 1):
        tuned.allocate(layout)
    assert storage.blocks.lent == lent and 4608 not in storage.blocks.idle


def test_the_shortcut_marks_what_it_writes(tuned):
    x = tuned.full((4,), 1, "i64")
    for _ in range(2):
        x.storage.bounds, before = (0, 9), x.storage.version
        tuned.elementwise(ADD, (x, x), "i64", (x,))
        assert x.storage.version > before and x.storage.bounds is None


def test_dlpack_shares_dense_memory_in_any_order(tuned):
    values = np.zeros((2, 3, 4), np.float32).transpose(1, 2, 0)
    tuned.write(tuned.from_dlpack(values), 1)
    tuned.write(tuned.from_dlpack(values[::2]), 2)  # It has gaps, so it is copied.
    assert (values == 1).all()


def test_the_shortcut_can_be_turned_off(tuned, monkeypatch):
    monkeypatch.setenv("TYPEDGRAD_CPU_SHORTCUT", "0")
    plain = type(tuned)(tuned.device, tuned.library)
    assert "elementwise" in vars(tuned) and "elementwise" not in vars(plain)
    assert as_numpy(plain.copy(plain.full((3,), 2, "f32"))).tolist() == [2, 2, 2]
