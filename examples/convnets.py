"""EfficientNet-B0, EfficientNet-Lite0 and ResNet-18 under timm's key names, for efficientnet.py."""

import re

import typedgrad as tg
from typedgrad import D2, D4, Variable, f32, nn

# For each of EfficientNet's stages: expansion, channels, blocks, first stride, kernel size.
STAGES = (
    (1, 16, 1, 1, 3),
    (6, 24, 2, 2, 3),
    (6, 40, 2, 2, 5),
    (6, 80, 3, 2, 3),
    (6, 112, 3, 1, 5),
    (6, 192, 4, 2, 5),
    (6, 320, 1, 1, 3),
)


class Style:
    """What all layers of an EfficientNet share.

    Weights `from_tensorflow` were trained with another epsilon, and with padding that is wider
    at the bottom and right than at the top and left.
    """

    def __init__(self, lite: bool, from_tensorflow: bool, device: tg.Device) -> None:
        self.lite, self.from_tensorflow, self.device = lite, from_tensorflow, device

    def conv(
        self, n_in: int, n_out: int, kernel: int = 1, stride: int = 1, groups: int = 1
    ) -> nn.Conv2d:
        padding = 0 if self.from_tensorflow and stride > 1 else kernel // 2
        return nn.Conv2d(
            n_in, n_out, kernel, stride, padding, groups=groups, bias=False, device=self.device
        )

    def norm(self, channels: int) -> nn.BatchNorm2d:
        return nn.BatchNorm2d(channels, 1e-3 if self.from_tensorflow else 1e-5, device=self.device)

    def pad(self, x: Variable[f32, D4], kernel: int, stride: int) -> Variable[f32, D4]:
        if not self.from_tensorflow or stride == 1:
            return x
        totals = [kernel - 1 - (size - 1) % stride for size in x.shape[2:]]
        return tg.pad(x, [(0, 0), (0, 0), *((n // 2, n - n // 2) for n in totals)])

    def activate(self, x: Variable[f32, D4]) -> Variable[f32, D4]:
        return tg.relu6(x) if self.lite else tg.silu(x)


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int, squeezed: int, device: tg.Device) -> None:
        super().__init__()
        self.conv_reduce = nn.Conv2d(channels, squeezed, 1, device=device)
        self.conv_expand = nn.Conv2d(squeezed, channels, 1, device=device)

    def forward(self, x: Variable[f32, D4]) -> Variable[f32, D4]:
        squeezed = tg.silu(self.conv_reduce(x.mean(axis=(2, 3), keepdims=True)))
        return x * tg.sigmoid(self.conv_expand(squeezed))


class Separable(nn.Module):
    def __init__(self, n_in: int, n_out: int, style: Style) -> None:
        super().__init__()
        self.style = style
        self.conv_dw, self.bn1 = style.conv(n_in, n_in, 3, groups=n_in), style.norm(n_in)
        self.se = nn.Identity() if style.lite else SqueezeExcite(n_in, n_in // 4, style.device)
        self.conv_pw, self.bn2 = style.conv(n_in, n_out), style.norm(n_out)

    def forward(self, x: Variable[f32, D4]) -> Variable[f32, D4]:
        return self.bn2(self.conv_pw(self.se(self.style.activate(self.bn1(self.conv_dw(x))))))


class InvertedResidual(nn.Module):
    def __init__(
        self, n_in: int, n_out: int, wide: int, kernel: int, stride: int, style: Style
    ) -> None:
        super().__init__()
        self.style, self.kernel, self.stride = style, kernel, stride
        self.conv_pw, self.bn1 = style.conv(n_in, wide), style.norm(wide)
        self.conv_dw, self.bn2 = style.conv(wide, wide, kernel, stride, wide), style.norm(wide)
        self.se = nn.Identity() if style.lite else SqueezeExcite(wide, n_in // 4, style.device)
        self.conv_pwl, self.bn3 = style.conv(wide, n_out), style.norm(n_out)

    def forward(self, x: Variable[f32, D4]) -> Variable[f32, D4]:
        style = self.style
        h = style.activate(self.bn1(self.conv_pw(x)))
        h = style.activate(self.bn2(self.conv_dw(style.pad(h, self.kernel, self.stride))))
        h = self.bn3(self.conv_pwl(self.se(h)))
        return h + x if h.shape == x.shape else h


class EfficientNet(nn.Module):
    def __init__(self, classes: int, style: Style) -> None:
        super().__init__()
        self.style = style
        self.conv_stem, self.bn1 = style.conv(3, 32, 3, stride=2), style.norm(32)
        stages, n_in = [nn.Sequential(Separable(32, 16, style))], 16
        for expansion, n_out, count, first_stride, kernel in STAGES[1:]:
            blocks = []
            for stride in (first_stride, *[1] * (count - 1)):
                blocks.append(
                    InvertedResidual(n_in, n_out, expansion * n_in, kernel, stride, style)
                )
                n_in = n_out
            stages.append(nn.Sequential(*blocks))
        self.blocks = nn.Sequential(*stages)
        self.conv_head, self.bn2 = style.conv(320, 1280), style.norm(1280)
        self.classifier = nn.Linear(1280, classes, device=style.device)

    def features(self, x: Variable[f32, D4]) -> Variable[f32, D2]:
        h = self.style.activate(self.bn1(self.conv_stem(self.style.pad(x, 3, 2))))
        return self.style.activate(self.bn2(self.conv_head(self.blocks(h)))).mean(axis=(2, 3))

    def forward(self, x: Variable[f32, D4]) -> Variable[f32, D2]:
        return self.classifier(self.features(x))


class Residual(nn.Module):
    def __init__(self, n_in: int, n_out: int, stride: int, device: tg.Device) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(n_in, n_out, 3, stride, padding=1, bias=False, device=device)
        self.bn1 = nn.BatchNorm2d(n_out, device=device)
        self.conv2 = nn.Conv2d(n_out, n_out, 3, padding=1, bias=False, device=device)
        self.bn2 = nn.BatchNorm2d(n_out, device=device)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            narrow = nn.Conv2d(n_in, n_out, 1, stride, bias=False, device=device)
            self.downsample = nn.Sequential(narrow, nn.BatchNorm2d(n_out, device=device))

    def forward(self, x: Variable[f32, D4]) -> Variable[f32, D4]:
        return tg.relu(self.bn2(self.conv2(tg.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class ResNet18(nn.Module):
    def __init__(self, classes: int, device: tg.Device) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False, device=device)
        self.bn1 = nn.BatchNorm2d(64, device=device)
        self.layer1 = nn.Sequential(Residual(64, 64, 1, device), Residual(64, 64, 1, device))
        self.layer2 = nn.Sequential(Residual(64, 128, 2, device), Residual(128, 128, 1, device))
        self.layer3 = nn.Sequential(Residual(128, 256, 2, device), Residual(256, 256, 1, device))
        self.layer4 = nn.Sequential(Residual(256, 512, 2, device), Residual(512, 512, 1, device))
        self.fc = nn.Linear(512, classes, device=device)

    def features(self, x: Variable[f32, D4]) -> Variable[f32, D2]:
        h = tg.max_pool2d(tg.relu(self.bn1(self.conv1(x))), 3, stride=2, padding=1)
        return self.layer4(self.layer3(self.layer2(self.layer1(h)))).mean(axis=(2, 3))

    def forward(self, x: Variable[f32, D4]) -> Variable[f32, D2]:
        return self.fc(self.features(x))


_OUTER = {"_conv_stem": "conv_stem", "_bn0": "bn1", "_conv_head": "conv_head", "_bn1": "bn2",
          "_fc": "classifier"}  # fmt: skip
_INNER = {"_expand_conv": "conv_pw", "_bn0": "bn1", "_depthwise_conv": "conv_dw", "_bn1": "bn2",
          "_se_reduce": "se.conv_reduce", "_se_expand": "se.conv_expand",
          "_project_conv": "conv_pwl", "_bn2": "bn3"}  # fmt: skip
_FIRST = {**_INNER, "_bn1": "bn1", "_project_conv": "conv_pw", "_bn2": "bn2"}
_PLACES = [f"blocks.{i}.{j}" for i, stage in enumerate(STAGES) for j in range(stage[2])]


def timm_key(key: str) -> str:
    """timm's name for a key of efficientnet-pytorch. Any other key stays as it is."""
    inside = re.fullmatch(r"_blocks\.(\d+)\.(\w+)\.(\w+)", key)
    if inside and (block := int(inside[1])) < len(_PLACES):
        names = _INNER if block else _FIRST
        return f"{_PLACES[block]}.{names.get(inside[2], inside[2])}.{inside[3]}"
    layer, dot, rest = key.partition(".")
    return _OUTER.get(layer, layer) + dot + rest
