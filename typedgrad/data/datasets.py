"""Labelled image data sets, with their sizes in their types."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from typedgrad.core.state_dicts import from_host
from typedgrad.data.folders import find, locate, subfolder
from typedgrad.data.idx import read_values
from typedgrad.io.files import FileFormatError, PathLike

if TYPE_CHECKING:
    from typedgrad.annotations.ranks import D1, D4
    from typedgrad.annotations.typevars import i64, u8
    from typedgrad.backends.devices import CPU
    from typedgrad.core.variable import Variable

    Labels: TypeAlias = Variable[i64, D1[Any], CPU]
    Grey28: TypeAlias = Variable[u8, D4[Any, Literal[1], Literal[28], Literal[28]], CPU]

_Images = TypeVar("_Images")

_DIGITS = tuple("0123456789")
_CLOTHES = (
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag",
    "Ankle boot",
)  # fmt: skip
_CLASSES = {"mnist": _DIGITS, "fashion_mnist": _CLOTHES}
# The two data sets have the same file names, so only their first test labels tell them apart.
_BY_LABELS: dict[tuple[int, ...], str] = {
    (7, 2, 1, 0, 4, 1, 4, 9, 5, 9): "mnist",
    (9, 2, 1, 1, 6, 1, 4, 6, 5, 7): "fashion_mnist",
}
_TRAIN_IMAGES, _TEST_LABELS = "train-images-idx3-ubyte", "t10k-labels-idx1-ubyte"


@dataclass(frozen=True)
class Splits(Generic[_Images]):
    """`train` and `test` are each (images, labels) on the CPU; `classes` names the labels."""

    train: tuple[_Images, Labels]
    test: tuple[_Images, Labels]
    classes: tuple[str, ...]


def mnist(folder: PathLike, download: bool = False) -> Splits[Grey28]:
    """The 60,000 + 10,000 handwritten digits of LeCun, Cortes and Burges, from their IDX files."""
    return _idx_splits("mnist", folder, download)


def fashion_mnist(folder: PathLike, download: bool = False) -> Splits[Grey28]:
    """Zalando's 60,000 + 10,000 pictures of clothes, from their IDX files."""
    return _idx_splits("fashion_mnist", folder, download)


def fashion_sample() -> Splits[Grey28]:
    """2,000 + 500 pictures from Fashion-MNIST (Zalando SE, MIT) that come with the package."""
    return fashion_mnist(Path(__file__).with_name("sample"))


def labelled(
    images: NDArray[Any], labels: NDArray[Any], classes: int, source: PathLike
) -> tuple[Variable, Variable]:
    if labels.size and not 0 <= labels.min() <= labels.max() < classes:
        raise FileFormatError(
            f"{source} has labels from {labels.min()} to {labels.max()}, "
            f"but this data set has {classes} classes"
        )
    return from_host(images), from_host(labels.astype(np.int64))


def _idx_splits(name: str, folder: PathLike, download: bool) -> Splits[Grey28]:
    own = subfolder(folder, name)
    if own is not None and locate(own, _TRAIN_IMAGES):
        folder = own
    held = _held_in(folder) or name
    if download:
        from typedgrad.data.download import fetch_missing

        if held != name:
            folder, held = Path(folder, name), name
        fetch_missing(name, folder)
    # Fashion-MNIST was made to stand in for MNIST, but not the reverse.
    if (name, held) == ("fashion_mnist", "mnist"):
        raise FileFormatError(
            f"{folder} holds MNIST's digits, whose files have the same names as Fashion-MNIST's; "
            "name another folder, or pass download=True"
        )
    train, test = (_idx_split(folder, prefix, held) for prefix in ("train", "t10k"))
    return Splits(train, test, _CLASSES[held])


def _held_in(folder: PathLike) -> str | None:
    path = locate(folder, _TEST_LABELS)
    return None if path is None else _BY_LABELS.get(tuple(read_values(path).flat[:10].tolist()))


def _idx_split(folder: PathLike, prefix: str, name: str) -> tuple[Variable, Variable]:
    images_path = find(folder, f"{prefix}-images-idx3-ubyte", name)
    labels_path = find(folder, f"{prefix}-labels-idx1-ubyte", name)
    images, labels = read_values(images_path), read_values(labels_path)
    if images.dtype != np.uint8 or images.shape[1:] != (28, 28):
        raise FileFormatError(
            f"{images_path} holds {images.dtype.name} {images.shape}, not bytes (N, 28, 28)"
        )
    if labels.dtype.kind not in "iu" or labels.shape != images.shape[:1]:
        raise FileFormatError(
            f"{labels_path} holds {labels.dtype.name} {labels.shape}, "
            f"not a label for each of {len(images)} images"
        )
    return labelled(images[:, None], labels, len(_CLASSES[name]), labels_path)
