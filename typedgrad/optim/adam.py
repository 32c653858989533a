"""Adam, and its variant with decoupled weight decay."""

import math
from typing import Any

from typedgrad.backends.formula import Term, maximum, sqrt
from typedgrad.optim.fused import FusedOptimizer, Group, Terms
from typedgrad.optim.optimizer import Params
from typedgrad.rules.errors import OptionError


class Adam(FusedOptimizer):
    """`p -= lr * m / (sqrt(v) + eps)`, with unbiased running means `m` of g and `v` of g²."""

    _state_names = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
    ) -> None:
        options = {"lr": lr, "betas": betas, "eps": eps, "amsgrad": amsgrad}
        options["decoupled_weight_decay"] = decoupled_weight_decay
        super().__init__(params, {**options, "weight_decay": weight_decay, "maximize": maximize})

    def _slots(self, group: Group) -> dict[str, float]:
        return dict.fromkeys(self._state_names[: 3 if group["amsgrad"] else 2], 0)

    def _scalars(self, group: Group, step: int) -> dict[str, float]:
        beta1, beta2 = group["betas"]
        scalars = {
            "step_size": group["lr"] / (1 - beta1**step),
            "intake1": 1 - beta1,
            "beta2": beta2,
            "intake2": 1 - beta2,
            "unbias": 1 / math.sqrt(1 - beta2**step),
            "eps": group["eps"],
        }
        if self._is_decoupled(group):
            scalars["shrink"] = 1 - group["lr"] * group["weight_decay"]
        return scalars

    def _is_decoupled(self, group: Group) -> bool:
        return bool(group.get("decoupled_weight_decay"))  # An old pickle lacks it.

    @staticmethod
    def _write(param: Term, grad: Term, state: Terms, given: Terms) -> Term:
        if "shrink" in given:
            param = param * given["shrink"]
        mean = state["exp_avg"] = state["exp_avg"] + given["intake1"] * (grad - state["exp_avg"])
        square = given["beta2"] * state["exp_avg_sq"] + given["intake2"] * grad * grad
        state["exp_avg_sq"] = square
        if "max_exp_avg_sq" in state:
            square = state["max_exp_avg_sq"] = maximum(state["max_exp_avg_sq"], square)
        return param - given["step_size"] * mean / (sqrt(square) * given["unbias"] + given["eps"])


class AdamW(Adam):
    """Adam after `p *= 1 - lr * weight_decay`, which keeps the decay out of the running means."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad,
            maximize=maximize, decoupled_weight_decay=True,
        )  # fmt: skip

    def _is_decoupled(self, group: Group) -> bool:
        return True

    def _check_options(self, group: dict[str, Any]) -> None:
        if group["weight_decay"] and not group.get("decoupled_weight_decay", True):
            raise OptionError(
                f"always decouples its decay, but got weight_decay={group['weight_decay']} with "
                "decoupled_weight_decay=False; use Adam, or remove that option to decouple it",
                type(self).__name__,
            )
        group["decoupled_weight_decay"] = True
        super()._check_options(group)
