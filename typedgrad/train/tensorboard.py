"""A run's curves for TensorBoard, which tensorboardX writes. Every rank makes each call."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from typedgrad.io.extras import import_extra
from typedgrad.optim.optimizer import Optimizer
from typedgrad.train import processes
from typedgrad.train.metrics import Metrics

_STEPS_IN_A_POINT = 10  # Each point makes a device, and the other ranks, wait.


class Board:
    def __init__(self, folder: Path) -> None:
        self._library = import_extra("tensorboardX", "tensorboard", "Trainer's tensorboard=")
        self._folder = folder
        self._writer: Any = None
        self.recent = Metrics()  # Since the latest point.

    @contextlib.contextmanager
    def opened(self, steps: int) -> Iterator[None]:
        """For a run that goes on after `steps`. TensorBoard drops the later points of others."""
        self.recent = Metrics()
        if processes.writes():
            # The file is named by the second, so two short runs would share it.
            self._writer = self._library.SummaryWriter(
                str(self._folder), purge_step=steps + 1, filename_suffix=f".{time.time_ns()}"
            )
        try:
            yield
        finally:
            writer, self._writer = self._writer, None
            if writer is not None:
                writer.close()

    def after_step(self, steps: int, optimizer: Optimizer, ends_epoch: bool) -> None:
        if ends_epoch or steps % _STEPS_IN_A_POINT == 0:
            rates = {
                f"lr_{index}" if index else "lr": group["lr"]
                for index, group in enumerate(optimizer.param_groups)
                if "lr" in group
            }
            means = {**self.recent.means(), **rates}
            self._write({f"steps/{name}": value for name, value in means.items()}, steps)

    def after_epoch(self, record: Mapping[str, float]) -> None:
        self._write({name: x for name, x in record.items() if name != "step"}, int(record["step"]))

    def _write(self, values: Mapping[str, float], steps: int) -> None:
        if self._writer is not None:
            for name, value in values.items():
                self._writer.add_scalar(name, value, steps)
            self._writer.flush()
