"""Ops that have no inputs, so that a graph of ops knows how their sizes came about. Unchecked."""

from collections.abc import Sequence

from typedgrad.backends.array import Array
from typedgrad.backends.devices import Device, backend_of
from typedgrad.core.op import Op


class Arange(Op):
    """0 to `count` - 1, as i64."""

    def __init__(self, count: int, device: Device) -> None:
        self.count, self.device = count, device

    def kernel(self) -> Array:
        return backend_of(self.device).arange(self.count)


class Fill(Op):
    """One value in a shape. `order` lists its axes in memory, outermost first."""

    def __init__(
        self,
        shape: tuple[int, ...],
        value: float,
        dtype: str,
        device: Device,
        order: Sequence[int] = (),
    ) -> None:
        self.shape, self.value, self.dtype = shape, value, dtype
        self.device, self.order = device, order

    def kernel(self) -> Array:
        return backend_of(self.device).full(self.shape, self.value, self.dtype, self.order)
