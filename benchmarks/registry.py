"""What is measured, and who takes part."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

# Does the work once, and waits for the device. What it returns, as an array, must agree between
# the contenders over their first calls.
Step: TypeAlias = Callable[[], Any]
_Prepare = TypeVar("_Prepare", bound=Callable[..., Step])


class Workload(NamedTuple):
    name: str  # "family/case" is picked by the family's name too, and shares its processes.
    about: str
    peer: str = "PyTorch"  # Speeds are multiples of this contender's.
    flops: float = 0  # Of its matrix arithmetic, which gives the floor.
    repeats: int = 1  # The time of a step is divided by this.
    by_default: bool = True


class Entry(NamedTuple):
    """A contender at one setting. Only its fastest setting counts."""

    contender: str
    workload: str
    module: str
    function: str
    options: Mapping[str, Any]  # The function's keyword arguments.
    slow: bool  # To start. A quick run leaves it out.


workloads: dict[str, Workload] = {}
entries: list[Entry] = []


def add(workload: Workload) -> None:
    workloads[workload.name] = workload


def enter(
    contender: str, workload: str, *, slow: bool = False, **options: Any
) -> Callable[[_Prepare], _Prepare]:
    """Enter a function that prepares a `Step`. Stack it for more settings or workloads."""

    def register(prepare: _Prepare) -> _Prepare:
        entry = Entry(contender, workload, prepare.__module__, prepare.__name__, options, slow)
        entries.append(entry)
        return prepare

    return register


def load() -> list[str]:
    """Import all contenders. Gives a note for each module whose library is missing."""
    importlib.import_module("benchmarks.workloads")
    package = importlib.import_module("benchmarks.contenders")
    notes = []
    for module in pkgutil.iter_modules(package.__path__):
        try:
            importlib.import_module(f"{package.__name__}.{module.name}")
        except ModuleNotFoundError as error:
            if str(error.name).startswith(("typedgrad", "benchmarks")):
                raise
            notes.append(f"{module.name} is left out: {error.name} is not installed.")
    return notes
