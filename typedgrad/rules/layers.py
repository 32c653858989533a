"""Rules of softmax, dropout and embedding, and of the simple layers."""

from typedgrad.rules import products, shape
from typedgrad.rules.errors import DeviceError, ShapeError
from typedgrad.rules.registry import layer, rule, rule_for
from typedgrad.rules.sizes import Size, Symbolic, differ, less, product
from typedgrad.rules.spec import (
    FLOAT,
    INTEGER,
    NUMBER,
    Spec,
    find_axis,
    need_choice,
    need_dtype,
    need_probability,
    need_rank,
    need_whole,
)
from typedgrad.rules.weights import weight_spec
from typedgrad.rules.windows import Flag, need_batch_of_signals


@rule_for("softmax", "log_softmax")
def softmax(x: Spec, axis: int | Symbolic = -1) -> Spec:
    need_dtype(x, FLOAT)
    if not isinstance(axis, Symbolic):
        find_axis(x, axis)
    return x


@rule
def dropout(x: Spec, p: float | Symbolic = 0.5) -> Spec:
    need_probability("p", p)
    need_dtype(x, FLOAT)
    return x


@rule
def dropout2d(x: Spec, p: float | Symbolic = 0.5) -> Spec:
    need_batch_of_signals(x, 2)
    return dropout(x, p)


@rule
def embedding(x: Spec, weight: Spec, padding_idx: Size | None = None) -> Spec:
    if None not in (x.device, weight.device) and x.device != weight.device:
        raise DeviceError(
            f"has its weights on {weight.device}, but the input is on {x.device}; "
            "build the layer with device=, or move the input with .to(device)"
        )
    need_dtype(x, INTEGER, "its indices")
    need_dtype(weight, FLOAT, "its weight")
    need_rank(weight, 2, role="its weight")
    _need_padding_row(padding_idx, weight.shape[0])
    return Spec(weight.dtype, (*x.shape, weight.shape[1]), weight.device or x.device)


@layer
class Linear:
    def __init__(
        self,
        in_features: Size,
        out_features: Size,
        bias: Flag = True,
        device: str | None = "CPU",
        dtype: str | None = "f32",
    ) -> None:
        need_whole("in_features", in_features)
        need_whole("out_features", out_features)
        self.weight = weight_spec((out_features, in_features), device, dtype)

    def forward(self, x: Spec) -> Spec:
        return products.linear(x, self.weight)


@layer
class Embedding:
    def __init__(
        self,
        num_embeddings: Size,
        embedding_dim: Size,
        padding_idx: Size | None = None,
        device: str | None = "CPU",
        dtype: str | None = "f32",
    ) -> None:
        need_whole("num_embeddings", num_embeddings)
        need_whole("embedding_dim", embedding_dim)
        _need_padding_row(padding_idx, num_embeddings)
        self.weight = weight_spec((num_embeddings, embedding_dim), device, dtype)

    def forward(self, x: Spec) -> Spec:
        return embedding(x, self.weight)


@layer
class Identity:
    def forward(self, x: Spec) -> Spec:
        return x


@layer
class Flatten:
    def __init__(self, start_axis: int = 1, end_axis: int = -1) -> None:
        need_whole("start_axis", start_axis, None)
        need_whole("end_axis", end_axis, None)
        self.axes = (start_axis, end_axis)

    def forward(self, x: Spec) -> Spec:
        return shape.flatten(x, *self.axes)


@layer
class Unflatten:
    def __init__(self, axis: int, sizes: tuple[Size, ...]) -> None:
        need_whole("axis", axis, None)
        for size in sizes:
            need_whole("sizes", size)
        self.axis, self.sizes = axis, sizes

    def forward(self, x: Spec) -> Spec:
        axis = find_axis(x, self.axis)
        if differ(x.shape[axis], product(self.sizes)):
            raise ShapeError(
                f"splits an axis of {product(self.sizes)} into {self.sizes}, "
                f"but axis {self.axis} of the input {x} has {x.shape[axis]}"
            )
        return x.with_shape((*x.shape[:axis], *self.sizes, *x.shape[axis + 1 :]))


@layer
class Dropout:
    def __init__(self, p: float | Symbolic = 0.5, inplace: Flag = False) -> None:
        need_probability("p", p)

    def forward(self, x: Spec) -> Spec:
        return dropout(x)


@layer
class Dropout2d(Dropout):
    def forward(self, x: Spec) -> Spec:
        return dropout2d(x)


@layer
class Softmax:
    def __init__(self, axis: int | Symbolic = -1) -> None:
        need_whole("axis", axis, None)
        self.axis = axis

    def forward(self, x: Spec) -> Spec:
        return softmax(x, self.axis)


@layer
class LogSoftmax(Softmax):
    pass


class _Activation:
    def forward(self, x: Spec) -> Spec:
        need_dtype(x, FLOAT)
        return x


@layer
class Sigmoid(_Activation):
    pass


@layer
class Tanh(_Activation):
    pass


@layer
class ReLU:
    def __init__(self, inplace: Flag = False) -> None:
        pass

    def forward(self, x: Spec) -> Spec:
        need_dtype(x, NUMBER)
        return x


@layer
class ReLU6(ReLU):
    pass


@layer
class SiLU(_Activation, ReLU):
    pass


@layer
class LeakyReLU(_Activation):
    def __init__(self, negative_slope: float = 0.01, inplace: Flag = False) -> None:
        pass


@layer
class ELU(_Activation):
    def __init__(self, alpha: float = 1.0, inplace: Flag = False) -> None:
        pass


@layer
class GELU(_Activation):
    def __init__(self, approximate: str = "none") -> None:
        if not isinstance(approximate, Symbolic):
            need_choice("approximate", approximate, ("none", "tanh"))


@layer
class Softplus(_Activation):
    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        pass


def _need_padding_row(padding_idx: Size | None, rows: Size) -> None:
    if padding_idx is None:
        return
    need_whole("padding_idx", padding_idx, None)
    if less(rows, padding_idx + 1) or less(padding_idx, -rows):
        raise ShapeError(f"has padding_idx={padding_idx}, but only {rows} embeddings")
