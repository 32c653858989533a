"""Rules of `tg.linalg`. The last two axes hold the matrices, and any before them are the batch."""

from typedgrad.rules.errors import DeviceError, ShapeError
from typedgrad.rules.fixes import is_surely
from typedgrad.rules.indexing import broadcast_freely
from typedgrad.rules.patterns import DEVICE_KINDS
from typedgrad.rules.registry import rule, rule_for
from typedgrad.rules.sizes import Size, best_known, differ, smaller
from typedgrad.rules.spec import (
    FLOAT,
    Spec,
    common_device,
    common_dtype,
    need_choice,
    need_dtype,
    need_min_rank,
)


def _need_matrices(a: Spec) -> None:
    need_dtype(a, FLOAT, "its matrices")
    need_min_rank(a, 2, "its matrices")


def _side(a: Spec) -> Size:
    _need_matrices(a)
    rows, columns = a.shape[-2:]
    if differ(rows, columns):
        raise ShapeError(
            f"takes square matrices in the last two axes, but {a} has {rows} rows and "
            f"{columns} columns"
        )
    return best_known(rows, columns)


def _need_cpu(a: Spec) -> None:
    if a.device != "CPU" and (a.device or "").partition("(")[0] in DEVICE_KINDS:
        raise DeviceError(
            f"runs only on CPU, but its input is on {a.device}; use .to(CPU()), "
            "through which gradients flow back"
        )


@rule_for("cholesky", "inv")
def of_square(a: Spec) -> Spec:
    size = _side(a)
    return a.with_shape((*a.shape[:-2], size, size))


@rule
def det(a: Spec) -> Spec:
    _side(a)
    return a.with_shape(a.shape[:-2])


@rule
def slogdet(a: Spec) -> tuple[Spec, Spec]:
    return det(a), det(a)


@rule
def solve(a: Spec, b: Spec) -> Spec:
    return solve_triangular(a, b)


@rule
def solve_triangular(a: Spec, b: Spec, *, left: bool = True) -> Spec:
    device, dtype = common_device(a, b), common_dtype(a, b)
    size = _side(a.with_dtype(dtype))
    need_min_rank(b, 1, "its right-hand side")
    axis = -2 if b.rank > 1 and left else -1
    if differ(b.shape[axis], size):
        unit = "elements" if b.rank == 1 else "rows" if left else "columns"
        is_batch = axis == -2 and b.rank < max(a.rank, 3) and is_surely(b.shape[-1], size)
        fix = "; for a batch of vectors, use b[..., None]" if is_batch else ""
        raise ShapeError(
            f"needs a right-hand side of {size} {unit} for {a}, but {b} has {b.shape[axis]}{fix}"
        )
    batch = broadcast_freely([a.shape[:-2], b.shape[:-2]], "the batch axes")
    solved = b.with_size(b.rank + axis, best_known(b.shape[axis], size))
    return Spec(dtype, (*batch, *solved.shape[-2:]), device)


@rule
def qr(a: Spec, mode: str = "reduced") -> tuple[Spec, Spec] | Spec:
    _need_matrices(a)
    *batch, rows, columns = a.shape
    is_complete = need_choice("mode", mode, ("reduced", "complete", "r")) == "complete"
    inner = rows if is_complete else smaller(rows, columns)
    r = a.with_shape((*batch, inner, columns))
    return r if mode == "r" else (a.with_shape((*batch, rows, inner)), r)


@rule
def eigh(a: Spec, UPLO: str = "L") -> tuple[Spec, Spec]:
    vectors = of_square(a)
    _need_cpu(a)
    if isinstance(UPLO, str):
        need_choice("UPLO", UPLO.upper(), ("L", "U"))
    return vectors.with_shape(vectors.shape[:-1]), vectors


@rule
def svd(
    a: Spec, full_matrices: bool = True, compute_uv: bool = True
) -> tuple[Spec, Spec, Spec] | Spec:
    _need_matrices(a)
    _need_cpu(a)
    *batch, rows, columns = a.shape
    rank = smaller(rows, columns)
    values = a.with_shape((*batch, rank))
    if not compute_uv:
        return values
    left, right = (rows, columns) if full_matrices else (rank, rank)
    return a.with_shape((*batch, rows, left)), values, a.with_shape((*batch, right, columns))
