import torch
import torch.nn.functional as F

from tests.table.row import SPECIAL, Row, floats, given, integers

MATMULS = [
    ((3, 4), (4, 5)),
    ((4,), (4,)),
    ((4,), (4, 2)),
    ((3, 4), (4,)),
    ((2, 3, 4), (4, 5)),
    ((3, 4), (2, 4, 5)),
    ((4,), (2, 4, 5)),
    ((2, 1, 3, 4), (3, 4, 2)),
    ((1, 1), (1, 1)),
    ((0, 4), (4, 2)),
    ((3, 0), (0, 2)),
    ((0, 2, 3), (1, 3, 2)),
    ((67, 300), (300, 131)),
    ((5, 33, 17), (5, 17, 49)),
]
EINSUMS = [
    ("ij,jk->ik", (2, 3), (3, 4)),
    ("bhqd,bhkd->bhqk", (2, 2, 3, 4), (2, 2, 5, 4)),
    ("ij,ij", (2, 3), (2, 3)),
    ("ji", (2, 3)),
    ("ii", (3, 3)),
    ("iji->ji", (3, 2, 3)),
    ("i,j->ij", (2,), (3,)),
    ("...ij, ...jk", (2, 1, 2, 3), (3, 3, 2)),
    ("ab,bc,cd->da", (2, 3), (3, 4), (4, 2)),
    ("bi,bi,b->i", (2, 3), (1, 3), (2,)),
    ("...i,->i", (2, 3), ()),
    ("ij,jk->ik", (2, 0), (0, 3)),
]

ROWS = [
    *(Row("matmul", torch.matmul, floats(*a), floats(*b)) for a, b in MATMULS),
    Row("matmul", torch.matmul, floats(3, 4, grad=False), floats(4, 5)),
    Row("matmul", torch.matmul, integers(-9, 9, 3, 4), integers(-9, 9, 4, 2)),
    Row(
        "matmul", torch.matmul, given([[x] for x in SPECIAL], False), given([SPECIAL], False)
    ).rough(),
    Row("linear", F.linear, floats(5, 4), floats(3, 4), floats(3)),
    Row("linear", F.linear, floats(2, 5, 4), floats(3, 4)),
    Row("linear", F.linear, floats(4), floats(3, 4, grad=False), floats(3)),
    Row("linear", F.linear, floats(0, 4), floats(3, 4), floats(3)),
    Row("linear", F.linear, floats(65, 200), floats(70, 200), floats(70)),
    *(
        Row("einsum", lambda *xs, s=spec: torch.einsum(s, *xs), spec, *(floats(*x) for x in shapes))
        for spec, *shapes in EINSUMS
    ),
]
