"""Data parallelism: every rank holds the model, and all take the same step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from typedgrad.backends.devices import CPU
from typedgrad.backends.formula import Formula
from typedgrad.core.variable import Variable, backend_for, to_host
from typedgrad.nn.module import Module
from typedgrad.optim.optimizer import Optimizer
from typedgrad.rules.dtypes import computed_as
from typedgrad.rules.errors import ShapeError
from typedgrad.rules.spec import FLOAT
from typedgrad.train import processes
from typedgrad.train.sharding import current_share

_Optimizer = TypeVar("_Optimizer", bound=Optimizer)
_BUCKET_BYTES = 8 << 20
_SCALE = Formula("scale", lambda x, factor: x * factor)


class _DataParallel(Optimizer):
    def __init__(self, inner: Optimizer) -> None:
        self.inner = inner
        self.defaults, self.state = inner.defaults, inner.state
        self.param_groups = inner.param_groups
        copy_from_rank_0(self._parameters())

    def __getattr__(self, name: str) -> Any:
        """What a user's own optimizer adds."""
        return getattr(object.__getattribute__(self, "inner"), name)

    def step(self, closure: Callable[[], object] | None = None, **options: Any) -> Any:
        step: Callable[..., object] = self.inner.step
        if closure is None:
            average_gradients(self._parameters())
            return step(**options)

        def averaged() -> object:
            loss = closure()
            average_gradients(self._parameters())
            return loss

        return step(averaged, **options)

    def zero_grad(self, *args: Any, **options: Any) -> None:
        self.inner.zero_grad(*args, **options)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        self.inner.add_param_group(param_group)
        copy_from_rank_0(self.param_groups[-1]["params"])

    def state_dict(self) -> dict[str, Variable]:
        return self.inner.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.inner.load_state_dict(state)


def data_parallel(optimizer: _Optimizer) -> _Optimizer:
    """An optimizer that starts from rank 0's parameters, and averages gradients before each step.

    It shares its groups, state and methods with `optimizer`, which it returns as it is without MPI.
    """
    if processes.world_size() == 1:
        return optimizer
    return cast(_Optimizer, _DataParallel(unwrapped(optimizer)))


def unwrapped(optimizer: Optimizer) -> Optimizer:
    return optimizer.inner if isinstance(optimizer, _DataParallel) else optimizer


def average_gradients(parameters: Iterable[Variable]) -> None:
    """Give every rank the gradients of the whole batch. Call it first if you clip them."""
    add_up_gradients(parameters, current_share().fraction)


def add_up_gradients(parameters: Iterable[Variable], own_weight: float) -> None:
    if processes.is_alone():
        return
    listed = list({id(x): x for x in parameters}.values())
    reached = [x._grad is not None and x._requires_grad for x in listed]
    met = processes.exchange(f"a step of {len(listed)} parameters", reached)
    # A parameter that only some ranks used has a gradient of zero on the others.
    used = [x for x, *anywhere in zip(listed, *met, strict=True) if any(anywhere)]
    for x in used:
        if x._grad is None or not x._grad.raw.layout.dense:
            own = 0 if x._grad is None else x._grad.raw
            backend = backend_for(x)
            x.grad = Variable(backend.write(backend.empty(x.shape, x.raw.dtype), own))
    _weighted_sum([x._grad for x in used if x._grad is not None], own_weight)


def average_buffers(model: Module) -> None:
    """Give every rank the mean of the float buffers, such as BatchNorm's running statistics."""
    if processes.is_alone():
        return
    import hashlib

    floats = [x for x in model.buffers() if x.raw.dtype in FLOAT.dtypes]
    _need_alike("the averaging of buffers", floats)
    own = [hashlib.sha256(to_host(x).tobytes()).digest() for x in floats]
    met = processes.exchange("the comparing of buffers", own)
    # Rounding would make a constant, such as a mask or a table of positions, drift.
    differing = [x for x, *digests in zip(floats, *met, strict=True) if len(set(digests)) > 1]
    _weighted_sum(differing, 1 / processes.world_size())


def copy_from_rank_0(variables: Sequence[Variable]) -> None:
    if processes.is_alone():
        return
    _need_alike("the copying of rank 0's parameters", variables)
    for x in variables:
        values = np.array(to_host(x), order="C")
        processes.broadcast(values)
        if processes.rank():
            backend_for(x).write(x.raw, backend_for(x).upload(values))


def _need_alike(occasion: str, variables: Sequence[Variable]) -> None:
    own = [f"{x.raw.dtype} {x.shape}" for x in variables]
    for other, theirs in enumerate(processes.exchange(occasion, own)):
        if theirs != own:
            pairs = zip([*own, "nothing"], [*theirs, "nothing"], strict=False)
            mine, differing = next(pair for pair in pairs if pair[0] != pair[1])
            raise ShapeError(
                f"needs the same model on every rank, but rank {processes.rank()} has {mine} "
                f"where rank {other} has {differing}",
                "data_parallel",
            )


def _weighted_sum(variables: Sequence[Variable], weight: float) -> None:
    """In place, and with one message and one trip to the host for each bucket."""
    for bucket in _buckets(variables):
        backend, dtype = backend_for(bucket[0]), computed_as(bucket[0].raw.dtype)
        flat = backend.empty((sum(x.size for x in bucket),), dtype)
        parts, start = [], 0
        for x in bucket:
            parts.append(backend.reshape(flat.narrow(0, start, x.size), x.shape))
            backend.elementwise(_SCALE, (x.raw, weight), dtype, parts[-1:])
            start += x.size
        values = backend.download(flat)
        processes.add_up(values)
        if backend.device is not CPU():
            backend.write(flat, backend.upload(values))
        for x, part in zip(bucket, parts, strict=True):
            backend.write(x.raw, part)


def _buckets(variables: Sequence[Variable]) -> Iterator[list[Variable]]:
    bucket: list[Variable] = []
    filled = 0
    for x in variables:
        fits = bucket and (x.dtype, x.device) == (bucket[0].dtype, bucket[0].device)
        if bucket and (not fits or filled >= _BUCKET_BYTES):
            yield bucket
            bucket, filled = [], 0
        bucket.append(x)
        filled += x.raw.layout.nbytes
    if bucket:
        yield bucket
