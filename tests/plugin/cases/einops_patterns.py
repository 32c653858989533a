"""einops' patterns are read, and what cannot be read claims nothing."""

from typing import Any

import einops
import numpy as np
from einops import einsum, rearrange, reduce, repeat

from typedgrad import CPU, D2, D3, D4, DN, Variable, bool_, f32, nn
from typedgrad.dims import B, C, Dev, F, H, Lead, T, W


def heads(x: Variable[F, D3[B, T, 384], Dev]) -> Variable[F, D3[B, T, 384], Dev]:
    q = rearrange(x, "b t (h d) -> b h t d", h=6)  # is: F (B, 6, T, 64) Dev
    scores = einsum(q, q, "b h i d, b h j d -> b h i j")  # is: F (B, 6, T, T) Dev
    y = einops.einsum(scores, q, "... i j, ... j d -> ... i d")  # is: F (B, 6, T, 64) Dev
    return rearrange(y, "b h t d -> b t (h d)")


def pictures(x: Variable[f32, D4[B, C, H, W], CPU], n: int) -> Variable[bool_, D2[B, C], CPU]:
    _a = rearrange(x, "b c h w -> b (h w) c")  # is: f32 (B, H * W, C) CPU
    _b = rearrange(_a, "b (h w) c -> b h w c", h=x.shape[2])  # is: f32 (B, H, W, C) CPU
    _c = reduce(x, "b c (h 2) w -> b h", reduction="mean")  # is: f32 (B, H // 2) CPU
    _d = repeat(tensor=x, pattern="b ... w -> n (w b) ...", n=n)  # is: f32 (?, B * W, C, H) CPU
    _e = rearrange([x, x], "two b c h w -> (two b) c h w")  # is: f32 (2 * B, C, H, W) CPU
    _f = rearrange(x, "b (c k) h w -> b c (h w k)", k=3)  # is: f32 (B, C // 3, 3 * H * W) CPU
    return reduce(x, "b c h w -> b c", "any")


def open_ranks(x: Variable, y: Variable[f32, DN[*Lead, 8], CPU]) -> None:
    _a = rearrange(x, "a b -> b 1 a")  # is: ? (?, 1, ?) ?
    _b = rearrange(y, "... (h d) -> ... h d", h=2)  # is: f32 (*Lead, 2, 4) CPU
    rearrange(x, "a b c d e f g -> (a b c) d e f g")


def unreadable(
    x: Variable[f32, D2[4, 6], CPU], text: str, sizes: dict[str, int], other: Any
) -> None:
    layer = nn.Linear(4, 1)
    _a = rearrange(x, text)  # is: f32 ? CPU
    layer(rearrange(x, "a (b c) -> b c a", **sizes))
    layer(einsum(other, x, "i j, k i -> j k"))
    layer(einops.pack([x[:, :2], x[:, :2]], "a *")[0])
    layer(einops.unpack(x, [[4], [2]], "a *")[0])
    layer(reduce(x, "a b -> a", lambda y, axes: y.sum(axes)))
    rearrange(np.zeros((2, 3)), "a b -> b a").astype(np.int8).tobytes()


def faults(x: Variable[f32, D3[B, T, 384], CPU]) -> Variable[f32, D3[B, T, 384], CPU]:
    rearrange(x, "b c h w -> b (h w) c")  # shape: rearrange rank 4 (B, T, 384)
    rearrange(x, "b t (h d) -> b h t d", h=5)  # shape: (h d) multiple 5 384
    rearrange(x, "b t (h d) -> b h t d")  # shape: add h=
    rearrange([x, x], "b t c -> t b c")  # shape: rank 3 rank 4
    reduce(x, "b t c -> b k", "sum")  # shape: reduce 'k' only on the right
    repeat(x, "b t c -> b t c n")  # shape: repeat add n=
    einsum(x, x.mT, "b i dim, b j dim -> b i j")  # shape: einsum 'dim' 384 T
    einsum(x, x.astype(np.float64), "b i d, b j d -> b i j")  # dtype: f32 f64
    return rearrange(x, "b t c -> b c t")  # shape: 384
