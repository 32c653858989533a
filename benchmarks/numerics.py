"""The sweep's entries for linear algebra and the STFT, and their inputs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.registry import Workload, add
from benchmarks.workloads import normal

N_FFT, HOP = 400, 160  # Whisper's: 25 ms every 10 ms, at 16 kHz.
# Each workload, and whether it includes the backward pass.
SOLVES = {"sweep/cholesky-solve": True, "sweep/cholesky-solve-forward": False}
SPECTRA = {"sweep/stft": True, "sweep/stft-forward": False}

for _name in SOLVES:
    add(Workload(_name, "a Cholesky solve of 1,000 unknowns", by_default=False))
for _name in SPECTRA:
    add(Workload(_name, "an STFT of 30 s of sound", by_default=False))


def system() -> tuple[NDArray[Any], NDArray[Any]]:
    root = normal("root", (1000, 1000))
    return root @ root.T / 1000 + np.eye(1000, dtype=np.float32), normal("b", (1000, 1))


def sound() -> NDArray[np.float32]:
    return normal("sound", (30 * 16_000,))
