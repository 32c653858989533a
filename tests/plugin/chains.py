"""Random chains of ops as source text, with what the run time says about each step."""

import random

import typedgrad as tg

PRELUDE = "import typedgrad as tg\nfrom typedgrad import CPU, OpenCL, bool_, f32, f64, i64, nn\n"
_NAMES = vars(tg) | {"tg": tg}
_DTYPES = {tg.f32: "f32", tg.f64: "f64", tg.i64: "i64", tg.bool_: "bool_"}

# {n} is mostly a size of x, {last} its last and {second} its second; {a} and {b} are axes.
_STEPS = """
x.relu() | x.exp() | -x | x * 2 | 0.5 * x | x / 2 | x > 0 | x.astype({dtype}) | x.astype(f32)
x.to({device}) | x + {like} | {like} - x | x * {tail} | tg.maximum(x, {tail}) | x == {like}
tg.where(x > 0, x, {tail}) | x.masked_fill({like} > 0, 0) | x.clip(0, 1) | x.detach()
x.sum({a}) | x.mean({a}, keepdims=True) | x.max(axis=({a}, {b})) | x.argmax({a}) | x.std()
x.cumsum({a}) | tg.softmax(x, axis={a}) | tg.topk(x, {small}, axis={a})[1] | tg.sort(x, {a})
x.reshape({n}, -1) | x.reshape(-1, {n}, {small}) | x.reshape(({n}, {n})) | x.flatten({a})
x.permute({order}) | x.swapaxes({a}, {b}) | x.T | x.mT | x.unsqueeze({a}) | x.squeeze({a})
x[None] | x[{small}] | x[..., {small}:] | x[:, ::2] | x[-{small}:, None] | x[..., -1, :{n}]
x[tg.zeros((2, 3), i64, device=x.device)] | tg.tile(x, (2, 1)) | tg.repeat(x, 2, axis={a})
tg.concat([x, {like}], axis={a}) | tg.stack([x, {like}, x], axis={a}) | x.tril()
tg.split(x, {small}, axis={a})[0] | tg.pad(x, {small}) | x.broadcast_to((2, {sizes}))
x @ tg.ones(({last}, 3), device=x.device) | x @ x.mT | tg.einsum("...i,...i->...", x, {like})
x.reshape(x.shape[0], x.shape[-1] // 2, -1) | tg.zeros((len(x), 2 * x.shape[-1] + 1))
nn.Linear({last}, {small}, device=x.device)(x) | nn.LayerNorm({last})(x) | nn.Flatten()(x)
nn.Conv2d({second}, 4, {small}, stride={small}, padding=1)(x) | nn.BatchNorm2d({second})(x)
nn.Conv1d({second}, 2, 3, padding="same")(x) | tg.max_pool2d(x, {small}) | nn.Dropout()(x)
nn.ConvTranspose2d({second}, 2, {small}, stride=2)(x) | tg.interpolate(x, scale_factor=2)
nn.AdaptiveAvgPool2d({small})(x) | nn.GRU({last}, 3, bidirectional=True)(x)[{bit}]
nn.Sequential(nn.Linear({last}, {n}), nn.ReLU(), nn.Linear({last}, 2))(x)
nn.MultiheadAttention({last}, {small})(x, x, x)[0] | tg.mse_loss(x, {like}, reduction="none")
tg.cross_entropy(x, tg.zeros(({n},), i64), reduction="none") | nn.Embedding(5, 3)(x.argmax({a}))
"""
STEPS = [step for line in _STEPS.strip().splitlines() for step in line.split(" | ")]


class _Blanks(dict):
    def __init__(self, chance, x):
        self.chance, self.x = chance, x

    def _size(self, right):
        return right if self.chance.random() < 0.85 else self.chance.choice([1, 2, 3, 4])

    def _like(self, sizes):
        chance = self.chance
        dtype = "x.dtype" if chance.random() < 0.9 else self["dtype"]
        device = "x.device" if chance.random() < 0.9 else self["device"]
        return f"tg.ones({tuple(map(self._size, sizes))}, {dtype}, device={device})"

    def __missing__(self, blank):
        chance, rank, shape = self.chance, self.x.ndim, self.x.shape or (1,)
        return {
            "n": lambda: self._size(chance.choice(shape)),
            "last": lambda: self._size(shape[-1]),
            "second": lambda: self._size(shape[1 % len(shape)]),
            "small": lambda: chance.randint(1, 3),
            "bit": lambda: chance.randint(0, 1),
            "a": lambda: chance.randint(-rank, rank),
            "b": lambda: chance.randint(-rank, rank),
            "order": lambda: tuple(chance.sample(range(rank), rank)),
            "sizes": lambda: ", ".join(str(self._size(size)) for size in shape),
            "dtype": lambda: chance.choice(["f32", "f32", "f64", "i64", "bool_"]),
            "device": lambda: chance.choice(["CPU()", "CPU()", "OpenCL()"]),
            "like": lambda: self._like(self.x.shape),
            "tail": lambda: self._like(shape[chance.randrange(len(shape)) :]),
        }[blank]()


def _describe(x):
    sizes = ", ".join(map(str, x.shape)) + "," * (x.ndim == 1)
    return f"{_DTYPES[x.dtype]} ({sizes}) {type(x.device).__name__}"


def chain(seed, length=10):
    """A function whose comments hold the run time's verdicts. A step that fails leaves x alone."""
    chance = random.Random(seed)
    shape = tuple(chance.choice([1, 2, 4, 6, 8]) for _ in range(chance.randint(1, 4)))
    lines, step, x = [f"def chain_{seed}() -> None:"], f"tg.ones({shape})", None
    with tg.dry_run():
        while len(lines) <= length:
            try:
                y = eval(step, _NAMES | {"x": x})
            except tg.MismatchError as error:
                lines.append(f"    {step}  # {error.code}: {error.subject}")
            except (IndexError, TypeError):
                pass  # Python's own error, for x.shape[0] or len(x) of rank 0.
            else:
                if 0 < y.size < 10**6 and y.ndim <= 6:
                    x = y
                    lines.append(f"    x = {step}  # is: {_describe(x)}")
            step = chance.choice(STEPS).format_map(_Blanks(chance, x))
    return "\n".join(lines) + "\n"


def program(seeds):
    return PRELUDE + "\n".join(map(chain, seeds))
