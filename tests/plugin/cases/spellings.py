# ruff: noqa: F821
from typing import Any, Final, Generic, Literal, TypeAlias, TypeVar, cast

import numpy as np
from jaxtyping import Float, Float32, Int, Shaped

import typedgrad as tg
from typedgrad import CPU, D0, D1, D2, D3, D4, DN, Device, OpenCL, Variable, f32, f64, i64, nn
from typedgrad.dims import B, C, Dev, F, H, I, Lead, N, S, W

Rows = TypeVar("Rows", bound=int)
WIDTH: Final = 4 * 8
HEADS: Final[int] = 4

Images = Variable[f32, D4[B, 1, 28, 28], CPU]
Halved: TypeAlias = Variable[f32, D2[H, "H // 2"]]
Matrix = Variable[np.float32, 2]
Pair = D2[B, 2]
Flat = Float32[Variable, "batch 784"]
Head = nn.Linear[WIDTH, 10, CPU, f32]


def native(
    images: Images[B],
    halved: Halved[9],
    matrix: Matrix,
    pair: Variable[i64, Pair[Rows], Device],
    wide: Variable[f32, D2[WIDTH, "HEADS * B"]],
    plain: Variable[f32, D3[Literal[784], Literal["B + 1"], Any]],
    later: "Variable[f64, D1[3], OpenCL]",
    head: Head,
) -> None:
    x = images * 1  # is: f32 (B, 1, 28, 28) CPU
    x = halved * 1  # is: f32 (9, 4) ?
    x = matrix * 1  # is: f32 (?, ?) ?
    x = pair * 1  # is: i64 (Rows, 2) ?
    x = wide * 1  # is: f32 (32, 4 * B) ?
    x = plain * 1  # is: f32 (784, B + 1, ?) ?
    x = later * 1  # is: f64 (3,) OpenCL
    x = head(wide.T)  # is: f32 (4 * B, 10) CPU
    x = cast(Variable[f32, D1[7]], x) * 1  # is: f32 (7,) ?
    head(wide)  # shape: 32


def jax_style(
    flat: Flat,
    x: Float[Variable, "*batch channels"],
    gain: Float[Variable[Any, Any, CPU], "#channels"],
    ids: Int[Variable, "_ n n+1"],
    anything: Shaped[Variable, "... 3"],
) -> Float[Variable, "*batch 2*channels"]:
    y = flat * 1  # is: f32 (batch, 784) ?
    y = ids.astype(f32)  # is: f32 (?, n, n + 1) ?
    y = anything.astype(f32)  # is: f32 (..., 3) ?
    y = x * gain  # is: float (*batch, channels) CPU
    return tg.concat([y, y], axis=-1)


flat, three, ids = tg.zeros((1, 784)), tg.zeros((5, 6, 3)), tg.zeros((9, 4, 5), i64)
out = jax_style(flat, three, tg.ones((1,)), ids, three)  # is: float (5, 6, 6) ?
jax_style(flat, three, tg.ones((2,)), ids, three)  # shape: gain 2 3
jax_style(flat, three, tg.ones((3,)), ids[:, 1:], three)  # shape: ids 5 4
jax_style(flat, ids, tg.ones((5,)), ids, three)  # dtype: x i64


def mixed(x: Variable[f32, D2[B, C]], y: Float32[Variable, "B 3"]) -> Float32[Variable, "B C+3"]:
    return tg.concat([x, y], axis=1)


mixed(tg.zeros((2, 4)), tg.zeros((5, 3)))  # shape: 5 2


def a_name_may_be_a_number(x: Float[Variable, "batch c h w"]) -> Float[Variable, "batch classes"]:
    return nn.Linear(8 * 26 * 26, 10)(nn.Conv2d(1, 8, 3)(x).flatten(1))


def but_not_another_name(x: Float[Variable, "batch time"], y: Float[Variable, "batch"]) -> None:
    x + y  # shape: time batch
    y[:, None] - y  # shape: stretch


def pool(x: Variable[F, D4[B, C, H, W], Dev]) -> Variable[F, D4[B, C, "H // 2", "W // 2"], Dev]:
    return tg.max_pool2d(x, 2)


def gather(
    x: Variable[F, DN[*Lead, C], Dev], at: Variable[I, D1[N], Dev]
) -> Variable[F, DN[*Lead, N], Dev]:
    return x[..., at]


def same(x: Variable[F, S, Dev]) -> tuple[Variable[F, S, Dev], Variable[F, D0, Dev]]:
    return x * x, x.sum()


out = pool(tg.zeros((1, 2, 8, 9), f64, device=OpenCL()))  # is: f64 (1, 2, 4, 4) OpenCL
out = gather(three, tg.arange(7))  # is: f32 (5, 6, 7) CPU
out, total = same(three)  # is: f32 (5, 6, 3) CPU
gather(three, tg.arange(7, device=OpenCL()))  # device: at CPU OpenCL
same(ids)  # dtype: i64
declared: Variable[f32, D2[3, 5]] = tg.zeros((3, 4))  # shape: 4 5
layer: nn.Linear[784, 10] = nn.Linear(784, 11)  # shape: 10 11


class Narrow(nn.Linear[8, 2, Dev, f32], Generic[Dev]):
    def __init__(self, device: Dev) -> None:
        super().__init__(8, 2, device=device)


out = Narrow(CPU())(tg.zeros((3, 8)))  # is: f32 (3, 2) CPU
