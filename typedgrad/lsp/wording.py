"""Words a Variable's dtype, sizes and device, as in `f32 (8, 16, cfg.width=384) CPU`."""

import ast
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

from typedgrad.infer.engine.values import Traced, without_serials
from typedgrad.infer.findings import common
from typedgrad.rules.patterns import Run, find_run
from typedgrad.rules.sizes import Size, show_shape
from typedgrad.rules.spec import Spec

Axis = tuple[int | None, str | None]  # A size and its name. Either may be unknown.
_LONGEST_NAME = 28
_NAME_PARTS = (ast.Name, ast.Attribute, ast.BinOp, ast.Constant, ast.operator, ast.expr_context)


def _name_of(size: Size) -> str | None:
    """What the source calls a size. A call or an item, such as `x.shape[0]`, is no name."""
    if not isinstance(size, int):
        text = without_serials(str(size))
        return None if "?" in text else text
    if not isinstance(size, Traced) or size.relation != "is {}":
        return None
    parts = list(ast.walk(size.place.node))
    if not all(isinstance(x, _NAME_PARTS) for x in parts) or ast.Name not in map(type, parts):
        return None
    name = ast.unparse(size.place.node).replace("self.", "").replace(" ", "")
    return name if len(name) <= _LONGEST_NAME else None


def axes_of(specs: Sequence[Spec]) -> list[Axis]:
    """What the shapes have in common. A size that differs between them may still have one name."""
    shape = common(specs).shape
    has_rank = find_run(shape) is None
    axes: list[Axis] = []
    for position, size in enumerate(shape):
        names = {_name_of(x.shape[position]) for x in specs} if has_rank else {_name_of(size)}
        name = "..." if isinstance(size, Run) else names.pop() if len(names) == 1 else None
        axes.append((int(size) if isinstance(size, int) else None, name))
    return axes


def is_known(specs: Sequence[Spec]) -> bool:
    """Whether each of the shapes has a rank, and a number or a name for every size."""
    sizes = (size for spec in specs for size in spec.shape)
    return all(isinstance(x, int) or (not isinstance(x, Run) and _name_of(x)) for x in sizes)


def describe(specs: Sequence[Spec]) -> str:
    """An unknown dtype or device is left out."""
    spec = common(specs)
    sizes = [
        (name or "?") if size is None else f"{name}={size}" if name else str(size)
        for size, name in axes_of(specs)
    ]
    shape = "(...)" if sizes == ["..."] else show_shape(sizes)
    return " ".join(filter(None, (spec.dtype, shape, spec.device)))


def origins(spec: Spec, path: Path) -> Iterator[str]:
    """Where each size came from, as seen from the file at `path`."""
    for size in spec.shape:
        if isinstance(size, Traced):
            source, node = size.place
            where = f"line {node.lineno}" + (f" of {source.path.name}" * (source.path != path))
            if isinstance(node, ast.Constant):
                yield f"{size} is written on {where}"
            else:
                text = shortened(ast.unparse(node), 60)
                yield f"{size} {size.relation.replace('{}', text)} ({where})"


def shortened(text: str, most: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most - 3]}..."


def describe_failure(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)[-1:]
    where = "".join(f" at {Path(x.filename).name}:{x.lineno}" for x in frames)
    return f"typedgrad failed to follow this file ({type(error).__name__}{where}); please report it"
