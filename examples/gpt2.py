"""Continue a text with DistilGPT-2, keeping each layer's keys and values between tokens.

python examples/gpt2.py "The meaning of life is"
python examples/gpt2.py "Once upon a time" --temperature 0.8 --model FOLDER
"""

import json
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from tokenizers import Tokenizer

import common
import typedgrad as tg
from gpt import GPT, pick

FILES = ("config.json", "model.safetensors", "tokenizer.json")
SIZES = ("vocab_size", "n_embd", "n_head", "n_layer", "n_positions")


def locate(model: str) -> list[Path]:
    """The files of a model in a folder, or on the hub."""
    folder = Path(model)
    if not folder.exists() and re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", model):
        return [common.download(model, name) for name in FILES]
    if not all((folder / name).is_file() for name in FILES):
        source = "https://huggingface.co/distilbert/distilgpt2"
        raise common.missing(folder, ", ".join(FILES), source)
    return [folder / name for name in FILES]


def load(config: Path, weights: Path, device: tg.Device) -> GPT:
    try:
        settings = json.loads(config.read_bytes())
        tokens, width, heads, layers, context = (int(settings[name]) for name in SIZES)
    except (ValueError, KeyError, TypeError):
        raise common.BadInput(f"{config} must be JSON with GPT-2's {', '.join(SIZES)}") from None
    model = GPT(tokens, width, heads, layers, context, device)
    # GPT-2 stores its matrices as (in, out), and saves its masks and its tied output layer too.
    state = {
        key.removeprefix("transformer."): x.T if re.search(r"\.c_\w+\.weight", key) else x
        for key, x in tg.load(weights).items()
        if not key.endswith((".attn.bias", ".attn.masked_bias", "lm_head.weight"))
    }
    common.load_weights(model, state, weights)
    return model.eval()


def generate(model: GPT, prompt: list[int], count: int, temperature: float = 0) -> Iterator[int]:
    ids, cache = tg.variable([prompt], tg.i64, device=model.wte.weight.device), None
    for _ in range(count):
        with tg.no_grad():
            scores, cache = model.next_scores(ids, cache)
        ids = pick(scores, temperature)
        yield ids.item()


def main() -> None:
    parser = common.options(__doc__)
    parser.add_argument("prompt", nargs="?", default="The meaning of life is")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--tokens", type=common.positive, default=50, help="how many to add")
    parser.add_argument("--temperature", type=float, default=0, help="0 is greedy")
    args = parser.parse_args()
    device, count = common.start(args), 8 if args.quick else args.tokens
    config, weights, vocabulary = locate(args.model)
    model = load(config, weights, device)
    try:
        tokenizer = Tokenizer.from_file(vocabulary).compile()
    except ValueError as error:
        raise common.BadInput(f"{vocabulary} is not a tokenizer: {error}") from None
    end = tokenizer.encode("<|endoftext|>").ids[0]
    ids: list[int] = tokenizer.encode(args.prompt).ids or [end]
    if len(ids) + count > model.context:
        raise common.BadInput(
            f"the prompt's {len(ids)} tokens and {count} more exceed the model's {model.context}"
        )

    began, given, shown = time.perf_counter(), len(ids), 0
    for token in generate(model, ids.copy(), count, args.temperature):
        ids.append(token)
        text = tokenizer.decode(ids).rstrip("\ufffd")  # A character may span several tokens.
        print(text[shown:], end="", flush=True)
        shown = len(text)
        if token == end:
            break
    print(flush=True)
    rate = (len(ids) - given) / (time.perf_counter() - began)
    print(f"{rate:.1f} tokens a second", file=sys.stderr)


if __name__ == "__main__":
    common.run(main)
