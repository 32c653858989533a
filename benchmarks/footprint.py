"""Lines of source and installed size, beside PyTorch's."""

from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

import typedgrad as tg
from benchmarks.rounds import Method

_KERNELS = {".c", ".h", ".cl", ".cu"}


def _needs(name: str) -> set[str]:
    """The distributions that a plain install of this one brings."""
    requirements = map(Requirement, metadata.requires(name) or ())
    direct = {r.name for r in requirements if not r.marker or r.marker.evaluate({"extra": ""})}
    return {metadata.distribution(one).name for one in direct}.union(*map(_needs, direct))


def _files(name: str) -> list[Path]:
    if name == "typedgrad":  # An editable install lists none.
        paths = list(Path(tg.__file__).parent.rglob("*"))
    else:
        paths = [Path(file.locate()) for file in metadata.files(name) or ()]
    return [path for path in paths if path.is_file() and path.suffix != ".pyc"]


def installed_megabytes(name: str) -> float:
    """With its dependencies, and without bytecode."""
    return sum(path.stat().st_size for one in {name, *_needs(name)} for path in _files(one)) / 1e6


def _lines(name: str, suffixes: Iterable[str]) -> int:
    return sum(path.read_bytes().count(b"\n") for path in _files(name) if path.suffix in suffixes)


def footprint(method: Method) -> Iterator[str]:
    yield (
        f"typedgrad has {_lines('typedgrad', ['.py']):,} lines of Python and "
        f"{_lines('typedgrad', _KERNELS):,} of kernels. torch {metadata.version('torch')} installs "
        f"{_lines('torch', ['.py']):,} lines of Python."
    )
    ours, theirs = map(installed_megabytes, ("typedgrad", "torch"))
    yield f"With their dependencies they take {ours:.0f} and {theirs:.0f} MB: {ours / theirs:.0%}."
