"""A training step of a 3-D U-Net, which reads the same in typedgrad and in PyTorch."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import workloads
from benchmarks.registry import Workload, add

NAME = "sweep/unet-3d"
CHANNELS, CLASSES, VOLUMES = (16, 32, 64, 128), 3, (2, 1, 32, 48, 48)

add(Workload(NAME, f"a training step of a U-Net of {CHANNELS} on {VOLUMES}", by_default=False))


def network(nn: Any, skipped: Callable[..., Any]) -> Any:
    """`skipped(f)` is the module that joins x and f(x) along the channels."""

    def block(before: int, after: int) -> list[Any]:
        return [
            layer
            for channels in (before, after)
            for layer in (
                nn.Conv3d(channels, after, 3, padding=1, bias=False),
                nn.BatchNorm3d(after),
                nn.ReLU(),
            )
        ]

    def level(before: int, own: int, *deeper: int) -> list[Any]:
        if not deeper:
            return block(before, own)
        up = nn.ConvTranspose3d(deeper[0], own, 2, stride=2)
        below = nn.Sequential(nn.MaxPool3d(2), *level(own, *deeper), up)
        return [*block(before, own), skipped(below), *block(2 * own, own)]

    return nn.Sequential(*level(VOLUMES[1], *CHANNELS), nn.Conv3d(CHANNELS[0], CLASSES, 1))


def batch() -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Volumes, and a class for each voxel."""
    volumes = workloads.normal(NAME, VOLUMES)
    return volumes, np.digitize(volumes[:, 0], np.linspace(-1, 1, CLASSES - 1))
