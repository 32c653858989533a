from typing import Any

import typedgrad as tg
from benchmarks import numerics
from benchmarks.registry import Step, enter
from typedgrad.linalg import cholesky, solve_triangular


def solve(backward: int) -> Step:
    a, b = (tg.variable(x, requires_grad=bool(backward)) for x in numerics.system())

    def run() -> Any:
        factor = cholesky(a)
        x = solve_triangular(factor.mT, solve_triangular(factor, b, upper=False), upper=True)
        return (tg.grad(x.sum(), [a, b])[0] if backward else x).numpy()

    return run


def spectrum(backward: int) -> Step:
    """The loss is the power, from which a spectrogram is made."""
    x = tg.variable(numerics.sound(), requires_grad=bool(backward))
    window = tg.hann_window(numerics.N_FFT)

    def run() -> Any:
        real, imag = tg.stft(x, numerics.N_FFT, numerics.HOP, window=window)
        return (tg.grad((real.square() + imag.square()).sum(), x)[0] if backward else real).numpy()

    return run


for _prepare, _workloads in ((solve, numerics.SOLVES), (spectrum, numerics.SPECTRA)):
    for _name, _backward in _workloads.items():
        enter("typedgrad", _name, backward=int(_backward))(_prepare)
