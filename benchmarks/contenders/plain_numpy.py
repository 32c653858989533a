"""NumPy, for the workloads that move data."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks import workloads
from benchmarks.registry import Step, enter


@enter("NumPy", "masked-select")
def masked_select() -> Step:
    values, mask = workloads.masked()
    return lambda: values[mask]


@enter("NumPy", "augment")
def augment() -> Step:
    images, random = workloads.padded_images(), np.random.default_rng(0)
    windows = sliding_window_view(images, (32, 32), axis=(2, 3))

    def run() -> list[float]:
        order = random.permutation(len(images))
        rows, columns = random.integers(0, 5, (2, len(images)))
        crops = windows[order, :, rows, columns]
        flips = random.random(len(images)) < 0.5
        crops[flips] = crops[flips, :, :, ::-1]
        return workloads.crop_statistics(crops[:, 0, 0])

    return run
