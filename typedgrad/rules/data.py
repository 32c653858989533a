"""Rules of batching, augmentation and drawing."""

from collections.abc import Sequence

from typedgrad.rules.elementwise import need_scalar_fits
from typedgrad.rules.errors import OptionError, ShapeError, Undecided
from typedgrad.rules.fixes import channels_first
from typedgrad.rules.registry import rule
from typedgrad.rules.sizes import UNKNOWN, Size, Symbolic, best_known, differ, less
from typedgrad.rules.spec import (
    FLOAT,
    INTEGER,
    Spec,
    common_device,
    common_dtype,
    need_dtype,
    need_min_rank,
    need_probability,
    need_rank,
    need_whole,
    possible_dtypes,
)

_IMAGES = "(batch, channels, height, width)"


def need_batch_size(batch_size: Size) -> None:
    need_whole("batch_size", batch_size, 1)


def need_workers(workers: Size) -> None:
    need_whole("workers", workers)


def need_sequences(sequences: Sequence[Spec], value: float) -> None:
    if not sequences:
        raise ShapeError("needs at least one sequence")
    common_device(*sequences)
    need_scalar_fits(value, common_dtype(*sequences))
    first = sequences[0]
    for x in sequences:
        need_min_rank(x, 1, "each sequence")
        if x.rank != first.rank or any(map(differ, x.shape[1:], first.shape[1:])):
            raise ShapeError(f"pads only the first axis, time, but got {first} and {x}")


def need_rows(variables: Sequence[Spec]) -> Size:
    """The number of rows, which all must share."""
    if not variables:
        raise OptionError("needs at least one Variable")
    rows: Size = UNKNOWN
    for x in variables:
        need_min_rank(x, 1, "each Variable")
        if differ(rows, x.shape[0]):
            shapes = " and ".join(map(str, variables))
            raise ShapeError(f"needs as many rows in each Variable, but got {shapes}")
        rows = best_known(rows, x.shape[0])
    return rows


@rule
def batches(*variables: Spec, batch_size: Size, device: str | None = "") -> tuple[Spec, ...]:
    """One batch. Its size is unknown, since the last one is short and ranks share them."""
    need_rows(variables)
    need_batch_size(batch_size)
    if isinstance(device, Symbolic):
        raise Undecided
    if device is None:  # Either no move or a move to an unknown device.
        return tuple(Spec(x.dtype, (UNKNOWN, *x.shape[1:]), None) for x in variables)
    return tuple(Spec(x.dtype, (UNKNOWN, *x.shape[1:]), device or x.device) for x in variables)


@rule
def shuffle(*variables: Spec) -> tuple[Spec, ...]:
    need_rows(variables)
    common_device(*variables)
    return variables


@rule
def random_crop(
    x: Spec,
    size: Size | tuple[Size, Size],
    padding: Size = 0,
    flip: float = 0.0,
    rows: Spec | None = None,
) -> Spec:
    need_rank(x, 4, axes=_IMAGES)
    need_probability("flip", flip)
    count = x.shape[0]
    if rows is not None:
        need_rank(rows, 1, role="rows")
        need_dtype(rows, INTEGER, "rows")
        common_device(x, rows)
        count = rows.shape[0]
    need_whole("padding", padding)
    sizes = size_pair(size, 1)
    if any(less(have + 2 * padding, want) for have, want in zip(x.shape[2:], sizes, strict=True)):
        raise ShapeError(f"cannot cut size={size} out of {x} with padding={padding}")
    return x.with_shape((count, x.shape[1], *sizes))


@rule
def random_flip(x: Spec, p: float = 0.5) -> Spec:
    need_rank(x, 4, axes=_IMAGES)
    need_probability("p", p)
    return x


@rule
def cutout(x: Spec, size: Size | tuple[Size, Size]) -> Spec:
    need_rank(x, 4, axes=_IMAGES)
    size_pair(size, 0)
    return x


@rule
def mixup(
    x: Spec, labels: Spec, num_classes: Size | None = None, alpha: float = 1.0
) -> tuple[Spec, Spec]:
    need_dtype(x, FLOAT)
    need_rank(labels, 1, 2, role="its labels")
    rows, device = need_rows((x, labels)), common_device(x, labels)
    if not isinstance(alpha, Symbolic) and not 0 < alpha < float("inf"):
        raise OptionError(f"needs alpha above 0, but got alpha={alpha}")
    if labels.rank == 2:
        common_dtype(x, labels)
        if num_classes is not None and differ(num_classes, labels.shape[1]):
            raise ShapeError(f"got num_classes={num_classes}, but soft labels of shape {labels}")
        num_classes = labels.shape[1]
    elif num_classes is None and possible_dtypes(labels.dtype) & INTEGER.dtypes:
        raise OptionError("needs num_classes, to turn class indices into soft labels")
    else:
        need_dtype(labels, INTEGER, "its class indices")
        need_whole("num_classes", num_classes, 1)
    assert num_classes is not None
    return Spec(x.dtype, x.shape, device), Spec(x.dtype, (rows, num_classes), device)


@rule
def cutmix(
    x: Spec, labels: Spec, num_classes: Size | None = None, alpha: float = 1.0
) -> tuple[Spec, Spec]:
    need_rank(x, 4, axes=_IMAGES)
    return mixup(x, labels, num_classes, alpha)


@rule
def show(images: Spec, limit: Size = 64) -> None:
    need_rank(images, 2, 3, 4, role="its images")
    need_whole("limit", limit, 1)
    if 0 in images.shape:
        raise ShapeError(f"has nothing to draw in {images}")
    if images.rank > 2 and images.shape[-1] == 3 and all(less(7, n) for n in images.shape[-3:-1]):
        fix = channels_first(images.rank, batched=images.rank == 4)
        raise ShapeError(f"takes the channels before the height, but got {images}; use {fix}")


def size_pair(size: Size | tuple[Size, Size], minimum: int) -> tuple[Size, ...]:
    sizes: tuple[Size, ...] = size if isinstance(size, tuple) else (size, size)
    if len(sizes) != 2:
        raise OptionError(f"takes size as a number or as (height, width), but got size={size}")
    for one in sizes:
        need_whole("size", one, minimum)
    return sizes
