"""Normalisations: batch, group and layer norm, softmax and cross-entropy."""

from collections.abc import Sequence

from typedgrad.backends.array import Array
from typedgrad.backends.cpu.launcher import Launcher, integers, real, takes
from typedgrad.backends.cpu.threads import get_num_threads
from typedgrad.backends.fused import Fused, only_needed


class NormKernels(Launcher):
    def batch_norm(
        self, x: Array, weight: Array | None, bias: Array | None, eps: float
    ) -> Fused | None:
        if not takes(x):
            return None
        shape, channels = x.shape, x.shape[1]
        order = (0, *range(2, len(shape)), 1)
        x, weight, bias = self.laid_out(x, order), self.plain(weight), self.plain(bias)
        rows = x.size // channels
        parts = _parts(rows, channels)
        numbers = real(eps) + integers(rows, channels, parts)
        mean, variance = self.empty((channels,), "f32"), self.empty((channels,), "f32")

        def run(name: str, gy: Array | None, result: Array | None, *grads: Array | None) -> None:
            room = self.empty((parts, 2, channels), "f64"), self.empty((3, channels), "f32")
            arrays = (x, gy, result, mean, *room, weight, bias, variance, *grads)
            self.run("batch_norm", name, numbers, *arrays)

        def backward(grads: Sequence[Array | None], needed: Sequence[bool]) -> list[Array | None]:
            if grads[0] is None:
                return [None] * 3
            gx = self.empty(shape, "f32", order) if needed[0] else None
            weight_grad, bias_grad = self.allocate(mean.layout), self.allocate(mean.layout)
            run("backward", self.laid_out(grads[0], order), gx, weight_grad, bias_grad)
            return only_needed(needed, gx, weight and weight_grad, bias and bias_grad)

        y = self.empty(shape, "f32", order)
        run("forward", None, y, None, None)
        return Fused((y, mean, variance), backward, (mean, variance))

    def group_norm(
        self, x: Array, weight: Array | None, bias: Array | None, groups: int, eps: float
    ) -> Fused | None:
        if not takes(x):
            return None
        (batch, channels), order = x.shape[:2], (0, *range(2, len(x.shape)), 1)
        x, weight, bias = self.laid_out(x, order), self.plain(weight), self.plain(bias)
        rows = x.size // batch // channels
        parts = 1 if batch >= 4 * get_num_threads() else _parts(rows, channels)
        numbers = real(eps) + integers(batch, groups, rows, channels, parts)
        moments = self.empty((batch, 3, channels), "f32")

        def run(gy: Array | None, totals: Array | None) -> Array:
            y = self.allocate(x.layout)
            room = self.empty((batch, parts, 2, channels), "f64"), self.allocate(moments.layout)
            arrays = (x, gy, y, moments, *room, weight, bias, totals)
            self.run("group_norm", "normalise", numbers, *arrays)
            return y

        def backward(grads: Sequence[Array | None], needed: Sequence[bool]) -> list[Array | None]:
            if grads[0] is None:
                return [None] * 3
            totals = self.empty((batch, 2 * channels), "f32")
            gx = run(self.laid_out(grads[0], order), totals)
            return only_needed(needed, gx, *self._halves(totals, weight, bias))

        return Fused((run(None, None),), backward)

    def _halves(self, totals: Array, *wanted: Array | None) -> list[Array | None]:
        """The gradients of a weight and a bias, from parts in which they lie side by side."""
        both, width = self.total(totals), totals.shape[1] // 2
        return [x and self.copy(both.narrow(0, i * width, width)) for i, x in enumerate(wanted)]

    def layer_norm(
        self, x: Array, weight: Array | None, bias: Array | None, eps: float
    ) -> Fused | None:
        if not takes(x):
            return None
        x, weight, bias = self.contiguous(x), self.plain(weight), self.plain(bias)
        rows, width = x.shape
        parts = _parts(rows, width)
        numbers = integers(rows, width, parts) + real(eps)
        y, moments = self.empty(x.shape, "f32"), self.empty((rows, 3), "f32")
        self.run("layer_norm", "forward", numbers, x, weight, bias, y, moments, None, None)

        def backward(grads: Sequence[Array | None], needed: Sequence[bool]) -> list[Array | None]:
            if grads[0] is None:
                return [None] * 3
            gy, gx = self.contiguous(grads[0]), self.empty(x.shape, "f32")
            totals = self.empty((parts, 2 * width), "f32")
            self.run("layer_norm", "backward", numbers, x, weight, bias, gx, moments, gy, totals)
            return only_needed(needed, gx, *self._halves(totals, weight, bias))

        return Fused((y,), backward)

    def softmax(self, x: Array, log: bool) -> Fused | None:
        if not (takes(x) and x.shape):
            return None
        numbers = integers(x.size // x.shape[-1], x.shape[-1], log)
        y = self.empty(x.shape, "f32")
        self.run("softmax", "softmax", numbers, self.contiguous(x), y, None)

        def backward(grads: Sequence[Array | None], needed: Sequence[bool]) -> list[Array | None]:
            if grads[0] is None:
                return [None]
            gx = self.allocate(y.layout)
            self.run("softmax", "softmax_grad", numbers, y, gx, self.contiguous(grads[0]))
            return [gx]

        return Fused((y,), backward, (y,))

    def cross_entropy(self, logits: Array, labels: Array, ignore_index: int) -> Fused | None:
        if not takes(logits):
            return None
        logits, labels = self.contiguous(logits), self.contiguous(labels)
        rows, width = logits.shape
        losses, moments = self.empty((rows,), "f32"), self.empty((rows, 2), "f32")
        numbers = integers(rows, width, ignore_index, 0)
        self.run("softmax", "cross_entropy", numbers, logits, labels, losses, moments, None)

        def backward(grads: Sequence[Array | None], needed: Sequence[bool]) -> list[Array | None]:
            (gy,) = grads
            if gy is None:
                return [None, None]
            gx = self.empty((rows, width), "f32")
            numbers = integers(rows, width, ignore_index, gy.strides[0])
            self.run("softmax", "cross_entropy_grad", numbers, logits, labels, gx, moments, gy)
            return [gx, None]

        return Fused((losses,), backward)


def _parts(rows: int, width: int) -> int:
    """Into how many parts the rows are cut for a sum over them."""
    return max(1, min(rows // 16, rows * width // 16384, 64))
