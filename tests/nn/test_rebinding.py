"""After `model = model.to(...)`, nothing goes on using the original in silence."""

import functools
import warnings

import pytest

import typedgrad as tg
from typedgrad import nn


def _recursive(layer):
    def f(x, depth=1):
        return f(x, 0) if depth else layer(x)

    return f


FUNCTIONS = {
    "self": lambda net: lambda x: net.layer(x),
    "method": lambda net: (lambda go: lambda x: go(x))(net.layer.forward),
    "default": lambda net: lambda x, layer=net.layer: layer(x),
    "keyword": lambda net: lambda x, *, layer=net.layer: layer(x),
    "partial": lambda net: functools.partial(lambda k, x: net.layer(x) * k, 2),
    "recursive": lambda net: _recursive(net.layer),
    "jitted": lambda net: tg.jit(lambda x: net.layer(x)),
}


class Net(nn.Module):
    def __init__(self, make):
        super().__init__()
        self.layer = nn.Linear(4, 2)
        self.f = make(self)
        self.held = {"steps": [(make(self),)]}


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_functions_see_the_copy(kind):
    original = Net(FUNCTIONS[kind])
    light = original.to(dtype=tg.bf16)
    for net, dtype in ((light, tg.bf16), (original, tg.f32)):
        for f in (net.f, net.held["steps"][0][0]):
            with tg.no_grad():
                assert f(tg.ones((3, 4), dtype)).dtype == dtype


def test_hooks_write_to_the_callers_objects():
    class Recorder:
        def __call__(self, module, args, output):
            self.seen = module

    model, recorders, found = nn.Sequential(nn.Linear(4, 2)), [Recorder(), Recorder()], []
    model[0].register_forward_hook(recorders[0])
    model[0].register_forward_hook(recorders[1].__call__)
    keep = functools.partial(lambda into, module, args, output: into.append(module), found)
    handle = model[0].register_forward_hook(keep)
    light = model.to(dtype=tg.bf16)
    handle.remove()
    light(tg.ones((3, 4), tg.bf16))
    assert [one.seen for one in recorders] + found == [light[0]] * 3


def test_an_optimizer_that_holds_the_originals_warns():
    model, x = nn.Linear(4, 2), tg.ones((3, 4))
    optimizer = tg.optim.SGD(model.parameters(), lr=0.1)
    moved = model.to(tg.CPU())
    moved(x).sum().backward()
    with pytest.warns(RuntimeWarning, match="make it afterwards"):
        optimizer.step()
    model(x).sum().backward()
    with warnings.catch_warnings(action="error"):
        optimizer.step()
