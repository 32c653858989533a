"""The optional kernels that do several ops at once.

Each returns None where the backend has no kernel for its arguments, and the op is then composed
from other ops on the same device. That composition also defines the result, and gives second
derivatives.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from typedgrad.backends.array import Array
from typedgrad.backends.windows import Window

# Takes a gradient for each output (None where none came) and says which inputs need one. Gives one
# gradient for each array parameter of the kernel, in order; None where it is absent or not needed.
# It may be called more than once, and must not write to the gradients that it gets.
FusedBackward: TypeAlias = Callable[
    [Sequence[Array | None], Sequence[bool]], Sequence[Array | None]
]


class Fused(NamedTuple):
    outputs: tuple[Array, ...]
    backward: FusedBackward
    reads: tuple[Array, ...] = ()  # The outputs that `backward` reads; inputs are watched anyway.


@dataclasses.dataclass(frozen=True, eq=False)
class Blend:
    """A new axis from an old one: each position is a weighted sum of a few. Keep it for reuse."""

    positions: NDArray[Any]  # (new size, most), with -1 for none.
    weights: NDArray[Any]


def only_needed(needed: Sequence[bool], *grads: Array | None) -> list[Array | None]:
    """The result of a `FusedBackward` that has computed more than it was asked for."""
    return [grad if wanted else None for grad, wanted in zip(grads, needed, strict=True)]


class FusedKernels:
    def max_pool2d(self, x: Array, window: Window) -> Fused | None:
        """The first maximum of a window, or a NaN in it, gets the gradient."""
        return None

    def avg_pool2d(self, x: Array, window: Window) -> Fused | None:
        """Each window's sum, with zeros outside the input, over the size of the kernel."""
        return None

    def resample(self, x: Array, down: Blend, across: Blend) -> Fused | None:
        """Blend the rows and the columns of (N, C, H, W)."""
        return None

    def grid_sample(
        self, x: Array, grid: Array, mode: str, padding_mode: str, align_corners: bool
    ) -> Fused | None:
        """As `tg.grid_sample`, for f32 or f64."""
        return None

    def batch_norm(
        self, x: Array, weight: Array | None, bias: Array | None, eps: float
    ) -> Fused | None:
        """Normalise (N, C, ...) by the batch's statistics.

        Gives y, the mean (C,) and the biased variance (C,). Only y gets a gradient.
        """
        return None

    def group_norm(
        self, x: Array, weight: Array | None, bias: Array | None, groups: int, eps: float
    ) -> Fused | None:
        """Normalise each group of channels of each item of (N, C, ...), with a weight of (C,)."""
        return None

    def layer_norm(
        self, x: Array, weight: Array | None, bias: Array | None, eps: float
    ) -> Fused | None:
        """Normalise the rows of (M, N). The weight and the bias are (N,)."""
        return None

    def rms_norm(self, x: Array, weight: Array | None, eps: float) -> Fused | None:
        """Divide the rows of (M, N) by the root of their mean square. The weight is (N,)."""
        return None

    def wide_sum(self, x: Array, axes: tuple[int, ...]) -> Fused | None:
        """The sum of halves as f32, over ascending axes that stay with size 1."""
        return None

    def softmax(self, x: Array, log: bool) -> Fused | None:
        """The softmax of the last axis, or its logarithm."""
        return None

    def cross_entropy(self, logits: Array, labels: Array, ignore_index: int) -> Fused | None:
        """The loss (M,) of each row of (M, C) for i64 labels (M,); 0 for an ignored label.

        The losses of halves are f32.
        """
        return None

    def lstm(
        self, x: Array, h: Array, c: Array, w_ih: Array, w_hh: Array, bias: Array | None
    ) -> Fused | None:
        """One layer in one direction over (B, T, In) from the states (B, H), in PyTorch's gate
        order. The bias is the sum of PyTorch's two. Gives y (B, T, H) and the last h and c."""
        return None

    def gru(
        self, x: Array, h: Array, w_ih: Array, w_hh: Array, b_ih: Array | None, b_hh: Array | None
    ) -> Fused | None:
        """As `lstm`. Gives y (B, T, H) and the last h."""
        return None

    def attention(
        self, query: Array, key: Array, value: Array, mask: Array | None, causal: bool, scale: float
    ) -> Fused | None:
        """Attention of (B, heads, L, E) on keys (B, heads, S, E) and values (B, heads, S, V).

        The mask, broadcast to (B, heads, L, S), is added to the scores and gets no gradient. Under
        `causal`, query i sees the keys up to i. A query that sees no key gives zeros.
        """
        return None

    def grouped_attention(
        self, query: Array, key: Array, value: Array, mask: Array | None, causal: bool, scale: float
    ) -> Fused | None:
        """As `attention`, where neighbouring heads of the query share a head of keys or values."""
        return None

    def distances(self, a: Array, b: Array, p: float) -> Fused | None:
        """The `p`-norm distances (B, P, R) between the points (B, P, M) and (B, R, M).

        They are f32 or f64, and not empty. Where a distance is 0, so is its gradient.
        """
        return None
