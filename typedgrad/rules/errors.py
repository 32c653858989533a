"""The errors that rules raise."""

from typing import ClassVar


class MismatchError(ValueError):
    """A dtype, rank, size or device is not what an op, a layer or an annotation needs."""

    code: ClassVar[str] = "shape"
    path = ""  # Of the module in which it was raised, such as "encoder.blocks.2.fc".

    def __init__(self, detail: str, subject: str = "") -> None:
        # A rule words only the predicate ("takes 3 channels, but ..."). Whoever ran it knows
        # whether the user called an op or a layer, and fills in the subject.
        super().__init__(detail)
        self.detail = detail
        self.subject = subject

    def __str__(self) -> str:
        message = f"{self.subject} {self.detail}" if self.subject else self.detail
        return f"{message} (in module {self.path})" if self.path else message


class ShapeError(MismatchError):
    """A rank, a size or an axis does not fit."""


class DTypeError(MismatchError, TypeError):
    """A dtype does not fit."""

    code = "dtype"


class DeviceError(MismatchError):
    """A Variable is on the wrong device, or a device cannot do what was asked."""

    code = "device"


class IndexRangeError(ShapeError, IndexError):
    """An index or a label lies outside its axis."""


class OptionError(MismatchError):
    """An option, such as a probability or a mode, has a value that the op does not take."""

    code = "arg-type"


class Undecided(Exception):
    """A rule needed a value that is known only at run time, so the plugin stays silent."""
