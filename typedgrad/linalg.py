"""Linear algebra under NumPy's names, on the matrices in the last two axes of a Variable."""

from typedgrad.ops.decompositions import cholesky, eigh, qr, svd
from typedgrad.ops.solving import det, inv, slogdet, solve, solve_triangular
from typedgrad.ops.support.matrices import LinAlgError

__all__ = [
    "LinAlgError", "cholesky", "det", "eigh", "inv", "qr", "slogdet", "solve", "solve_triangular",
    "svd",
]  # fmt: skip
