"""`Module.to`: a deep copy in which Variables and the layers' rules are converted."""

import ast
import copy
from typing import Any

from typedgrad.infer.engine import reports
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.models import method
from typedgrad.infer.engine.values import Checked, Device, DType, Instance, Tensor, Value
from typedgrad.infer.library.modules import MODULE
from typedgrad.infer.library.rule_calls import device_name, mismatch
from typedgrad.infer.python.arrays import dtype_name
from typedgrad.infer.python.copying import Copier
from typedgrad.rules import conversion as rules
from typedgrad.rules.errors import MismatchError
from typedgrad.rules.spec import FLOAT, Spec


class _Converter(Copier):
    def __init__(self, run: Execution, device: Value, dtype: Value) -> None:
        super().__init__(run)
        self._device, self._dtype = device, dtype

    def tensor(self, x: Tensor) -> Tensor:
        return Tensor(x.spec if x.kind == "ndarray" else self._spec(x.spec), x.kind)

    def field(self, key: object, value: Value) -> Value:
        if type(value) is Checked:
            return Checked(self._inside_rule(value.rule), value.options)
        if type(value) is Device and self._device is not None:
            return self._device
        is_kept_dtype = key in rules.DTYPE_ATTRIBUTES and type(value) is DType
        if is_kept_dtype and value.name in FLOAT.dtypes and self._dtype is not None:
            return self._dtype
        return self.deep(value)

    def _spec(self, spec: Spec) -> Spec:
        if self._dtype is not None and spec.dtype in FLOAT.dtypes:
            spec = spec._replace(dtype=dtype_name(self._dtype))
        return spec if self._device is None else spec._replace(device=device_name(self._device))

    def _inside_rule(self, value: Any) -> Any:
        """A layer's rule holds the Specs of its weights, and the rules of the layers in it."""
        if isinstance(value, Spec):
            return self._spec(value)
        if not hasattr(value, "forward") or isinstance(value, type):
            return value
        made = copy.copy(value)
        vars(made).update({name: self._inside_rule(x) for name, x in vars(value).items()})
        return made


@method(MODULE, "to")
def _to(run: Execution, module: Instance, device: Value = None, dtype: Value = None) -> Value:
    try:
        rules.need_float(dtype_name(dtype))
    except MismatchError as error:
        return mismatch(run, error, "to", [])
    source, call = run.place
    statements = ast.walk(source.tree or call)
    if any(type(s) is ast.Expr and s.value is call for s in statements):
        fault = rules.thrown_away(moves=device is not None)
        reports.report_silent(run, reports.describe(run, fault, "to", []))
    return _Converter(run, device, dtype).deep(module)
