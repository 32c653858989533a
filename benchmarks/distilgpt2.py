"""Greedy generation with DistilGPT-2, in time per token. The contenders' tokens must agree."""

from pathlib import Path

from benchmarks.registry import Workload, add

PROMPT = [464, 3616, 286, 1204, 318]  # "The meaning of life is"
TOKENS = 32

add(Workload("distilgpt2", "one token of DistilGPT-2", repeats=TOKENS, by_default=False))


def fetch(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("distilbert/distilgpt2", name))
