"""Volumes, warps and blocks of pixels, and the loader's dicts."""

from typing import Any, TypedDict

import typedgrad as tg
from typedgrad import CPU, D1, D4, D5, OpenCL, Variable, f32, nn, optim
from typedgrad.dims import B, D, H, W


def volumes(x: Variable[f32, D5[B, 1, D, H, W], CPU]) -> None:
    h = nn.BatchNorm3d(8)(nn.Conv3d(1, 8, 3, padding=1)(x))  # is: f32 (B, 8, D, H, W) CPU
    pooled = nn.AdaptiveAvgPool3d((None, 1, 2))(h)  # is: f32 (B, 8, D, 1, 2) CPU
    up = tg.conv_transpose3d(h, tg.zeros((8, 3, 2, 2, 2)), stride=(2, 1, 1))
    back = tg.max_pool3d(up, 2, (2, 1, 1))  # is: f32 (B, 3, D, H, W) CPU
    warped = tg.grid_sample(h, back.permute(0, 2, 3, 4, 1))  # is: f32 (B, 8, D, H, W) CPU
    nn.InstanceNorm3d(4)(warped)  # shape: 4 8
    nn.MaxPool3d(2, padding=2)  # shape: 2
    print(pooled)


def images(x: Variable[f32, D4[B, 12, H, 4], CPU]) -> None:
    large = nn.PixelShuffle(2)(x)  # is: f32 (B, 3, 2 * H, 8) CPU
    columns = tg.unfold(large, 2, stride=2)  # is: f32 (B, 12, 4 * H) CPU
    tg.pixel_shuffle(x, 3)  # shape: 9 12
    print(columns)


class Item(TypedDict):
    x: Variable[f32, D1[3], CPU]
    name: str


class Untyped:
    def __len__(self) -> int:
        return 8

    def __getitem__(self, index: int) -> Any:
        return {"name": "scan"}


class Loose(Untyped):
    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"name": "scan"}


def items_of_no_known_type() -> None:
    for batch in tg.data.loader(Untyped(), batch_size=4):
        print(batch["name"])
    for entries in tg.data.loader(Loose(), batch_size=4):
        print(entries["name"][0].upper())


def dicts(
    alike: list[dict[str, Variable[f32, D1[3], CPU]]],
    numbers: list[dict[str, int]],
    mixed: list[Item],
    pairs: list[tuple[dict[str, int], int]],
) -> None:
    sampler = tg.data.WeightedRandomSampler(tg.ones((8,)))
    for batch in tg.data.loader(alike, batch_size=4, sampler=sampler, device=OpenCL()):
        x = batch["x"]  # is: f32 (?, 3) OpenCL
    for counts in tg.data.loader(numbers, batch_size=4, sampler=range(3)):
        n = counts["n"]  # is: ? ? CPU
        print(x, n)
    for some in tg.data.loader(mixed, batch_size=4, sampler=tg.randperm(3)):
        print(some["name"][0].upper())
    for features, labels in tg.data.loader(pairs, batch_size=4, sampler=[0, 1]):
        print(features["n"], labels)

    def step(batch: dict[str, Any]) -> Variable[f32, Any, CPU]:
        return model(batch["x"]).mean()

    model = nn.Linear(3, 1)
    batches = tg.data.loader(mixed, batch_size=4)
    tg.train.Trainer(model, optim.SGD(model.parameters(), 0.1), step, batches, batches)
