"""The time from an edit of a 500-line model to its hints, through `typedgrad lsp`."""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.rounds import Method
from benchmarks.worker import ROOT

_HEAD = """\
from dataclasses import dataclass

import typedgrad as tg
from typedgrad import nn


@dataclass
class Config:
    tokens: int = 1000
    width: int = 384
    heads: int = 6
"""
_BLOCK = """

class Block{n}(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.heads = cfg.heads
        self.norm = nn.LayerNorm(cfg.width)
        self.qkv = nn.Linear(cfg.width, 3 * cfg.width)
        self.out = nn.Linear(cfg.width, cfg.width)
        self.up = nn.Linear(cfg.width, {n} + cfg.width)
        self.down = nn.Linear({n} + cfg.width, cfg.width)

    def forward(self, x):
        batch, time, width = x.shape
        projected = self.qkv(self.norm(x)).reshape(batch, time, 3 * self.heads, -1)
        q, k, v = projected.swapaxes(1, 2).split(3, axis=1)
        weights = tg.softmax(q @ k.mT / 8, axis=-1)
        mixed = (weights @ v).swapaxes(1, 2).reshape(batch, time, width)
        x = x + self.out(mixed)
        return x + self.down(tg.gelu(self.up(x)))
"""
_BLOCKS = 24
_TAIL = f"""

def build(cfg):
    blocks = [{", ".join(f"Block{n}" for n in range(_BLOCKS))}]
    embedding, head = nn.Embedding(cfg.tokens, cfg.width), nn.Linear(cfg.width, cfg.tokens)
    layers = [block(cfg) for block in blocks]
    model = nn.Sequential(embedding, *layers, head)
    return model
"""
_MODEL = _HEAD + "".join(_BLOCK.format(n=n) for n in range(_BLOCKS)) + _TAIL
_SCRIPT = """\
import typedgrad as tg
from model import Config, build

model = build(Config())
optimizer = tg.optim.Adam(model.parameters())
for step in range(1000):
    ids = tg.randint(0, 1000, (8, 65))
    loss = tg.cross_entropy(model(ids[:, :-1]), ids[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""


class _Client:
    def __init__(self, folder: Path) -> None:
        command = [sys.executable, "-m", "typedgrad", "lsp"]
        pipe = subprocess.PIPE
        self.server: Any = subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe)
        self.ask("initialize", rootUri=folder.as_uri(), capabilities={})

    def _send(self, message: dict[str, object]) -> None:
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.server.stdin.flush()

    def tell(self, method: str, **params: object) -> None:
        self._send({"method": method, "params": params})

    def ask(self, method: str, **params: object) -> Any:
        self._send({"id": 1, "method": method, "params": params})
        while True:
            length = int(self.server.stdout.readline().partition(b":")[2])
            while self.server.stdout.readline().strip():
                pass
            if "id" in (message := json.loads(self.server.stdout.read(length))):
                return message["result"]


def _session(folder: Path, edits: int) -> tuple[list[float], float]:
    """The wait after each edit, and the processor time of the whole server."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    client, waits = _Client(folder), []
    uri = (folder / "model.py").as_uri()
    whole = {"start": {"line": 0, "character": 0}, "end": {"line": 999, "character": 0}}
    with client.server:
        opened = {"uri": uri, "languageId": "python", "version": 0, "text": _MODEL}
        client.tell("textDocument/didOpen", textDocument=opened)
        client.ask("textDocument/inlayHint", textDocument={"uri": uri}, range=whole)
        for version in range(1, edits + 1):
            width = 384 + 6 * version  # This changes every hint.
            changes = [{"text": _MODEL.replace("384", str(width))}]
            start, edited = time.perf_counter(), {"uri": uri, "version": version}
            client.tell("textDocument/didChange", textDocument=edited, contentChanges=changes)
            hints = client.ask("textDocument/inlayHint", textDocument={"uri": uri}, range=whole)
            waits.append(time.perf_counter() - start)
            if f"={width})" not in hints[-1]["label"]:
                raise RuntimeError(f"the hints are not those of the edit: {hints[-1]}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return waits, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def editing(method: Method) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.py").write_text(_MODEL)
        (folder / "train.py").write_text(_SCRIPT)
        waits, seconds = _session(folder, 3 * method.rounds)
        each = (seconds - _session(folder, 0)[1]) / len(waits)
    yield (
        f"After an edit of a model of {len(_MODEL.splitlines())} lines, which a training script "
        f"imports, its hints come in {statistics.median(waits) * 1e3:.0f} ms "
        f"(at worst {max(waits) * 1e3:.0f}), for {each * 1e3:.0f} ms of processor time. "
        "The target is 300 ms."
    )
