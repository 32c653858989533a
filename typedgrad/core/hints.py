"""What `Variable[...]` and `D2[...]` are at run time."""

from typing import Any

D0 = D1 = D2 = D3 = D4 = D5 = D6 = DN = tuple


def variable_hint(cls: type, slots: Any) -> Any:
    return cls
