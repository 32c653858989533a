"""More models, each written once for typedgrad and PyTorch, and each at two sizes.

The second size, "other/name", shows whether a gain holds beyond the shapes that it was tuned on.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.registry import Workload, add
from benchmarks.workloads import normal, whole_numbers


class Library(NamedTuple):
    """What the two libraries spell differently."""

    nn: Any
    functions: Any  # With gelu, silu, cross_entropy and scaled_dot_product_attention.
    tensor: Callable[[NDArray[Any]], Any]
    concat: Callable[[list[Any], int], Any]
    derivative: Callable[[Any, Any], Any]  # Of a sum by its input, to be differentiated again.
    tracked: Callable[[Any], Any]  # The same values as a new leaf that requires a gradient.


class Built(NamedTuple):
    module: Any  # Called on the inputs, it gives the loss, or without an optimizer the result.
    inputs: list[NDArray[Any]]


def _module(lib: Library, forward: Callable[..., Any], **parts: Any) -> Any:
    """A module with these parts, whose forward pass gets the module first."""
    module = type("Model", (lib.nn.Module,), {"forward": forward})()
    for name, part in parts.items():
        setattr(module, name, part)
    return module


def _attention(lib: Library, width: int, heads: int, rotate: Any = None) -> Any:
    """With `rotate`, it is Llama's: causal, with rotary positions and no biases."""

    def forward(self: Any, x: Any) -> Any:
        batch, length, _ = x.shape
        q, k, v = (
            layer(x).reshape(batch, length, heads, -1).swapaxes(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        q, k = (rotate(q), rotate(k)) if rotate else (q, k)
        seen = lib.functions.scaled_dot_product_attention(q, k, v, is_causal=bool(rotate))
        return self.out(seen.swapaxes(1, 2).reshape(batch, length, width))

    names = ("query", "key", "value", "out")
    return _module(lib, forward, **{x: lib.nn.Linear(width, width, not rotate) for x in names})


def _blocks(lib: Library, count: int, forward: Any, parts: Callable[[], dict[str, Any]]) -> Any:
    return lib.nn.Sequential(*(_module(lib, forward, **parts()) for _ in range(count)))


def _norm_first(self: Any, x: Any) -> Any:
    x = x + self.attention(self.norm1(x))
    return x + self.mlp(self.norm2(x))


def _norm_last(self: Any, x: Any) -> Any:
    x = self.norm1(x + self.attention(x))
    return self.norm2(x + self.mlp(x))


def _encoder(lib: Library, forward: Any, depth: int, width: int, heads: int) -> Any:
    nn = lib.nn

    def parts() -> dict[str, Any]:
        mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        norms = {"norm1": nn.LayerNorm(width), "norm2": nn.LayerNorm(width)}
        return {"attention": _attention(lib, width, heads), "mlp": mlp, **norms}

    return _blocks(lib, depth, forward, parts)


def vit(lib: Library, batch: int, side: int, width: int, heads: int) -> Built:
    nn, tokens = lib.nn, (side // 4) ** 2

    def forward(self: Any, images: Any, labels: Any) -> Any:
        x = self.patches(images).flatten(2).swapaxes(1, 2) + self.position
        return lib.functions.cross_entropy(self.head(self.norm(self.blocks(x)).mean(1)), labels)

    module = _module(
        lib,
        forward,
        patches=nn.Conv2d(3, width, 4, stride=4),
        position=nn.Parameter(lib.tensor(np.zeros((tokens, width), np.float32))),
        blocks=_encoder(lib, _norm_first, 4, width, heads),
        norm=nn.LayerNorm(width),
        head=nn.Linear(width, 10),
    )
    return Built(module, [normal("images", (batch, 3, side, side)), whole_numbers(10, batch)])


def llama(lib: Library, batch: int, length: int, width: int, heads: int) -> Built:
    nn, half, hidden = lib.nn, width // heads // 2, width * 11 // 4
    angles = np.tile(np.outer(np.arange(length), 1e4 ** (-np.arange(half) / half)), 2)
    cos, sin = (lib.tensor(f(angles).astype(np.float32)) for f in (np.cos, np.sin))

    def rotate(x: Any) -> Any:
        return x * cos + lib.concat([-x[..., half:], x[..., :half]], -1) * sin

    def gated(self: Any, x: Any) -> Any:
        return self.down(lib.functions.silu(self.gate(x)) * self.up(x))

    def parts() -> dict[str, Any]:
        gate, up = (nn.Linear(width, hidden, False) for _ in range(2))
        mlp = _module(lib, gated, gate=gate, up=up, down=nn.Linear(hidden, width, False))
        norms = {"norm1": nn.RMSNorm(width), "norm2": nn.RMSNorm(width)}
        return {"attention": _attention(lib, width, heads, rotate), "mlp": mlp, **norms}

    def forward(self: Any, tokens: Any, labels: Any) -> Any:
        logits = self.head(self.norm(self.blocks(self.embed(tokens))))
        return lib.functions.cross_entropy(logits.reshape(-1, 2000), labels)

    module = _module(
        lib,
        forward,
        embed=nn.Embedding(2000, width),
        blocks=_blocks(lib, 4, _norm_first, parts),
        norm=nn.RMSNorm(width),
        head=nn.Linear(width, 2000, False),
    )
    return Built(module, [whole_numbers(2000, batch, length), whole_numbers(2000, batch * length)])


def bert(lib: Library, batch: int, length: int, width: int, heads: int) -> Built:
    nn = lib.nn
    module = _module(
        lib,
        lambda self, tokens: self.blocks(self.norm(self.embed(tokens) + self.position)),
        embed=nn.Embedding(5000, width),
        position=nn.Parameter(lib.tensor(np.zeros((length, width), np.float32))),
        norm=nn.LayerNorm(width),
        blocks=_encoder(lib, _norm_last, 6, width, heads),
    )
    return Built(module, [whole_numbers(5000, batch, length)])


def resnet50(lib: Library, batch: int, side: int) -> Built:
    nn = lib.nn

    def conv(before: int, after: int, kernel: int, stride: int = 1) -> list[Any]:
        layer = nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False)
        return [layer, nn.BatchNorm2d(after)]

    def bottleneck(self: Any, x: Any) -> Any:
        return (self.inner(x) + self.skip(x)).relu()

    layers, before = [*conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width, count, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for stride in (first_stride, *[1] * (count - 1)):
            inner = [*conv(before, width, 1), nn.ReLU(), *conv(width, width, 3, stride), nn.ReLU()]
            skip = conv(before, 4 * width, 1, stride) if before != 4 * width else [nn.Identity()]
            inner += conv(width, before := 4 * width, 1)
            parts = {"inner": nn.Sequential(*inner), "skip": nn.Sequential(*skip)}
            layers.append(_module(lib, bottleneck, **parts))
    module = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048, 1000))
    return Built(module, [normal("images", (batch, 3, side, side))])


def recurrent(lib: Library, batch: int, length: int, width: int) -> Built:
    """A decoder that attends to its memory at each step, in a Python loop."""
    nn = lib.nn

    def forward(self: Any, memory: Any, tokens: Any, labels: Any) -> Any:
        keys, words, state, states = self.key(memory), self.embed(tokens), memory[:, -1], []
        for step in range(length):
            scores = self.score((keys + self.query(state)[:, None]).tanh())
            seen = (scores.softmax(1) * memory).sum(1)
            state = self.cell(lib.concat([words[:, step], seen], 1), state)
            states.append(state)
        return lib.functions.cross_entropy(self.head(lib.concat(states, 0)), labels)

    module = _module(
        lib,
        forward,
        embed=nn.Embedding(200, width),
        key=nn.Linear(width, width),
        query=nn.Linear(width, width, False),
        score=nn.Linear(width, 1, False),
        cell=nn.GRUCell(2 * width, width),
        head=nn.Linear(width, 200),
    )
    tokens, labels = whole_numbers(200, batch, length), whole_numbers(200, batch * length)
    return Built(module, [normal("memory", (batch, length, width)), tokens, labels])


def _mlp(nn: Any, sizes: tuple[int, ...], activation: Any) -> Any:
    layers = [x for pair in itertools.pairwise(sizes) for x in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def physics(lib: Library, points: int, width: int) -> Built:
    """The residual of Burgers' equation, which holds a second derivative."""

    def forward(self: Any, places: Any) -> Any:
        places = lib.tracked(places)
        u = self.net(places)[:, 0]
        first = lib.derivative(u.sum(), places)
        u_xx = lib.derivative(first[:, 0].sum(), places)[:, 0]
        return ((first[:, 1] + u * first[:, 0] - 0.01 * u_xx) ** 2).mean()

    net = _mlp(lib.nn, (2, width, width, width, 1), lib.nn.Tanh)
    return Built(_module(lib, forward, net=net), [normal("places", (points, 2))])


def small_mlp(lib: Library, batch: int, width: int) -> Built:
    def forward(self: Any, x: Any, labels: Any) -> Any:
        return lib.functions.cross_entropy(self.net(x), labels)

    net = _mlp(lib.nn, (width, width, width, 10), lib.nn.ReLU)
    inputs = [normal("x", (batch, width)), whole_numbers(10, batch)]
    return Built(_module(lib, forward, net=net), inputs)


class Model(NamedTuple):
    build: Callable[..., Built]
    sizes: tuple[int, ...]
    optimizer: str  # Empty for inference.

    def optimizer_of(self, optim: Any, parameters: Any, **options: Any) -> Any:
        rate = 0.01 if self.optimizer == "SGD" else 1e-4
        return getattr(optim, self.optimizer)(parameters, lr=rate, **options)


MODELS: dict[str, Model] = {}
for _build, _optimizer, _about, *_both in [
    # The sizes, and the GFLOP of their matrix arithmetic.
    (vit, "AdamW", "four blocks on 4x4 patches", ((16, 32, 192, 3), 11.5), ((6, 48, 160, 5), 7.35)),
    (llama, "AdamW", "four Llama blocks", ((4, 128, 256, 8), 12.2), ((3, 200, 192, 4), 8.99)),
    (bert, "", "six BERT blocks", ((1, 128, 768, 12), 11.2), ((4, 48, 384, 12), 4.16)),
    (resnet50, "", "ResNet-50", ((1, 224), 8.18), ((3, 160), 12.5)),
    (recurrent, "Adam", "a GRU cell with attention", ((16, 20, 64), 0.110), ((8, 30, 96), 0.173)),
    (physics, "Adam", "Burgers' equation", ((256, 32), 0), ((500, 20), 0)),
    (small_mlp, "SGD", "three layers", ((32, 64), 0.00143), ((50, 48), 0.00130)),
]:
    for _family, (_sizes, _gflop) in zip(("", "other/"), _both, strict=True):
        _name = _family + _build.__name__.replace("_", "-")
        MODELS[_name] = Model(_build, _sizes, _optimizer)
        add(Workload(_name, f"{_about} at {_sizes}", flops=_gflop * 1e9, by_default=not _family))
