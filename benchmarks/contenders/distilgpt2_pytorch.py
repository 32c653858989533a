"""A lean PyTorch decoder with a key-value cache, with its matrices in either order."""

from benchmarks.distilgpt2 import PROMPT, TOKENS, fetch
from benchmarks.registry import Step, enter
from tests.examples.gpt2_twin import Twin


@enter("PyTorch", "distilgpt2")
@enter("PyTorch", "distilgpt2", transposed=True)
def generation(transposed: bool = False) -> Step:
    twin = Twin(fetch("model.safetensors"), heads=12, layers=6, transposed=transposed)
    return lambda: twin.generate(PROMPT, TOKENS)
