"""Chance, clocks, logs and progress bars: their results are unknown, but they change nothing."""

import sys

from typedgrad.infer.engine import calls, flow, iteration
from typedgrad.infer.engine.constants import new_list
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import escape
from typedgrad.infer.engine.handlers import AROUND
from typedgrad.infer.engine.models import (
    HARMLESS,
    ITEMS,
    LIST,
    MODELS,
    built_in,
    is_a,
    method,
    model,
)
from typedgrad.infer.engine.values import Instance, Member, Native, Series, Tensor, Value, harmless
from typedgrad.infer.python.builtins import gives, length, nothing
from typedgrad.infer.python.functions import WRAPPED, Body
from typedgrad.infer.python.lists import items_of, one_of, shuffled

HARMLESS.update(("logging", "warnings", "time", "datetime", "pprint", "textwrap", "statistics"))
HARMLESS.update(("string", "re", "platform", "traceback", "gc", "sys.stdout", "sys.stderr"))
HARMLESS.update(("os.cpu_count", "matplotlib", "argparse"))
MODELS.update({"sys.version_info": tuple(sys.version_info), "sys.platform": sys.platform})
gives(float, "time.time", "time.perf_counter", "time.monotonic", "time.process_time")
gives(float, "random.random", "random.uniform", "random.gauss", "random.betavariate")
gives(int, "random.randint", "random.randrange", "random.getrandbits")
model("random.seed")(nothing)
_LARGEST_SAMPLE = 512


@model("random.choice")
def _choice(run: Execution, population: Value) -> Value:
    return one_of(run, iteration.series_of(run, population))


@model("random.sample")
def _sample(run: Execution, population: Value, k: Value) -> Value:
    item = _choice(run, population)
    if isinstance(k, int) and k <= _LARGEST_SAMPLE:
        return new_list(run, shuffled(run, Series((item,) * k)))
    return new_list(run, Series((), item, k))


@model("random.choices")
def _choices(run: Execution, population: Value, weights: Value = None, k: Value = 1) -> Value:
    return _sample(run, population, k)


@model("random.shuffle")
def shuffle(run: Execution, items: Value) -> None:
    if is_a(items, LIST):
        flow.store(run, items, ITEMS, shuffled(run, items_of(run, items)))
    elif type(items) is not Tensor:
        escape(run, items)


def as_methods(cls_name: str, module: str) -> None:
    """Make a class whose methods are the functions of a module, as those of a generator are."""
    cls = MODELS.get(cls_name) or built_in(cls_name, is_partial=True)
    for name, native in list(MODELS.items()):
        if name.rpartition(".")[0] == module and type(native) is Native:
            cls.fields.setdefault(native.name, Member("staticmethod", native))


as_methods("random.Random", "random")

_PROGRESS = built_in("tqdm.tqdm")
MODELS["tqdm.auto.tqdm"] = _PROGRESS


@method(_PROGRESS, "__init__")
def _progress(
    run: Execution, bar: Instance, iterable: Value = None, *args: Value, **options: Value
) -> None:
    bar.fields[WRAPPED] = iterable


@model("tqdm.trange", "tqdm.auto.trange")
def _trange(run: Execution, *bounds: Value, **options: Value) -> Value:
    _progress(run, bar := run.new(_PROGRESS), calls.call(run, MODELS["builtins.range"], bounds))
    return bar


@method(_PROGRESS, "__iter__")
def _shown(run: Execution, bar: Instance) -> Value:
    return iteration.iterator(run, iteration.series_of(run, bar.fields[WRAPPED]))


method(_PROGRESS, "__len__")(lambda run, bar: length(run, bar.fields[WRAPPED]))
method(_PROGRESS, "__getattr__")(lambda run, bar, name: harmless())
method(_PROGRESS, "write", takes_choices=True)(nothing)


@method(_PROGRESS, AROUND)
def _while_shown(run: Execution, bar: Instance, body: Body) -> None:
    body(bar)
