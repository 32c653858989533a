"""Linear algebra and Fourier transforms, whose results have named parts."""

import typedgrad as tg
from typedgrad import CPU, D1, D2, D3, OpenCL, Variable, f32, linalg
from typedgrad.dims import B, Dev, F, N, T


def factors(a: Variable[f32, D3[B, 5, 3], CPU], b: Variable[f32, D1[3], CPU]) -> None:
    q = linalg.qr(a).Q  # is: f32 (B, 5, 3) CPU
    r = linalg.qr(a, "r")  # is: f32 (B, 3, 3) CPU
    _, s, _ = linalg.svd(a)
    values = s + linalg.svd(a, compute_uv=False)  # is: f32 (B, 3) CPU
    vh = linalg.svd(a, full_matrices=False).Vh  # is: f32 (B, 3, 3) CPU
    x = linalg.solve_triangular(r, b, upper=True)  # is: f32 (B, 3) CPU
    logs = linalg.slogdet(r).logabsdet  # is: f32 (B,) CPU
    w = linalg.eigh(r).eigenvalues  # is: f32 (B, 3) CPU
    linalg.cholesky(a)  # shape: square 5 3
    linalg.det(a)  # shape: square
    linalg.slogdet(a)  # shape: square
    linalg.solve(a, b)  # shape: square
    linalg.solve(r, q)  # shape: 3 rows 5
    linalg.eigh(r.to(OpenCL()))  # device: CPU OpenCL
    linalg.svd(r.to(OpenCL()))  # device: CPU OpenCL
    print(values, vh, x, logs, w)


def anywhere(a: Variable[F, D2[N, N], Dev]) -> Variable[F, D1[N], Dev]:
    return linalg.solve(linalg.inv(a), linalg.eigh(a).eigenvalues)


def spectra(x: Variable[f32, D2[B, 16000], CPU], y: Variable[f32, D2[B, T], CPU]) -> None:
    real = tg.stft(x, 400, 160, window=tg.hann_window(400)).real  # is: f32 (B, 201, 101) CPU
    imag = tg.fft.rfft(y, 64).imag  # is: f32 (B, 33) CPU
    back = tg.fft.irfft(tg.fft.rfft(x))  # is: f32 (B, 16000) CPU
    image = tg.fft.irfft2((real, real), (8, 9))  # is: f32 (B, 8, 9) CPU
    tg.fft.ifft((real, imag))  # shape: parts
    tg.stft(x, 512, window=tg.hann_window(400))  # shape: 512 400
    print(back, image)
