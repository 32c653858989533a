"""Rows of the op table for ops that take PyTorch's own arguments."""

import torch.nn.functional as F

from tests.table.row import Input, Row


def twin(name, *args, **kwargs):
    """`tg.<name>` beside `torch.nn.functional.<name>`, with the same arguments."""

    def reference(*tensors):
        supply = iter(tensors)
        positional = [next(supply) if isinstance(x, Input) else x for x in args]
        named = {key: next(supply) if isinstance(x, Input) else x for key, x in kwargs.items()}
        return getattr(F, name)(*positional, **named)

    return Row(name, reference, *args, **kwargs)
