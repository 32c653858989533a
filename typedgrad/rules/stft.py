"""Rules of `tg.stft` and of its windows."""

from typing import Any

from typedgrad.rules.creation import Name, made_float
from typedgrad.rules.errors import OptionError, ShapeError
from typedgrad.rules.fourier import real_input
from typedgrad.rules.registry import rule, rule_for
from typedgrad.rules.sizes import Size, Symbolic, differ, less
from typedgrad.rules.spec import (
    Spec,
    common_device,
    common_dtype,
    need_choice,
    need_min_rank,
    need_rank,
    need_whole,
)

WINDOWS = ("hann", "hamming", "blackman", "bartlett")


@rule
def stft(
    x: Spec,
    n_fft: Size,
    hop_length: Size | None = None,
    win_length: Size | None = None,
    window: Spec | str | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool = True,
) -> tuple[Spec, Spec]:
    need_min_rank(real_input(x), 1)
    if return_complex is False:
        raise OptionError(
            "gives a (real, imaginary) pair; for one Variable, use tg.stack(pair, -1)"
        )
    need_whole("n_fft", n_fft, 1)
    hop = n_fft // 4 if hop_length is None else hop_length
    width = n_fft if win_length is None else win_length
    need_whole("hop_length", hop, 1)
    need_whole("win_length", width, 1)
    if less(n_fft, width):
        raise ShapeError(f"needs a win_length of at most n_fft={n_fft}, but got {width}")
    if isinstance(window, Spec):
        x = Spec(common_dtype(x, window), x.shape, common_device(x, window))
        need_rank(window, 1, role="its window")
        if differ(window.shape[0], width):
            fix = f"; pass win_length={window.shape[0]}" if win_length is None else ""
            raise ShapeError(f"needs a window of {width} samples, but got {window}{fix}")
    elif window is not None and not isinstance(window, Symbolic):
        need_choice("window", window, WINDOWS)
    samples, margin = x.shape[-1], n_fft // 2 if center else 0
    if center and not isinstance(pad_mode, Symbolic):
        need_choice("pad_mode", pad_mode, ("reflect", "constant", "replicate", "circular"))
        fewest = {"reflect": margin + 1, "circular": margin, "replicate": 1}.get(pad_mode, 0)
        if less(samples, fewest):
            raise ShapeError(
                f"needs {fewest} samples or more for pad_mode={pad_mode!r}, but {x} has "
                f'{samples}; use pad_mode="constant"'
            )
    if less(samples + 2 * margin, n_fft):
        raise ShapeError(f"needs n_fft={n_fft} samples or more, but {x} has {samples}; pad it")
    frames = (samples + 2 * margin - n_fft) // hop + 1
    bins = n_fft // 2 + 1 if onesided or onesided is None else n_fft
    part = x.with_shape((*x.shape[:-1], bins, frames))
    return part, part


@rule_for(*(f"{name}_window" for name in (*WINDOWS, "kaiser")))
def window(
    window_length: Size,
    periodic: bool = True,
    beta: Any = 12.0,
    *,
    dtype: Name = "f32",
    device: Name = "CPU",
    requires_grad: Any = False,
) -> Spec:
    if isinstance(periodic, str):
        raise OptionError("takes True or False as periodic; name the arguments, as in dtype=")
    need_whole("window_length", window_length)
    return made_float(window_length, dtype, device, requires_grad)
