"""Serves repeated elementwise calls from C: on small arrays, Python is nearly all their cost."""

import ctypes
import sys
import sysconfig
from collections.abc import Callable, Sequence

from typedgrad.backends.array import Array
from typedgrad.backends.contract import Backend, Operand
from typedgrad.backends.cpu import storage
from typedgrad.backends.cpu.formulas import FormulaKernels, Walk
from typedgrad.backends.cpu.launcher import integers
from typedgrad.backends.cpu.library import Library, address_of
from typedgrad.backends.formula import Formula
from typedgrad.rules.dtypes import DTYPES

_PLANS_KEPT = 8192
_ARRAY_SLOTS = ("layout", "storage", "offset")
_STORAGE_SLOTS = ("buffer", "memory", "version", "bounds")


def is_possible() -> bool:
    """The C code borrows references, which only a CPython with the GIL keeps valid."""
    is_free_threaded = sys.version_info >= (3, 13) and sysconfig.get_config_var("Py_GIL_DISABLED")
    return sys.implementation.name == "cpython" and not is_free_threaded


def shortcut(backend: FormulaKernels) -> Callable[..., Sequence[Array]]:
    """A stand-in for `backend.elementwise`, which does not go through `backend.launch`."""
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
            nbytes = max(layout.nbytes for layout in made)
            small_bytes = nbytes if nbytes <= storage.SMALL else 0
            plans[key] = address_of(walk.kernel), walk.numbers, widths, made, small_bytes
        return results

    _link_to_cpython(backend.library)
    # The items of both tuples are named in shortcut.c.
    given = (plans, plan_anew, backend.allocate, backend.mark_written, Array, storage.HostStorage)
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(
        address_of(backend.library.kernel("shortcut", "make_elementwise"))
    )
    places = _places(Array, _ARRAY_SLOTS) + _places(storage.HostStorage, _STORAGE_SLOTS)
    function: Callable[..., Sequence[Array]] = make((*given, None, 0, places))
    return function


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
