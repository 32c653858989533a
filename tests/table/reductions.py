import numpy as np
import torch

from tests.table.row import Row, between, booleans, floats, given, integers

NAN, INF = np.nan, np.inf
REFERENCES = {
    "sum": torch.sum,
    "mean": torch.mean,
    "max": torch.amax,
    "min": torch.amin,
    "logsumexp": torch.logsumexp,
    "var": lambda x, dim, keepdim: torch.var(x, dim, correction=0, keepdim=keepdim),
    "std": lambda x, dim, keepdim: torch.std(x, dim, correction=0, keepdim=keepdim),
    "norm": lambda x, dim, keepdim: torch.linalg.vector_norm(x, 2, dim, keepdim),
    "any": torch.any,
    "all": torch.all,
    "argmax": torch.argmax,
    "argmin": torch.argmin,
    "prod": torch.prod,
}


def reduction(name, x, axis=None, keepdims=False):
    def reference(x):
        if axis is None and name in ("argmax", "argmin", "prod"):
            return REFERENCES[name](x)
        return REFERENCES[name](
            x, dim=tuple(range(x.ndim)) if axis is None else axis, keepdim=keepdims
        )

    return Row(name, reference, x, axis=axis, keepdims=keepdims)


def norm(order):
    return Row(
        "norm",
        lambda x: torch.linalg.vector_norm(x, order, 1),
        floats(3, 5, grad=order != 0),
        order,
        1,
    )


ODD = given([[1, NAN, 3, 0], [INF, 2, -INF, 1], [1, 2, INF, 0], [-INF, 0, 0, 0]], grad=False)
TIES = given([[2.0, 2.0, 1.0], [1.0, 3.0, 1.0]])

ROWS = [
    *(
        row
        for name in ["sum", "mean", "max", "min", "logsumexp", "var", "std", "norm"]
        for row in (
            reduction(name, floats(3, 4, 5)),
            reduction(name, floats(3, 4, 5), -1),
            reduction(name, floats(3, 4, 5), (2, 0), keepdims=True),
            reduction(name, floats(1, 3), 0).rough(),
            reduction(name, floats()).rough(),
            reduction(name, ODD, 1).rough(),
        )
    ),
    *(
        reduction(name, floats(0, 3), 0).rough()
        for name in ["sum", "mean", "logsumexp", "norm", "prod"]
    ),
    *(reduction(name, floats(0, 3), 1) for name in ["sum", "max", "argmax"]),
    *(reduction("sum", floats(70, 33, 65), axis).looser(3) for axis in (None, 0, 1, 2, (0, 2))),
    reduction("max", floats(300, 130), 0).rough(),
    reduction("max", TIES, 1).rough(),
    reduction("min", TIES).rough(),
    reduction("max", integers(-9, 9, 4, 5, dtype=np.int32), 0),
    reduction("sum", booleans(4, 5), 1),
    reduction("sum", integers(100, 256, 40, dtype=np.uint8)),
    Row("var", lambda x: x.var(1), floats(3, 5), 1, ddof=1),
    Row("std", lambda x: x.std(), floats(3, 5), ddof=1),
    *map(norm, (0, 1, 3, 0.5, -1, INF, -INF)),
    reduction("norm", given([0.0, 0.0])).rough(),
    reduction("prod", between(0.5, 1.5, 3, 7)),
    reduction("prod", floats(3, 5), -1, keepdims=True),
    reduction("prod", given([[0.0, 2.0, 3.0], [0.0, 0.0, 5.0]]), 1),
    reduction("prod", integers(1, 4, 5, dtype=np.int32)),
    *(
        reduction(name, x, axis)
        for name in ("any", "all")
        for x, axis in [(booleans(5, 2), 1), (booleans(2, 3), None), (booleans(0, 2), 0), (ODD, 0)]
    ),
    *(
        row
        for name in ("argmax", "argmin")
        for row in (
            reduction(name, floats(3, 4, 5, grad=False)),
            reduction(name, floats(3, 400, 5, grad=False), -2, keepdims=True),
            reduction(name, integers(0, 3, 4, 9), 1),
            reduction(name, ODD, 1),
            reduction(name, floats(grad=False)),
        )
    ),
    *(Row("cumsum", lambda x, a=axis: x.cumsum(a), floats(3, 4, 5), axis) for axis in (0, 1, -1)),
    Row("cumsum", lambda x: x.flatten().cumsum(0), floats(3, 4)),
    Row("cumsum", lambda x: x.cumsum(0), booleans(5000), 0),
    Row("cumsum", lambda x: x.cumsum(0), floats(0, 2), 0),
    Row("cumsum", lambda x: x.cumsum(1), ODD, 1).rough(),
    Row("cumprod", lambda x: x.cumprod(1), floats(2, 7), -1),
    Row("cumprod", lambda x: x.flatten().cumprod(0), given([[2.0, 0.0], [3.0, 0.0]])),
    Row("cumprod", lambda x: x.cumprod(0), integers(1, 256, 5, dtype=np.uint8), 0),
    Row("cumprod", lambda x: x.cumprod(0), floats(0, 2), 0),
    Row("normalize", torch.nn.functional.normalize, floats(3, 4, 2)),
    Row(
        "normalize",
        lambda x: torch.nn.functional.normalize(x, 1, -1, 0.5),
        given([[0.0, 0.0], [0.125, 0.25], [3.0, -4.0]]),
        1,
        -1,
        0.5,
    ).rough(),
    Row("sort", lambda x: x.sort(stable=True).values, floats(3, 7)).rough(),
    Row(
        "sort",
        lambda x: x.sort(0, descending=True).values,
        given([[1.0, 5], [3, -2], [2, 0]]),
        0,
        descending=True,
    ),
    *(
        Row(
            "argsort",
            lambda x, d=down: x.argsort(dim=1, descending=d, stable=True),
            x,
            1,
            descending=down,
        )
        for x in (integers(0, 4, 3, 1100), ODD, floats(2, 0, grad=False), booleans(2, 5, 2))
        for down in (False, True)
    ),
    Row("topk", lambda x: x.topk(2), given([[1.0, 5, 3, -1], [3, -2, 7, 0]]), 2),
    Row("topk", lambda x: x.topk(1, 0, False), given([[1.0, 5], [3, -2]]), 1, 0, False),
    Row("topk", lambda x: x.topk(0), floats(3), 0),
]
