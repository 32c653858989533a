"""The rule of `Module.to`."""

from typedgrad.rules.errors import DeviceError, DTypeError, MismatchError
from typedgrad.rules.spec import FLOAT, possible_dtypes

# The attributes in which a constructor keeps its dtype, and which a converted copy follows.
DTYPE_ATTRIBUTES = ("dtype", "_dtype")


def need_float(dtype: str | None) -> None:
    if not possible_dtypes(dtype) & FLOAT.dtypes:
        raise DTypeError(f"converts floats to a float dtype, but got dtype={dtype}", "to")


def thrown_away(moves: bool) -> MismatchError:
    """For a call whose result is not used, as is the habit in PyTorch."""
    return (DeviceError if moves else DTypeError)(
        "gives a converted copy, and leaves the module as it is; write model = model.to(...)", "to"
    )
