"""The switch for Winograd convolutions."""

from typedgrad.context import context


class _Settings:
    winograd = True


_settings = _Settings()


def set_winograd(enabled: bool) -> None:
    """Say whether 3x3 convolutions on the CPU may use Winograd's method, for the whole process.

    It is faster, but mixes neighbouring pixels, so zeros in a weight or an input leave rounding
    errors in place of exact zeros. Turn it off for masked convolutions, as in PixelCNN.
    """
    if not isinstance(enabled, bool):
        raise TypeError(f"set_winograd takes True or False, not {enabled!r}")
    _settings.winograd = enabled


def uses_winograd() -> bool:
    for observer in context.observers:  # A jitted function records again when it changes.
        observer.reads(_settings, "winograd")
    return _settings.winograd
