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
# Libraries that only some examples use. Through them mypy would read all of PyTorch and JAX, if
# those are installed, and beside that any plugin looks cheap.
_SKIPPED = "gymnasium.*,huggingface_hub.*,soundfile.*,tokenizers.*,tqdm.*"
_SETTINGS = f"""
[mypy]
strict = True
allow_redefinition = True
{{plugins}}
[mypy-{_SKIPPED}]
follow_imports = skip
follow_imports_for_stubs = True
ignore_missing_imports = True
"""
_LINES = (1000, 3000, 10_000)


def _seconds(folder: Path, files: list[Path], plugin: bool, cold: bool = False) -> float:
    """The processor time of one run of mypy. A warm run has all but `files` in its cache."""
    plugins = "plugins = typedgrad.mypy" if plugin else ""
    (folder / "mypy.ini").write_text(_SETTINGS.format(plugins=plugins))
    cache = folder / f"cache-{plugin}"
    if cold:
        shutil.rmtree(cache, ignore_errors=True)
    for path in files:
        path.write_text(path.read_text() + "pass\n")
    command = [sys.executable, "-m", "mypy", "--cache-dir", str(cache), *map(str, files)]
    # As if typedgrad were installed: on the path, and compiled to bytecode.
    environment = os.environ | {
        "PYTHONPATH": str(_ROOT),
        "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    # Without the plugin mypy refuses bare numbers as sizes. With it, all must pass.
    if run.returncode > (0 if plugin else 1):
        raise RuntimeError(run.stdout + run.stderr)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _compared(folder: Path, files: list[Path], rounds: int, cold: bool = False) -> str:
    pairs = [[_seconds(folder, files, on, cold) for on in (False, True)] for _ in range(rounds)]
    alone, ours = map(statistics.median, zip(*pairs, strict=True))
    return f"{alone:.2f} s alone and {ours:.2f} s with the plugin: {ours / alone - 1:+.0%}"


def _on_the_examples(folder: Path, rounds: int) -> Iterator[str]:
    examples = [Path(shutil.copy(path, folder)) for path in sorted(_ROOT.glob("examples/*.py"))]
    for plugin in (False, True):
        _seconds(folder, examples, plugin)  # Not timed, since it compiles the bytecode.
    cold = _compared(folder, examples, min(rounds, 3), cold=True)
    yield f"On the examples, from an empty cache, mypy takes {cold}."
    yield f"When all of them have changed, it takes {_compared(folder, examples, rounds)}."
    one = _compared(folder, [folder / "gpt.py"], rounds)
    yield f"When only gpt.py has changed, it takes {one}."


def _as_a_model_grows(folder: Path, rounds: int) -> str:
    model, times = folder / "model.py", {}
    for lines in (0, *_LINES):
        count = lines // _BLOCK.count("\n")
        model.write_text(_HEAD + "".join(_BLOCK.format(n=n) for n in range(count)))
        times[lines] = statistics.median(_seconds(folder, [model], True) for _ in range(rounds))
    costs = (f"{(times[n] - times[0]) / n * 1e3:.2f} ms among {n:,}" for n in _LINES)
    return f"With the plugin, a line of a model costs {', '.join(costs)}."


def type_checking(method: Method) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as name:
        yield from _on_the_examples(Path(name), method.rounds)
        yield _as_a_model_grows(Path(name), min(method.rounds, 3))
