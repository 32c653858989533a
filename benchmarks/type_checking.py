"""What the mypy plugin costs: beside mypy alone on the examples, and as a model file grows."""

import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.rounds import Method

_ROOT = Path(__file__).parents[1]
_HEAD = """
from typing import Generic
import typedgrad as tg
from typedgrad import D3, Variable, f32, nn
from typedgrad.dims import B, D, Dev, T
"""
_BLOCK = """
class Block{n}(nn.Module, Generic[D, Dev]):
    def __init__(self, width: D, device: Dev) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width, device=device)
        self.qkv = nn.Linear(width, 3 * width, device=device)
        self.up = nn.Linear(width, {n} + width, device=device)
        self.down = nn.Linear({n} + width, width, device=device)

    def forward(self, x: Variable[f32, D3[B, T, D], Dev]) -> Variable[f32, D3[B, T, D], Dev]:
        q, k, v = self.qkv(self.norm(x)).split(3, axis=-1)
        x = x + tg.softmax(q @ k.mT / 8, axis=-1) @ v
        return x + self.down(tg.gelu(self.up(x)))
"""


def _seconds(folder: Path, plugin: bool, cold: bool, files: list[Path]) -> float:
    """The processor time of one run of mypy. A warm run has all but `files` in its cache."""
    settings = folder / "mypy.ini"
    lines = ["[mypy]", "strict = True", "allow_redefinition = True"]
    settings.write_text("\n".join(lines + ["plugins = typedgrad.mypy"] * plugin))
    cache = folder / f"cache-{plugin}"
    if cold:
        shutil.rmtree(cache, ignore_errors=True)
    for path in files:
        path.write_text(path.read_text() + "pass\n")
    command = [sys.executable, "-m", "mypy", "--cache-dir", str(cache), *map(str, files)]
    environment = os.environ | {"PYTHONPATH": str(_ROOT)}  # As if typedgrad were installed.
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if run.returncode > 1:
        raise RuntimeError(run.stdout + run.stderr)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def type_checking(method: Method) -> Iterator[str]:
    rounds = min(method.rounds, 3)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        examples = [Path(shutil.copy(path, folder)) for path in _ROOT.glob("examples/*.py")]
        for cold, state in ((True, "from an empty cache"), (False, "when all of them changed")):
            pairs = [
                [_seconds(folder, on, cold, examples) for on in (False, True)]
                for _ in range(rounds)
            ]
            alone, ours = map(statistics.median, zip(*pairs, strict=True))
            yield (
                f"On the examples, {state}, mypy takes {alone:.1f} s alone and {ours:.1f} s with "
                f"the plugin: {ours / alone - 1:+.0%}."
            )
        model, times = folder / "model.py", {}
        for lines in (0, 1000, 10_000):
            count = lines // _BLOCK.count("\n")
            model.write_text(_HEAD + "".join(_BLOCK.format(n=n) for n in range(count)))
            times[lines] = statistics.median(
                _seconds(folder, True, False, [model]) for _ in range(rounds)
            )
        short, long = ((times[lines] - times[0]) / lines * 1e3 for lines in (1000, 10_000))
        yield f"A line of a model costs {short:.2f} ms among 1,000, and {long:.2f} ms among 10,000."
