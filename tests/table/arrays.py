import math

import numpy as np
import torch
import torch.nn.functional as F

from tests.table.row import Row, between, booleans, floats, given, integers

X = floats(2, 3, 4)
NAN, INF = np.nan, np.inf


def cdist(a, b, p=2.0):
    return Row(
        "cdist",
        lambda a, b: torch.cdist(a, b, p, compute_mode="donot_use_mm_for_euclid_dist"),
        a,
        b,
        p,
    )


def by_numpy(name, *args, **kwargs):
    """For what PyTorch lacks, or defines otherwise."""

    def reference(*tensors):
        result = getattr(np, name)(*(x.detach().numpy() for x in tensors), **kwargs)
        return [torch.tensor(y) for y in (result if isinstance(result, tuple) else [result])]

    return Row(name, reference, *args, **kwargs)


def distinct(**kwargs):
    return by_numpy(
        "unique",
        kwargs.pop("x"),
        return_index=True,
        return_inverse=True,
        return_counts=True,
        **kwargs,
    )


EDGES = given([-INF, 0.0, 1.0, 1.0, 1.0, 2.5, INF, NAN, NAN], grad=False)
PROBES = given([[-INF, -1.0, -0.0, 1.0], [2.0, 9.0, INF, NAN]], grad=False)
ROWS = [
    Row("moveaxis", lambda x: x.movedim(0, -1), X, 0, -1),
    Row("moveaxis", lambda x: x.movedim((2, 0), (0, 1)), X, (-1, 0), [0, 1]),
    Row("diagonal", torch.diagonal, X),
    Row("diagonal", lambda x: x.diagonal(-1, 2, 0), X, -1, -1, 0),
    Row("diagonal", lambda x: x.diagonal(2), floats(3, 4), 2),
    Row("diagonal", lambda x: x.diagonal(5), floats(3, 4), 5),
    Row("diagonal", torch.diagonal, floats(0, 2)),
    Row("diag", torch.diag, floats(3)),
    Row("diag", lambda x: x.diag(-2), floats(1), -2),
    Row("diag", lambda x: x.diag(1), floats(0), 1),
    Row("diag", lambda x: x.diag(1), floats(4, 3), 1),
    Row("diag", lambda x: x.diag(1), given([INF, NAN]), 1).rough(),
    Row("trace", torch.trace, floats(3, 4)),
    Row("trace", lambda x: x.diagonal(1, 1, 2).sum(-1), X, 1, -2, -1),
    Row("trace", lambda x: x.long().trace(), booleans(3, 3)),
    Row("outer", torch.outer, floats(3), floats(4)),
    Row("outer", torch.outer, floats(0), floats(1)),
    Row("meshgrid", lambda *xs: torch.meshgrid(*xs, indexing="xy"), *map(floats, (2, 3, 1))),
    Row(
        "meshgrid",
        lambda *xs: torch.meshgrid(*xs, indexing="ij"),
        *map(floats, (2, 0)),
        indexing="ij",
    ),
    by_numpy("meshgrid", integers(0, 9, 2), integers(0, 9, 3), sparse=True),
    cdist(floats(9, 3), floats(17, 3)),
    cdist(floats(2, 1, 3, 9), floats(2, 2, 9)),
    cdist(floats(1, 1), floats(1, 1)),
    cdist(floats(0, 2), floats(3, 2)),
    cdist(floats(2, 0), floats(3, 0)),
    *(cdist(floats(3, 4), floats(2, 4), p) for p in (1, 1.5, math.inf)),
    cdist(given([[1.0, 2.0], [3.0, 5.0]]), given([[1.0, 2.0], [3.0, 4.0]])).rough(),
    cdist(given([[1.0, 2.0]], grad=False), given([[1.0, 2.0], [1.0, 4.0]], grad=False), 0),
    Row("cosine_similarity", F.cosine_similarity, floats(3, 4), floats(3, 4)),
    Row(
        "cosine_similarity",
        lambda a, b: F.cosine_similarity(a, b, -1),
        floats(2, 1, 4),
        floats(1, 3, 4),
        -1,
    ),
    Row("cosine_similarity", lambda a, b: F.cosine_similarity(a, b, 0), floats(3, 4), floats(4), 0),
    Row(
        "cosine_similarity",
        lambda a, b: F.cosine_similarity(a, b, eps=0.1),
        given([[0.0, 0.0]]),
        given([[3.0, 4.0]]),
        eps=0.1,
    ).rough(),
    by_numpy(
        "isclose",
        given([1.0, 1.0, INF, INF, 1.0, NAN, 0.0], grad=False),
        given([1.05, 1.2, INF, -INF, INF, NAN, 1e-9], grad=False),
        rtol=0.1,
    ),
    by_numpy("isclose", EDGES, EDGES, equal_nan=True),
    by_numpy(
        "isclose", integers(0, 5, 9, dtype=np.uint8), integers(0, 5, 9, dtype=np.uint8), atol=1.5
    ),
    by_numpy("nonzero", integers(0, 2, 2, 3, 4)),
    by_numpy("nonzero", EDGES),
    by_numpy("nonzero", booleans(2, 0)),
    distinct(x=integers(-3, 3, 4, 5)),
    distinct(x=given([2.0, NAN, -INF, 2.0, NAN, 0.0], grad=False)),
    distinct(x=integers(0, 2, 2, 9, 2), axis=1),
    distinct(x=integers(0, 2, 0)),
    by_numpy("unique", booleans(1)),
    Row("unique", lambda x: x.flatten().sort().values, floats(2, 3)),
    Row("bincount", torch.bincount, integers(0, 6, 20, dtype=np.int32)),
    Row("bincount", lambda x: x.bincount(minlength=2), integers(0, 6, 0), minlength=2),
    Row(
        "bincount",
        lambda x, w: w.new_zeros(6).index_add(0, x, w),
        integers(0, 4, 9),
        floats(9),
        minlength=6,
    ),
    *(by_numpy("searchsorted", EDGES, PROBES, side=side) for side in ("left", "right")),
    by_numpy("searchsorted", integers(0, 9, 0), integers(0, 9, 3)),
    Row("searchsorted", lambda a: torch.searchsorted(a, 2), given([2]), 2),
    Row(
        "searchsorted",
        lambda a, v, order: torch.searchsorted(a, v, sorter=order),
        given([[5, 1, 3], [0, 2, 4]]),
        integers(0, 7, 2, 5),
        sorter=given([[1, 2, 0], [0, 1, 2]]),
    ),
    Row("median", lambda x: x.quantile(0.5), X),
    Row("median", lambda x: x.median(1, keepdim=True).values, X, 1, keepdims=True),
    Row("median", lambda x: x.swapaxes(0, 1).flatten(1).quantile(0.5, 1), X, (0, 2)),
    Row("median", torch.median, between(1, 2)),
    Row("median", lambda x: x.sum(1), floats(0, 3), 1),
    by_numpy(
        "median", given([[1, NAN, 2, 3], [INF, INF, INF, 0], [-INF, 1, 2, INF]], grad=False), axis=1
    ).rough(),
]
