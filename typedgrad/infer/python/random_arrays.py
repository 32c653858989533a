"""NumPy's random arrays, from its module `random` and from a generator."""

from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.models import built_in, model
from typedgrad.infer.engine.values import Unknown, Value, has_rank, kind_of
from typedgrad.infer.python import others
from typedgrad.infer.python.arrays import ANY_SHAPE, array, as_size, described, dtype_or, filled

_GENERATOR = built_in("numpy.random.Generator", is_partial=True)
model("numpy.random.default_rng", "numpy.random.RandomState")(
    lambda run, seed=None: run.new(_GENERATOR)
)
model("numpy.random.shuffle")(others.shuffle)


def _drawn(run: Execution, dtype: str | None, size: Value, *parameters: Value) -> Value:
    if size is not None:
        return filled(run, dtype, size)
    if any(described(run, value).shape for value in parameters if value is not None):
        return array(dtype, ANY_SHAPE)
    # Some give a Python int and some a NumPy one, which differ in little that matters here.
    return Unknown(float if dtype == "f64" else int if dtype == "i64" else None)


@model("numpy.random.rand", "numpy.random.randn", traces=True)
def _by_sizes(run: Execution, *sizes: Value) -> Value:
    return _drawn(run, "f64", sizes or None)


@model("numpy.random.random", "numpy.random.standard_normal", traces=True)
def _standard(run: Execution, size: Value = None, dtype: Value = None) -> Value:
    return _drawn(run, dtype_or(dtype, "f64"), size)


@model("numpy.random.normal", traces=True)
def _normal(run: Execution, loc: Value = 0, scale: Value = 1, size: Value = None) -> Value:
    return _drawn(run, "f64", size, loc, scale)


@model("numpy.random.uniform", traces=True)
def _uniform(run: Execution, low: Value = 0, high: Value = 1, size: Value = None) -> Value:
    return _drawn(run, "f64", size, low, high)


@model("numpy.random.randint", "numpy.random.integers", traces=True)
def _integers(
    run: Execution, low: Value, high: Value = None, size: Value = None, dtype: Value = None
) -> Value:
    return _drawn(run, dtype_or(dtype, "i64"), size, low, high)


@model("numpy.random.permutation", traces=True)
def _permutation(run: Execution, x: Value) -> Value:
    return array("i64", [as_size(x)]) if kind_of(x) is int else array(*described(run, x)[:2])


@model("numpy.random.choice", traces=True)
def _choice(
    run: Execution, a: Value, size: Value = None, replace: Value = True, p: Value = None
) -> Value:
    population = _permutation(run, a).loose
    if population.rank != 1 or not has_rank(population):
        return Unknown()
    is_python_number = size is None and population.dtype != "i64"
    return Unknown() if is_python_number else _drawn(run, population.dtype, size)


others.as_methods("numpy.random.Generator", "numpy.random")
