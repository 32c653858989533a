"""How long `infer/` takes to follow a training script, as its model and its code grow."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.rounds import Method
from typedgrad import infer

_HEAD = """
import argparse
from dataclasses import dataclass
import typedgrad as tg
from typedgrad import nn, optim

def train(model, inputs, labels):
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=90)
    parser.add_argument("--batch-size", type=int, default=64)
    args = parser.parse_args()
    optimizer = optim.AdamW(model.parameters())
    batches = tg.data.batches(inputs, labels, batch_size=args.batch_size, shuffle=True)
    history = []
    for epoch in range(args.epochs):
        model.train()
        for step, (x, y) in enumerate(batches):
            loss = tg.cross_entropy(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % 100 == 0:
                history.append(loss.item())
        model.eval()
        with tg.no_grad():
            print(sum(tg.accuracy(model(x), y).item() for x, y in batches) / len(batches))
"""
_BLOCK = """
class Block{n}(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.heads = cfg.heads
        self.ln_1, self.ln_2 = nn.LayerNorm(cfg.width), nn.LayerNorm(cfg.width)
        self.qkv, self.proj = nn.Linear(cfg.width, 3 * cfg.width), nn.Linear(cfg.width, cfg.width)
        self.up = nn.Linear(cfg.width, 4 * cfg.width)
        self.down = nn.Linear(4 * cfg.width, cfg.width)

    def forward(self, x):
        b, t, c = x.shape
        parts = tg.split(self.qkv(self.ln_1(x)), 3, axis=-1)
        q, k, v = (part.reshape(b, t, self.heads, -1).swapaxes(1, 2) for part in parts)
        y = tg.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.proj(y.swapaxes(1, 2).reshape(b, t, c))
        return x + self.down(tg.gelu(self.up(self.ln_2(x))))
"""
_GPT = """
@dataclass
class Config:
    tokens: int = 50257
    context: int = 1024
    width: int = 768
    heads: int = 12

class GPT(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.wte = nn.Embedding(cfg.tokens, cfg.width)
        self.wpe = nn.Embedding(cfg.context, cfg.width)
        self.blocks = [kind(cfg) for kind in [{kinds}] for _ in range({repeats})]
        self.head = nn.Linear(cfg.width, cfg.tokens)

    def forward(self, ids):
        x = self.wte(ids) + self.wpe(tg.arange(ids.shape[1]))
        for block in self.blocks:
            x = block(x)
        return self.head(x)

train(GPT(Config()), tg.randint(0, 50257, (10000, 1024)), tg.randint(0, 50257, (10000, 1024)))
"""
_RESNET = """
def conv_norm(n_in, n_out, size, stride=1):
    conv = nn.Conv2d(n_in, n_out, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(n_out))

class Bottleneck(nn.Module):
    def __init__(self, n_in, width, stride):
        super().__init__()
        self.a, self.b = conv_norm(n_in, width, 1), conv_norm(width, width, 3, stride)
        self.c = conv_norm(width, 4 * width, 1)
        self.skip = conv_norm(n_in, 4 * width, 1, stride) if n_in != 4 * width else None

    def forward(self, x):
        y = self.c(tg.relu(self.b(tg.relu(self.a(x)))))
        return tg.relu(y + (x if self.skip is None else self.skip(x)))

layers, n_in = [conv_norm(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
for stage, count in enumerate([3, 4, 6, 3]):
    for i in range(count):
        layers.append(Bottleneck(n_in, 64 * 2**stage, 2 if stage and not i else 1))
        n_in = 256 * 2**stage
model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048, 1000))
train(model, tg.randn((10000, 3, 224, 224)), tg.randint(0, 1000, (10000,)))
"""


def _gpt(kinds: int, repeats: int) -> str:
    names = ", ".join(f"Block{n}" for n in range(kinds))
    model = _GPT.format(kinds=names, repeats=repeats)
    return _HEAD + "".join(_BLOCK.format(n=n) for n in range(kinds)) + model


def _milliseconds(path: Path, source: str, rounds: int) -> float:
    """The processor time, with the file parsed anew, once it is sure that all of it is followed."""
    path.write_text(source)
    findings = infer.analyse([path])
    sizes = (size for specs in findings.shapes.values() for x in specs for size in x.shape[1:])
    if findings.faults or findings.failures or not all(isinstance(size, int) for size in sizes):
        raise RuntimeError(f"it does not follow the model: {findings.faults or findings.lost}")
    times = []
    for number in range(rounds):
        path.write_text(f"{source}# {number}\n")
        start = time.process_time()
        infer.analyse([path], with_shapes=False)
        times.append(time.process_time() - start)
    return 1e3 * statistics.median(times)


def following(method: Method) -> Iterator[str]:
    sources = {
        "a 12-layer GPT with its training script": _gpt(1, 12),
        "a ResNet-50 with its training script": _HEAD + _RESNET,
        "the GPT with 120 layers": _gpt(1, 120),
        "the GPT with a class of its own for each of 12 layers": _gpt(12, 1),
        "the same for each of 120 layers": _gpt(120, 1),
    }
    with tempfile.TemporaryDirectory() as folder:
        for about, source in sources.items():
            spent = _milliseconds(Path(folder, "train.py"), source, method.rounds)
            yield f"Following {about} takes {spent:.0f} ms."
