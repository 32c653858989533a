"""The functions of `typedgrad` that give Python's own values."""

from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import FROZEN
from typedgrad.infer.engine.models import built_in, model
from typedgrad.infer.engine.values import Unknown, Value, guess
from typedgrad.infer.library.ops import op

_ALLCLOSE = op("allclose")
_FLOAT_INFO = built_in("FloatInfo", is_partial=True)
_LIMITS = ("eps", "max", "min", "tiny", "smallest_normal", "resolution")


@model("typedgrad.allclose")
def _allclose(run: Execution, /, *args: Value, **kwargs: Value) -> Value:
    _ALLCLOSE.function(run, *args, **kwargs)
    return Unknown(bool)


@model("typedgrad.finfo")
def _finfo(run: Execution, dtype: Value) -> Value:
    made = run.new(_FLOAT_INFO)
    made.fields.update({name: guess(float) for name in _LIMITS}, bits=guess(int))
    made.fields[FROZEN] = True
    return made
