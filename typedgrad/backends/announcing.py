"""Tells observers of each kernel call. A backend that nobody observes pays nothing for this."""

import copy
import functools
from collections.abc import Callable
from typing import Any, TypeVar

from typedgrad.backends.fused import Fused, FusedKernels
from typedgrad.context import announce

_Backend = TypeVar("_Backend")

FUSED = {name for name in vars(FusedKernels) if not name.startswith("_")}
# The methods that only make room for values, or move them.
MOVES = {
    "allocate", "bounds", "contiguous", "download", "from_dlpack", "table", "to_dlpack", "upload",
}  # fmt: skip
_COMPUTING = {
    "adjugate", "arange", "arg_reduce", "cholesky", "conv2d", "conv2d_data_grad",
    "conv2d_filter_grad", "conv3d", "conv3d_data_grad", "conv3d_filter_grad", "det", "eigh",
    "elementwise", "fft", "flatnonzero", "gather", "irfft", "linear", "masked_select", "matmul",
    "qr", "random", "reduce", "rfft", "scan", "scatter", "scatter_add", "slogdet", "solve",
    "solve_triangular", "sort", "svd", "top", "windowed_rfft",
}  # fmt: skip


def announcing(backend: _Backend) -> _Backend:
    """A copy of a backend that announces its kernels. A proxy would miss their inner calls."""
    twin = copy.copy(backend)

    def announced(name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **options: Any) -> Any:
            run = functools.partial(kernel, *args, **options)
            result = announce("kernel", run, twin, name, (*args, *options.values()))
            if isinstance(result, Fused):
                return result._replace(backward=announced(f"{name}_grad", result.backward))
            return result

        return call

    for name in FUSED | MOVES | _COMPUTING:
        # Elementwise kernels are cached with the backend that built them, so that is the real one.
        owner = backend if name == "elementwise" else twin
        setattr(twin, name, announced(name, getattr(owner, name)))
    return twin
