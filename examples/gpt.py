"""GPT-2's architecture under its own key names, for shakespeare.py and gpt2.py."""

from typing import TypeAlias

import typedgrad as tg
from typedgrad import D2, D3, D4, Variable, f32, i64, nn

# One layer's keys and values so far, each as (batch, heads, time, features).
Past: TypeAlias = tuple[Variable[f32, D4], Variable[f32, D4]]


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, device: tg.Device) -> None:
        super().__init__()
        self.heads = heads
        self.c_attn = nn.Linear(width, 3 * width, device=device)
        self.c_proj = nn.Linear(width, width, device=device)

    def forward(self, x: Variable[f32, D3], past: Past | None) -> tuple[Variable[f32, D3], Past]:
        batch, time, width = x.shape
        projected = self.c_attn(x).reshape(batch, time, 3 * self.heads, -1).swapaxes(1, 2)
        query, key, value = tg.split(projected, 3, axis=1)
        if past is not None:  # Then x is one token, which may see all the others.
            key, value = tg.concat([past[0], key], 2), tg.concat([past[1], value], 2)
        y = tg.scaled_dot_product_attention(query, key, value, is_causal=past is None)
        return self.c_proj(y.swapaxes(1, 2).reshape(batch, time, width)), (key, value)


class MLP(nn.Module):
    def __init__(self, width: int, device: tg.Device) -> None:
        super().__init__()
        self.c_fc = nn.Linear(width, 4 * width, device=device)
        self.c_proj = nn.Linear(4 * width, width, device=device)

    def forward(self, x: Variable[f32, D3]) -> Variable[f32, D3]:
        return self.c_proj(tg.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, device: tg.Device) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(width, device=device)
        self.attn = Attention(width, heads, device)
        self.ln_2 = nn.LayerNorm(width, device=device)
        self.mlp = MLP(width, device)

    def forward(self, x: Variable[f32, D3], past: Past | None) -> tuple[Variable[f32, D3], Past]:
        attended, present = self.attn(self.ln_1(x), past)
        h = x + attended
        return h + self.mlp(self.ln_2(h)), present


class GPT(nn.Module):
    def __init__(
        self, tokens: int, width: int, heads: int, layers: int, context: int, device: tg.Device
    ) -> None:
        super().__init__()
        self.context = context
        self.wte = nn.Embedding(tokens, width, device=device)
        self.wpe = nn.Embedding(context, width, device=device)
        self.h = [Block(width, heads, device) for _ in range(layers)]
        self.ln_f = nn.LayerNorm(width, device=device)

    def forward(self, ids: Variable[i64, D2]) -> Variable[f32, D3]:
        """The scores of each next token: from (batch, time) to (batch, time, tokens)."""
        return tg.linear(self.features(ids, None)[0], self.wte.weight)

    def next_scores(
        self, ids: Variable[i64, D2], cache: list[Past] | None
    ) -> tuple[Variable[f32, D2], list[Past]]:
        """Read a prompt, or one more token after those in `cache`, and score what follows."""
        h, longer = self.features(ids, cache)
        return tg.linear(h[:, -1], self.wte.weight), longer

    def features(
        self, ids: Variable[i64, D2], cache: list[Past] | None
    ) -> tuple[Variable[f32, D3], list[Past]]:
        seen = 0 if cache is None else cache[0][0].shape[2]
        h = self.wte(ids) + self.wpe.weight[seen : seen + ids.shape[1]]
        longer = []
        for layer, block in enumerate(self.h):
            h, present = block(h, None if cache is None else cache[layer])
            longer.append(present)
        return self.ln_f(h), longer


def pick(scores: Variable[f32, D2], temperature: float) -> Variable[i64, D2]:
    """A column of tokens, one from each row of scores. A temperature of 0 takes the likeliest."""
    if temperature <= 0:
        return scores.argmax(axis=1, keepdims=True)
    return tg.multinomial(tg.softmax(scores / temperature), 1)
