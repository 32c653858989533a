"""What a run shows of itself: a progress bar, a log and a plot. Only rank 0 writes."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import SupportsFloat, TypeVar

import numpy as np

from typedgrad.core.dry import script_check
from typedgrad.core.modes import remember
from typedgrad.core.state_dicts import from_host, host_values
from typedgrad.core.variable import Variable
from typedgrad.io.extras import import_extra, progress_bar
from typedgrad.io.files import PathLike, replacing
from typedgrad.train import processes

_Item = TypeVar("_Item")
_COUNTERS = ("epoch", "step", "seconds")


def progress(items: Iterable[_Item], title: str = "") -> Iterator[_Item]:
    """`items`, with a progress bar on stderr."""
    if not processes.writes():
        yield from script_check.shortened(items)
        return
    with progress_bar(title, len(items) if isinstance(items, Sized) else None) as advance:
        for item in items:
            yield item
            advance(1)


class Log:
    """Records of numbers: kept in `records`, printed, and appended to a JSON Lines file."""

    def __init__(self, path: PathLike | None = None, echo: bool = True) -> None:
        self.path = None if path is None else Path(path).expanduser()
        self.echo = echo
        self.records: list[dict[str, float]] = []

    def write(self, **values: float) -> None:
        self._publish(self._keep(values))

    def state_dict(self) -> dict[str, Variable]:
        return {"records": from_host(np.frombuffer(json.dumps(self.records).encode(), np.uint8))}

    def load_state_dict(self, state: Mapping[str, Variable]) -> None:
        """The file goes back to the saved records too, so that a resumed run repeats no line."""
        remember(self, "records")
        self.records = json.loads(host_values(state["records"]).tobytes())
        if self.path is not None and processes.writes():
            with replacing(self.path) as file:
                file.writelines(map(_json_line, self.records))

    def _keep(self, values: Mapping[str, float]) -> dict[str, float]:
        record = {name: _as_number(name, x) for name, x in values.items()}
        remember(self, "records")
        self.records.append(record)
        return record

    def _publish(self, record: Mapping[str, float]) -> None:
        if not processes.writes():
            return
        if self.path is not None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.write(_json_line(record))
        if self.echo:
            print("  ".join(f"{name} {_shown(x)}" for name, x in record.items()), flush=True)


def _as_number(name: str, value: float) -> float:
    if isinstance(value, str) or not isinstance(value, SupportsFloat):
        raise TypeError(f"a Log takes numbers, but {name} is a {type(value).__name__}")
    return int(value) if isinstance(value, int | np.integer) else float(value)


def _shown(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.4g}"


def _json_line(record: Mapping[str, float]) -> bytes:
    """JSON has no NaN and no infinity, so they are null."""
    plain = {name: x if math.isfinite(x) else None for name, x in record.items()}
    return json.dumps(plain).encode() + b"\n"


def plot(records: Sequence[Mapping[str, float]], path: PathLike) -> None:
    """Draw a panel for each value in a log's records; "val_loss" shares the panel of "loss"."""
    names = dict.fromkeys(name for record in records for name in record if name not in _COUNTERS)
    if not names or not processes.writes():
        return
    Figure = import_extra("matplotlib.figure", "plots", "plot").Figure
    panels = list(dict.fromkeys(name.removeprefix("val_") for name in names))
    clock = next((name for name in _COUNTERS if all(name in one for one in records)), "record")
    figure = Figure(figsize=(4.5 * len(panels), 3.5), layout="constrained")
    axes = dict(zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True))
    for name in names:
        points = [(one.get(clock, n), one[name]) for n, one in enumerate(records, 1) if name in one]
        panel = axes[name.removeprefix("val_")]
        panel.plot(*zip(*points, strict=True), marker=".", label=name.replace("$", r"\$"))
        panel.xaxis.get_major_locator().set_params(integer=True)
        panel.set_xlabel(clock)
        panel.legend(panel.lines, [line.get_label() for line in panel.lines])
    with replacing(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:] or "png")
