import operator

import numpy as np
import torch
import torch.nn.functional as F

import typedgrad as tg
from tests.table.row import SPECIAL, Row, between, booleans, floats, given, integers

FINITE = [x for x in SPECIAL if np.isfinite(x)]
EDGE_SHAPES = [(), (1,), (0, 3)]


def unary(name, reference=None, x=None, special=SPECIAL, **options):
    reference = reference or getattr(torch, name)
    return [
        Row(name, reference, x or floats(3, 37), **options),
        Row(name, reference, given(special), **options).rough(),
    ]


def binary(name, reference=None, make=floats, scalar=1.5):
    reference = reference or getattr(torch, name)

    def like(x):
        return torch.tensor(scalar, dtype=x.dtype)

    return [
        Row(name, reference, make(3, 4), make(3, 4)),
        Row(name, reference, make(2, 1, 4), make(2, 3, 1)),
        Row(name, lambda x: reference(x, like(x)), make(5), scalar),
        Row(name, lambda x: reference(like(x), x), scalar, make(5)),
    ]


def positive(*shape):
    return between(0.3, 3, *shape)


def special_pairs(name, values=SPECIAL, grad=True):
    column, row = given(np.array(values)[:, None], grad), given(np.array(values)[None], grad)
    a, b = (given(array, grad) for array in np.broadcast_arrays(column.make(None), row.make(None)))
    return Row(name, torch.eq if name == "equal" else getattr(torch, name), a, b).rough()


def nonzero_integers(*shape):
    return given(np.resize([-7, 3, -1, 2, 5, 1, -2], shape))


ROWS = [
    *(
        row
        for name in [
            "neg",
            "abs",
            "sign",
            "square",
            "exp",
            "expm1",
            "sin",
            "cos",
            "tanh",
            "erf",
            "floor",
            "ceil",
            "round",
        ]
        for row in unary(name)
    ),
    *(
        row
        for name in ["reciprocal", "sqrt", "rsqrt", "log", "log1p"]
        for row in unary(name, x=positive(3, 5))
    ),
    *(row for name in ["exp2", "sinh", "cosh", "arctan"] for row in unary(name)),
    *(row for name in ["log2", "log10"] for row in unary(name, x=positive(3, 5))),
    *(row for name in ["arcsin", "arccos"] for row in unary(name, x=between(-0.9, 0.9, 7))),
    *(Row(name, getattr(torch, name), given([0.0])) for name in ["sinh", "cosh"]),
    Row("nan_to_num", torch.nan_to_num, floats(5)),
    Row("nan_to_num", lambda x: x.nan_to_num(1, 2, 3), given(SPECIAL), 1, 2, 3).rough(),
    Row("nan_to_num", torch.nan_to_num, integers(0, 9, 3)),
    *(row for name in ["arctan2", "logaddexp"] for row in binary(name)[1:3]),
    *(special_pairs(name, grad=False) for name in ["arctan2", "logaddexp"]),
    Row("logaddexp", torch.logaddexp, given([1.0, -300.0, 90.0]), given([1.0, 2.0, 91.0])),
    *(
        Row(name, shift, integers(-99, 99, 72, dtype=kind), given(np.arange(-3, 69, dtype=kind)))
        for name, shift in [("left_shift", operator.lshift), ("right_shift", operator.rshift)]
        for kind in (np.int32, np.int64)
    ),
    Row("bitwise_left_shift", lambda x: x << 3, integers(0, 255, 9, dtype=np.uint8), 3),
    Row("bitwise_right_shift", lambda x: x >> 8, integers(0, 255, 9, dtype=np.uint8), 8),
    *unary("tan", x=between(-1.2, 1.2, 7)),
    *(row for name in ["isnan", "isinf", "isfinite", "logical_not"] for row in unary(name)),
    Row("round", lambda x: x.round(decimals=1), given([0.26, -1.34, 12.0]), 1).rough(),
    *unary("relu"),
    *unary("relu6", F.relu6, between(-2, 8, 20)),
    *unary("leaky_relu", lambda x: F.leaky_relu(x, 0.2), negative_slope=0.2),
    *unary("elu", lambda x: F.elu(x, 0.7), alpha=0.7, special=SPECIAL[:-1]),
    *unary("sigmoid"),
    *unary("silu", F.silu),
    *(
        row
        for name in ["hardswish", "mish", "logsigmoid"]
        for row in unary(name, getattr(F, name), between(-5, 5, 30), special=FINITE)
    ),
    # PyTorch's own rounds its slope to f32.
    *unary("hardsigmoid", lambda x: F.relu6(x + 3) / 6, between(-5, 5, 30), special=SPECIAL[:-1]),
    Row("glu", F.glu, floats(3, 4)),
    Row("glu", lambda x: F.glu(x, 0), floats(2, 0), 0),
    Row("glu", F.glu, given([1.0, 2.0, 201.7, -201.7])).rough(),
    Row("prelu", F.prelu, floats(2, 3, 4), floats(3)),
    Row("prelu", F.prelu, floats(5), floats(1)),
    *unary("softplus", F.softplus),
    Row("softplus", lambda x: F.softplus(x, 2, 3), floats(30), 2, 3).looser(2),
    *unary("gelu", F.gelu, special=[*FINITE, np.nan]),
    *unary(
        "gelu",
        lambda x: F.gelu(x, approximate="tanh"),
        special=[*FINITE, np.nan],
        approximate="tanh",
    ),
    *(Row("tanh", torch.tanh, floats(*shape)) for shape in EDGE_SHAPES),
    Row("tanh", torch.tanh, floats(300, 301)),
    *(
        row
        for name in ["add", "subtract", "multiply", "maximum", "minimum"]
        for row in binary(name)
    ),
    *(row for name in ["divide", "pow"] for row in binary(name, make=positive)),
    *binary("remainder"),
    *binary("floor_divide", lambda a, b: torch.div(a, b, rounding_mode="floor")),
    *(Row("add", torch.add, floats(*shape), floats(*shape)) for shape in EDGE_SHAPES),
    Row("multiply", torch.mul, floats(2, 3, 4), floats(4)),
    Row("multiply", torch.mul, floats(), floats(2, 3)),
    Row("multiply", torch.mul, floats(0, 3), floats(3)),
    Row("multiply", torch.mul, floats(2, 3, 2, 3, 2, 3), floats(2, 1, 2, 1, 2, 1)),
    Row("subtract", torch.sub, floats(130, 257), floats(257)),
    *(special_pairs(name) for name in ["add", "multiply", "maximum", "minimum"]),
    *(special_pairs(name, grad=False) for name in ["divide", "pow", "less", "equal", "not_equal"]),
    special_pairs("pow", [0.0, 1.0, 2.0, 0.5]),
    *(Row("pow", lambda x, p=p: x**p, positive(6), p) for p in (0, 1, 2, 3, 0.5, -0.5, -1, -2)),
    *(Row("pow", lambda x, p=p: x**p, given([0.0, -2.0, 3.0]), p).rough() for p in (0, 1, 2, 3, 4)),
    *(
        row
        for name in ["less", "less_equal", "greater", "greater_equal", "not_equal"]
        for row in binary(name, make=lambda *shape: integers(0, 3, *shape), scalar=1)[1:]
    ),
    *binary("equal", torch.eq, lambda *shape: integers(0, 3, *shape), scalar=1),
    Row("greater", torch.greater, floats(4, 3), floats(3)),
    *(
        Row(name, getattr(torch, name), booleans(4, 3), booleans(3))
        for name in [
            "logical_and",
            "logical_or",
            "logical_xor",
            "bitwise_and",
            "bitwise_or",
            "bitwise_xor",
        ]
    ),
    Row("bitwise_xor", torch.bitwise_xor, integers(-9, 9, 6), integers(-9, 9, 6)),
    Row("invert", operator.invert, booleans(6)),
    Row("invert", operator.invert, integers(0, 9, 6, dtype=np.uint8)),
    *(
        Row(name, getattr(torch, name), integers(-20, 20, 3, 7), nonzero_integers(7))
        for name in ["add", "multiply", "floor_divide", "remainder", "maximum"]
    ),
    Row("pow", torch.pow, integers(-3, 4, 9), integers(0, 5, 9)),
    Row("add", lambda x: x + 200, integers(0, 255, 9, dtype=np.uint8), 200),
    Row("abs", torch.abs, integers(-9, 9, 9, dtype=np.int32)),
    Row("add", lambda x: x + 2**60 + 1, integers(0, 9, 3), 2**60 + 1),
    Row("where", torch.where, booleans(3, 4), floats(3, 4), floats(4)),
    Row(
        "where", lambda c, x: torch.where(c, x, -np.inf), booleans(4), floats(3, 4), -np.inf
    ).rough(),
    Row("where", lambda c: torch.where(c, 1, 0), booleans(4), 1, 0),
    Row("where", lambda c: torch.where(c, 0.5, 0), booleans(4), 0.5, 0),
    Row("masked_fill", lambda x, m: x.masked_fill(m, 2.0), floats(2, 3, 4), booleans(3, 4), 2.0),
    Row("clip", lambda x: x.clamp(-0.5, 0.7), floats(20), -0.5, 0.7),
    Row("clip", lambda x: x.clamp(0, 1), given(SPECIAL), 0, 1).rough(),
    Row("clip", lambda x, high: x.clamp(max=high), floats(4, 5), max=floats(5)),
    Row("clip", torch.clamp, floats(4, 5), between(-1, 0, 5), between(0, 1, 5)),
    Row("clip", lambda x: x.clamp(min=2), integers(0, 5, 9), min=2),
    Row("astype", lambda x: x.double(), floats(5), tg.f64),
    Row("astype", lambda x: x.long(), between(-9, 9, 9), tg.i64),
    Row("astype", lambda x: x.bool(), given(SPECIAL), tg.bool_).rough(),
    Row("astype", lambda x: x.float(), integers(0, 256, 9, dtype=np.uint8), tg.f32),
    Row("astype", lambda x: x.half(), booleans(9), tg.f16),
    Row("astype", lambda x: x.byte(), integers(-300, 300, 9), tg.u8),
]
