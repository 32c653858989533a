"""Optimizers that scale each element's step by the history of its squared gradients."""

from typedgrad.backends.formula import Term, maximum, sqrt
from typedgrad.optim.fused import FusedOptimizer, Group, Terms
from typedgrad.optim.optimizer import Params


class Adagrad(FusedOptimizer):
    """`p -= lr * g / (sqrt(s) + eps)`, where `s` sums g² over all steps."""

    _state_names = ("sum",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        options = {"lr": lr, "lr_decay": lr_decay, "eps": eps}
        options["initial_accumulator_value"] = initial_accumulator_value
        super().__init__(params, {**options, "weight_decay": weight_decay, "maximize": maximize})

    def _slots(self, group: Group) -> dict[str, float]:
        return {"sum": float(group["initial_accumulator_value"])}

    def _scalars(self, group: Group, step: int) -> dict[str, float]:
        return {"lr": group["lr"] / (1 + (step - 1) * group["lr_decay"]), "eps": group["eps"]}

    @staticmethod
    def _write(param: Term, grad: Term, state: Terms, given: Terms) -> Term:
        state["sum"] = state["sum"] + grad * grad
        return param - given["lr"] * grad / (sqrt(state["sum"]) + given["eps"])


class Adadelta(FusedOptimizer):
    """`d = g * sqrt(u + eps) / sqrt(v + eps)` and `p -= lr * d`; `u`, `v` average d² and g²."""

    _state_names = ("square_avg", "acc_delta")

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        options = {"lr": lr, "rho": rho, "eps": eps}
        super().__init__(params, {**options, "weight_decay": weight_decay, "maximize": maximize})

    def _scalars(self, group: Group, step: int) -> dict[str, float]:
        rho = group["rho"]
        return {"lr": group["lr"], "rho": rho, "intake": 1 - rho, "eps": group["eps"]}

    @staticmethod
    def _write(param: Term, grad: Term, state: Terms, given: Terms) -> Term:
        rho, intake, eps = given["rho"], given["intake"], given["eps"]
        state["square_avg"] = rho * state["square_avg"] + intake * grad * grad
        delta = sqrt(state["acc_delta"] + eps) / sqrt(state["square_avg"] + eps) * grad
        state["acc_delta"] = rho * state["acc_delta"] + intake * delta * delta
        return param - given["lr"] * delta


class RMSprop(FusedOptimizer):
    """`p -= lr * g / (sqrt(v) + eps)`, where `v` averages g², or with `centered` its variance."""

    _state_names = ("square_avg", "grad_avg", "momentum_buffer")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        options = {"lr": lr, "alpha": alpha, "eps": eps, "momentum": momentum, "centered": centered}
        super().__init__(params, {**options, "weight_decay": weight_decay, "maximize": maximize})

    def _slots(self, group: Group) -> dict[str, float]:
        wanted = zip(self._state_names, (True, group["centered"], group["momentum"]), strict=True)
        return {name: 0 for name, kept in wanted if kept}

    def _scalars(self, group: Group, step: int) -> dict[str, float]:
        scalars = {name: group[name] for name in ("lr", "alpha", "eps", "momentum")}
        return {**scalars, "intake": 1 - group["alpha"]}

    @staticmethod
    def _write(param: Term, grad: Term, state: Terms, given: Terms) -> Term:
        square = given["alpha"] * state["square_avg"] + given["intake"] * grad * grad
        state["square_avg"] = square
        if "grad_avg" in state:
            mean = state["grad_avg"] + given["intake"] * (grad - state["grad_avg"])
            state["grad_avg"] = mean
            square = maximum(square - mean * mean, 0)  # Rounding can make it negative.
        move = grad / (sqrt(square) + given["eps"])
        if "momentum_buffer" in state:
            move = state["momentum_buffer"] = given["momentum"] * state["momentum_buffer"] + move
        return param - given["lr"] * move
