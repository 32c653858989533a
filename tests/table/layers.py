import numpy as np
import torch
import torch.nn.functional as F

from tests.nn.rows import twin
from tests.table.row import SPECIAL, Input, Row, between, floats, given, integers

EXTREME = given([[201.7, -201.7, 0.0], [1e30, -1e30, 1e30], [-np.inf, 1.0, 2.0]])
OFFSET = Input(lambda rng: 1000 + rng.integers(-64, 64, (6, 3, 4)) / 8)  # Exact in f32.
RUNNING = (floats(3, grad=False), between(0.5, 2, 3, grad=False))
Q, K, V = floats(2, 3, 5, 4), floats(2, 3, 6, 4), floats(2, 3, 6, 7)
# The third query sees no key.
SEES = given((np.arange(30).reshape(5, 6) % 4 > 0) & (np.arange(5) != 2)[:, None])


def softmaxes(x, axis=-1):
    return [
        Row(name, lambda x, name=name: getattr(torch, name)(x, axis), x, axis)
        for name in ("softmax", "log_softmax")
    ]


def attention(*args, **kwargs):
    return twin("scaled_dot_product_attention", *args, **kwargs)


def causal_and_masked(q, k, v, mask):
    return F.scaled_dot_product_attention(q, k, v, mask.tril())


def lower_right(q, k, v, mask=None):
    sees = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril(k.shape[-2] - q.shape[-2])
    mask = sees if mask is None else mask.masked_fill(~sees, -np.inf)
    return F.scaled_dot_product_attention(q, k, v, mask)


ROWS = [
    *softmaxes(floats(3, 37)),
    *softmaxes(floats(2, 3, 4), -2),
    *softmaxes(floats(1)),
    *softmaxes(floats(0, 3)),
    *softmaxes(floats(3, 0)),
    *(row.rough() for row in softmaxes(EXTREME)),
    *(row.rough() for row in softmaxes(given([[0.0, x] for x in SPECIAL] + [[-np.inf] * 2]))),
    twin("dropout", floats(3, 4), 0.5, training=False),
    twin("dropout", floats(3, 4), 1.0),
    twin("dropout2d", floats(2, 3, 1, 2), 1.0),
    twin("embedding", integers(0, 5, 3, 4), floats(5, 3)),
    twin("embedding", integers(0, 5, 9, dtype=np.int32), floats(5, 1), padding_idx=-2).rough(),
    twin("embedding", integers(0, 5), floats(5, 3)),
    twin("embedding", integers(0, 5, 0, 2), floats(5, 3)),
    twin("batch_norm", floats(4, 3, 5, 2), None, None, floats(3), floats(3), training=True),
    twin("batch_norm", floats(5, 3), *RUNNING, None, None, True, 0.3, 1e-2),
    twin("batch_norm", floats(1, 3, 4), None, None, floats(3), training=True),
    twin("batch_norm", OFFSET, None, None, training=True).looser(10),
    twin("batch_norm", given(np.ones((4, 2))), None, None, training=True).rough(),
    twin("batch_norm", given([[1, 2], [np.nan, 3], [0, 5]]), None, None, training=True).rough(),
    twin("batch_norm", floats(2, 3, 4, 2), *RUNNING, floats(3), floats(3)),
    twin("batch_norm", floats(1, 3), *RUNNING),
    twin("batch_norm", floats(0, 3, 2), *RUNNING, floats(3), floats(3), training=True),
    twin("layer_norm", floats(2, 3, 21), (21,), floats(21), floats(21)),
    twin("layer_norm", floats(2, 3, 4), (3, 4), floats(3, 4), eps=0.1),
    twin("layer_norm", floats(5), (5,), None, floats(5)),
    twin("layer_norm", floats(3, 1), (1,)),
    twin("layer_norm", floats(0, 4), (4,), floats(4), floats(4)),
    twin("layer_norm", OFFSET, (3, 4)).looser(10),
    twin("layer_norm", given([[1, np.nan, 2], [1, 2, 4], [3, 3, 3]]), (3,)).rough(),
    twin("group_norm", floats(2, 6, 3, 2), 3, floats(6), floats(6)),
    twin("group_norm", floats(3, 4), 1),
    twin("group_norm", floats(1, 2, 5), 2, floats(2), floats(2), eps=0.1),
    twin("group_norm", floats(0, 4, 2), 2),
    twin("rms_norm", floats(2, 3, 5), (5,), floats(5)),
    twin("rms_norm", floats(2, 3, 4), (3, 4), eps=0.1),
    twin("rms_norm", floats(0, 1), (1,), floats(1)),
    twin("rms_norm", given([[0, 0], [1, np.nan], [1e15, -1e15]]), (2,), eps=1e-6).rough(),
    attention(Q, K, V),
    attention(floats(1, 2, 19, 16), floats(1, 2, 19, 16), floats(1, 2, 19, 16), is_causal=True),
    attention(Q, K, V, is_causal=True, scale=0.3),
    attention(Q, K, V, SEES),
    Row("scaled_dot_product_attention", causal_and_masked, Q, K, V, SEES, is_causal=True),
    attention(Q, K, V, floats(2, 1, 1, 6, grad=False)),
    attention(Q, K, V, floats(3, 5, 6)),
    attention(floats(5, 4), floats(6, 4), floats(6, 1), SEES),
    attention(floats(2, 1, 4), floats(2, 1, 4), floats(2, 1, 3)),
    attention(floats(2, 2, 3, 5, 4), floats(2, 1, 1, 6, 4), floats(1, 2, 3, 6, 2), SEES),
    attention(floats(2, 6, 5, 4), K, V, enable_gqa=True),
    attention(floats(2, 6, 1, 4), K, V, floats(2, 6, 1, 6), enable_gqa=True),
    attention(floats(2, 6, 1, 4), K, V, floats(1, 6, grad=False), enable_gqa=True),
    *(
        Row("scaled_dot_product_attention", lower_right, *inputs, is_causal="lower_right")
        for inputs in [
            (Q, K, V, floats(5, 6)),
            *((floats(2, 3, queries, 4), K, V) for queries in (1, 5, 6, 8)),
        ]
    ),
    attention(floats(0, 3, 5, 4), floats(0, 3, 6, 4), floats(0, 3, 6, 4)),
    attention(Q, floats(2, 3, 0, 4), floats(2, 3, 0, 4)),
    attention(given([[[[300.0], [-300]]]]), given([[[[300.0], [1]]]]), floats(1, 1, 2, 1)).rough(),
]
