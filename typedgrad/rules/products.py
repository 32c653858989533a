"""Rules of matrix products and of einsum."""

from collections import Counter
from collections.abc import Sequence
from string import ascii_letters

from typedgrad.rules.elementwise import broadcast_size
from typedgrad.rules.errors import OptionError, ShapeError, Undecided
from typedgrad.rules.fixes import is_surely
from typedgrad.rules.indexing import broadcast_freely
from typedgrad.rules.registry import rule
from typedgrad.rules.sizes import Size, Symbolic, differ, product
from typedgrad.rules.spec import (
    NUMBER,
    Spec,
    common_device,
    common_dtype,
    match_weights,
    need_dtype,
    need_min_rank,
    need_rank,
)


@rule
def matmul(a: Spec, b: Spec) -> Spec:
    device, dtype = common_device(a, b), common_dtype(a, b)
    need_dtype(a.with_dtype(dtype), NUMBER)
    need_min_rank(a, 1, "its left operand")
    need_min_rank(b, 1, "its right operand")
    columns, rows = a.shape[-1], b.shape[-min(b.rank, 2)]
    if differ(columns, rows):
        fix = _transposing(a, b)
        raise ShapeError(f"cannot multiply {a} by {b}: {columns} columns meet {rows} rows{fix}")
    batch = broadcast_freely([a.shape[:-2], b.shape[:-2]], "the batch axes")
    return Spec(dtype, (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.rank > 1 else ())), device)


def _transposing(a: Spec, b: Spec) -> str:
    right = b.rank > 1 and is_surely(a.shape[-1], b.shape[-1])
    left = a.rank > 1 and is_surely(a.shape[-2], b.shape[-min(b.rank, 2)])
    if right and left:
        return "; transpose the right one with .mT to pair rows, or the left one to pair columns"
    return f"; transpose the {'right' if right else 'left'} one with .mT" if right or left else ""


@rule
def linear(x: Spec, weight: Spec, bias: Spec | None = None) -> Spec:
    x = match_weights(x, weight, bias)
    need_min_rank(x, 1)
    need_rank(weight, 2, role="its weight", axes="(outputs, inputs)")
    outputs, inputs = weight.shape
    if differ(x.shape[-1], inputs):
        fix = "; use .flatten(1)" if x.rank > 2 and product(x.shape[1:]) == inputs else ""
        raise ShapeError(f"takes {inputs} features, but the input {x} has {x.shape[-1]}{fix}")
    if bias is not None and (bias.rank != 1 or differ(bias.shape[0], outputs)):
        raise ShapeError(f"needs a bias of shape ({outputs},) for the weight {weight}, not {bias}")
    return x.with_shape((*x.shape[:-1], outputs))


def parse_einsum(subscripts: str, operands: Sequence[Spec]) -> tuple[list[list[str]], list[str]]:
    """A label for each axis of each operand and of the result; an ellipsis gives "-2", "-1"."""
    got = f"got subscripts={subscripts!r}, but"
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if any(set(term.replace("...", "", 1)) - set(ascii_letters) for term in (*terms, right)):
        raise OptionError(f'{got} it takes letters, commas, "..." and one "->"')
    if len(terms) != len(operands):
        raise ShapeError(f"{got} {len(operands)} operands")

    def labels(term: str, spare: int) -> list[str]:
        front, dots, back = term.partition("...")
        return [*front, *map(str, range(-spare if dots else 0, 0)), *back]

    inputs = []
    for term, x in zip(terms, operands, strict=True):
        inputs.append(labels(term, x.rank - len(term.replace("...", ""))))
        if len(inputs[-1]) != x.rank:
            raise ShapeError(f"{got} {term!r} does not fit the {x.rank} axes of {x}")
    counts = Counter(label for term in inputs for label in term)
    if not arrow:
        right = "..." + "".join(sorted(k for k, n in counts.items() if n == 1 and k.isalpha()))
    output = labels(right, sum(not label.isalpha() for label in counts))
    if len(set(output)) < len(output) or not set(output) <= counts.keys():
        raise OptionError(f"{got} each letter of the result must be an operand's, and come once")
    return inputs, output


@rule
def einsum(subscripts: str | Symbolic, *operands: Spec) -> Spec:
    if isinstance(subscripts, Symbolic):
        raise Undecided
    device, dtype = common_device(*operands), common_dtype(*operands)
    need_dtype(Spec(dtype, (), device), NUMBER)
    inputs, output = parse_einsum(subscripts, operands)
    sizes: dict[str, Size] = {}
    for term, x in zip(inputs, operands, strict=True):
        own = dict(zip(term, x.shape, strict=True))
        for label, size in zip(term, x.shape, strict=True):
            known = own[label] if differ(own[label], size) else sizes.get(label, 1)
            merged = None if differ(own[label], size) else broadcast_size(known, size)
            if merged is None:
                shown = repr(label) if label.isalpha() else "an axis of '...'"
                shapes = " and ".join(map(str, operands))
                raise ShapeError(f"has {shown} as both {known} and {size} in {shapes}")
            sizes[label] = merged
    return Spec(dtype, tuple(sizes[label] for label in output), device)
