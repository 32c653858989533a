"""Layers that are one matrix: Linear and Embedding."""

from __future__ import annotations

from typing import Generic

from typedgrad.annotations.ranks import D1, D2, DN
from typedgrad.annotations.typevars import DEFAULT_CPU, DEFAULT_F32, FloatOrF32, OrCPU
from typedgrad.core.variable import Variable
from typedgrad.dims import I, Lead
from typedgrad.nn import init
from typedgrad.nn.layer import (
    Config,
    D,
    Dev,
    F,
    In,
    Layer,
    OrNone,
    Out,
    V,
    blank,
    check_options,
    fill_uniformly,
)
from typedgrad.nn.parameter import Parameter
from typedgrad.ops.embedding import embedding
from typedgrad.ops.products import linear
from typedgrad.rules import layers as rules


class Linear(Layer, Generic[In, Out, Dev, F, Config]):
    """`x @ weight.T + bias`, from (..., In) to (..., Out)."""

    in_features: In
    out_features: Out
    weight: Parameter[F, D2[Out, In], Dev]
    bias: Parameter[F, D1[Out], Dev] | OrNone

    def __init__(
        self: Linear[In, Out, OrCPU, FloatOrF32],
        in_features: In,
        out_features: Out,
        bias: bool = True,
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        check_options(rules.Linear, locals())
        self.in_features, self.out_features = in_features, out_features
        self.weight = blank((out_features, in_features), device, dtype)
        self.bias = blank((out_features,), device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fill_uniformly(self.in_features, self.weight, self.bias)

    def forward(self, x: Variable[F, DN[*Lead, In], Dev]) -> Variable[F, DN[*Lead, Out], Dev]:
        return linear(x, self.weight, self.bias)


class Embedding(Layer, Generic[V, D, Dev, F, Config]):
    """A table of V rows, from indices (...) to (..., D).

    The row `padding_idx` starts as zeros, and gets no gradient.
    """

    num_embeddings: V
    embedding_dim: D
    weight: Parameter[F, D2[V, D], Dev]

    def __init__(
        self: Embedding[V, D, OrCPU, FloatOrF32],
        num_embeddings: V,
        embedding_dim: D,
        padding_idx: int | None = None,
        *,
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        check_options(rules.Embedding, locals())
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.weight = blank((num_embeddings, embedding_dim), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])

    def forward(self, x: Variable[I, DN[*Lead], Dev]) -> Variable[F, DN[*Lead, D], Dev]:
        return embedding(x, self.weight, self.padding_idx)
