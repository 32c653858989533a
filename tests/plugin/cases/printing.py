"""Types print with plain sizes, and PyTorch's spellings get the run time's advice."""

from typing import reveal_type

from jaxtyping import Float32

import typedgrad as tg
from typedgrad import CPU, D3, DN, Variable, f32, nn
from typedgrad.dims import B, F, H, Lead, T


def types(
    x: Variable[f32, D3[B, T, 384], CPU],
    y: Variable[F, DN[*Lead, H]],
    z: Float32[Variable, "*batch #n _"],
    anything: Variable,
    pair: tuple[int, str],
) -> None:
    reveal_type(x)
    reveal_type(x.shape)
    reveal_type(x.shape[0] * x.shape[1])
    reveal_type([x.flatten(0, 1) > 0])
    reveal_type((y[..., : y.shape[-1] // 2], z))
    reveal_type(nn.Linear(4, 3)(anything))
    reveal_type(x.sum())
    reveal_type(nn.Linear(384, 3).weight)
    reveal_type(pair)
    ord(x.flatten(1))  # arg-type: (B, 384 * T)


class Net(nn.Module):
    pass


def habits(x: Variable[f32, D3[B, T, 384], CPU], anything: Variable, text: str) -> None:
    x.size(0)  # operator: x.shape[axis]
    anything.size()  # operator: x.shape
    x.view(-1, 384)  # attr-defined: reshape (B, T, 384)
    x.sum(dim=1)  # call-arg: axis=
    x.mean(1, keepdim=True)  # call-arg: keepdims=
    tg.concat([x, x], dim=1)  # call-arg: concat axis=
    nn.Softmax(dim=1)  # call-arg: Softmax axis=
    tg.relu(x, dim=1)  # call-arg: Unexpected
    tg.cat([x, x])  # attr-defined: tg.concat
    nn.ModuleList([])  # attr-defined: plain list
    Net().register_buffer("x", x)  # attr-defined: nn.Buffer
    text.view()  # attr-defined: str
