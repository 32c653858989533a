"""The spellings of a shape: `D0` to `D6`, and `DN`.

A checker without the plugin sees a tuple of the right length, whose sizes fit anything.
"""

from typing import TYPE_CHECKING, Any, Generic

if TYPE_CHECKING:
    from typing_extensions import TypeAliasType, TypeVar, TypeVarTuple

    _A = TypeVar("_A", default=Any)
    _B = TypeVar("_B", default=Any)
    _C = TypeVar("_C", default=Any)
    _D = TypeVar("_D", default=Any)
    _E = TypeVar("_E", default=Any)
    _F = TypeVar("_F", default=Any)
    _Sizes = TypeVarTuple("_Sizes")

    D0 = TypeAliasType("D0", tuple[()])
    D1 = TypeAliasType("D1", tuple[Any], type_params=(_A,))
    D2 = TypeAliasType("D2", tuple[Any, Any], type_params=(_A, _B))
    D3 = TypeAliasType("D3", tuple[Any, Any, Any], type_params=(_A, _B, _C))
    D4 = TypeAliasType("D4", tuple[Any, Any, Any, Any], type_params=(_A, _B, _C, _D))
    D5 = TypeAliasType("D5", tuple[Any, Any, Any, Any, Any], type_params=(_A, _B, _C, _D, _E))
    D6 = TypeAliasType(
        "D6", tuple[Any, Any, Any, Any, Any, Any], type_params=(_A, _B, _C, _D, _E, _F)
    )
    DN = TypeAliasType("DN", Any, type_params=(_Sizes,))

    # The plugin writes the two classes below into types. Programs never name them.
    _Slot_co = TypeVar("_Slot_co", covariant=True)

    class Known(Any, Generic[_Slot_co]):  # type: ignore[misc]
        """A slot of a Variable. Its base keeps mypy from comparing slots: the rules do that."""

    class Size(int, Generic[*_Sizes]):
        """Arithmetic on names: its text, then what each name stands for, in alphabetical order."""

else:
    from typedgrad.core.hints import D0, D1, D2, D3, D4, D5, D6, DN

__all__ = ["D0", "D1", "D2", "D3", "D4", "D5", "D6", "DN"]
