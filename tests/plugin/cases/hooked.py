"""A forward hook that returns something may change any shape."""

import typedgrad as tg
from typedgrad import CPU, D2, Variable, f32, nn
from typedgrad.dims import B


def narrowed(x: Variable[f32, D2[B, 5], CPU]) -> Variable[f32, D2[B, 1], CPU]:
    model = nn.Sequential(nn.Linear(3, 4), nn.Linear(2, 1))
    model.register_forward_pre_hook(lambda module, args: args[0][:, :3])
    model[0].register_forward_hook(lambda module, args, output: output[:, :2])
    tg.zeros((2, 3)) @ tg.zeros((4, 1))  # shape: 3 4
    return model(x)
