"""Optimizers, schedules and `typedgrad.train`. Of these, only the Trainer runs the user's code."""

from typedgrad.infer.engine import attributes, calls, flow, iteration, loops
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import escape, load
from typedgrad.infer.engine.models import DICT, MODELS, RANGE, built_in, is_a, method, model
from typedgrad.infer.engine.values import (
    MISSING,
    Bound,
    Function,
    Instance,
    Marker,
    Series,
    Spread,
    Tensor,
    Unknown,
    Value,
    guess,
    harmless,
)
from typedgrad.infer.library.modules import MODULE
from typedgrad.infer.python.builtins import nothing, unchanged
from typedgrad.rules.spec import Spec

_OPTIMIZERS = "SGD Adadelta Adagrad Adam AdamW LBFGS RMSprop"
_SCHEDULES = """
    CosineAnnealingLR CosineAnnealingWarmRestarts ExponentialLR LambdaLR LinearLR MultiStepLR
    OneCycleLR ReduceLROnPlateau SequentialLR StepLR
"""
_INERT = built_in("inert", is_partial=True)  # It has no say in any dtype, shape or device.
_TRAINER = built_in("typedgrad.train.Trainer", is_partial=True)
_OPTIONS, _HAS_RUN = Marker("OPTIONS"), Marker("HAS_RUN")


@method(_INERT, "__init__", takes_choices=True, takes_spread=True)
def _keep_callbacks(run: Execution, owner: Instance, /, *args: Value, **kwargs: Value) -> None:
    """It may call the user's functions, and the methods of the user's own stateful parts."""
    for value in (*args, *kwargs.values()):
        is_own = type(value) is Instance and value.cls.source and not is_a(value, MODULE)
        if type(value) in (Function, Bound) or (is_own and _INERT not in value.cls.mro):
            escape(run, value)


method(_INERT, "__getattr__")(lambda run, owner, name: harmless())
method(_INERT, "step", "zero_grad", takes_choices=True)(nothing)
for _package, _base, _names in (
    ("optim", "Optimizer", _OPTIMIZERS),
    ("optim.lr_scheduler", "LRScheduler", _SCHEDULES),
):
    _cls = built_in(f"typedgrad.{_package}.{_base}", _INERT)
    for _name in _names.split():
        built_in(f"typedgrad.{_package}.{_name}", _cls)
for _name in ("EarlyStopping", "Log", "Metrics", "Snapshot"):
    built_in(f"typedgrad.train.{_name}", _INERT)
for _package in ("optim", "nn.utils"):
    model(f"typedgrad.{_package}.clip_grad_value_")(nothing)
    model(f"typedgrad.{_package}.clip_grad_norm_")(lambda *_, **__: Tensor(Spec(None, (), None)))
model(*(f"typedgrad.train.{x}" for x in ("average_buffers", "average_gradients", "plot")))(nothing)
model("typedgrad.train.rank", "typedgrad.train.world_size")(lambda run: guess(int))
# With one process, these give what they are given.
model("typedgrad.train.data_parallel", "typedgrad.train.shard")(unchanged)
model("typedgrad.train.progress")(lambda run, items, title="": items)


@method(MODELS["typedgrad.optim.Optimizer"], "step")
def _step(run: Execution, optimizer: Instance, closure: Value = None) -> Value:
    return None if closure is None else calls.call(run, closure, [])


@method(MODELS["typedgrad.optim.LBFGS"], "step")
def _repeated_step(run: Execution, optimizer: Instance, closure: Value = None) -> Value:
    place, first = run.place, _step(run, optimizer, closure)

    def again() -> None:
        run.place = place
        flow.retrying(run, lambda: _step(run, optimizer, closure))

    loops.any_number_of_times(run, again)
    return first


@method(_TRAINER, "__init__", takes_choices=True)
def _trainer(
    run: Execution,
    trainer: Instance,
    model: Value,
    optimizer: Value,
    step: Value,
    batches: Value,
    validation: Value = None,
    *,
    evaluate: Value = None,
    after_epoch: Value = None,
    also_save: Value = None,
    **options: Value,
) -> None:
    escape(run, also_save)
    public = {"model": model, "optimizer": optimizer, "batches": batches, "validation": validation}
    trainer.fields.update({_OPTIONS: (step, evaluate or step, after_epoch)}, **public)


@method(_TRAINER, "check")
def _check(run: Execution, trainer: Instance) -> None:
    before, assumed = run.heap.now(), run.assumed
    _epoch(run, trainer)
    run.heap.go(before)
    run.assumed = assumed


@method(_TRAINER, "run")
def _run(run: Execution, trainer: Instance, epochs: Value) -> Value:
    *_, after_epoch = trainer.fields[_OPTIONS]

    def epoch(number: Value) -> None:
        _epoch(run, trainer)
        if after_epoch is not None:
            calls.call(run, after_epoch, [harmless()])

    # It counts the epochs of earlier runs too.
    left = epochs if run.heap.get(trainer, _HAS_RUN) is MISSING else Unknown(int)
    run.heap.set(trainer, _HAS_RUN, True)
    loops.over(run, iteration.series_of(run, calls.call(run, RANGE, [left])), epoch)
    attributes.call_method(run, load(run, trainer, "model"), "eval")
    return harmless()


def _epoch(run: Execution, trainer: Instance) -> None:
    step, evaluate, _ = trainer.fields[_OPTIONS]
    module, place = load(run, trainer, "model"), run.place

    def on_batch(function: Value, batch: Value) -> Value:
        batch = flow.certain(run, batch)
        series = Series((batch,)) if is_a(batch, DICT) else iteration.series_of(run, batch)
        rest = [] if series.is_exact else [Spread(Series((), series.more))]
        run.place = place
        return calls.call(run, function, [*series.items, *rest])

    def train_on(batch: Value) -> None:
        loss = flow.decided(run, flow.retrying(run, lambda: on_batch(step, batch)))
        if is_a(loss, DICT):
            loss = attributes.call_method(run, loss, "get", "loss")
        run.place = place
        run.backward_passes += 1
        if type(loss) is Tensor:
            attributes.call_method(run, loss, "backward")

    def validate(batches: Value) -> None:
        if batches is not None:
            attributes.call_method(run, module, "eval")
            iteration.for_each(
                run, batches, lambda x: flow.retrying(run, lambda: on_batch(evaluate, x))
            )

    attributes.call_method(run, module, "train")
    iteration.for_each(run, load(run, trainer, "batches"), train_on)
    flow.split(run, load(run, trainer, "validation"), validate)
