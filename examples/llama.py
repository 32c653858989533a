"""Chat with SmolLM2, or another model of Llama's architecture, and fine-tune it with LoRA.

python examples/llama.py "What is the capital of France?"
python examples/llama.py "ROMEO:" --plain --fine-tune input.txt --adapter bard.safetensors
python examples/llama.py "JULIET:" --plain --adapter bard.safetensors
"""

import argparse
import dataclasses
import json
import re
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import common
import typedgrad as tg
from typedgrad import Variable, nn, optim

HUB = "HuggingFaceTB/SmolLM2-135M-Instruct"
DTYPES = {"bf16": tg.bf16, "f16": tg.f16, "f32": tg.f32}
CHAT = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
    "<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)
# Options of config.json for which this model has only one value.
FIXED = {
    "model_type": "llama", "hidden_act": "silu", "attention_bias": False, "mlp_bias": False,
    "rope_scaling": None, "rope_type": "default",
}  # fmt: skip


@dataclass
class Config:
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    max_position_embeddings: int = 2048
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10_000
    tie_word_embeddings: bool = False
    eos_token_id: int | list[int] = 2
    device: tg.Device = field(default_factory=tg.CPU)
    dtype: Any = tg.f32


def read_config(path: Path, device: tg.Device, dtype: Any) -> Config:
    try:
        given: dict[str, Any] = {**json.loads(path.read_bytes())}
        given.update(given.get("rope_parameters") or {}, device=device, dtype=dtype)
        heads = given["num_attention_heads"]
        given["num_key_value_heads"] = given.get("num_key_value_heads") or heads
        given["head_dim"] = given.get("head_dim") or given["hidden_size"] // heads
        names = [one.name for one in dataclasses.fields(Config)]
        config = Config(**{name: given[name] for name in names if name in given})
    except (ValueError, KeyError, TypeError) as error:
        raise common.BadInput(f"{path} is not the config of a Llama: {error!r}") from None
    for name, value in FIXED.items():
        if given.get(name, value) != value:
            raise common.BadInput(f"{path} has {name} = {given[name]}, but only {value} is built")
    return config


def linear(config: Config, n_in: int, n_out: int) -> nn.Linear:
    return nn.Linear(n_in, n_out, bias=False, device=config.device, dtype=config.dtype)


def norm(config: Config) -> nn.Module:
    return nn.RMSNorm(
        config.hidden_size, config.rms_norm_eps, device=config.device, dtype=config.dtype
    )


class Positions:
    """Where the tokens at hand stand in the text, and the rotation that tells attention so."""

    def __init__(self, config: Config, places: Variable) -> None:
        half = config.head_dim // 2
        steps = tg.arange(half, device=config.device).astype(tg.f32).reshape(1, 1, 1, -1)
        angles = places.astype(tg.f32).reshape(-1, 1, 1, 1) / config.rope_theta ** (steps / half)
        self.places, self.cos = places, angles.cos().astype(config.dtype)
        self.sin = tg.concat([-angles.sin(), angles.sin()], axis=2).astype(config.dtype)

    def rotate(self, x: Variable) -> Variable:
        """Turn each pair of features, one from each half of a head of (batch, time, heads, ...)."""
        pairs = x.reshape(*x.shape[:3], 2, -1)
        return (pairs * self.cos + pairs.flip(3) * self.sin).reshape(*x.shape)


class Cache:
    """One layer's keys and values, with room for a whole text. Each token's are written once."""

    def __init__(self, config: Config, room: int) -> None:
        shape = (1, config.num_key_value_heads, room, config.head_dim)
        self.keys = tg.zeros(shape, config.dtype, device=config.device)
        self.values = tg.zeros(shape, config.dtype, device=config.device)


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.head_dim = config.head_dim
        queries = config.num_attention_heads * config.head_dim
        shared = config.num_key_value_heads * config.head_dim
        self.q_proj: nn.Module = linear(config, config.hidden_size, queries)
        self.k_proj = linear(config, config.hidden_size, shared)
        self.v_proj: nn.Module = linear(config, config.hidden_size, shared)
        self.o_proj = linear(config, queries, config.hidden_size)

    def forward(
        self, x: Variable, positions: Positions, cache: Cache | None, mask: Variable | None
    ) -> Variable:
        by_head = (*x.shape[:2], -1, self.head_dim)
        q = positions.rotate(self.q_proj(x).reshape(*by_head)).swapaxes(1, 2)
        k = positions.rotate(self.k_proj(x).reshape(*by_head)).swapaxes(1, 2)
        v = self.v_proj(x).reshape(*by_head).swapaxes(1, 2)
        if cache is not None:
            cache.keys.at[:, :, positions.places].assign(k)
            cache.values.at[:, :, positions.places].assign(v)
            k, v = cache.keys, cache.values
        y = tg.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None, enable_gqa=True)
        return self.o_proj(y.swapaxes(1, 2).flatten(2))


class MLP(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.gate_proj = linear(config, config.hidden_size, config.intermediate_size)
        self.up_proj = linear(config, config.hidden_size, config.intermediate_size)
        self.down_proj = linear(config, config.intermediate_size, config.hidden_size)

    def forward(self, x: Variable) -> Variable:
        return self.down_proj(tg.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.input_layernorm, self.self_attn = norm(config), Attention(config)
        self.post_attention_layernorm, self.mlp = norm(config), MLP(config)

    def forward(
        self,
        x: Variable,
        positions: Positions,
        cache: Cache | None = None,
        mask: Variable | None = None,
    ) -> Variable:
        x = x + self.self_attn(self.input_layernorm(x), positions, cache, mask)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.embed_tokens = nn.Embedding(
            config.vocab_size, config.hidden_size, device=config.device, dtype=config.dtype
        )
        self.layers = [Block(config) for _ in range(config.num_hidden_layers)]
        self.norm = norm(config)
        self.lm_head = linear(config, config.hidden_size, config.vocab_size)
        if config.tie_word_embeddings:
            self.lm_head.weight = self.embed_tokens.weight

    def forward(self, ids: Variable, recompute: bool = False) -> Variable:
        """The scores of each next token. To `recompute` keeps only each block's input."""
        h = self.embed_tokens(ids)
        positions = Positions(self.config, tg.arange(ids.shape[1], device=ids.device))
        for block in self.layers:
            h = tg.checkpoint(block, h, positions) if recompute else block(h, positions)
        return self.lm_head(self.norm(h))

    def next_scores(self, ids: Variable, places: Variable, caches: list[Cache]) -> Variable:
        """Put tokens in their places in the caches, and score the one after the last."""
        h, positions = self.embed_tokens(ids), Positions(self.config, places)
        slots = tg.arange(caches[0].keys.shape[2], device=ids.device)
        mask = slots[None, :] <= places[:, None]
        for block, cache in zip(self.layers, caches, strict=True):
            h = block(h, positions, cache, mask)
        return self.lm_head(self.norm(h[:, -1]))


def load(folder: Path, device: tg.Device, dtype: Any) -> Llama:
    config = read_config(folder / "config.json", device, dtype)
    try:
        with nn.skip_init():
            model = Llama(config)
        tg.io.load_into(model, folder, rename=lambda key: key.removeprefix("model."))
    except tg.MismatchError as error:
        raise common.BadInput(error) from None
    return model.eval()


class Writer:
    """Greedy generation. No shape changes from token to token, so `tg.jit` replays each step."""

    def __init__(self, model: Llama, room: int) -> None:
        self.model = model
        self.caches = [Cache(model.config, room) for _ in model.layers]
        self.step = tg.jit(self.likeliest)

    @tg.no_grad()
    def likeliest(self, ids: Variable, places: Variable) -> Variable:
        return self.model.next_scores(ids, places, self.caches).argmax(axis=1, keepdims=True)

    def generate(self, prompt: list[int], count: int) -> Iterator[int]:
        device = self.model.config.device
        ids = tg.variable([prompt], device=device)
        ids = self.likeliest(ids, tg.arange(len(prompt), device=device))
        for place in range(len(prompt), len(prompt) + count - 1):
            yield int(ids)
            ids = self.step(ids, tg.variable([place], device=device))
        yield int(ids)


class LoRA(nn.Module):
    """A frozen layer, and a correction of low rank that starts as zero."""

    def __init__(self, base: Any, rank: int, config: Config) -> None:
        super().__init__()
        self.base = base
        self.down = linear(config, base.in_features, rank)
        self.up = linear(config, rank, base.out_features)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Variable) -> Variable:
        return self.base(x) + self.up(self.down(x))


def add_adapter(model: Llama, rank: int) -> dict[str, nn.Parameter]:
    """Freeze the model, and give its queries and values a LoRA. The result is all that learns."""
    model.requires_grad_(False)
    for block in model.layers:
        block.self_attn.q_proj = LoRA(block.self_attn.q_proj, rank, model.config)
        block.self_attn.v_proj = LoRA(block.self_attn.v_proj, rank, model.config)
    return {name: p for name, p in model.named_parameters() if p.requires_grad}


def load_adapter(model: Llama, path: Path) -> None:
    state = tg.load(path)
    ranks = [x.shape[0] for key, x in state.items() if key.endswith(".down.weight")]
    if not ranks or add_adapter(model, ranks[0]).keys() != state.keys():
        raise common.BadInput(f"{path} is not an adapter for this model")
    try:
        model.load_state_dict(state, strict=False)
    except tg.MismatchError as error:
        raise common.BadInput(f"{path} does not fit: {error}") from None


def loss_on(model: Llama, rows: Variable, recompute: bool) -> Variable:
    return tg.cross_entropy(model(rows[:, :-1], recompute), rows[:, 1:])


def fine_tune(model: Llama, ids: list[int], args: argparse.Namespace) -> None:
    length = min(args.length, len(ids) - 1)
    if length < 1:
        raise common.BadInput(f"{args.fine_tune} has too little text to learn from")
    starts = range(0, len(ids) - length, length)[: args.rows]
    rows = tg.variable([ids[n : n + length + 1] for n in starts], device=model.config.device)
    adapter = add_adapter(model, args.rank)
    trainer = tg.train.Trainer(
        model,
        optim.AdamW(adapter.values(), args.lr, weight_decay=0),
        lambda rows: loss_on(model, rows, args.recompute),
        tg.data.batches(rows, batch_size=args.batch_size, shuffle=True),
        accumulate=args.accumulate,
        max_grad_norm=1.0,
    )
    trainer.run(args.epochs)
    if args.adapter:
        tg.save(adapter, args.adapter, metadata={"base_model": args.model})


def locate(model: str) -> Path:
    """The folder of a model: the one that is named, or one that is filled from the hub."""
    folder = Path(model)
    if not folder.exists() and re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", model):
        for name in ("config.json", "tokenizer.json", "model.safetensors"):
            folder = common.download(model, name).parent
    if not all((folder / name).is_file() for name in ("config.json", "tokenizer.json")):
        expected = "config.json, tokenizer.json and the weights"
        raise common.missing(folder, expected, f"https://huggingface.co/{HUB}")
    return folder


def arguments() -> argparse.Namespace:
    parser = common.options(__doc__)
    add = parser.add_argument
    add("prompt", nargs="?", default="What is the capital of France?")
    add("--plain", action="store_true", help="continue the prompt, in place of answering it")
    add("--model", default=HUB, help="a hub name or a folder")
    add("--dtype", choices=list(DTYPES), default="bf16")
    add("--tokens", type=common.positive, default=100, help="the most to write")
    add("--fine-tune", type=Path, metavar="TEXT", help="a file to learn from first")
    add("--adapter", type=Path, help="written after --fine-tune, and otherwise read")
    add("--rank", type=common.positive, default=8)
    add("--lr", type=float, default=1e-3)
    add("--epochs", type=common.positive, default=1)
    add("--length", type=common.positive, default=512, help="the tokens in a row of the text")
    add("--rows", type=common.positive, default=40, help="the most rows to learn from")
    add("--batch-size", type=common.positive, default=2)
    add("--accumulate", type=common.positive, default=1, help="the batches in one step")
    add("--recompute", action="store_true", help="save memory with tg.checkpoint")
    args = parser.parse_args()
    if args.quick:
        args.tokens, args.length, args.rows = 8, 32, 4
    if args.adapter and (args.adapter.is_dir() or not args.adapter.parent.is_dir()):
        raise common.BadInput(f"--adapter must name a file in a folder that exists: {args.adapter}")
    return args


def main() -> None:
    from tokenizers import Tokenizer  # The benchmark imports the model without it.

    args = arguments()
    device, folder = common.start(args), locate(args.model)
    try:
        tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
    except ValueError as error:
        raise common.BadInput(f"{folder / 'tokenizer.json'} is not a tokenizer: {error}") from None
    model = load(folder, device, DTYPES[args.dtype])
    is_chat = not args.plain and tokenizer.token_to_id("<|im_start|>") is not None
    prompt: list[int] = tokenizer.encode(CHAT.format(args.prompt) if is_chat else args.prompt).ids
    room, limit = len(prompt) + args.tokens, model.config.max_position_embeddings
    if not prompt or room > limit:
        raise common.BadInput(
            f"the prompt has {len(prompt)} tokens, but needs 1 at least, and with {args.tokens} "
            f"more must not exceed the model's {limit}"
        )
    if args.fine_tune:
        fine_tune(model, tokenizer.encode(args.fine_tune.read_text("utf-8", "replace")).ids, args)
    elif args.adapter:
        load_adapter(model, args.adapter)

    ends, began = model.config.eos_token_id, time.perf_counter()
    ids, shown, rate = [] if is_chat else prompt.copy(), 0, 0.0
    for count, token in enumerate(Writer(model, room).generate(prompt, args.tokens), 1):
        rate = count / (time.perf_counter() - began)
        if token in (ends if isinstance(ends, list) else [ends]):
            break
        ids.append(token)
        text = tokenizer.decode(ids).rstrip("\ufffd")  # A character may span several tokens.
        print(text[shown:], end="", flush=True)
        shown = len(text)
    print(flush=True)
    print(f"{rate:.1f} tokens a second, with the prompt and the recording", file=sys.stderr)


if __name__ == "__main__":
    common.run(main)
