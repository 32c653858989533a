"""PyTorch on the models of `benchmarks/models.py`, at each of its settings."""

import itertools
from typing import Any

import torch

from benchmarks import workloads
from benchmarks.models import MODELS, Library
from benchmarks.registry import Step, enter

LIBRARY = Library(
    torch.nn,
    torch.nn.functional,
    torch.from_numpy,
    torch.cat,
    lambda y, x: torch.autograd.grad(y, x, create_graph=True)[0],
    lambda x: x.detach().requires_grad_(),
)


def built(name: str) -> tuple[Any, list[torch.Tensor]]:
    model = MODELS[name]
    module, arrays = model.build(LIBRARY, *model.sizes)
    for key, value in module.state_dict().items():
        value.copy_(torch.from_numpy(workloads.weight(key, tuple(value.shape))))
    return module.train(bool(model.optimizer)), [*map(torch.from_numpy, arrays)]


def prepare(name: str, channels_last: bool, compiled: bool) -> Step:
    model, (module, inputs) = MODELS[name], built(name)
    if channels_last:
        module = module.to(memory_format=torch.channels_last)
        inputs[0] = inputs[0].contiguous(memory_format=torch.channels_last)
    options = {"freezing": not model.optimizer}
    forward = torch.compile(module, options=options) if compiled else module
    if not model.optimizer:
        return torch.inference_mode()(lambda: forward(*inputs).numpy())
    optimizer = model.optimizer_of(torch.optim, module.parameters(), fused=True)

    def train() -> float:
        optimizer.zero_grad()
        loss = forward(*inputs)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return train


for _name, _last, _compiled in itertools.product(MODELS, (False, True), (False, True)):
    # torch.compile has no second derivatives.
    if (not _last or _name.endswith("resnet50")) and not (_compiled and _name.endswith("physics")):
        _setting = {"slow": _compiled, "channels_last": _last, "compiled": _compiled}
        enter("PyTorch", _name, name=_name, **_setting)(prepare)
