"""Max and average pools, each with its gradient in one kernel."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from typedgrad.backends.array import Array, packed_strides
from typedgrad.backends.fused import Fused
from typedgrad.backends.gpu.convolutions import CHANNELS_LAST
from typedgrad.backends.gpu.driver import Driver, Launch
from typedgrad.backends.windows import Window
from typedgrad.rules.dtypes import DTYPES

if TYPE_CHECKING:
    from typedgrad.backends.gpu.backend import GpuBackend


def pool(gpu: GpuBackend, x: Array, window: Window, maximum: bool) -> Fused | None:
    too_large = window.input[0] * window.input[1] >= 1 << 31  # Sources are i32.
    if not x.size or not DTYPES[x.dtype].is_float or too_large:
        return None
    if not maximum and window.dilation != (1, 1):
        return None
    shape, dtype = x.shape, x.dtype
    y = gpu.empty((*shape[:2], *window.output), dtype, CHANNELS_LAST)
    sources = gpu.empty(y.shape if maximum else (1, 1, 1, 1), "i32", CHANNELS_LAST)
    launch = _plan(gpu.driver, "pool", y.shape, window.input, dtype, window, maximum)
    launch(gpu.in_order(x, CHANNELS_LAST), y, sources)

    def backward(grads: Sequence[Array | None], needed: Sequence[bool]) -> list[Array | None]:
        if grads[0] is None:
            return [None]
        gx = gpu.empty(shape, dtype, CHANNELS_LAST)
        launch = _plan(gpu.driver, "pool_gradient", shape, window.output, dtype, window, maximum)
        launch(gpu.in_order(grads[0], CHANNELS_LAST), gx, sources)
        return [gx]

    return Fused((y,), backward)


@functools.lru_cache(maxsize=1024)
def _plan(
    driver: Driver,
    kernel: str,
    shape: tuple[int, ...],
    other: tuple[int, int],
    dtype: str,
    window: Window,
    maximum: bool,
) -> Launch:
    sizes = [shape[axis] for axis in CHANNELS_LAST]
    numbers = {
        "other": other,
        "taps": window.kernel,
        "stride": window.stride,
        "padding": window.padding,
        "dilation": window.dilation,
    }
    defines: dict[str, str | int] = {"X": dtype, "MAXIMUM": int(maximum)}
    strides = [packed_strides(sizes, range(4))]
    return driver.walk(f"pools.{kernel}", defines, sizes, strides, work=4, numbers=numbers)
