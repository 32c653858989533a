"""`tg.linalg` and `tg.fft`, whose results have named parts, and `tg.jacobian` and `tg.hessian`."""

from typedgrad.infer.engine import calls, flow, iteration
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import unseen_call
from typedgrad.infer.engine.models import LIST, MODELS, built_in, exception_class, is_a, model
from typedgrad.infer.engine.values import Class, Tensor, Value, record
from typedgrad.infer.library.ops import op
from typedgrad.infer.library.rule_calls import Rule, apply
from typedgrad.infer.python.records import named_tuple
from typedgrad.rules import jacobians

MODELS["typedgrad.linalg.LinAlgError"] = built_in("LinAlgError", exception_class(ValueError))
_COMPLEX = MODELS["typedgrad.fft.Complex"] = named_tuple("Complex", ("real", "imag"))
_RESULTS = {
    "linalg.slogdet": named_tuple("SlogdetResult", ("sign", "logabsdet")),
    "linalg.qr": named_tuple("QRResult", ("Q", "R")),
    "linalg.eigh": named_tuple("EighResult", ("eigenvalues", "eigenvectors")),
    "linalg.svd": named_tuple("SVDResult", ("U", "S", "Vh")),
    "stft": _COMPLEX,
    **{f"fft.{kind}fft{rank}": _COMPLEX for kind in ("", "i", "r") for rank in ("", "2")},
}


def _with_names(path: str, result: Class) -> None:
    plain = op(path.rpartition(".")[2])

    @model(f"typedgrad.{path}", takes_spread=True, traces=True)
    def call(run: Execution, /, *args: Value, **kwargs: Value) -> Value:
        answer = plain.function(run, *args, **kwargs)
        return record(result, answer) if type(answer) is tuple else answer


for _path, _result in _RESULTS.items():
    _with_names(_path, _result)


def _variables(run: Execution, value: Value) -> tuple[Value, ...] | None:
    """A Variable or a tuple of them, as a tuple; or None if it is not known to be that."""
    if isinstance(value, tuple) or is_a(value, LIST):
        series = iteration.series_of(run, value)
        return tuple(series.items) if series.is_exact else None
    return (value,) if type(value) is Tensor else None


def _like(given: Value, items: list[Value]) -> Value:
    return items[0] if type(given) is Tensor else tuple(items)


def _derivatives(name: str, rule: Rule) -> None:
    @model(f"typedgrad.{name}", traces=True)
    def call(run: Execution, f: Value, x: Value, **options: Value) -> Value:
        if (inputs := _variables(run, x)) is None:
            return unseen_call(run, None, f, x)
        place, result = run.place, flow.blurred(run, calls.call(run, f, inputs))
        run.place = place

        def block(*pair: Value) -> Value:
            given = pair if name == "jacobian" else (result, *pair)
            return flow.retrying(run, lambda: apply(run, name, rule, given))

        rows = result if name == "jacobian" else x
        if (firsts := _variables(run, rows)) is None:
            return run.unknown("it is not known what the function returns")
        return _like(rows, [_like(x, [block(a, b) for b in inputs]) for a in firsts])


_derivatives("jacobian", jacobians.derivative)
_derivatives("hessian", jacobians.second_derivative)
