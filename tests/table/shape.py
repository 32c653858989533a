import numpy as np
import torch
import torch.nn.functional as F

from tests.table.row import Row, booleans, floats, given, integers

X = floats(2, 3, 4)


def indexed(key, x=X):
    """PyTorch's indexing differs from NumPy's, so NumPy says which elements are meant."""

    def reference(x, *indices):
        supply = (index.numpy() for index in indices)
        plain = tuple(next(supply) if hasattr(item, "make") else item for item in key)
        return x.flatten()[torch.tensor(np.arange(x.numel()).reshape(x.shape)[plain].copy())]

    key = key if isinstance(key, tuple) else (key,)
    return Row("__getitem__", reference, x, key)


s = np.s_
ROWS = [
    Row("reshape", lambda x: x.reshape(4, -1), X, 4, -1),
    Row("reshape", lambda x: x.reshape(2, 3, 2, 2), X, (2, 3, 2, 2)),
    Row("reshape", lambda x: x.reshape(()), floats(1, 1), ()),
    Row("reshape", lambda x: x.reshape(3, -1), floats(0, 3), 3, -1),
    Row("flatten", lambda x: x.flatten(1), X, 1),
    Row("flatten", lambda x: x.flatten(0, -2), X, 0, -2),
    Row("flatten", lambda x: x.flatten(), floats()),
    Row("permute", lambda x: x.permute(2, 0, 1), X, -1, 0, 1),
    Row("swapaxes", lambda x: x.swapaxes(0, -1), X, 0, -1),
    Row("squeeze", lambda x: x.squeeze(-2), floats(2, 1, 3), -2),
    Row("unsqueeze", lambda x: x.unsqueeze(-1), X, -1),
    Row("unsqueeze", lambda x: x.unsqueeze(0), floats(), 0),
    Row("broadcast_to", lambda x: x.expand(2, 3, 4), floats(3, 1), (2, 3, 4)),
    Row("broadcast_to", lambda x: x.expand(0, 2), floats(1), (0, 2)),
    Row("flip", lambda x: x.flip(0, 2), X, (0, -1)),
    Row("flip", lambda x: x.flip(0, 1), floats(0, 2)),
    Row("roll", lambda x: x.roll(5), X, 5),
    Row("roll", lambda x: x.roll((1, -6), (0, 2)), X, (1, -6), (0, -1)),
    Row("roll", lambda x: x.roll(1, 0), floats(0, 2), 1, 0),
    Row("tile", lambda x: x.tile(2, 3), X, (2, 3)),
    Row("tile", lambda x: x.tile(2, 1, 2), floats(3), (2, 1, 2)),
    Row("repeat", lambda x: x.repeat_interleave(2, 1), X, 2, 1),
    Row("repeat", lambda x: x.repeat_interleave(3), floats(2, 2), 3),
    *(
        Row(name, lambda x, n=name, k=k: getattr(x, n)(k), X, k)
        for name in ("tril", "triu")
        for k in (0, 1, -1)
    ),
    Row("tril", torch.tril, booleans(3, 3)),
    Row("triu", torch.triu, given([[np.inf, 1], [np.nan, 2]])).rough(),
    Row(
        "concat", lambda *xs: torch.cat(xs, 1), [X, floats(2, 0, 4), floats(2, 1, 4, grad=False)], 1
    ),
    Row("concat", lambda *xs: torch.cat(xs, -1), [integers(0, 9, 3), integers(0, 9, 2)], -1),
    Row("stack", lambda *xs: torch.stack(xs, -1), [X, X], -1),
    Row("stack", lambda *xs: torch.stack(xs), [floats(), floats(), floats()]),
    Row("split", lambda x: x.tensor_split(2, -1), X, 2, -1),
    Row("split", lambda x: x.tensor_split([1, 1, 9], 1), X, [1, 1, 9], 1),
    Row("split", lambda x: x.tensor_split([3, -3], 2), X, [3, -3], 2),
    Row("pad", lambda x: F.pad(x, (1,) * 6), X, 1),
    Row(
        "pad",
        lambda x: F.pad(x, (-1, 2, 1, -2), value=3),
        X,
        ((0, 0), (1, -2), (-1, 2)),
        constant_values=3,
    ),
    Row("pad", lambda x: F.pad(x, (1, 2)), floats(0), (1, 2)),
    Row(
        "pad", lambda x: F.pad(x, (3, 1, -1, 2), "reflect"), X, ((0, 0), (-1, 2), (3, 1)), "reflect"
    ),
    Row("pad", lambda x: F.pad(x, (2, 2, 2, 2), "reflect"), X, ((0, 0), (2, 2), (2, 2)), "reflect"),
    Row("pad", lambda x: F.pad(x, (1, 2, 2, 1), "replicate"), X, ((0, 0), (2, 1), (1, 2)), "edge"),
    Row("pad", lambda x: F.pad(x, (5, 1), "replicate"), X, ((0, 0), (0, 0), (5, 1)), "edge"),
    *map(
        indexed,
        [1, s[-1, 2, 3], s[:, 1:], s[..., ::-2], s[None, :, None, 5:], s[:, 2:0:-1, -9:9], (), ...],
    ),
    *map(
        indexed,
        [
            s[[0, 0, 1]],
            s[:, [2, -1, 0]],
            s[[0, 1], :, [3, 3]],
            s[1, :, [0, 2]],
            s[:, [[0], [2]], [1, -1]],
        ],
    ),
    *map(
        indexed,
        [
            s[[]],
            s[:, None, 0, [1, 1]],
            s[[1], ..., 0, [1, 2]],
            s[[True, False]],
            s[True],
            s[:, False],
        ],
    ),
    indexed(integers(-2, 2, 3, 2, dtype=np.int32)),
    indexed((..., integers(0, 4, dtype=np.uint8))),
    indexed(booleans(2, 3, 4)),
    indexed((s[::-1], booleans(3, 4))),
    indexed((booleans(2, 3), 1)),
    indexed(integers(0, 50, 2000), floats(50, 33)),
    indexed(s[None], floats()),
    Row("take_along_axis", lambda x, i: x.take_along_dim(i, 1), X, integers(0, 3, 2, 5, 4), 1),
    Row(
        "take_along_axis",
        lambda x, i: x.take_along_dim(i, -1),
        floats(1, 3, 4),
        integers(0, 4, 2, 1, 2),
    ),
    Row(
        "take_along_axis",
        lambda x, i: x.take_along_dim(i, 0),
        booleans(3, 2),
        integers(0, 3, 0, 2),
        0,
    ),
    Row(
        "scatter_add",
        lambda x, i, v: x.scatter_add(1, i, v),
        X,
        1,
        integers(0, 3, 2, 6, 4),
        floats(2, 6, 4),
    ),
    Row(
        "scatter_add",
        lambda x, i, v: x.scatter_add(0, i, v),
        floats(3, 5),
        -2,
        integers(0, 3, 2, 3),
        floats(2, 5, grad=False),
    ),
    Row(
        "scatter_add",
        lambda x, i, v: x.scatter_add(0, i, v),
        integers(0, 9, 4),
        0,
        integers(0, 4, 900),
        integers(0, 9, 900),
    ),
    Row("masked_select", torch.masked_select, X, booleans(3, 4)),
    Row("masked_select", torch.masked_select, floats(50, 70, grad=False), booleans(50, 70)),
    Row("masked_select", torch.masked_select, floats(0, 2), booleans(0, 2)),
    Row("one_hot", lambda x: F.one_hot(x.long(), 5), integers(0, 5, 2, 3, dtype=np.uint8), 5),
]
