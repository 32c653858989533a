"""L-BFGS, a quasi-Newton method for a loss that is the same at each call, as a full batch gives."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal

from typedgrad.backends.dtypes import NUMPY_TYPES
from typedgrad.context import real_work
from typedgrad.core.modes import no_grad
from typedgrad.core.state_dicts import flatten, host_values, leaves, number
from typedgrad.core.variable import Variable, gradient_of
from typedgrad.ops.conversion import converted, narrowed
from typedgrad.ops.creation import variable, zeros_like
from typedgrad.ops.joining import Split, concat
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.optim.line_search import Point, strong_wolfe
from typedgrad.optim.optimizer import Loss, Optimizer, Params, Table, evaluated
from typedgrad.rules.errors import DeviceError, DTypeError, OptionError, ShapeError
from typedgrad.rules.spec import FLOAT

# PyTorch's names for the state, all of which is kept with the first parameter.
_COUNTS = ("func_evals", "n_iter")
_NUMBERS = ("t", "H_diag", "prev_loss")
_VECTORS = ("d", "prev_flat_grad")
_HISTORY = ("old_dirs", "old_stps", "ro")  # Changes of the gradient, steps, and 1 / their products.
_SEARCH = "param_groups.0.line_search_fn"

_moved = Pointwise("lbfgs", FLOAT, lambda x, step, direction: x + step * direction)


class LBFGS(Optimizer):
    """Each `step(closure)` makes up to `max_iter` updates, along directions that the last
    `history_size` of them have shaped.

    The closure clears the gradients, computes the loss, calls `backward` and returns the loss. With
    `line_search_fn="strong_wolfe"` each update's length is searched for, starting from `lr`.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: Literal["strong_wolfe"] | None = None,
    ) -> None:
        options = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, options)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        if self.param_groups:
            raise OptionError("moves all parameters as one vector, so it takes one group", "LBFGS")
        super().add_param_group(param_group)

    def _check_options(self, group: dict[str, Any]) -> None:
        counts = ("max_iter", "max_eval", "history_size")
        for name in ("lr", "tolerance_grad", "tolerance_change", *counts):
            least = int(name in counts)
            if not group[name] >= least:
                raise OptionError(f"needs {name} of {least} or more, not {group[name]}", "LBFGS")
        if (search := group["line_search_fn"]) not in (None, "strong_wolfe"):
            raise OptionError(
                f'takes "strong_wolfe" or None as its search, not {search!r}', "LBFGS"
            )
        if len(devices := {x.device.label for x in group["params"]}) > 1:
            shown = " and ".join(sorted(devices))
            raise DeviceError(
                f"needs its parameters on one device, but they are on {shown}", "LBFGS"
            )

    def step(self, closure: Callable[[], Loss] | None = None) -> Loss:
        """Gives the loss of the closure's first call, from before the updates."""
        if closure is None:
            raise TypeError(
                "LBFGS computes the loss many times in a step, so it needs step(closure), called "
                "outside any Trainer or jitted function; the closure itself may be jitted"
            )
        first = evaluated(closure)
        loss = _as_number(first)
        with no_grad():
            self._minimize(lambda: _as_number(evaluated(closure)), loss)
        return first

    @real_work
    def _minimize(self, compute: Callable[[], float], loss: float) -> None:
        group, state = self.param_groups[0], self.state[self._parameters()[0]]
        tolerance, calls = group["tolerance_change"], state.get("func_evals", 0)
        state.update(func_evals=calls + 1, n_iter=state.get("n_iter", 0))
        gradient, last_call = self._gradient(), calls + group["max_eval"]

        def evaluate(step: float) -> Point:
            self._place(_moved.apply(origin, step, direction))
            state["func_evals"] += 1
            return Point(step, compute(), _dot(found := self._gradient(), direction), found)

        for left in reversed(range(int(group["max_iter"]))):
            if not gradient.size or _steepness(loss, gradient) <= group["tolerance_grad"]:
                return
            direction, step = _direction(state, gradient, group["history_size"]), group["lr"]
            if not state["n_iter"]:
                step *= min(1, 1 / abs(gradient).sum().item())
            state.update(d=direction, t=step, prev_flat_grad=gradient, prev_loss=loss)
            state["n_iter"] += 1
            point = start = Point(0, loss, _dot(gradient, direction), gradient)
            if start.slope > -tolerance:
                return
            origin, reach = self._flat(self._parameters()), _largest(direction)
            try:
                if group["line_search_fn"]:
                    trials = last_call - state["func_evals"]
                    point = strong_wolfe(evaluate, start, step, trials, 1e-9 / reach)
                elif left:
                    reached = evaluate(step)
                    _steepness(reached.loss, reached.gradient)
                    point = reached
                else:  # After the last update, the next step computes the loss.
                    point = start._replace(step=step)
            finally:  # After an error, this is the start.
                state["t"] = point.step
                self._place(_moved.apply(origin, point.step, direction))
            loss, gradient = point.loss, point.gradient
            has_stalled = abs(point.step) * reach <= tolerance or abs(loss - start.loss) < tolerance
            if has_stalled or state["func_evals"] >= last_call:
                return

    def _dtype(self) -> str:
        return "f64" if any(x.raw.dtype == "f64" for x in self._parameters()) else "f32"

    def _flat(self, parts: list[Variable]) -> Variable:
        dtype = self._dtype()
        return concat([converted(x.reshape(x.size), dtype) for x in parts])

    def _gradient(self) -> Variable:
        found = ((x, gradient_of(x) if x.requires_grad else None) for x in self._parameters())
        return self._flat([zeros_like(x) if g is None else g for x, g in found])

    def _place(self, values: Variable) -> None:
        parameters = self._parameters()
        for x, part in zip(parameters, Split(0, [x.size for x in parameters])(values), strict=True):
            if x.requires_grad:
                x.assign(narrowed(part, x).reshape(x.shape))

    def state_dict(self) -> dict[str, Variable]:
        """As for any optimizer. A state holds no text, so the line search is saved as a flag."""
        searches = self.param_groups[0]["line_search_fn"] is not None
        return super().state_dict() | flatten({_SEARCH: searches})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        saved = dict(leaves(state))
        own = {
            k.removeprefix("state.0."): saved.pop(k) for k in [*saved] if k.startswith("state.0.")
        }
        search, loaded = saved.pop(_SEARCH, None), self._loaded(own)
        super().load_state_dict(saved)
        searches = search is not None and number(search)
        self.param_groups[0]["line_search_fn"] = "strong_wolfe" if searches else None
        self.state[self._parameters()[0]] = loaded

    def _keeps(self, name: str) -> bool:
        return False

    def _loaded(self, saved: dict[str, Any]) -> Table:
        """The first parameter's state. It has no more than the counts until an update is made."""
        parameters, faults = self._parameters(), []
        size, device = sum(x.size for x in parameters), parameters[0].device

        def take(key: str) -> Any:
            if key not in saved:
                return faults.append(f"missing: state.0.{key}")
            values = host_values(saved.pop(key))
            shape = (size,) if key.startswith((*_VECTORS, "old_")) else ()
            if values.shape != shape:
                return faults.append(f"wrong shape: state.0.{key} is {values.shape}, not {shape}")
            if not shape:
                return values.item()
            return variable(values, NUMPY_TYPES[self._dtype()], device=device)

        state = Table({name: take(name) for name in _COUNTS if saved})
        if state.get("n_iter"):
            pairs = range(max(sum(key.startswith(f"{x}.") for key in saved) for x in _HISTORY))
            state.update({name: take(name) for name in (*_NUMBERS, *_VECTORS)})
            state.update({name: [take(f"{name}.{n}") for n in pairs] for name in _HISTORY})
        # PyTorch also saves "al", its scratch space.
        faults += [f"extra: state.0.{key}" for key in saved if not key.startswith("al.")]
        if faults:
            lines = ["cannot load this state, and is unchanged:", *faults]
            raise ShapeError("\n  ".join(lines), "LBFGS")
        return state


def _direction(state: Table, gradient: Variable, history_size: int) -> Variable:
    """Learn from the last update, and give minus the gradient times the inverse Hessian."""
    if not state["n_iter"]:
        state.update({name: [] for name in _HISTORY}, H_diag=1.0)
        return -gradient
    change, step = gradient - state["prev_flat_grad"], state["d"] * state["t"]
    if (curvature := _dot(change, step)) > 1e-10:
        for name, item in zip(_HISTORY, (change, step, 1 / curvature), strict=True):
            state[name] = [*state[name], item][-history_size:]
        state["H_diag"] = curvature / _dot(change, change)
    history, direction, shares = [*zip(*map(state.get, _HISTORY), strict=True)], -gradient, []
    for change, step, scale in reversed(history):  # The products stay on the device.
        shares.append((step * direction).sum() * -scale)
        direction = _moved.apply(direction, shares[-1], change)
    direction = direction * state["H_diag"]
    for change, step, scale in history:
        direction = _moved.apply(
            direction, (change * direction).sum() * -scale - shares.pop(), step
        )
    return direction


def _dot(a: Variable, b: Variable) -> float:
    return float((a * b).sum().item())


def _largest(x: Variable) -> float:
    return float(abs(x).max().item())


def _steepness(loss: float, gradient: Variable) -> float:
    """The gradient's largest element. It raises at inf or NaN, which would spread to everything."""
    if not math.isfinite(loss + (largest := _largest(gradient))):
        raise FloatingPointError(
            f"LBFGS met a loss of {loss:g} with a gradient as large as {largest:g}; "
            'try line_search_fn="strong_wolfe", or another start'
        )
    return largest


def _as_number(loss: Any) -> float:
    if loss is None or (isinstance(loss, Variable) and loss.size != 1):
        got = "None" if loss is None else f"the shape {loss.shape}"
        raise DTypeError(
            f"needs a closure that returns the loss, one number, but got {got}", "LBFGS"
        )
    return float(loss.item() if isinstance(loss, Variable) else loss)
