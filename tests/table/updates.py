"""`x.at[key]`. NumPy says which elements a key means, and PyTorch combines them."""

import numpy as np
import torch

from tests.table.row import Input, Row, booleans, floats, given, integers

X = floats(2, 3, 4)
REDUCTIONS = {"add": "sum", "max": "amax", "min": "amin"}


def updated(how, key, value, x=X):
    key = key if isinstance(key, tuple) else (key,)
    key = tuple(given(item) if isinstance(item, list | bool) else item for item in key)

    def reference(x, *others):
        supply = iter(others)
        plain = tuple(next(supply).numpy() if isinstance(item, Input) else item for item in key)
        places = np.asarray(np.arange(x.numel()).reshape(x.shape)[plain])
        values = next(supply) if isinstance(value, Input) else torch.tensor(value, dtype=x.dtype)
        values, places = values.expand(places.shape).flatten(), places.flatten()
        if how != "set":
            result = x.flatten().scatter_reduce(0, torch.tensor(places), values, REDUCTIONS[how])
            return result.reshape(x.shape)
        sources = np.arange(x.numel())
        for turn, place in enumerate(places):
            sources[place] = x.numel() + turn
        return torch.cat([x.flatten(), values])[sources].reshape(x.shape)

    return Row(f"at_{how}", reference, x, key, value)


s = np.s_
THREE_OF_TWELVE = given(np.arange(12).reshape(3, 4) % 5 == 0)
ROWS = [
    *(
        updated(how, key, value)
        for how in ("set", "add", "max", "min")
        for key, value in [
            (s[-1, None, ::-2], floats(2, 1)),
            (s[:, [2, -1, 0, 2]], floats(2, 4, 4)),
            (s[[0, 1, 0], ::2, [3, 3, -1]], floats(3, 2)),
            (booleans(2, 3), floats(4)),
        ]
    ),
    updated("set", ..., floats(4)),
    updated("set", (), 2, floats()),
    updated("set", integers(0, 2, 0), 1.5),
    updated("set", s[1, :, [0, 2]], floats(2, 3)),
    updated("set", s[:, [[0], [2]], [1, -1]], floats(2, 1, 2)),
    updated("set", booleans(2, 3, 4), -1),
    updated("set", (0, slice(None), given([True, False, True, True])), floats(3)),
    updated("set", (s[::-1], THREE_OF_TWELVE), floats(2, 3)),
    updated("add", ([1, 0, 1], THREE_OF_TWELVE), 2),
    updated("add", s[:, True], floats(4)),
    updated("set", integers(-9, 9, 50), integers(0, 99, 50), integers(0, 99, 9)),
    updated("set", s[[0, 2]], True, booleans(3, 2)),
    updated("max", integers(0, 5, 60), integers(0, 99, 60, 2), integers(0, 99, 5, 2)),
    updated("max", s[[0, 0, 1]], given([1.0, 1.0, 2.0]), given([1.0, 3.0, 5.0])).rough(),
]
