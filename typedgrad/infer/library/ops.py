"""The functions of `typedgrad` and of `nn.init`, and the dtypes and devices."""

from typedgrad.infer.engine import calls, iteration
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.models import (
    CONSTRUCT,
    DEVICE,
    DEVICES,
    HARMLESS,
    LIST,
    MODELS,
    attribute,
    built_in,
    exception_class,
    is_a,
    method,
    model,
)
from typedgrad.infer.engine.sequences import LONGEST
from typedgrad.infer.engine.values import (
    BARE,
    Class,
    Device,
    DType,
    Native,
    Series,
    Tensor,
    Unknown,
    Value,
    harmless,
    has_rank,
)
from typedgrad.infer.library.rule_calls import CPU, apply, device_name
from typedgrad.infer.python import arrays
from typedgrad.infer.python.arrays import as_size
from typedgrad.infer.python.builtins import gives, nothing
from typedgrad.infer.python.functions import NULL_CONTEXT, WRAPPED
from typedgrad.rules import data, fourier, initializers, linalg
from typedgrad.rules.registry import all_names, find_rule
from typedgrad.rules.spec import ANY, Spec

# The positional parameters of the functions whose rules leave out one before the last.
ORDERS = {
    "norm": "x ord axis",
    "normalize": "x p axis",
    "show": "images labels limit",
    "normal_": "x mean std",
    "trunc_normal_": "x mean std a b",
    **dict.fromkeys(("kaiming_normal_", "kaiming_uniform_"), "x a mode nonlinearity"),
    **dict.fromkeys(("xavier_normal_", "xavier_uniform_", "orthogonal_"), "x gain"),
}
_HOMES = {
    data.__name__: "typedgrad.data",
    initializers.__name__: "typedgrad.nn.init",
    linalg.__name__: "typedgrad.linalg",
    fourier.__name__: "typedgrad.fft",
}


def op(name: str) -> Native:
    """The model of the function or method that has the rule of this name."""
    rule, order = find_rule(name), ORDERS.get(name, "").split()
    assert rule is not None, name

    def call(run: Execution, /, *args: Value, **kwargs: Value) -> Value:
        return apply(run, name, rule, args, kwargs, order)

    return Native(name, call, takes_spread=True, traces=True)


for _name in all_names()[0]:
    _home = "typedgrad" if _name == "show" else _HOMES.get(find_rule(_name).__module__, "typedgrad")
    MODELS.setdefault(f"{_home}.{_name}", op(_name))  # Some have a fuller model of their own.
for _name in ANY.dtypes:
    MODELS[f"typedgrad.{_name}"] = DType(_name)
MODELS["typedgrad.AnomalyError"] = built_in("AnomalyError", exception_class(RuntimeError))
MODELS["typedgrad.io.ExportError"] = built_in("ExportError", exception_class(RuntimeError))
MODELS["typedgrad.io.FileFormatError"] = built_in("FileFormatError", exception_class(ValueError))
HARMLESS.update(f"typedgrad.D{rank}" for rank in "0123456N")
HARMLESS.update(f"typedgrad.{name}" for name in ("dims", "devices", "profile"))
model("typedgrad.seed", "typedgrad.set_num_threads", "typedgrad.set_winograd")(nothing)
gives(int, "typedgrad.get_num_threads")
gives(float, "typedgrad.nn.init.calculate_gain")
_JITTING = Native("jit", lambda run, step: step)  # What `tg.jit(exact=True)` gives.
model("typedgrad.jit")(lambda run, step=_JITTING, **options: step)


@model(
    "typedgrad.no_grad",
    "typedgrad.enable_grad",
    "typedgrad.dry_run",
    "typedgrad.detect_anomaly",
    "typedgrad.nn.skip_init",
)
def _mode(run: Execution, function: Value = None) -> Value:
    """A context and a decorator that change no shape."""
    made = run.new(NULL_CONTEXT)
    made.fields[WRAPPED] = ()
    return made if function is None else function


@model("typedgrad.summary", takes_spread=True)
def _summary(run: Execution, module: Value, /, *inputs: Value, **options: Value) -> Value:
    """It calls the module, and leaves no trace."""
    before, assumed = run.heap.now(), run.assumed
    calls.call(run, module, inputs, options)
    run.heap.go(before)
    run.assumed = assumed
    return harmless()


@model("typedgrad.gradcheck")
def _gradcheck(run: Execution, f: Value, inputs: Value, **options: Value) -> Value:
    series = Series((inputs,)) if type(inputs) is Tensor else iteration.series_of(run, inputs)
    if series.is_exact:
        calls.call(run, f, series.items)
    return Unknown(bool)


@model("typedgrad.variable", traces=True)
def variable(
    run: Execution,
    data: Value,
    dtype: Value = None,
    device: Value = CPU,
    **options: Value,
) -> Value:
    spec = arrays.described(run, data, floats="f32")
    spec = Spec(
        spec.dtype if dtype is None else arrays.dtype_name(dtype), spec.shape, device_name(device)
    )
    if not has_rank(spec):
        run.note_lost(data)
    return Tensor(spec)


@model("typedgrad.from_dlpack")
def _from_dlpack(run: Execution, data: Value) -> Value:
    spec = run.spec_of(data) if type(data) is Tensor else BARE
    return Tensor(spec)


@model("typedgrad.stack", traces=True)
def _stack(run: Execution, arrays: Value, axis: Value = 0) -> Value:
    """Its rule, and the length of a list that is known without its items."""
    result = _STACK.function(run, arrays, axis)
    if is_a(arrays, LIST) and type(result) is Tensor and has_rank(result.loose):
        series = iteration.contents(run, arrays)
        if not series.is_exact and isinstance(axis, int):
            count = as_size(series.count)
            return Tensor(result.loose.with_size(axis % result.loose.rank, count))
    return result


@model("typedgrad.split", traces=True)
def split(run: Execution, x: Value, indices_or_sections: Value, axis: Value = 0) -> Value:
    if isinstance(indices_or_sections, int) and indices_or_sections > LONGEST:
        return run.unknown("these are too many parts to follow")
    return _SPLIT.function(run, x, indices_or_sections, axis)


_STACK, _SPLIT = op("stack"), op("split")


def _device(run: Execution, cls: Class, index: Value = 0) -> Value:
    if not isinstance(index, int):
        return harmless()
    return Device(f"{cls.name}({int(index)})" if index else cls.name)


for _cls in DEVICES.values():
    method(_cls, CONSTRUCT)(_device)


@model("typedgrad.device")
def _named_device(run: Execution, name: Value) -> Value:
    if isinstance(name, str):
        kind, _, index = name.strip().lower().partition(":")
        cls = next((cls for own, cls in DEVICES.items() if own.lower() == kind), None)
        if cls is not None and (index or "0").isdecimal():
            return _device(run, cls, int(index[:9] or 0))
    return name if type(name) is Device else harmless()


attribute(DEVICE, "name")(lambda run, device: Unknown(str))
