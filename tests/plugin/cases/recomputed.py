"""`tg.checkpoint` is the call that it makes, and hooks that only look change no type."""

import typedgrad as tg
from typedgrad import CPU, D2, Variable, f32, nn
from typedgrad.dims import B, In


def halves(
    x: Variable[f32, D2[B, In], CPU], *, by: float
) -> tuple[Variable[f32, D2[In, B], CPU], str]:
    return x.T * by, "text"


def checkpoints(x: Variable[f32, D2[B, 3], CPU]) -> None:
    layer = nn.Linear(3, 4)
    h = tg.checkpoint(layer, x)  # is: f32 (B, 4) CPU
    y, text = tg.checkpoint(halves, h, by=2)  # is: f32 (4, B) CPU
    z = tg.checkpoint(lambda: layer(x).sum(0))  # is: f32 (4,) CPU
    w = tg.checkpoint(tg.checkpoint, tg.relu, h)  # is: f32 (B, 4) CPU
    tg.checkpoint(layer, h)  # shape: 3 4
    tg.checkpoint(halves, x, by=2, text=text)  # call-arg: text
    print(y, z, w, tg.checkpoint(lambda one: one @ h.T, h))


def look(module: nn.Module, args: object, output: Variable) -> None:
    output.retain_grad()


def hooks(x: Variable[f32, D2[B, 3], CPU], seen: list[Variable]) -> None:
    layer = nn.Linear(3, 4)
    layer.register_forward_pre_hook(lambda module, args: seen.append(args[0]))
    with layer.register_forward_hook(look), tg.enable_grad():
        h = layer(x)  # is: f32 (B, 4) CPU
    h.register_hook(seen.append).remove()
    h.register_hook(lambda gradient: gradient.clip(-1, 1))
