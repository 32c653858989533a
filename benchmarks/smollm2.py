"""SmolLM2-135M from the hub: examples/llama.py beside `transformers`.

Tokens in bf16 need not agree between libraries, so these are reports and not races. `transformers`
needs an older `tokenizers` than the examples, and so an environment of its own: `bench-llama`.
"""

import contextlib
import math
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.registry import Step
from benchmarks.rounds import Method
from benchmarks.worker import ROOT, WorkerError, _Server, environment

HUB = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = [6403, 1980, 253, 655, 28, 665, 436]  # "Once upon a time, there was"
TOKENS = 32
RANK, RATE = 8, 1e-6  # So low that the first loss is still that of the published weights.
ROWS = np.random.default_rng(0).integers(0, 49152, (2, 513))
DTYPES = ("f32", "bf16")


class Measured(NamedTuple):
    seconds: float
    first_seconds: float
    result: Any  # Of the first step.
    peak_mb: float
    gained_mb: float  # By the steps, over what the model took.


class _Process:
    """In a setting's own process. Unlike a `Worker`, it takes no more steps than it is told to."""

    step: Step

    @classmethod
    def build(cls, name: str, options: dict[str, Any], threads: int) -> float:
        os.environ.update(environment(threads))
        cls.step = (theirs if name.startswith("PyTorch") else ours)(**options)
        return cls.memory()[0]

    @classmethod
    def once(cls) -> tuple[float, Any]:
        start, result = time.perf_counter(), cls.step()
        return time.perf_counter() - start, np.asarray(result).tolist()

    @staticmethod
    def memory() -> tuple[float, float]:
        return _Server().memory()


def _measure(settings: dict[str, dict[str, Any]], threads: int, rounds: int) -> dict[str, Measured]:
    """After a first step, the settings take turns."""
    spawn, steps = multiprocessing.get_context("spawn"), {name: list[Any]() for name in settings}
    with contextlib.ExitStack() as stack:
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in settings}
        before = {
            name: pool.submit(_Process.build, name, settings[name], threads).result()
            for name, pool in pools.items()
        }
        for _ in range(1 + rounds):
            for name, pool in pools.items():
                time.sleep(0.1)  # Until the threads of the one before have stopped spinning.
                steps[name].append(pool.submit(_Process.once).result())
        peaks = {name: pool.submit(_Process.memory).result()[1] for name, pool in pools.items()}
    return {
        name: Measured(
            statistics.median(seconds for seconds, _ in later),
            *first,
            peaks[name],
            peaks[name] - before[name],
        )
        for name, (first, *later) in steps.items()
    }


def _libraries() -> list[str]:
    has_peer = next(iter(metadata.distributions(name="transformers")), None) is not None
    return ["typedgrad", *["PyTorch"] * has_peer]


_NO_PEER = "transformers is left out: install the extra bench-llama in an environment of its own."


def generation(method: Method) -> Iterator[str]:
    settings = {f"{x} {y}": {"work": "write", "dtype": y} for x in _libraries() for y in DTYPES}
    found = _measure(settings, method.threads, method.rounds)
    for name, one in found.items():
        yield (
            f"{name} writes {TOKENS / one.seconds:.1f} tokens a second, and "
            f"{TOKENS / one.first_seconds:.1f} for its first {TOKENS}, in {one.peak_mb:.0f} MB."
        )
    half, full = found["typedgrad bf16"], found["typedgrad f32"]
    yield f"typedgrad in bf16 has {full.seconds / half.seconds:.2f} times the speed of its f32."
    if "PyTorch f32" not in found:
        yield _NO_PEER
        return
    if full.result != found["PyTorch f32"].result:
        raise WorkerError(f"the tokens in f32 differ: {full.result}, {found['PyTorch f32'].result}")
    peer = min(found[f"PyTorch {dtype}"].seconds for dtype in DTYPES)
    yield f"It has {peer / half.seconds:.2f} times that of the faster PyTorch."
    yield f"In f32, all {TOKENS} greedy tokens are the same as PyTorch's."


def lora(method: Method) -> Iterator[str]:
    is_quick = method.rounds <= 3
    dtypes = ["bf16"] if is_quick else DTYPES
    settings: dict[str, dict[str, Any]] = {
        f"typedgrad {dtype}": {"work": "learn", "dtype": dtype} for dtype in dtypes
    }
    settings["typedgrad bf16 with tg.checkpoint"] = settings["typedgrad bf16"] | {"recompute": True}
    if "PyTorch" in _libraries():
        settings["PyTorch"] = {"work": "learn", "dtype": "faster"}
    found = _measure(settings, method.threads, 1 if is_quick else 3)
    peer = found.get("PyTorch")
    for name, one in found.items():
        loss, dtype = one.result[0], DTYPES[int(one.result[1])]
        speed = f" in {dtype}, its faster dtype" if one is peer else ""
        if peer and one is not peer:
            if not math.isclose(loss, peer.result[0], rel_tol=0.02):
                raise WorkerError(f"{name} has the loss {loss}, and PyTorch {peer.result[0]}")
            speed = f", {peer.seconds / one.seconds:.2f} times PyTorch's speed"
        yield (
            f"{name}: a LoRA step on 2 x 512 tokens takes {one.seconds:.2f} s{speed}, and "
            f"{one.gained_mb:.0f} MB beside the model."
        )
    kept, recomputed = (found[f"typedgrad bf16{how}"] for how in ("", " with tg.checkpoint"))
    yield f"tg.checkpoint leaves {recomputed.gained_mb / kept.gained_mb:.0%} of that memory."
    if peer is None:
        yield _NO_PEER


def fetch() -> Path:
    from huggingface_hub import hf_hub_download

    paths = [hf_hub_download(HUB, name) for name in ("config.json", "model.safetensors")]
    return Path(paths[0]).parent


def ours(work: str, dtype: str, recompute: bool = False) -> Step:
    import typedgrad as tg

    sys.path.append(str(ROOT / "examples"))
    import llama

    model = llama.load(fetch(), tg.CPU(), llama.DTYPES[dtype])
    if work == "write":
        writer = llama.Writer(model, len(PROMPT) + TOKENS)
        return lambda: list(writer.generate(PROMPT, TOKENS))
    optimizer = tg.optim.AdamW(llama.add_adapter(model, RANK).values(), RATE)

    def step(length: int = 512) -> tuple[float, int]:
        optimizer.zero_grad()
        loss = llama.loss_on(model, tg.variable(ROWS[:, : length + 1]), recompute)
        loss.backward()
        optimizer.step()
        return loss.item(), DTYPES.index(dtype)

    step(8)
    return step


def theirs(work: str, dtype: str) -> Callable[..., Any]:
    import torch
    from transformers import AutoModelForCausalLM

    if dtype == "faster":  # Without the processor's help, a whole step in bf16 takes minutes.
        return min((theirs(work, one) for one in DTYPES), key=_seconds_on_a_few)
    kind = {"f32": torch.float32, "bf16": torch.bfloat16}[dtype]
    model = AutoModelForCausalLM.from_pretrained(fetch(), dtype=kind)
    if work == "write":
        ids = torch.tensor([PROMPT])
        options = {"max_new_tokens": TOKENS, "do_sample": False, "eos_token_id": None}
        write = torch.inference_mode()(model.generate)
        return lambda: write(ids, attention_mask=torch.ones_like(ids), **options)[0, len(PROMPT) :]

    class LoRA(torch.nn.Module):
        def __init__(self, base: Any) -> None:
            super().__init__()
            self.base = base
            self.down = torch.nn.Linear(base.in_features, RANK, bias=False, dtype=kind)
            self.up = torch.nn.Linear(RANK, base.out_features, bias=False, dtype=kind)
            torch.nn.init.zeros_(self.up.weight)

        def forward(self, x: Any) -> Any:
            return self.base(x) + self.up(self.down(x))

    for block in model.requires_grad_(False).model.layers:
        attention = block.self_attn
        attention.q_proj, attention.v_proj = LoRA(attention.q_proj), LoRA(attention.v_proj)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], RATE)

    def step(length: int = 512) -> tuple[float, int]:
        rows = torch.from_numpy(ROWS[:, : length + 1])
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(
            model(rows[:, :-1], use_cache=False).logits.flatten(0, 1).float(), rows[:, 1:].flatten()
        )
        loss.backward()
        optimizer.step()
        return loss.item(), DTYPES.index(dtype)

    step(8)
    return step


def _seconds_on_a_few(step: Callable[..., Any]) -> float:
    start = time.perf_counter()
    step(48)
    return time.perf_counter() - start
