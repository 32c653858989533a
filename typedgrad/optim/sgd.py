"""Stochastic gradient descent."""

from typing import Any

from typedgrad.backends.formula import Term
from typedgrad.optim.fused import FusedOptimizer, Group, Terms
from typedgrad.optim.optimizer import Params
from typedgrad.rules.errors import OptionError


class SGD(FusedOptimizer):
    """`v = momentum * v + (1 - dampening) * g`, then `p -= lr * v`.

    With `nesterov`, `p -= lr * (g + momentum * v)`.
    """

    _state_names = ("momentum_buffer",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        options = {"lr": lr, "momentum": momentum, "dampening": dampening, "nesterov": nesterov}
        super().__init__(params, {**options, "weight_decay": weight_decay, "maximize": maximize})

    def _check_options(self, group: dict[str, Any]) -> None:
        super()._check_options(group)
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise OptionError(
                "needs a momentum and no dampening for nesterov=True, but got "
                f"momentum={group['momentum']} and dampening={group['dampening']}",
                type(self).__name__,
            )

    def _slots(self, group: Group) -> dict[str, float]:
        return {"momentum_buffer": 0} if group["momentum"] else {}

    def _scalars(self, group: Group, step: int) -> dict[str, float]:
        scalars = {"lr": group["lr"]}
        if group["momentum"]:
            scalars["momentum"] = group["momentum"]
            scalars["intake"] = 1 if step == 1 else 1 - group["dampening"]
            if group["nesterov"]:
                scalars["lookahead"] = group["momentum"]
        return scalars

    @staticmethod
    def _write(param: Term, grad: Term, state: Terms, given: Terms) -> Term:
        if state:
            velocity = given["momentum"] * state["momentum_buffer"] + given["intake"] * grad
            state["momentum_buffer"] = velocity
            grad = grad + given["lookahead"] * velocity if "lookahead" in given else velocity
        return param - given["lr"] * grad
