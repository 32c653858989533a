"""Rules of softmax, dropout and embedding, and of the simple layers."""

from typedgrad.rules import products, shape
from typedgrad.rules.derived import layer_of
from typedgrad.rules.elementwise import elementwise, gelu, glu, prelu
from typedgrad.rules.errors import DeviceError, ShapeError
from typedgrad.rules.registry import layer, rule, rule_for
from typedgrad.rules.sizes import Size, Symbolic, differ, less, product
from typedgrad.rules.spec import (
    FLOAT,
    INTEGER,
    NUMBER,
    Spec,
    find_axis,
    need_dtype,
    need_probability,
    need_rank,
    need_whole,
)
from typedgrad.rules.weights import weight_spec
from typedgrad.rules.windows import Flag, need_batch_of_signals


@rule_for("softmax", "log_softmax")
def softmax(x: Spec, axis: int | Symbolic = -1) -> Spec:
    need_whole("axis", axis, None)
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
    need_batch_of_signals(dropout(x, p), 2)
    return x


@rule
def dropout3d(x: Spec, p: float | Symbolic = 0.5) -> Spec:
    need_batch_of_signals(dropout(x, p), 3)
    return x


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
class PReLU:
    def __init__(
        self,
        num_parameters: Size = 1,
        init: float = 0.25,
        device: str | None = "CPU",
        dtype: str | None = "f32",
    ) -> None:
        need_whole("num_parameters", num_parameters, 1)
        self.weight = weight_spec((num_parameters,), device, dtype)

    def forward(self, x: Spec) -> Spec:
        return prelu(x, self.weight)


def _of_floats(x: Spec) -> Spec:
    return elementwise(FLOAT, x)


def _of_numbers(x: Spec) -> Spec:
    return elementwise(NUMBER, x)


Dropout = layer_of("Dropout", dropout, inplace=False)
Dropout2d = layer_of("Dropout2d", dropout2d, inplace=False)
Dropout3d = layer_of("Dropout3d", dropout3d, inplace=False)
Softmax = layer_of("Softmax", softmax)
LogSoftmax = layer_of("LogSoftmax", softmax)
Sigmoid = layer_of("Sigmoid", _of_floats)
Tanh = layer_of("Tanh", _of_floats)
ReLU = layer_of("ReLU", _of_numbers, inplace=False)
ReLU6 = layer_of("ReLU6", _of_numbers, inplace=False)
SiLU = layer_of("SiLU", _of_floats, inplace=False)
Hardsigmoid = layer_of("Hardsigmoid", _of_floats, inplace=False)
Hardswish = layer_of("Hardswish", _of_floats, inplace=False)
Mish = layer_of("Mish", _of_floats, inplace=False)
LogSigmoid = layer_of("LogSigmoid", _of_floats)
GLU = layer_of("GLU", glu)
LeakyReLU = layer_of("LeakyReLU", _of_floats, negative_slope=0.01, inplace=False)
ELU = layer_of("ELU", _of_floats, alpha=1.0, inplace=False)
GELU = layer_of("GELU", gelu)
Softplus = layer_of("Softplus", _of_floats, beta=1.0, threshold=20.0)


def _need_padding_row(padding_idx: Size | None, rows: Size) -> None:
    if padding_idx is None:
        return
    need_whole("padding_idx", padding_idx, None)
    if less(rows, padding_idx + 1) or less(padding_idx, -rows):
        raise ShapeError(f"has padding_idx={padding_idx}, but only {rows} embeddings")
