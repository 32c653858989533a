"""mypy reads a value as a type where a TypeForm is wanted, as in pydantic's own source."""

from typing import Any

from typing_extensions import TypeForm

from typedgrad import D2, Variable, f32


def chosen(given: TypeForm[Any] | None) -> list[TypeForm[Any] | None]:
    kept: TypeForm[Any] | None = given
    other: TypeForm[Any] = Variable[f32, D2]
    return [kept, other]
