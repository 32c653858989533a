"""PyTorch at each of its settings: fused optimizers, either memory format, eager or compiled."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks import architectures, workloads
from benchmarks.registry import Step, enter


class Gated(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor) -> Tensor:
        return x * self.inner(x)


class Residual(Gated):
    def forward(self, x: Tensor) -> Tensor:
        return x + self.inner(x)


class WordModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(10_000, 200), nn.Linear(200, 10_000)
        self.lstm = nn.LSTM(200, 200, num_layers=2, batch_first=True)

    def forward(self, words: Tensor) -> Tensor:
        return self.head(self.lstm(self.embed(words))[0].reshape(-1, 200))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(128), nn.LayerNorm(128)
        self.qkv, self.out = nn.Linear(128, 384), nn.Linear(128, 128)
        self.up, self.down = nn.Linear(128, 512), nn.Linear(512, 128)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.norm1(x)).split(128, dim=2)
        q, k, v = (part.unflatten(2, (4, 32)).transpose(1, 2) for part in parts)
        seen = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(seen.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.norm2(x))))


class GPT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.position = nn.Embedding(65, 128), nn.Parameter(torch.zeros(64, 128))
        self.blocks = nn.Sequential(*(Block() for _ in range(4)))
        self.norm, self.head = nn.LayerNorm(128), nn.Linear(128, 65)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.norm(self.blocks(self.embed(tokens) + self.position))).flatten(0, 1)


def model_for(workload: str, channels_last: bool = False) -> nn.Module:
    builders: dict[str, Callable[[], nn.Module]] = {
        "mlp": lambda: architectures.mlp(nn),
        "convnet": lambda: architectures.convnet(nn),
        "ptb": WordModel,
        "gpt": GPT,
        "efficientnet": lambda: architectures.efficientnet(nn, Gated, Residual),
    }
    model = builders[workload]()
    for key, value in model.state_dict().items():
        value.copy_(torch.from_numpy(workloads.weight(key, tuple(value.shape))))
    return model.to(memory_format=torch.channels_last) if channels_last else model


def _tensor(values: Any, channels_last: bool) -> Tensor:
    x = torch.from_numpy(values)
    return x.contiguous(memory_format=torch.channels_last) if channels_last else x


def training(name: str, channels_last: bool = False, compiled: bool = False) -> Step:
    model = model_for(name, channels_last)
    optimizer = architectures.optimizer(torch.optim, name, model.parameters(), fused=True)
    inputs, labels = workloads.batch(name)
    x, y = _tensor(inputs, channels_last), torch.from_numpy(labels)

    def loss_of(x: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(model(x), y)

    forward = torch.compile(loss_of) if compiled else loss_of

    def run() -> float:
        optimizer.zero_grad()
        loss = forward(x, y)
        loss.backward()
        optimizer.step()
        return loss.item()

    return run


def efficientnet(channels_last: bool, compiled: bool) -> Step:
    model = model_for("efficientnet", channels_last).eval()
    image = _tensor(workloads.normal("image", (1, 3, 224, 224)), channels_last)
    forward = torch.compile(model, options={"freezing": True}) if compiled else model

    def run() -> Tensor:
        with torch.inference_mode():
            return forward(image).numpy()

    return run


for _compiled in (False, True):
    for _name in ("mlp", "ptb", "gpt"):
        enter("PyTorch", _name, slow=_compiled, name=_name, compiled=_compiled)(training)
    for _last in (False, True):
        _setting = {"slow": _compiled, "channels_last": _last, "compiled": _compiled}
        enter("PyTorch", "convnet", name="convnet", **_setting)(training)
        enter("PyTorch", "efficientnet", **_setting)(efficientnet)


@enter("PyTorch", "mlp+numpy")
def beside_numpy() -> Step:
    return workloads.after_matmul(training("mlp"))


@enter("PyTorch", "tiny-op")
def tiny_op() -> Step:
    """Eager only: this workload measures the cost of dispatching an op."""
    start = torch.from_numpy(workloads.normal("start", (4,)))
    a = torch.full((4,), 1.1, requires_grad=True)

    def run() -> Any:
        y, a.grad = start, None
        for _ in range(workloads.TINY_OPS):
            y = torch.tanh(y * a)
        y.sum().backward()
        return a.grad.numpy()

    return run


@enter("PyTorch", "masked-select")
def masked_select() -> Step:
    values, mask = map(torch.from_numpy, workloads.masked())
    return lambda: torch.masked_select(values, mask).numpy()


def sweep(name: str, channels_last: bool) -> Step:
    case = workloads.SWEEP[name]
    inputs = [_tensor(values, channels_last).requires_grad_() for values in case.inputs()]
    op = torch.matmul if case.op == "matmul" else getattr(functional, case.op)
    options = {"dim" if key == "axis" else key: value for key, value in case.options.items()}
    gy = _tensor(workloads.normal("gy", tuple(op(*inputs, **options).shape)), channels_last)
    return lambda: torch.autograd.grad(op(*inputs, **options), inputs, gy)[-1].numpy()


for (_name, _case), _last in itertools.product(workloads.SWEEP.items(), (False, True)):
    if _case.takes_images or not _last:
        enter("PyTorch", f"sweep/{_name}", name=_name, channels_last=_last)(sweep)
