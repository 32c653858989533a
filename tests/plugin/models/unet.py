import itertools
from typing import Any, Generic

import typedgrad as tg
from typedgrad import CPU, D4, Variable, f32, nn
from typedgrad.dims import B, Dev, H, In, Out, W


class DoubleConv(nn.Module, Generic[In, Out, Dev]):
    def __init__(self, n_in: In, n_out: Out, device: Dev) -> None:
        super().__init__()
        self.net = nn.Sequential(
            nn.Conv2d(n_in, n_out, 3, padding=1, device=device),
            nn.GroupNorm(4, n_out, device=device),
            nn.SiLU(),
            nn.Conv2d(n_out, n_out, 3, padding=1, device=device),
        )

    def forward(
        self, x: Variable[f32, D4[B, In, H, W], Dev]
    ) -> Variable[f32, D4[B, Out, H, W], Dev]:
        return self.net(x)


class UNet(nn.Module, Generic[Out, Dev]):
    def __init__(self, classes: Out, device: Dev) -> None:
        super().__init__()
        self.enc1 = DoubleConv(3, 16, device)
        self.enc2 = DoubleConv(16, 32, device)
        self.middle = DoubleConv(32, 64, device)
        self.up2 = nn.ConvTranspose2d(64, 32, 2, stride=2, device=device)
        self.dec2 = DoubleConv(64, 32, device)
        self.up1 = nn.Upsample(scale_factor=2)
        self.dec1 = DoubleConv(32 + 16, 16, device)
        self.head = nn.Conv2d(16, classes, 1, device=device)

    def forward(
        self, x: Variable[f32, D4[B, 3, H, W], Dev]
    ) -> Variable[f32, D4[B, Out, H, W], Dev]:
        first = self.enc1(x)
        second = self.enc2(tg.max_pool2d(first, 2))
        x = self.middle(tg.max_pool2d(second, 2))  # is: f32 (B, 64, H // 4, W // 4) Dev
        x = self.dec2(tg.concat([self.up2(x), second], axis=1))
        x = self.dec1(tg.concat([self.up1(x), first], axis=1))
        return self.head(x)  # with Conv2d(16, classes as Conv2d(32, classes, shape: 32 16


class DeepUNet(nn.Module, Generic[Dev]):
    def __init__(self, device: Dev, widths: tuple[int, ...] = (8, 16, 32)) -> None:
        super().__init__()
        self.downs = [DoubleConv(3, widths[0], device)]
        self.ups = []
        for narrow, wide in itertools.pairwise(widths):
            self.downs.append(DoubleConv(narrow, wide, device))
        for wide, narrow in zip(widths[::-1], widths[-2::-1], strict=False):
            self.ups.append(DoubleConv(wide + narrow, narrow, device))
        self.head = nn.Conv2d(widths[0], 2, 1, device=device)

    def forward(
        self, x: Variable[f32, D4[B, 3, H, W], Dev]
    ) -> Variable[f32, D4[B, 2, Any, Any], Dev]:
        skips = []
        for down in self.downs[:-1]:
            x = down(x)
            skips.append(x)
            x = tg.max_pool2d(x, 2)
        x = self.downs[-1](x)
        for up, skip in zip(self.ups, reversed(skips), strict=True):
            x = tg.interpolate(x, size=skip.shape[2:])
            x = up(tg.concat((x, skip), axis=1))
        return self.head(x)


class UnrolledUNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoders = [DoubleConv(3, 8, CPU()), DoubleConv(8, 16, CPU())]
        self.decoders = [DoubleConv(32, 8, CPU()), DoubleConv(16, 4, CPU())]

    def forward(self, x: Variable[f32, D4[B, 3, 16, 16]]) -> Variable[f32, D4[B, 4, 16, 16]]:
        skips = [self.encoders[0](x)]
        skips.append(self.encoders[1](tg.max_pool2d(skips[-1], 2)))
        x = self.decoders[0](tg.concat([skips[-1], skips.pop()], axis=1))
        x = tg.interpolate(x, scale_factor=2.0)
        return self.decoders[1](tg.concat([x, skips.pop()], axis=1))


def main() -> None:
    images = tg.randn((2, 3, 16, 16))
    masks = UNet(5, CPU())(images)  # is: f32 (2, 5, 16, 16) CPU
    (masks.mean() + DeepUNet(CPU())(images).mean() + UnrolledUNet()(images).mean()).backward()
