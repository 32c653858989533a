"""The usual training loop, which tries every kind of step dry before it starts."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from functools import partial
from pathlib import Path
from typing import Any, Generic, NoReturn, TypeAlias, TypeVarTuple, cast

from typedgrad.annotations.typevars import f64
from typedgrad.context import real_work
from typedgrad.core import random_stream
from typedgrad.core.check import check
from typedgrad.core.dry import script_check
from typedgrad.core.dry.isolation import Inconclusive
from typedgrad.core.graph import saved_in
from typedgrad.core.modes import remember
from typedgrad.core.overflow import warn
from typedgrad.core.state_dicts import flatten
from typedgrad.core.variable import Variable, gradient_of
from typedgrad.data.epochs import Batches
from typedgrad.io.checkpoints import save
from typedgrad.io.extras import is_installed
from typedgrad.io.files import PathLike, remove_drafts
from typedgrad.jit import jit as jitted
from typedgrad.jit import unjitted
from typedgrad.nn.module import Module
from typedgrad.ops.creation import full
from typedgrad.optim.clipping import clip_grad_norm_
from typedgrad.optim.lr_scheduler import LRScheduler, OneCycleLR, ReduceLROnPlateau
from typedgrad.optim.optimizer import Optimizer
from typedgrad.rules.errors import OptionError
from typedgrad.rules.spec import need_whole
from typedgrad.train import parallel, processes
from typedgrad.train.divergence import LossWatch
from typedgrad.train.metrics import EarlyStopping, Metrics
from typedgrad.train.reports import Log, plot, progress
from typedgrad.train.sharding import current_share, shard
from typedgrad.train.snapshots import Snapshot, Stateful
from typedgrad.train.steps import Outcome, evaluation_step, training_step
from typedgrad.train.tensorboard import Board
from typedgrad.train.trial import Stages, try_stages

_Columns = TypeVarTuple("_Columns")
_Batches: TypeAlias = Batches[tuple[*_Columns]] | Batches[Mapping[Any, Any]]


class Trainer(Generic[*_Columns]):
    """Trains `model` on `batches`, and evaluates it on `validation` after each epoch.

    `step(*batch)`, or `step(batch)` for a dict, gives the batch's mean loss, or a dict of "loss"
    and other means. It serves for validation too, unless there is an `evaluate`. With a `folder`,
    the run keeps a log, a plot and a snapshot there, and goes on from that snapshot. Under
    `mpiexec` it is data-parallel.

    `accumulate` batches make one step of the optimizer, as if they were one batch. `jit` replays
    the steps and the backward pass with `tg.jit`. `tensorboard` is a folder for TensorBoard's logs,
    or True for one inside `folder`. `check=False` leaves out the dry run before training.
    """

    def __init__(
        self,
        model: Module,
        optimizer: Optimizer,
        step: Callable[[*_Columns], Outcome],
        batches: _Batches[*_Columns],
        validation: _Batches[*_Columns] | None = None,
        *,
        evaluate: Callable[[*_Columns], Outcome] | None = None,
        step_schedule: LRScheduler | None = None,
        epoch_schedule: LRScheduler | None = None,
        max_grad_norm: float | None = None,
        early_stopping: EarlyStopping | None = None,
        folder: PathLike | None = None,
        snapshot_every: int | None = None,
        also_save: Mapping[str, Stateful] | None = None,
        after_epoch: Callable[[Mapping[str, float]], object] | None = None,
        quiet: bool = False,
        check: bool = True,
        accumulate: int = 1,
        jit: bool = False,
        tensorboard: PathLike | bool = False,
    ) -> None:
        self.model, self.optimizer = model, parallel.unwrapped(optimizer)
        self.batches = _sharded("batches", batches)
        self.validation = None if validation is None else _sharded("validation", validation)
        self.folder = None if folder is None else Path(folder).expanduser()
        if snapshot_every is not None:
            _need_whole("Trainer", "snapshot_every", snapshot_every, 1)
            if folder is None:
                raise ValueError("Trainer needs a folder for its snapshots")
        _need_whole("Trainer", "accumulate", accumulate, 1)
        if any(isinstance(one, ReduceLROnPlateau) for one in (step_schedule, epoch_schedule)):
            raise TypeError(
                "Trainer cannot tell which metric a ReduceLROnPlateau watches; pass after_epoch="
                'lambda record: plateau.step(record["val_loss"]) and also_save={"plateau": plateau}'
            )
        self.log = Log(self.folder and self.folder / "log.jsonl", echo=not quiet)
        self.epoch = self.steps = 0  # How many are done.
        self._accumulate, self._board = int(accumulate), _board(tensorboard, self.folder)
        evaluate = evaluate or step
        self._step, self._evaluate = unjitted(step), unjitted(evaluate)
        # A gradient cannot leave a jitted function, so the backward pass is recorded with it.
        self._training = jitted(training_step) if jit or self._step is not step else training_step
        is_jitted = jit or self._evaluate is not evaluate
        # A resumed run records at another call, and must still get the same bits.
        self._evaluation = jitted(evaluation_step, exact=True) if is_jitted else evaluation_step
        self._step_schedule, self._epoch_schedule = step_schedule, epoch_schedule
        self._max_grad_norm, self._stopping = max_grad_norm, early_stopping
        self._snapshot_every, self._after_epoch, self._quiet = snapshot_every, after_epoch, quiet
        self._metrics, self._also_saved = Metrics(), dict(also_save or {})
        self._checks, self._losses = check, LossWatch()
        self._started = False
        self._is_current = False  # Whether the last run came to its end.
        parts: dict[str, Stateful | None] = {
            "model": model, "optimizer": self.optimizer, "batches": self.batches, "log": self.log,
            "metrics": self._metrics, "early_stopping": early_stopping,
            "step_schedule": step_schedule, "epoch_schedule": epoch_schedule,
            **{f"also_{name}": part for name, part in self._also_saved.items()},
        }  # fmt: skip
        kept = {name: part for name, part in parts.items() if part is not None}
        self._snapshot = self.folder and Snapshot(self.folder / "snapshot.safetensors", **kept)

    def check(self) -> None:
        """Dry-run a training step, the short last batch and evaluation steps. Nothing changes.

        It raises what the real run would, and warns if it cannot tell.
        """
        try:
            try_stages(self._stages())
        except Inconclusive as reason:
            warn(
                f"Trainer could not check its steps before training: {reason}. Training is not "
                "affected; pass check=False to leave the check out",
                UserWarning,
            )

    def _stages(self) -> Stages:
        results = Metrics()

        def train(position: int) -> None:
            self.model.train()
            for batch in _read_one(self.batches, position):
                self._train_on(batch, position, range(position, position + 1))

        def evaluate(batches: Batches[Any], position: int) -> None:
            self.model.eval()
            for batch in _read_one(batches, position):
                self._evaluate_on(batch, results)

        def stop(stopping: EarlyStopping) -> None:
            names = (dict.fromkeys(one._totals, 0.0) for one in (self._metrics, results))
            stopping.update(_named(*names))

        stages: Stages = [
            (f"training step on the {name} batch", partial(train, position))
            for name, position in _ends(self.batches)
        ]
        if self.validation is not None:
            stages += [
                (
                    f"evaluation step on the {name} batch",
                    partial(evaluate, self.validation, position),
                )
                for name, position in _ends(self.validation)
            ]
        if self._stopping is not None:
            stages.append(("early stopping", partial(stop, self._stopping)))
        for name, part in self._also_saved.items():
            stages.append((f"saving of {name}", partial(_state_of, part)))
        return stages

    def restore(self) -> None:
        """Go to the folder's snapshot now, if there is one. `run` keeps what you change after."""
        remember(self, "epoch", "steps", "_started", "_is_current")
        self._start()
        self._is_current = True

    def run(self, epochs: int) -> list[dict[str, float]]:
        """Train until `epochs` are done in all, and give the record of each.

        It raises `FloatingPointError` at a loss that is not finite, and keeps the last snapshot.
        """
        _need_whole("Trainer.run", "epochs", epochs)
        if self._checks:
            self.check()
        remember(self, "epoch", "steps", "_started", "_is_current")
        if not self._is_current:  # Resuming twice would undo the user's later changes.
            self._start()
        self._need_long_enough_schedules(epochs)
        self._is_current = False
        with self._board.opened(self.steps) if self._board else contextlib.nullcontext():
            for _ in script_check.shortened(range(self.epoch, epochs)):
                if self._stopping is not None and self._stopping.should_stop:
                    self._say(f"stopped early: {self._stopping.metric} no longer improves")
                    break
                self._run_epoch(epochs)
        self._is_current = True
        self.model.eval()
        return self.log.records

    @real_work
    def _need_long_enough_schedules(self, epochs: int) -> None:
        count, skipped = len(self.batches), self.batches._skipped()
        per_epoch = math.ceil(count / self._accumulate)
        done = per_epoch if skipped == count else skipped // self._accumulate
        steps = (epochs - self.epoch) * per_epoch - done
        for name, schedule, needed in (
            ("step_schedule", self._step_schedule, steps),
            ("epoch_schedule", self._epoch_schedule, epochs - self.epoch),
        ):
            if isinstance(schedule, OneCycleLR):
                left = schedule.total_steps - schedule.last_epoch
                if left < needed:
                    raise OptionError(
                        f"needs {needed} more steps of its {name} for {epochs} epochs, but "
                        f"OneCycleLR with total_steps={schedule.total_steps} has {left}",
                        "Trainer",
                    )

    def _start(self) -> None:
        self._losses.forget()
        if self.folder is not None and processes.writes():
            self.folder.mkdir(parents=True, exist_ok=True)
            for name in ("best.safetensors", "curves.png", "log.jsonl"):
                remove_drafts(self.folder / name)
        counters = self._snapshot.restore() if self._snapshot else {}
        if counters:
            self.epoch, self.steps = counters["epoch"], counters["steps"]
            self._say(f"resuming after {self.steps} steps, from {self.folder}")
            self._plot()
        elif self._started:  # It was interrupted, and takes that epoch again from its start.
            self._metrics.means()
        elif not processes.is_alone():
            parallel.copy_from_rank_0(
                [*self.model._state().values(), *self.optimizer._parameters()]
            )
            key, draws = random_stream.get_state()  # Each rank drops out other units.
            random_stream.set_state(((key + processes.rank()) % 2**64, draws))
        self._started = True

    def _run_epoch(self, epochs: int) -> None:
        started = time.perf_counter()
        self.model.train()
        count, skipped = len(self.batches), self.batches._skipped()
        shown = self._shown(self.batches, f"epoch {self.epoch + 1}/{epochs}")
        for position, batch in enumerate(shown, skipped):
            first = position - position % self._accumulate
            group = range(max(first, skipped), min(first + self._accumulate, count))
            self._train_on(batch, position, group)
            if position != group[-1]:
                continue  # A snapshot holds no gradients, so it waits for the end of a group.
            self.steps += 1
            if self._board:
                self._board.after_step(self.steps, self.optimizer, group.stop == count)
            if self._snapshot_every and self.steps % self._snapshot_every == 0:
                self._save()
        means = self._metrics.means()
        if not math.isfinite(means.get("loss", 0)):
            self._need_finite_losses()
        self._losses.forget()
        self._need_finite_weights()  # Before early stopping or `after_epoch` can save them.
        means = _named(means, self._validate())
        if self._epoch_schedule is not None:
            self._epoch_schedule.step()
        self.epoch += 1
        seconds = round(time.perf_counter() - started, 3)
        record = self.log._keep(
            {"epoch": self.epoch, "step": self.steps, **means, "seconds": seconds}
        )
        improved = self._stopping is not None and self._stopping.update(record)
        if improved and self.folder is not None and processes.rank() == 0:
            save(self.model.state_dict(), self.folder / "best.safetensors")
        if self._after_epoch is not None:
            self._after_epoch(record)
        self.batches._leave_epoch()  # The callback may have looked at a batch.
        self._save()
        self.log._publish(record)  # Only now is it sure that this epoch will not be run again.
        if self._board:
            self._board.after_epoch(record)
        self._plot()

    def _train_on(self, batch: tuple[*_Columns], position: int, group: range) -> None:
        """`group` has the positions of the batches whose gradients add up to one step."""
        if position == group[0]:
            self.optimizer.zero_grad()
        weight = None
        if self._accumulate > 1:
            span = self.batches._span
            share = len(span(position)) / (span(group[-1]).stop - span(group[0]).start)
            weight = full((), share * current_share().fraction, f64)
        values = self._training(self._step, batch, weight)
        if self._losses.add(self.steps + 1, cast(Variable, values["loss"])):
            self._need_finite_losses()
        if position == group[-1]:
            self._update(current_share().fraction if weight is None else 1.0)
        for metrics in (self._metrics, *([self._board.recent] if self._board else [])):
            metrics.add(_rows(batch), **values)

    def _update(self, own_weight: float) -> None:
        parameters = self.optimizer._parameters()
        parallel.add_up_gradients(parameters, own_weight)
        if all(gradient_of(x) is None for x in parameters):
            raise ValueError("the loss depends on none of the optimizer's parameters")
        if self._max_grad_norm is not None:
            clip_grad_norm_(parameters, self._max_grad_norm)
        self.optimizer.step()
        if self._step_schedule is not None:
            self._step_schedule.step()

    def _evaluate_on(self, batch: tuple[*_Columns], results: Metrics) -> None:
        results.add(_rows(batch), **self._evaluation(self._evaluate, batch))

    def _validate(self) -> dict[str, float]:
        parallel.average_buffers(self.model)
        self.model.eval()
        results = Metrics()
        for batch in () if self.validation is None else self._shown(self.validation, "validation"):
            self._evaluate_on(batch, results)
        return results.means()

    def _shown(self, batches: Batches[Any], title: str) -> Iterable[tuple[*_Columns]]:
        return _tuples(batches if self._quiet else progress(batches, title))

    def _say(self, text: str) -> None:
        if not self._quiet and processes.writes():
            print(text, flush=True)

    def _save(self) -> None:
        if self._snapshot:
            self._need_finite_losses()
            self._need_finite_weights()
            self._snapshot._write({"epoch": self.epoch, "steps": self.steps})

    def _need_finite_losses(self) -> None:
        if fault := self._losses.first_fault():
            self._stop(f"at step {fault[0]}", fault[1])

    def _need_finite_weights(self) -> None:
        if self._snapshot and (fault := self._snapshot._fault()):
            self._stop(f"after step {self.steps}", fault)

    def _stop(self, when: str, fault: str) -> NoReturn:
        if self._snapshot and processes.exchange("a stop", self._snapshot.path.exists())[0]:
            way_on = (
                f"{self._snapshot.path} is left as it was. To go on from it, mend the cause and "
                "run again. It holds the old learning rate: for a lower one, call "
                'trainer.restore(), set "lr" in optimizer.param_groups, and then call trainer.run'
            )
        else:
            way_on = (
                "There is no snapshot to go on from: mend the cause, or lower the learning rate, "
                "and start again"
            )
        raise FloatingPointError(
            f"Trainer stopped {when}: {fault}. {way_on}. max_grad_norm= limits the gradients, "
            "and `with tg.detect_anomaly():` around the run names the op that makes a NaN"
        )

    def _plot(self) -> None:
        if self.folder is not None and is_installed("matplotlib"):
            plot(self.log.records, self.folder / "curves.png")


def _need_whole(subject: str, *arguments: object) -> None:
    check(need_whole, *arguments, name=subject)


def _board(place: PathLike | bool, folder: Path | None) -> Board | None:
    if place is True:
        if folder is None:
            raise ValueError("Trainer needs a folder for tensorboard=True; or give it a path")
        return Board(folder / "tensorboard")
    return Board(Path(place).expanduser()) if place else None


def _sharded(name: str, batches: Batches[Any]) -> Batches[Any]:
    if not isinstance(batches, Batches):
        raise TypeError(
            f"Trainer takes {name} from tg.data.batches or tg.data.loader, "
            f"but got {type(batches).__name__}"
        )
    if not len(batches):
        raise ValueError(f"Trainer got {name} without a single batch")
    return shard(batches)


def _ends(batches: Sized) -> Iterable[tuple[str, int]]:
    return zip(("first", "last"), sorted({0, len(batches) - 1}), strict=False)


def _read_one(batches: Batches[Any], position: int) -> Iterator[Any]:
    return _tuples(batches._read((0, 0), [batches._span(position)]))


def _tuples(batches: Iterable[object]) -> Iterator[Any]:
    """The arguments of the step for each batch."""
    for batch in batches:
        if not isinstance(batch, tuple | Mapping):
            kind = type(batch).__name__
            raise TypeError(f"Trainer needs each batch as a tuple or a dict, but got {kind}")
        yield batch if isinstance(batch, tuple) else (batch,)


def _state_of(part: Stateful) -> dict[str, Variable]:
    return flatten(part.state_dict())


def _rows(batch: object) -> int:
    return next((x.shape[0] for x in saved_in(batch) if x.shape), 1)


def _named(training: Mapping[str, float], validation: Mapping[str, float]) -> dict[str, float]:
    return {**training, **{f"val_{name}": value for name, value in validation.items()}}
