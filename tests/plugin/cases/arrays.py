"""The array functions whose form or sizes depend on their options, or on the data."""

import typedgrad as tg
from typedgrad import CPU, D1, D2, D3, Variable, f32, i64, nn
from typedgrad.dims import B, C, T


def known(x: Variable[f32, D3[B, T, 8], CPU], v: Variable[f32, D1[C], CPU]) -> bool:
    _a = tg.moveaxis(x, -1, 0)  # is: f32 (8, B, T) CPU
    _b = tg.diag(v, 1)  # is: f32 (C + 1, C + 1) CPU
    _c = tg.cdist(x, x).diagonal(0, 1, 2)  # is: f32 (B, T) CPU
    _d = tg.trace(tg.outer(v, v) > 0)  # is: i64 () CPU
    _e, _ = tg.meshgrid(v, x[0, 0])  # is: f32 (8, C) CPU
    _f = tg.meshgrid(v, x[0, 0], v, v, indexing="ij")[3]  # is: f32 (C, 8, C, C) CPU
    _g = tg.cosine_similarity(x, x[0], -1)  # is: f32 (B, T) CPU
    _h = tg.searchsorted(v, x.median(1))  # is: i64 (B, 8) CPU
    _i = 1 << _h >> 2  # is: i64 (B, 8) CPU
    _j = nn.PReLU()(nn.GLU()(x))  # is: f32 (B, T, 4) CPU
    _k = tg.logaddexp(x, tg.finfo(x.dtype).min).nan_to_num()  # is: f32 (B, T, 8) CPU
    return tg.allclose(x, 0)


def from_data(labels: Variable[i64, D2[B, T], CPU]) -> None:
    _rows, _ = labels.nonzero()  # is: i64 (?,) CPU
    _a = labels.unique()  # is: i64 (?,) CPU
    _b = tg.unique(labels, return_inverse=True)[1]  # is: i64 (B, T) CPU
    _c, _ = tg.unique(labels, return_index=False, return_counts=True, axis=0)  # is: i64 (?, T) CPU
    _d = tg.unique(labels, return_counts=False)  # is: i64 (?,) CPU
    _e = tg.bincount(_a, _a.astype(f32), minlength=3)  # is: f32 (?,) CPU


def faults(x: Variable[f32, D3[B, 5, 8], CPU]) -> None:
    tg.cdist(x, x.mT)  # shape: cdist 8 5
    tg.outer(x[0], x[0, 0])  # shape: outer vectors
    tg.allclose(x, x.mT)  # shape: allclose broadcast
    tg.glu(x, 1)  # shape: glu odd
    nn.PReLU(8)(x)  # shape: PReLU 8 channels 5
    _ = x << 1  # dtype: left_shift integer
    tg.bincount(x[0, 0])  # dtype: bincount integer
