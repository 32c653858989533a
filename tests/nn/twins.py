"""Runs a module beside its PyTorch twin."""

import numpy as np
import torch

import typedgrad as tg


def nested(value, convert):
    """`value` with each NumPy array converted. An array given twice becomes one object."""
    made = {}

    def visit(item):
        if isinstance(item, np.ndarray):
            return made.setdefault(id(item), convert(item))
        if isinstance(item, dict):
            return {key: visit(part) for key, part in item.items()}
        return tuple(map(visit, item)) if isinstance(item, tuple | list) else item

    return visit(value), [x for x in made.values() if getattr(x, "requires_grad", False)]


def flat(result):
    if isinstance(result, tuple):
        return [y for part in result for y in flat(part)]
    return [] if result is None else [result]


def assert_close(ours, theirs, what=""):
    want = theirs.detach().numpy()
    np.testing.assert_allclose(ours.to(tg.CPU()).numpy(), want, 2e-4, 2e-5, what, strict=True)


def to_variable(array, device):
    return tg.variable(array, device=device, requires_grad=array.dtype.kind == "f")


def to_tensor(array):
    return torch.tensor(array, requires_grad=array.dtype.kind == "f")


def load_twin(ours, theirs):
    """Give both the same weights, away from the ones and zeros that they start with."""
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert [*dict(ours.named_parameters())] == [*dict(theirs.named_parameters())]
    ours.load_state_dict(theirs.state_dict())


def assert_same_step(ours, theirs, device, /, *args, **kwargs):
    """The outputs, all gradients, and the state after the call. Arrays stand for inputs."""
    (our_args, our_kwargs), our_inputs = nested((args, kwargs), lambda x: to_variable(x, device))
    (their_args, their_kwargs), their_inputs = nested((args, kwargs), to_tensor)
    outputs, twins = flat(ours(*our_args, **our_kwargs)), flat(theirs(*their_args, **their_kwargs))
    our_sum = their_sum = 0
    for position, (y, twin) in enumerate(zip(outputs, twins, strict=True)):
        assert_close(y, twin, f"output {position}")
        upstream = torch.randn_like(twin)
        our_sum += (y * tg.variable(upstream.numpy(), device=device)).sum()
        their_sum += (twin * upstream).sum()
    found = tg.grad(our_sum, [*our_inputs, *ours.parameters()])
    wanted = torch.autograd.grad(their_sum, [*their_inputs, *theirs.parameters()])
    for position, pair in enumerate(zip(found, wanted, strict=True)):
        assert_close(*pair, f"gradient {position}")
    for key, value in ours.state_dict().items():
        assert_close(value, theirs.state_dict()[key], key)
