"""PyTorch's names that typedgrad lacks. Asking for one raises an error that says what to write.

To checkers the names do not exist. The advice is in `rules/pytorch_hints.py`.
"""

from collections.abc import Callable
from typing import NoReturn, Self

from typedgrad.rules.pytorch_hints import find_advice


class _Absent:
    """On a class, unlike `__getattr__`, this slows no other attribute down."""

    def __init__(self, name: str, advice: str) -> None:
        self.name, self.advice = name, advice

    def __get__(self, instance: object, owner: type) -> Self:
        if instance is None:
            return self
        raise _error(owner.__name__, self.name, self.advice)


class _Unwritable(_Absent):
    def __set__(self, instance: object, value: object) -> NoReturn:
        raise _error(type(instance).__name__, self.name, self.advice)


def _error(owner: str, name: str, advice: str) -> AttributeError:
    # With a name and no object, Python adds no guess of its own to the advice.
    return AttributeError(f"{owner} has no {name}: {advice}", name="")


def advise_on_class(cls: type, table: dict[str, str]) -> None:
    """Instances that take attributes of any name may still have these."""
    kind = _Unwritable if "__slots__" in vars(cls) else _Absent
    for names, advice in table.items():
        for name in names.split():
            setattr(cls, name, kind(name, advice))

    def present(instance: object) -> list[str]:
        owner, names = type(instance), object.__dir__(instance)
        return [name for name in names if not isinstance(getattr(owner, name, None), _Absent)]

    setattr(cls, "__dir__", present)  # noqa: B010


def advising(module: str, table: dict[str, str]) -> Callable[[str], NoReturn]:
    """A `__getattr__` for a Python module."""

    def missing(name: str) -> NoReturn:
        if advice := find_advice(table, name):
            raise _error(module, name, advice)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return missing
