"""A test excuses only the clash that it speaks of, and a constant only the sizes that it made."""

from jaxtyping import Float

import typedgrad as tg
from typedgrad import CPU, D2, D3, D4, Variable, f32, nn
from typedgrad.dims import B, C, H, L, N, T, W

epochs, batch_size = 2, 64


def constants(x: Variable[f32, D2[B, 32], CPU]) -> None:
    x + tg.zeros((64, 32))  # shape: B 64
    rows = []
    rows.append(tg.zeros((batch_size, 32)))
    for row in rows:
        x + row
    doubled = tg.concat([row, row])
    tg.concat([x, x]) + doubled
    shape = (16, 32)
    x + tg.zeros(shape)
    if epochs == 0:
        return
    x + tg.zeros((3, 32))  # shape: B 3


def unrelated(x: Variable[f32, D3[B, T, 32]], mask: Variable[f32, D2[B, L]], n: int) -> None:
    assert n != 0 and n == 3 and x.shape[0] != 0 and x.shape[-1] == 32
    assert len(x.shape) == 3 and x.dtype == f32 and x.shape[1] % 2 == 0 and x.sum().item() == 0
    if x.shape[0] == x.shape[1]:
        raise ValueError
    x + mask[..., None]  # shape: T L
    assert mask.shape == x.shape[:2]
    y = x + mask[..., None]  # is: f32 (B, T, 32) ?
    y + x.swapaxes(0, 1)  # shape: B T
    if n == 4:
        x + x.swapaxes(0, 1)  # shape: B T


def unfold(x: Variable[f32, D3[B, N, C]], h: H, w: W) -> Variable[f32, D3[B, N, C]]:
    b, n, c = x.shape
    x.reshape(b, h, w, c)  # shape: N H * W assert
    assert n == h * w
    y = x.reshape(b, h, w, c)  # is: f32 (B, H, W, C) ?
    y.flatten(1, 2) + x.swapaxes(0, 1)  # shape: B
    return y.flatten(1, 2)


def branches(a: Variable[f32, D2[B, C]], b: Variable[f32, D2[B, L]]) -> Variable[f32, D2[B, L]]:
    _, c = a.shape
    _, length = b.shape
    if c == length:
        a + b
    else:
        a + b  # shape: C L
    if not c == length:
        raise ValueError
    return a


def through_unknowns(a: Variable[f32, D2[B, C]], b: Variable[f32, D2[N, L]], n: int) -> None:
    assert a.shape[1] == n == b.shape[1]
    a @ b.T
    a + b  # shape: B N
    rows: int = len(a)
    assert rows == int(b.shape[0])
    a + b


def one_of_several(a: Variable[f32, D2[B, C], CPU], b: Variable[f32, D2[N, C], CPU]) -> None:
    assert a.shape[1] == 3 or a.shape[1] == 4
    nn.Linear(3, 1)(a), nn.Linear(4, 1)(a)
    assert all(m == n for m, n in zip(a.shape, b.shape, strict=True))
    a + b


def rows_of(x: Variable) -> int:
    return len(x)


def through_calls(a: Variable[f32, D2[B, C], CPU], b: Variable[f32, D2[N, C], CPU]) -> None:
    assert rows_of(a) == rows_of(b)
    a + b


def labelled(a: Float[Variable, "b m"], b: Float[Variable, "b n"]) -> Float[Variable, "b n"]:
    assert a.shape[1] == b.shape[1]
    return a


def relative_shift(x: Variable[f32, D4[B, H, T, L], CPU]) -> Variable[f32, D4[B, H, T, L], CPU]:
    b, h, t, k = x.shape
    x.reshape(b, h, k, t)  # shape: scramble
    padded = tg.concat([tg.zeros((b, h, t, 1)), x], axis=-1)
    return padded.reshape(b, h, k + 1, t)[:, :, 1:].reshape(b, h, t, k)
