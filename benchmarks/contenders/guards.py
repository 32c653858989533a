"""A guarded call beside jaxtyping's, and a dry run beside a real one."""

import contextlib
from collections.abc import Callable
from typing import Any

from beartype import beartype
from jaxtyping import Float32, jaxtyped

import typedgrad as tg
from benchmarks.registry import Step, Workload, add, enter
from typedgrad import CPU, D2, Variable, f32, nn, optim
from typedgrad.dims import B, K, N

_CALLS = 1000
_BATCH = 8

add(Workload("guarded-call", "a call with two matrices and a result", "jaxtyped", repeats=_CALLS))
add(Workload("dry-run", f"a ResNet-50 training step on {_BATCH} images", "typedgrad"))


def _native(
    a: Variable[f32, D2[B, K], CPU], b: Variable[f32, D2[K, N], CPU]
) -> Variable[f32, D2[B, K], CPU]:
    return a


def _quoted(a: Float32[Variable, "b k"], b: Float32[Variable, "k n"]) -> Float32[Variable, "b k"]:
    return a


class _Guarded(nn.Module):
    def forward(
        self, a: Variable[f32, D2[B, K], CPU], b: Variable[f32, D2[K, N], CPU]
    ) -> Variable[f32, D2[B, K], CPU]:
        return a


@enter("typedgrad", "guarded-call", guard="checked")
@enter("typedgrad, jaxtyping's spelling", "guarded-call", guard="quoted")
@enter("typedgrad, a module's forward", "guarded-call", guard="module")
@enter("jaxtyped", "guarded-call", guard="jaxtyped")
def guarded_call(guard: str) -> Step:
    functions: dict[str, Callable[..., Any]] = {
        "checked": tg.checked(_native),
        "quoted": tg.checked(_quoted),
        "module": _Guarded(),
        "jaxtyped": jaxtyped(typechecker=beartype)(_quoted),
    }
    function, a, b = functions[guard], tg.zeros((64, 784)), tg.zeros((784, 10))

    def step() -> Any:
        for _ in range(_CALLS):
            result = function(a, b)
        return result.shape

    return step


def _conv_norm(before: int, after: int, kernel: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(after))


class _Bottleneck(nn.Module):
    def __init__(self, before: int, width: int, stride: int) -> None:
        super().__init__()
        self.narrow, self.middle = _conv_norm(before, width, 1), _conv_norm(width, width, 3, stride)
        self.widen = _conv_norm(width, 4 * width, 1)
        self.shortcut = None if before == 4 * width else _conv_norm(before, 4 * width, 1, stride)

    def forward(self, x: Variable[f32, 4]) -> Variable[f32, 4]:
        y = self.widen(tg.relu(self.middle(tg.relu(self.narrow(x)))))
        return tg.relu(y + (x if self.shortcut is None else self.shortcut(x)))


def resnet50() -> nn.Module:
    layers, before = [_conv_norm(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width, blocks, first_stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for stride in (first_stride, *[1] * (blocks - 1)):
            layers.append(_Bottleneck(before, width, stride))
            before = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048, 1000))


@enter("typedgrad", "dry-run", dry=False)
@enter("typedgrad, dry run", "dry-run", dry=True)
def resnet_step(dry: bool) -> Step:
    model = resnet50()
    optimizer = optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    x, labels = tg.randn((_BATCH, 3, 224, 224)), tg.randint(0, 1000, (_BATCH,))

    def step() -> Any:
        with tg.dry_run() if dry else contextlib.nullcontext():
            optimizer.zero_grad()
            logits = model(x)
            tg.cross_entropy(logits, labels).backward()
            optimizer.step()
        return logits.shape  # A dry run has no values to compare.

    return step
