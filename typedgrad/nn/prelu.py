"""PReLU, the one activation that has weights."""

from __future__ import annotations

from typing import Generic

from typedgrad.annotations.ranks import D1
from typedgrad.annotations.typevars import DEFAULT_CPU, DEFAULT_F32, FloatOrF32, OrCPU
from typedgrad.core.variable import Variable
from typedgrad.dims import S
from typedgrad.nn.init import constant_
from typedgrad.nn.layer import Config, Dev, F, Layer, blank, check_options
from typedgrad.nn.parameter import Parameter
from typedgrad.ops.activations import prelu
from typedgrad.rules import layers as rules


class PReLU(Layer, Generic[Dev, F, Config]):
    """`x` where it is positive, and `weight * x` elsewhere.

    It learns one slope, or one for each channel, on axis 1. All start as `init`.
    """

    weight: Parameter[F, D1, Dev]

    def __init__(
        self: PReLU[OrCPU, FloatOrF32],
        num_parameters: int = 1,
        init: float = 0.25,
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        check_options(rules.PReLU, locals())
        self.num_parameters, self.init = num_parameters, init
        self.weight = blank((num_parameters,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        constant_(self.weight, self.init)

    def forward(self, x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        return prelu(x, self.weight)
