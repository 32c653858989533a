"""The spellings of a shape: `D0` to `D6`, and `DN`.

A checker without the plugin sees a tuple of the right length, and no sizes.
"""

from typing import TYPE_CHECKING, Any, Generic, TypeAlias

__all__ = ["D0", "D1", "D2", "D3", "D4", "D5", "D6", "DN"]

if TYPE_CHECKING:
    from typing_extensions import TypeAliasType, TypeVar, TypeVarTuple, Unpack

    _A = TypeVar("_A", default=Any)
    _B = TypeVar("_B", default=Any)
    _C = TypeVar("_C", default=Any)
    _D = TypeVar("_D", default=Any)
    _E = TypeVar("_E", default=Any)
    _F = TypeVar("_F", default=Any)
    _Sizes = TypeVarTuple("_Sizes", default=Unpack[tuple[Any, ...]])

    # Only this kind of alias may leave its parameters unused.
    _D1 = TypeAliasType("_D1", tuple[int], type_params=(_A,))
    _D2 = TypeAliasType("_D2", tuple[int, int], type_params=(_A, _B))
    _D3 = TypeAliasType("_D3", tuple[int, int, int], type_params=(_A, _B, _C))
    _D4 = TypeAliasType("_D4", tuple[int, int, int, int], type_params=(_A, _B, _C, _D))
    _D5 = TypeAliasType("_D5", tuple[int, int, int, int, int], type_params=(_A, _B, _C, _D, _E))
    _D6 = TypeAliasType(
        "_D6", tuple[int, int, int, int, int, int], type_params=(_A, _B, _C, _D, _E, _F)
    )
    _DN = TypeAliasType("_DN", Any, type_params=(_Sizes,))

    # Through a plain alias, mypy does not mind that a call leaves those parameters unsolved.
    D0: TypeAlias = tuple[()]
    D1: TypeAlias = _D1[_A]
    D2: TypeAlias = _D2[_A, _B]
    D3: TypeAlias = _D3[_A, _B, _C]
    D4: TypeAlias = _D4[_A, _B, _C, _D]
    D5: TypeAlias = _D5[_A, _B, _C, _D, _E]
    D6: TypeAlias = _D6[_A, _B, _C, _D, _E, _F]
    DN: TypeAlias = _DN[*_Sizes]

    # The plugin writes the two classes below into types. Programs never name them.
    _Slot_co = TypeVar("_Slot_co", covariant=True)

    class Known(Any, Generic, TypeAlias[_Slot_co]):  # type: ignore[misc]
        """A dtype, shape or device. It derives from Any, so only the rules compare two of them."""

    class Size(int, Generic[*_Sizes]):
        """Arithmetic on names: its text, then what each name stands for, in alphabetical order."""

else:
    from typedgrad.annotations import hints

    # Not a plain import: if ty sees a second binding of an alias, it refuses `D2[B, T]`.
    globals().update({name: getattr(hints, name) for name in __all__})
