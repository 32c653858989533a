"""Activations and dropout as layers. `inplace` is taken for PyTorch's sake, and changes nothing."""

from __future__ import annotations

from typing import Generic, Literal

from typedgrad.annotations.ranks import D4, D5
from typedgrad.annotations.typevars import Num
from typedgrad.core.check import check
from typedgrad.core.variable import Variable
from typedgrad.dims import B, C, D, Dev, F, H, S, W
from typedgrad.nn.layer import Config, Layer, check_options
from typedgrad.ops import activations as ops
from typedgrad.ops.dropout import dropout, dropout2d, dropout3d
from typedgrad.ops.elementwise import tanh
from typedgrad.ops.softmax import log_softmax, softmax
from typedgrad.rules import layers as rules


class _WithoutOptions(Layer):
    def __init__(self, inplace: bool = False) -> None:
        check(rules.ReLU, inplace, name=type(self).__name__)


class ReLU(_WithoutOptions, Generic[Config]):
    """`max(x, 0)`."""

    def forward(self, x: Variable[Num, S, Dev]) -> Variable[Num, S, Dev]:
        return ops.relu(x)


class ReLU6(_WithoutOptions, Generic[Config]):
    """`min(max(x, 0), 6)`."""

    def forward(self, x: Variable[Num, S, Dev]) -> Variable[Num, S, Dev]:
        return ops.relu6(x)


class SiLU(_WithoutOptions, Generic[Config]):
    """`x * sigmoid(x)`."""

    def forward(self, x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        return ops.silu(x)


class Hardsigmoid(_WithoutOptions, Generic[Config]):
    """`relu6(x + 3) / 6`."""

    def forward(self, x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        return ops.hardsigmoid(x)


class Hardswish(_WithoutOptions, Generic[Config]):
    """`x * relu6(x + 3) / 6`."""

    def forward(self, x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        return ops.hardswish(x)


class Mish(_WithoutOptions, Generic[Config]):
    """`x * tanh(softplus(x))`."""

    def forward(self, x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        return ops.mish(x)


class LogSigmoid(Layer, Generic[Config]):
    """`log(sigmoid(x))`."""

    def forward(self, x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        return ops.logsigmoid(x)


class Sigmoid(Layer, Generic[Config]):
    """`1 / (1 + exp(-x))`."""

    def forward(self, x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        return ops.sigmoid(x)


class Tanh(Layer, Generic[Config]):
    """`tanh(x)`."""

    def forward(self, x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        return tanh(x)


class LeakyReLU(Layer, Generic[Config]):
    """`x` where it is positive, and `negative_slope * x` elsewhere."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        return ops.leaky_relu(x, self.negative_slope)


class ELU(Layer, Generic[Config]):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = alpha

    def forward(self, x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        return ops.elu(x, self.alpha)


class GELU(Layer, Generic[Config]):
    """`x` times the normal distribution function of `x`, exact or approximated with tanh."""

    def __init__(self, approximate: Literal["none", "tanh"] = "none") -> None:
        check_options(rules.GELU, locals())
        self.approximate: Literal["none", "tanh"] = approximate

    def forward(self, x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        return ops.gelu(x, self.approximate)


class Softplus(Layer, Generic[Config]):
    """`log(1 + exp(beta * x)) / beta`."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta, self.threshold = beta, threshold

    def forward(self, x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        return ops.softplus(x, self.beta, self.threshold)


class GLU(Layer, Generic[Config]):
    """`a * sigmoid(b)`, where `a` and `b` are the first and the second half of an axis."""

    def __init__(self, axis: int = -1) -> None:
        check_options(rules.GLU, locals())
        self.axis = axis

    def forward(self, x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        return ops.glu(x, self.axis)


class Softmax(Layer, Generic[Config]):
    """`exp(x) / sum(exp(x))` along an axis."""

    def __init__(self, axis: int = -1) -> None:
        check_options(rules.Softmax, locals())
        self.axis = axis

    def forward(self, x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        return softmax(x, self.axis)


class LogSoftmax(Layer, Generic[Config]):
    """`x - log(sum(exp(x)))` along an axis."""

    def __init__(self, axis: int = -1) -> None:
        check_options(rules.LogSoftmax, locals())
        self.axis = axis

    def forward(self, x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        return log_softmax(x, self.axis)


class Dropout(Layer, Generic[Config]):
    """In training, zeros each element with probability `p`, and divides the others by `1 - p`."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        check_options(rules.Dropout, locals())
        self.p = p

    def forward(self, x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        return dropout(x, self.p, self.training)


class Dropout2d(Layer, Generic[Config]):
    """As `Dropout`, for whole channels of (N, C, H, W)."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        check_options(rules.Dropout2d, locals())
        self.p = p

    def forward(self, x: Variable[F, D4[B, C, H, W], Dev]) -> Variable[F, D4[B, C, H, W], Dev]:
        return dropout2d(x, self.p, self.training)


class Dropout3d(Layer, Generic[Config]):
    """As `Dropout`, for whole channels of (N, C, D, H, W)."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        check_options(rules.Dropout3d, locals())
        self.p = p

    def forward(
        self, x: Variable[F, D5[B, C, D, H, W], Dev]
    ) -> Variable[F, D5[B, C, D, H, W], Dev]:
        return dropout3d(x, self.p, self.training)
