"""The Trainer's work on one batch. It reads none of the Trainer's state, so it can be jitted."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from typedgrad.annotations.ranks import D0
from typedgrad.core.modes import no_grad
from typedgrad.core.variable import Variable

Outcome: TypeAlias = "Variable[Any, D0, Any] | Mapping[str, Variable[Any, D0, Any] | float]"
Values: TypeAlias = dict[str, Variable | float]


def training_step(
    step: Callable[..., Outcome], batch: tuple[Any, ...], weight: Variable | None
) -> Values:
    """`step` and its backward pass. The weight is the batch's part in the mean over its group."""
    values = _values(step(*batch))
    loss = values.get("loss")
    if not isinstance(loss, Variable):
        raise TypeError(f'the step must give a Variable as "loss", but gives {list(values)}')
    if weight is not None:
        loss = loss * weight.astype(loss.dtype).to(loss.device)
    loss.backward()
    return {name: x.detach() if isinstance(x, Variable) else x for name, x in values.items()}


def evaluation_step(step: Callable[..., Outcome], batch: tuple[Any, ...]) -> Values:
    with no_grad():
        return _values(step(*batch))


def _values(outcome: Outcome) -> Values:
    if not isinstance(outcome, Variable | Mapping):
        raise TypeError(f"the step must give a loss or a dict, but gives {type(outcome).__name__}")
    return {"loss": outcome} if isinstance(outcome, Variable) else dict(outcome)
