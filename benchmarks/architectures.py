"""The layer stacks that read the same in typedgrad and in PyTorch, given either's `nn`."""

import itertools
from collections.abc import Callable
from typing import Any

from benchmarks.workloads import CONVNET_CHANNELS, EFFICIENTNET_STAGES


def mlp(nn: Any, **placed: Any) -> Any:
    hidden = nn.Linear(784, 512, **placed), nn.ReLU(), nn.Linear(512, 512, **placed), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(512, 10, **placed))


def convnet(nn: Any, **placed: Any) -> Any:
    layers = []
    for block, (before, after) in enumerate(itertools.pairwise(CONVNET_CHANNELS)):
        layers += _conv_norm(nn, before, after, 3, **placed)
        layers += [nn.ReLU(), nn.MaxPool2d(2)] if block % 2 else [nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(2048, 10, **placed))


def efficientnet(
    nn: Any, gated: Callable[..., Any], residual: Callable[..., Any], **placed: Any
) -> Any:
    """`gated(f)` is the module for x * f(x), and `residual(f)` that for x + f(x)."""
    layers, before = [*_conv_norm(nn, 3, 32, 3, stride=2, **placed), nn.SiLU()], 32
    for expansion, after, blocks, first_stride, kernel in EFFICIENTNET_STAGES:
        for stride in (first_stride, *[1] * (blocks - 1)):
            wide, narrow = before * expansion, before // 4
            expand = (
                [*_conv_norm(nn, before, wide, 1, **placed), nn.SiLU()] if expansion > 1 else []
            )
            squeeze = nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, narrow, 1, **placed), nn.SiLU()
            block = nn.Sequential(
                *expand,
                *_conv_norm(nn, wide, wide, kernel, stride=stride, groups=wide, **placed),
                nn.SiLU(),
                gated(nn.Sequential(*squeeze, nn.Conv2d(narrow, wide, 1, **placed), nn.Sigmoid())),
                *_conv_norm(nn, wide, after, 1, **placed),
            )
            layers.append(residual(block) if stride == 1 and before == after else block)
            before = after
    layers += [*_conv_norm(nn, before, 1280, 1, **placed), nn.SiLU(), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(1280, 1000, **placed))


def _conv_norm(
    nn: Any, before: int, after: int, kernel: int, stride: int = 1, groups: int = 1, **placed: Any
) -> list[Any]:
    shape = {"stride": stride, "padding": kernel // 2, "groups": groups}
    conv = nn.Conv2d(before, after, kernel, bias=False, **shape, **placed)
    return [conv, nn.BatchNorm2d(after, **placed)]


def optimizer(optim: Any, workload: str, parameters: Any, **options: Any) -> Any:
    if workload == "gpt":
        return optim.AdamW(parameters, lr=1e-3, **options)
    momentum = 0.9 if workload == "convnet" else 0
    return optim.SGD(
        parameters, lr=0.1 if workload == "ptb" else 0.01, momentum=momentum, **options
    )
