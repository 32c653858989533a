"""Normalisations: batch, group, layer and RMS norm, softmax and cross-entropy."""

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
        shape, channels, dtype = x.shape, x.shape[1], x.dtype
        order = (0, *range(2, len(shape)), 1)
        x, weight, bias = self.laid_out(x, order), self.plain(weight), self.plain(bias)
        rows = x.size // channels
        parts = _parts(rows, channels)
        numbers = real(eps) + integers(rows, channels, parts)
        mean, variance = self.empty((channels,), "f32"), self.empty((channels,), "f32")

        def run(name: str, gy: Array | None, result: Array | None, *grads: Array | None) -> None:
            room = self.empty((parts, 2, channels), "f64"), self.empty((3, channels), "f32")
            arrays = (x, gy, result, mean, *room, weight, bias, variance, *grads)
            self.run("batch_norm", name, numbers, *arrays, dtype=dtype)

        def backward(grads: Sequence[Array | None], needed: Sequence[bool]) -> list[Array | None]:
            if grads[0] is None:
                return [None] * 3
            gx = self.empty(shape, dtype, order) if needed[0] else None
            weight_grad, bias_grad = self.empty((channels,), dtype), self.empty((channels,), dtype)
            run("backward", self.laid_out(grads[0], order), gx, weight_grad, bias_grad)
            return only_needed(needed, gx, weight and weight_grad, bias and bias_grad)

        y = self.empty(shape, dtype, order)
        run("forward", None, y, None, None)
        return Fused((y, mean, variance), backward, (mean, variance))

    def group_norm(
        self, x: Array, weight: Array | None, bias: Array | None, groups: int, eps: float
    ) -> Fused | None:
        if not takes(x):
            return None
        (batch, channels), rank = x.shape[:2], len(x.shape)
        rows = x.size // batch // channels
        # Planes serve where each fills some vectors, and each thread gets a group.
        in_planes = x.layout.contiguous and rows >= 32 and batch * groups >= get_num_threads()
        order = tuple(range(rank)) if in_planes else (0, *range(2, rank), 1)
        x, weight, bias = self.laid_out(x, order), self.plain(weight), self.plain(bias)
        parts = 1 if in_planes or batch >= 4 * get_num_threads() else _parts(rows, channels)
        numbers = real(eps) + integers(batch, groups, in_planes, rows, channels, parts)
        moments = self.empty((batch, 3, channels), "f32")

        def run(gy: Array | None, totals: Array | None) -> Array:
            y = self.allocate(x.layout)
            room = self.empty((batch, parts, 2, channels), "f64"), self.allocate(moments.layout)
            arrays = (x, gy, y, moments, *room, weight, bias, totals)
            self.run("group_norm", "normalise", numbers, *arrays, dtype=x.dtype)
            return y

        def backward(grads: Sequence[Array | None], needed: Sequence[bool]) -> list[Array | None]:
            if grads[0] is None:
                return [None] * 3
            totals = self.empty((batch, 2 * channels), "f32")
            gx = run(self.laid_out(grads[0], order), totals)
            return only_needed(needed, gx, *self._affine_grads(totals, weight, bias))

        return Fused((run(None, None),), backward)

    def _affine_grads(self, totals: Array, *wanted: Array | None) -> list[Array | None]:
        """The gradients of a weight and a bias, from parts in which they lie side by side."""
        both, width = self.total(totals), totals.shape[1] // 2
        return [
            x and self.copy(both.narrow(0, i * width, width), x.dtype) for i, x in enumerate(wanted)
        ]

    def layer_norm(
        self, x: Array, weight: Array | None, bias: Array | None, eps: float
    ) -> Fused | None:
        return self._normalise_rows(x, (weight, bias), eps) if takes(x) else None

    def rms_norm(self, x: Array, weight: Array | None, eps: float) -> Fused | None:
        return self._normalise_rows(x, (weight,), eps) if takes(x) else None

    def _normalise_rows(self, x: Array, vectors: Sequence[Array | None], eps: float) -> Fused:
        """Layer norm has a weight and a bias, and centres the rows. RMS norm has only a weight."""
        x, dtype, centred = self.contiguous(x), x.layout.dtype, len(vectors) == 2
        inputs = (x, self.plain(vectors[0]), self.plain(vectors[1]) if centred else None)
        rows, width = x.shape
        parts = _parts(rows, width)
        numbers = integers(rows, width, parts, centred) + real(eps)
        y, moments = self.allocate(x.layout), self.empty((rows, 3), "f32")
        self.run("layer_norm", "forward", numbers, *inputs, y, moments, None, None, dtype=dtype)

        def backward(grads: Sequence[Array | None], needed: Sequence[bool]) -> list[Array | None]:
            if grads[0] is None:
                return [None] * len(needed)
            gy, gx = self.contiguous(grads[0]), self.allocate(x.layout)
            totals = self.empty((parts, 2 * width), "f32") if any(needed[1:]) else None
            arrays = (*inputs, gx, moments, gy, totals)
            self.run("layer_norm", "backward", numbers, *arrays, dtype=dtype)
            others = self._affine_grads(totals, *vectors) if totals else [None] * len(vectors)
            return only_needed(needed, gx, *others)

        return Fused((y,), backward)

    def softmax(self, x: Array, log: bool) -> Fused | None:
        if not (takes(x) and x.shape):
            return None
        numbers = integers(x.size // x.shape[-1], x.shape[-1], log)
        y = self.empty(x.shape, x.dtype)
        self.run("softmax", "softmax", numbers, self.contiguous(x), y, None, dtype=y.dtype)

        def backward(grads: Sequence[Array | None], needed: Sequence[bool]) -> list[Array | None]:
            if grads[0] is None:
                return [None]
            gx, gy = self.allocate(y.layout), self.contiguous(grads[0])
            self.run("softmax", "softmax_grad", numbers, y, gx, gy, dtype=y.dtype)
            return [gx]

        return Fused((y,), backward, (y,))

    def cross_entropy(self, logits: Array, labels: Array, ignore_index: int) -> Fused | None:
        if not takes(logits):
            return None
        logits, labels = self.contiguous(logits), self.contiguous(labels)
        rows, width = logits.shape
        losses, moments = self.empty((rows,), "f32"), self.empty((rows, 2), "f32")
        numbers = integers(rows, width, ignore_index, 0)
        arrays = (logits, labels, losses, moments, None, None)
        self.run("softmax", "cross_entropy", numbers, *arrays, dtype=logits.dtype)

        def backward(grads: Sequence[Array | None], needed: Sequence[bool]) -> list[Array | None]:
            (gy,) = grads
            if gy is None:
                return [None, None]
            gx = self.allocate(logits.layout)
            numbers = integers(rows, width, ignore_index, gy.strides[0])
            arrays = (logits, labels, None, moments, gy, gx)
            self.run("softmax", "cross_entropy_grad", numbers, *arrays, dtype=gx.dtype)
            return [gx, None]

        return Fused((losses,), backward)


def _parts(rows: int, width: int) -> int:
    """Into how many parts the rows are cut for a sum over them."""
    return max(1, min(rows // 16, rows * width // 16384, 64))
