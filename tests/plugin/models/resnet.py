# ruff: noqa: B008
from typing import Any, Generic, Literal

import typedgrad as tg
from typedgrad import CPU, D2, D4, Variable, f32, nn
from typedgrad.dims import B, C, Dev, H, In, Out, W


def conv3x3(n_in: In, n_out: Out, device: Dev, stride: int = 1) -> nn.Conv2d[In, Out, Dev, f32]:
    return nn.Conv2d(n_in, n_out, 3, stride=stride, padding=1, bias=False, device=device)


class Block(nn.Module, Generic[C, Dev]):
    def __init__(self, width: C, device: Dev) -> None:
        super().__init__()
        self.conv1 = conv3x3(width, width, device)
        self.bn1 = nn.BatchNorm2d(width, device=device)
        self.conv2 = nn.Conv2d(width, width, 3, padding="same", device=device)
        self.bn2 = nn.BatchNorm2d(width, device=device)

    def forward(self, x: Variable[f32, D4[B, C, H, W], Dev]) -> Variable[f32, D4[B, C, H, W], Dev]:
        out = tg.relu(self.bn1(self.conv1(x)))
        out = self.bn2(self.conv2(out))
        out += x
        return out.relu()


class Down(nn.Module, Generic[In, Out, Dev]):
    def __init__(self, n_in: In, n_out: Out, device: Dev) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(n_in, n_out, 3, stride=2, padding=1, device=device),
            nn.BatchNorm2d(n_out, device=device),
            nn.ReLU(),
            Block(n_out, device),
        )
        self.shortcut = nn.Conv2d(n_in, n_out, 1, stride=2, device=device)

    def forward(
        self, x: Variable[f32, D4[B, In, H, W], Dev]
    ) -> Variable[f32, D4[B, Out, "H // 2", "W // 2"], Dev]:
        return tg.relu(self.body(x) + self.shortcut(x))


class Bottleneck(nn.Module, Generic[In, C, Dev]):
    def __init__(self, n_in: In, width: C, device: Dev, stride: int = 1) -> None:
        super().__init__()
        self.reduce = nn.Conv2d(n_in, width, 1, device=device)
        self.conv = conv3x3(width, width, device, stride)
        self.expand = nn.Conv2d(width, width * 4, 1, device=device)
        self.downsample: nn.Module | None = None
        if stride != 1 or n_in != width * 4:
            self.downsample = nn.Conv2d(n_in, width * 4, 1, stride=stride, device=device)

    def forward(
        self, x: Variable[f32, D4[B, In, H, W], Dev]
    ) -> Variable[f32, D4[B, "4 * C", Any, Any], Dev]:
        identity = x
        out = self.expand(self.conv(self.reduce(x).relu()).relu())
        if self.downsample is not None:
            identity = self.downsample(x)
        return tg.relu(out + identity)


class ResNet(nn.Module, Generic[Out, Dev]):
    def __init__(self, classes: Out = 10, depth: int = 2, device: Dev = CPU()) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 3, padding=1, device=device)
        self.stage: list[Block[Literal[16], Dev]] = [Block(16, device) for _ in range(depth)]
        self.down1 = Down(16, 32, device)
        self.blocks = [Block(32, device) for _ in range(depth)]
        self.down2 = Down(32, 64, device)
        self.neck = Bottleneck(64, 32, device)
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(128, classes, device=device)

    def forward(self, x: Variable[f32, D4[B, 3, 32, 32], Dev]) -> Variable[f32, D2[B, Out], Dev]:
        x = self.stem(x)
        for first in self.stage:
            x = first(x)
        x = self.down1(x)
        for block in self.blocks:
            x = block(x)
        x = self.down2(x)  # is: f32 (B, 64, 8, 8) Dev
        x = self.pool(self.neck(x))
        x = x.reshape(x.shape[0], -1)  # is: f32 (B, 128) Dev
        return self.fc(x)  # with Linear(128 as Linear(64, shape: 64 128


class Regularized(ResNet[Literal[100], Dev]):
    def __init__(self, device: Dev) -> None:
        super().__init__(100, device=device)
        self.dropout = nn.Dropout(0.1)

    def forward(self, x: Variable[f32, D4[B, 3, 32, 32], Dev]) -> Variable[f32, D2[B, 100], Dev]:
        return self.dropout(super().forward(x))


def main() -> None:
    images = tg.randn((2, 3, 32, 32))
    scores = ResNet()(images)  # is: f32 (2, 10) CPU
    more = Regularized(CPU())(images)  # is: f32 (2, 100) CPU
    (scores.sum() + more.sum()).backward()
