"""examples/gpt2.py. The weights come from the Hugging Face hub."""

import sys

import typedgrad as tg
from benchmarks.distilgpt2 import PROMPT, TOKENS, fetch
from benchmarks.registry import Step, enter
from benchmarks.worker import ROOT


@enter("typedgrad", "distilgpt2")
def generation() -> Step:
    sys.path.append(str(ROOT / "examples"))
    import gpt2

    model = gpt2.load(fetch("config.json"), fetch("model.safetensors"), tg.CPU())
    return lambda: list(gpt2.generate(model, PROMPT, TOKENS))
