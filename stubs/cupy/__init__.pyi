from collections.abc import Callable
from typing import Any

import numpy as np
from cupy import cuda as cuda

class ndarray:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    size: int
    dtype: np.dtype[Any]
    data: cuda.MemoryPointer
    device: cuda.Device
    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: type[np.generic],
        memptr: cuda.MemoryPointer,
        strides: tuple[int, ...],
    ) -> None: ...
    def __dlpack__(self, **options: Any) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

class RawKernel:
    def __init__(self, code: str, name: str) -> None: ...
    @property
    def kernel(self) -> Callable[..., None]: ...

def from_dlpack(array: object) -> ndarray: ...
def get_default_memory_pool() -> cuda.MemoryPool: ...
def matmul(x1: ndarray, x2: ndarray, out: ndarray) -> ndarray: ...
