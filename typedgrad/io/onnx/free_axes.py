"""Reads the `dynamic` argument of `export_onnx`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from typedgrad.rules.errors import OptionError, ShapeError


@dataclasses.dataclass(eq=False)
class FreeAxis:
    """A size that may change, with the axes of the inputs that have it."""

    name: str
    size: int  # In the example.
    places: list[tuple[int, int]]  # Each is an input's position, and an axis of that input.
    is_named: bool  # By the user. Others are joined if the model needs them to be equal.


def free_axes(
    dynamic: Any, names: Sequence[str], shapes: Sequence[Sequence[int]]
) -> list[FreeAxis]:
    found: dict[str, FreeAxis] = {}
    for position, axes in enumerate(_for_each_input(dynamic, names, shapes)):
        shape = shapes[position]
        for axis, given in axes.items():
            if not -len(shape) <= axis < len(shape):
                detail = f"got axis {axis} in dynamic, but {names[position]} has the shape {shape}"
                raise OptionError(detail, "export_onnx")
            axis %= len(shape)
            name = given or (f"{names[position]}_{axis}" if axis or "batch" in found else "batch")
            free = found.setdefault(name, FreeAxis(name, shape[axis], [], bool(given)))
            if free.size != shape[axis]:
                detail = f'got the sizes {free.size} and {shape[axis]} for the axis "{name}"'
                raise ShapeError(f"{detail}; give each a name of its own", "export_onnx")
            if not free.size:
                raise ShapeError(f"needs an example in which {name} is not empty", "export_onnx")
            free.places.append((position, axis))
    return list(found.values())


def _for_each_input(
    dynamic: Any, names: Sequence[str], shapes: Sequence[Sequence[int]]
) -> list[dict[int, str]]:
    if dynamic is True or dynamic is None or dynamic is Ellipsis:
        return [{0: ""} if shape else {} for shape in shapes]
    if (axes := _axes_in(dynamic)) is not None:  # Each input takes those that it has.
        ranks = [len(shape) for shape in shapes]
        return [
            {
                axis: name
                for axis, name in axes.items()
                if rank == max(ranks) or -rank <= axis < rank
            }
            for rank in ranks
        ]
    if isinstance(dynamic, Mapping):
        if unknown := [key for key in dynamic if key not in (*names, *range(len(names)))]:
            detail = f"got {unknown[0]!r} in dynamic, but the inputs are {', '.join(names)}"
            raise OptionError(detail, "export_onnx")
        dynamic = [dynamic.get(name, dynamic.get(position)) for position, name in enumerate(names)]
    each = [*map(_axes_in, dynamic)] if isinstance(dynamic, tuple | list) else []
    if len(each) != len(names) or None in each:
        raise OptionError(
            'takes as dynamic some axes, such as (0, 1) or {0: "batch", 1: "time"}, or a list with '
            f"such an entry for each of {', '.join(names)}; but got {dynamic!r}",
            "export_onnx",
        )
    return [axes or {} for axes in each]


def _axes_in(given: Any) -> dict[int, str] | None:
    """Each axis with its name or "", if that is what was given."""
    if given is None or given is False:
        return {}
    if isinstance(given, int | tuple | list | set | range):
        axes = [given] if isinstance(given, int) else given
        return dict.fromkeys(axes, "") if all(type(axis) is int for axis in axes) else None
    if isinstance(given, Mapping) and all(
        type(axis) is int and isinstance(name, str) for axis, name in given.items()
    ):
        return dict(given)
    return None
