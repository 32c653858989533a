"""typedgrad, eager, with its guards on. Other modules may enter these on another `device`."""

from collections.abc import Callable
from typing import Any

import numpy as np

import typedgrad as tg
from benchmarks import architectures, workloads
from benchmarks.registry import Step, enter
from typedgrad import D2, D3, D4, DN, Device, Variable, f32, i64, nn, optim
from typedgrad.dims import B, Dev, F, Lead, S, T


class Classifier(nn.Module):
    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, x: Variable[F, DN[B, *Lead], Dev]) -> Variable[F, D2[B, Any], Dev]:
        return self.layers(x)


class Gated(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Variable[F, D4, Dev]) -> Variable[F, D4, Dev]:
        return x * self.inner(x)


class Residual(Gated):
    def forward(self, x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        return x + self.inner(x)


class WordModel(nn.Module):
    def __init__(self, **placed: Any) -> None:
        super().__init__()
        self.embed = nn.Embedding(10_000, 200, **placed)
        self.lstm = nn.LSTM(200, 200, num_layers=2, **placed)
        self.head = nn.Linear(200, 10_000, **placed)

    def forward(self, words: Variable[i64, D2[B, T], Dev]) -> Variable[F, D2[Any, 10_000], Dev]:
        return self.head(self.lstm(self.embed(words))[0].reshape(-1, 200))


class Block(nn.Module):
    def __init__(self, **placed: Any) -> None:
        super().__init__()
        self.norm1, self.norm2 = (nn.LayerNorm(128, **placed) for _ in range(2))
        self.qkv, self.out = nn.Linear(128, 384, **placed), nn.Linear(128, 128, **placed)
        self.up, self.down = nn.Linear(128, 512, **placed), nn.Linear(512, 128, **placed)

    def forward(self, x: Variable[F, D3[B, T, 128], Dev]) -> Variable[F, D3[B, T, 128], Dev]:
        batch, length, _ = x.shape
        parts = tg.split(self.qkv(self.norm1(x)), 3, axis=2)
        q, k, v = (part.reshape(batch, length, 4, 32).swapaxes(1, 2) for part in parts)
        seen = tg.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(seen.swapaxes(1, 2).reshape(batch, length, 128))
        return x + self.down(tg.gelu(self.up(self.norm2(x))))


class GPT(nn.Module):
    def __init__(self, **placed: Any) -> None:
        super().__init__()
        self.embed = nn.Embedding(65, 128, **placed)
        self.position = nn.Parameter(tg.zeros((64, 128), **placed))
        self.blocks = nn.Sequential(*(Block(**placed) for _ in range(4)))
        self.norm, self.head = nn.LayerNorm(128, **placed), nn.Linear(128, 65, **placed)

    def forward(self, tokens: Variable[i64, D2[B, 64], Dev]) -> Variable[F, D2[Any, 65], Dev]:
        return self.head(self.norm(self.blocks(self.embed(tokens) + self.position))).reshape(-1, 65)


def model_for(workload: str, device: Device, dtype: Any = f32) -> nn.Module:
    """With the weights that every contender starts from."""
    placed = {"device": device, "dtype": dtype}
    builders: dict[str, Callable[[], nn.Module]] = {
        "mlp": lambda: Classifier(architectures.mlp(nn, **placed)),
        "convnet": lambda: Classifier(architectures.convnet(nn, **placed)),
        "ptb": lambda: WordModel(**placed),
        "gpt": lambda: GPT(**placed),
        "efficientnet": lambda: Classifier(
            architectures.efficientnet(nn, Gated, Residual, **placed)
        ),
    }
    model = builders[workload]()
    model.load_state_dict(
        {
            key: tg.variable(workloads.weight(key.removeprefix("layers."), value.shape))
            for key, value in model.state_dict().items()
        }
    )
    return model


def training_step(
    name: str, device: Device, dtype: Any = f32
) -> Callable[[Variable, Variable], Variable]:
    model = model_for(name, device, dtype)
    optimizer = architectures.optimizer(optim, name, model.parameters())

    def step(x: Variable, labels: Variable) -> Variable:
        optimizer.zero_grad()
        loss = tg.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    return step


def training(name: str, device: str = "cpu", times: int = 1, dtype: str = "f32") -> Step:
    place = tg.device(device)
    step = training_step(name, place, getattr(tg, dtype))
    x, labels = (tg.variable(one, device=place) for one in workloads.batch(name, times))
    if x.dtype is f32:
        x = x.astype(getattr(tg, dtype))

    def run() -> float:
        loss = step(x, labels)
        place.synchronize()
        return loss.item()

    return run


for _name in workloads.TRAINING:
    enter("typedgrad", _name, name=_name)(training)


@enter("typedgrad", "mlp+numpy")
def beside_numpy() -> Step:
    return workloads.after_matmul(training("mlp"))


@enter("typedgrad", "efficientnet")
def efficientnet(device: str = "cpu") -> Step:
    model = model_for("efficientnet", tg.device(device))
    model.eval()
    image = tg.variable(workloads.normal("image", (1, 3, 224, 224)), device=tg.device(device))

    def run() -> Any:
        with tg.no_grad():
            return model(image).to(tg.CPU()).numpy()

    return run


@enter("typedgrad", "tiny-op")
def tiny_op() -> Step:
    start = tg.variable(workloads.normal("start", (4,)))
    a = tg.full((4,), 1.1, requires_grad=True)

    def run() -> Any:
        y, a.grad = start, None
        for _ in range(workloads.TINY_OPS):
            y = tg.tanh(y * a)
        y.sum().backward()
        return a.grad.numpy()

    return run


@enter("typedgrad", "masked-select")
def masked_select() -> Step:
    values, mask = map(tg.variable, workloads.masked())
    return lambda: values[mask].numpy()


@enter("typedgrad", "augment")
def augment() -> Step:
    images = tg.variable(workloads.padded_images())

    def run() -> list[float]:
        crops = tg.data.random_crop(images, 32, flip=0.5, rows=tg.randperm(images.shape[0]))
        return workloads.crop_statistics(crops[:, 0, 0].numpy())

    return run


def sweep(name: str) -> Step:
    case = workloads.SWEEP[name]

    def laid_out(values: Any, requires_grad: bool) -> Variable:
        """Images lie as they would after an earlier layer, and as PyTorch's do at its best."""
        order = (0, 2, 3, 1) if case.takes_images else range(values.ndim)
        x = tg.from_dlpack(values.transpose(order).copy().transpose(np.argsort(order)))
        x.requires_grad = requires_grad
        return x

    first, *others = case.inputs()
    inputs = [laid_out(first, True), *(tg.variable(x, requires_grad=True) for x in others)]
    op = getattr(tg, case.op)
    gy = laid_out(workloads.normal("gy", op(*inputs, **case.options).shape), False)

    def run() -> Any:
        grads = tg.grad(op(*inputs, **case.options), inputs, gy)
        return grads[-1].numpy()

    return run


for _name in workloads.SWEEP:
    enter("typedgrad", f"sweep/{_name}", name=_name)(sweep)
