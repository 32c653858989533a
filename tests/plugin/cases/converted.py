"""bf16, and the copies that `Module.to` gives."""

from typing import Generic

from jaxtyping import BFloat16

import typedgrad as tg
from typedgrad import CPU, D1, D2, Device, OpenCL, Variable, bf16, f16, f32, nn
from typedgrad.dims import B, Dev, F


def halved(x: Variable[F, D1[B], Dev]) -> Variable[F, D1[B], Dev]:
    return tg.tanh(x) / 2


def brain_floats(x: Variable[bf16, D1[3], CPU], y: BFloat16[Variable, "3"]) -> None:
    a = halved(x + y)  # is: bf16 (3,) CPU
    x + tg.ones((3,), f16)  # dtype: bf16 f16
    b = nn.Linear(3, 2, dtype=bf16)(a)  # is: bf16 (2,) CPU
    print(b)


class Portable(nn.Module, Generic[F, Dev]):
    def __init__(self, dtype: type[F], device: Dev) -> None:
        self.fc = nn.Linear(4, 2, device=device, dtype=dtype)

    def forward(self, x: Variable[F, D2[B, 4], Dev]) -> Variable[F, D2[B, 2], Dev]:
        return self.fc(x)


class Fixed(nn.Module):
    def __init__(self) -> None:
        self.fc = nn.Linear(4, 2)


class WithItsOwn(nn.Module):
    def to(self, place: Device) -> "WithItsOwn":
        return self


def replaced_by_name(x: Variable[f32, D2[5, 4], CPU]) -> None:
    named = nn.Sequential({"body": nn.Linear(4, 3), "last": nn.Linear(3, 1000)})
    named.last = nn.Linear(3, 2)
    named(x) @ tg.ones((2, 1))
    longer = nn.Sequential(nn.Linear(4, 3))
    longer.added = nn.Linear(3, 2)
    longer(x) @ tg.ones((2, 1))


def copies(x: Variable[f32, D2[5, 4], CPU], anywhere: Device, maybe: OpenCL | None) -> Fixed:
    half = x.astype(bf16)
    layer = nn.Linear(4, 2).to(OpenCL(), bf16)
    a = layer(half.to(OpenCL()))  # is: bf16 (5, 2) OpenCL
    layer(half)  # device: CPU OpenCL
    layers = nn.Sequential(nn.Linear(4, 3), nn.ReLU(), nn.LayerNorm(3)).to(dtype=bf16)
    b = layers(half)  # is: bf16 (5, 3) CPU
    model = Portable(f32, CPU()).to(dtype=bf16)
    c = model(half)  # is: bf16 (5, 2) CPU
    model(x)  # dtype: bf16 f32
    model.to(anywhere)(half.to(OpenCL()))
    model.to(maybe)(half)
    model.to(OpenCL())  # device: model.to(...)
    print(a, b, c, model.to(dtype=tg.i64))  # dtype: i64
    Fixed().to(dtype=bf16).fc(half)
    Fixed().to(CPU()).fc(half)  # dtype: bf16 f32
    return Fixed().to(OpenCL())
