"""The workloads, with the inputs and weights that all contenders share. All are float32."""

import math
import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.registry import Step, Workload, add

CONVNET_CHANNELS = (3, 32, 32, 64, 64, 128, 128)
TINY_OPS = 100
# Expansion, channels, blocks, stride and kernel of each stage.
EFFICIENTNET_STAGES = (
    *((1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3)),
    *((6, 112, 3, 1, 5), (6, 192, 4, 2, 5), (6, 320, 1, 1, 3)),
)
TRAINING = ("mlp", "convnet", "ptb", "gpt")

add(Workload("mlp", "a training step of 784-512-512-10, batch 64", flops=0.205e9))
add(Workload("convnet", "a training step of six 3x3 blocks on 32x32, batch 64", flops=14.7e9))
add(Workload("ptb", "a training step of a two-layer LSTM(200), 20 x 35 words", flops=11.1e9))
add(Workload("gpt", "a training step of four blocks of width 128, 12 x 64 tokens", flops=3.96e9))
add(Workload("efficientnet", "EfficientNet-B0 on one 224x224 image", flops=0.78e9))
add(Workload("tiny-op", "one op of y = tanh(y * a) on 4 numbers, and back", repeats=2 * TINY_OPS))
add(Workload("augment", "shuffle, crop and flip 50,000 images of 3x36x36", peer="NumPy"))
add(Workload("masked-select", "79% of 512x3x36x36", peer="NumPy"))
add(Workload("mlp+numpy", "mlp, with a NumPy matmul between its steps", by_default=False))


class Case(NamedTuple):
    """One op, forward and backward. `options` follow the inputs, as both libraries take them."""

    op: str
    shapes: tuple[tuple[int, ...], ...]
    options: dict[str, Any]

    @property
    def takes_images(self) -> bool:
        return self.op.endswith("2d")

    def inputs(self) -> list[NDArray[np.float32]]:
        return [normal(str(position), shape) for position, shape in enumerate(self.shapes)]


def _conv(image: tuple[int, ...], filters: int, kernel: int, **options: int) -> Case:
    weight = (filters, image[1] // options.get("groups", 1), kernel, kernel)
    return Case("conv2d", (image, weight), {"padding": kernel // 2, **options})


SWEEP = {
    "conv-mnist": _conv((64, 1, 28, 28), 32, 3),
    "conv-odd": _conv((7, 19, 37, 29), 43, 3),
    "conv-batch-1": _conv((1, 64, 56, 56), 64, 3),
    "conv-deep-batch-1": _conv((1, 256, 7, 7), 256, 3),
    "conv-wide": _conv((16, 256, 14, 14), 256, 3),
    "conv-5x5": _conv((32, 6, 14, 14), 16, 5),
    "conv-5x5-wide": _conv((8, 48, 27, 27), 96, 5),
    "conv-7x7-stem": _conv((4, 3, 224, 224), 64, 7, stride=2),
    "conv-stride-2": _conv((16, 64, 28, 28), 128, 3, stride=2),
    "conv-dilated": _conv((4, 32, 33, 33), 32, 3, dilation=2),
    "conv-1x1": _conv((16, 96, 28, 28), 24, 1),
    "conv-1x1-stride-2": _conv((16, 128, 28, 28), 256, 1, stride=2),
    "conv-groups-4": _conv((8, 128, 14, 14), 128, 3, groups=4),
    "conv-groups-32": _conv((8, 128, 28, 28), 128, 3, groups=32),
    "conv-depthwise": _conv((8, 96, 56, 56), 96, 3, groups=96),
    "conv-depthwise-7x7": _conv((8, 100, 15, 15), 100, 7, stride=2, groups=100),
    "conv-to-rgb": _conv((16, 32, 32, 32), 3, 3),
    "matmul-square": Case("matmul", ((1024, 1024), (1024, 1024)), {}),
    "matmul-odd": Case("matmul", ((333, 517), (517, 129)), {}),
    "matmul-tall": Case("matmul", ((20_000, 30), (30, 7)), {}),
    "matmul-batched": Case("matmul", ((48, 50, 24), (48, 24, 50)), {}),
    "linear-batch-1": Case("linear", ((1, 2048), (1000, 2048)), {}),
    "linear-batch-8": Case("linear", ((8, 1024), (1024, 1024)), {}),
    "max-pool-3x3": Case("max_pool2d", ((16, 64, 55, 55),), {"kernel_size": 3, "stride": 2}),
    "avg-pool-odd": Case("avg_pool2d", ((32, 6, 27, 27),), {"kernel_size": 2}),
    "layer-norm-odd": Case("layer_norm", ((999, 333),), {"normalized_shape": (333,)}),
    "softmax-short": Case("softmax", ((20_000, 10),), {"axis": -1}),
    "gelu": Case("gelu", ((777, 1001),), {}),
    "attention-long": Case(
        "scaled_dot_product_attention", ((1, 4, 1024, 64),) * 3, {"is_causal": True}
    ),
    "attention-odd": Case("scaled_dot_product_attention", ((5, 3, 77, 40),) * 3, {}),
}
for _name, _case in SWEEP.items():
    add(Workload(f"sweep/{_name}", f"{_case.op} of {_case.shapes}", by_default=False))


def _random(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))


def normal(name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
    return _random(name).standard_normal(shape, np.float32)


def whole_numbers(limit: int, *shape: int) -> NDArray[np.int64]:
    return _random(str(shape)).integers(0, limit, shape)


def weight(key: str, shape: tuple[int, ...]) -> NDArray[Any]:
    """The starting value of an entry of a state_dict."""
    if key.endswith("num_batches_tracked"):
        return np.zeros(shape, np.int64)
    if len(shape) > 1:
        return normal(key, shape) / math.sqrt(math.prod(shape[1:]))
    return normal(key, shape) / 10 + key.endswith(("weight", "running_var"))


def batch(workload: str, times: int = 1) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The inputs and the flat labels of a training step, at `times` the usual batch."""
    random = _random(workload)
    if workload in ("ptb", "gpt"):
        words, shape = (10_000, (20 * times, 35)) if workload == "ptb" else (65, (12 * times, 64))
        return random.integers(0, words, shape), random.integers(0, words, math.prod(shape))
    features = (784,) if workload == "mlp" else (3, 32, 32)
    return normal(workload, (64 * times, *features)), random.integers(0, 10, 64 * times)


def after_matmul(step: Step) -> Step:
    a = normal("a", (256, 256))
    return lambda: (a @ a, step())[1]


def masked() -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    shape = (512, 3, 36, 36)
    return normal("values", shape), _random("mask").random(shape) < 0.79


def padded_images() -> NDArray[np.float32]:
    """Each pixel tells its row, column and channel, so that a result shows how it was made."""
    image = np.arange(3 * 36 * 36, dtype=np.float32).reshape(3, 36, 36)
    return np.tile(image, (50_000, 1, 1, 1))


def crop_statistics(top_rows: NDArray[np.float32]) -> list[float]:
    """What all fair ways to crop and flip agree on, whatever their random numbers."""
    left, right = top_rows[:, 0], top_rows[:, -1]
    rows, columns = np.divmod(np.minimum(left, right), 36)
    means = (round(float(x.mean()), 1) for x in (rows, columns, left > right))
    return [*np.log(top_rows.shape), *means]
