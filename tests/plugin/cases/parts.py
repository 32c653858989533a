"""The modules of a Sequential or a model, and the columns of a data set."""

import typedgrad as tg
from typedgrad import CPU, D3, OpenCL, Variable, i64, nn, u8


def members(unknown: nn.Sequential, index: int) -> nn.Module:
    layers = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 1000))
    w = layers[0].weight  # is: f32 (4, 3) CPU
    h = layers[:-1](tg.zeros((2, 3)))  # is: f32 (2, 4) CPU
    layers[-1](w)  # shape: 4 3
    print(h, layers[::0], layers[9], layers[index].weight, [layer.weight for layer in unknown])
    print(nn.Sequential({"fc": nn.Linear(3, 4)}).fc.weight)
    layers[2] = nn.Linear(layers[2].in_features, 7)
    layers[2](h) @ tg.zeros((7, 1))
    return unknown[0]


class Classifier(nn.Module):
    def __init__(self) -> None:
        self.fc = nn.Linear(8, 1000)


def fine_tune(model: Classifier) -> None:
    model.fc = nn.Sequential(nn.Dropout(0.2), nn.Linear(model.fc.in_features, 2))
    y = model.fc(tg.zeros((3, 8)))
    model.fc = nn.Identity()
    model.fc(y) @ tg.zeros((2, 1))


class Pictures:
    def __len__(self) -> int:
        return 8

    def __getitem__(self, index: int) -> tuple[Variable[u8, D3[3, 8, 8], CPU], int]:
        return tg.zeros((3, 8, 8), u8), index


def columns() -> None:
    for pictures, labels in tg.data.loader(Pictures(), batch_size=4, device=OpenCL()):
        x = pictures  # is: u8 (?, 3, 8, 8) OpenCL
        y = labels  # is: i64 (?,) OpenCL
    rows = [(tg.zeros((5,)), tg.zeros((2, 6), i64)) for _ in range(8)]
    for features, targets in tg.data.loader(rows, batch_size=4):
        a = features  # is: f32 (?, 5) CPU
        b = targets  # is: i64 (?, 2, 6) CPU
    print(x, y, a, b)
