"""Launches and allocates from C: on small arrays, Python is nearly all the cost of both."""

import ctypes
import sys
import sysconfig
from collections.abc import Sequence

from typedgrad.backends.array import Array, Layout, latest_write, tick
from typedgrad.backends.contract import Backend, Operand
from typedgrad.backends.cpu import storage
from typedgrad.backends.cpu.formulas import FormulaKernels, Walk
from typedgrad.backends.cpu.launcher import integers
from typedgrad.backends.cpu.library import Library, address_of
from typedgrad.backends.formula import Formula
from typedgrad.context import observed
from typedgrad.rules.dtypes import DTYPES

_PLANS_KEPT = 8192
_SLOTS: dict[type, tuple[str, ...]] = {
    Array: ("layout", "storage", "offset"),
    storage.HostStorage: ("buffer", "memory", "version", "bounds"),
    Layout: ("nbytes", "size"),
}


def is_possible() -> bool:
    """The C code borrows references, which only a CPython with the GIL keeps valid."""
    is_free_threaded = sys.version_info >= (3, 13) and sysconfig.get_config_var("Py_GIL_DISABLED")
    return sys.implementation.name == "cpython" and not is_free_threaded


def take_over(backend: FormulaKernels) -> None:
    """Give it stand-ins for `allocate`, `launch` and `elementwise`, which skips its `launch`."""
    plans: dict[object, tuple[object, ...]] = {}

    def plan_anew(
        formula: Formula, operands: Sequence[Operand], dtype: str, out: Sequence[Array] = ()
    ) -> Sequence[Array]:
        results = Backend.elementwise(backend, formula, operands, dtype, out)
        layouts = [x.layout if isinstance(x, Array) else None for x in (*operands, *out)]
        key = (formula, dtype, *layouts)
        _, walk = backend._elementwise.get(key, (None, None))
        if isinstance(walk, Walk) and (DTYPES[dtype].is_float or all(layouts)):
            if len(plans) >= _PLANS_KEPT:
                plans.clear()
            made = tuple(y.layout for y in results)
            widths = bytes(
                DTYPES[x.dtype].itemsize if x else 0 for x in (*layouts[: len(operands)], *made)
            )
            is_brief = max(layout.nbytes for layout in made) <= storage.SMALL
            plans[key] = address_of(walk.kernel), walk.numbers, widths, made, is_brief
        return results

    _link_to_cpython(backend.library)
    # The items of both tuples are named in shortcut.c.
    blocks = storage.blocks
    given = (
        *(plans, plan_anew, backend.launch, storage.allocate, tick, latest_write, observed),
        *(Array, storage.HostStorage, storage.LentStorage, ctypes._CFuncPtr, bytes),  # type: ignore[attr-defined]
        *(blocks, blocks.idle, blocks.asked, blocks.clock, blocks.sweep, storage.SWEEP, "lent"),
        *(storage.SMALL, None, 0, b"".join(map(_places, _SLOTS, _SLOTS.values()))),
    )
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(
        address_of(backend.library.kernel("shortcut", "make_functions"))
    )
    elementwise, launch, allocate, give_back = make(given)
    vars(backend).update(elementwise=elementwise, launch=launch, allocate=allocate)
    storage.LentStorage.__del__ = give_back  # type: ignore[method-assign]


def _link_to_cpython(library: Library) -> None:
    names = ctypes.string_at(address_of(library.kernel("shortcut", "cpython_names")))
    addresses = [address_of(ctypes.pythonapi[name]) for name in names.decode().split()]
    library.kernel("shortcut", "set_cpython")(integers(*addresses))


def _places(kind: type, slots: Sequence[str]) -> bytes:
    """In which word of an instance each slot lies, found by filling them."""
    instance: object = object.__new__(kind)
    for name in slots:
        setattr(instance, name, name)
    count = kind.__basicsize__ // ctypes.sizeof(ctypes.c_void_p)
    words = list((ctypes.c_void_p * count).from_address(id(instance)))
    return bytes(words.index(id(name)) for name in slots)
