from typing import Any

import torch
from torch.linalg import cholesky, solve_triangular

from benchmarks import numerics
from benchmarks.registry import Step, enter


def solve(backward: int, cholesky_solve: bool) -> Step:
    a, b = (torch.from_numpy(x).requires_grad_(bool(backward)) for x in numerics.system())

    def run() -> Any:
        factor = cholesky(a)
        if cholesky_solve:
            x = torch.cholesky_solve(b, factor)
        else:
            x = solve_triangular(factor.mT, solve_triangular(factor, b, upper=False), upper=True)
        return (torch.autograd.grad(x.sum(), [a, b])[0] if backward else x).numpy()

    return run


def spectrum(backward: int) -> Step:
    x = torch.from_numpy(numerics.sound()).requires_grad_(bool(backward))
    window = torch.hann_window(numerics.N_FFT)

    def run() -> Any:
        y = torch.stft(x, numerics.N_FFT, numerics.HOP, window=window, return_complex=True)
        if not backward:
            return y.real.numpy()
        return torch.autograd.grad(torch.view_as_real(y).square().sum(), x)[0].numpy()

    return run


for _name, _backward in numerics.SOLVES.items():
    for _whole in (False, True):
        enter("PyTorch", _name, backward=int(_backward), cholesky_solve=_whole)(solve)
for _name, _backward in numerics.SPECTRA.items():
    enter("PyTorch", _name, backward=int(_backward))(spectrum)
