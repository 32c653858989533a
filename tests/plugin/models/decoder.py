import math
from dataclasses import dataclass
from typing import Any, Generic

import typedgrad as tg
from typedgrad import CPU, D0, D2, D3, DN, Variable, f32, i64, nn
from typedgrad.dims import B, D, Dev, Lead, T, V


@dataclass(frozen=True)
class Config(Generic[V, D]):
    vocabulary: V
    width: D
    heads: int = 4
    context: int = 32
    depth: int = 2
    dropout: float = 0.1


class SelfAttention(nn.Module, Generic[D, Dev]):
    def __init__(self, config: Config[Any, D], device: Dev) -> None:
        super().__init__()
        self.heads = config.heads
        self.scale = (config.width // config.heads) ** -0.5
        self.qkv = nn.Linear(config.width, 3 * config.width, device=device)
        self.out = nn.Linear(config.width, config.width, device=device)
        self.dropout = nn.Dropout(config.dropout)
        square = tg.ones((config.context, config.context), device=device)
        self.mask = nn.Buffer(tg.tril(square).reshape(1, 1, config.context, config.context))

    def forward(self, x: Variable[f32, D3[B, T, D], Dev]) -> Variable[f32, D3[B, T, D], Dev]:
        b, t, c = x.shape
        q, k, v = self.qkv(x).split(3, axis=2)  # is: f32 (B, T, D) Dev
        q = q.reshape(b, t, self.heads, c // self.heads).swapaxes(1, 2)
        k = k.reshape(b, t, self.heads, c // self.heads).swapaxes(1, 2)
        v = v.reshape(b, t, self.heads, -1).swapaxes(1, 2)
        scores = self.scale * q @ k.mT * (1.0 / math.sqrt(k.shape[-1]))
        scores = scores.masked_fill(self.mask[:, :, :t, :t] == 0, float("-inf"))
        weights = self.dropout(tg.softmax(scores, axis=-1))  # is: f32 (B, ?, T, T) Dev
        y = (weights @ v).swapaxes(1, 2).reshape(b, t, c)
        return self.out(y)


class FeedForward(nn.Module, Generic[D, Dev]):
    def __init__(self, width: D, device: Dev) -> None:
        super().__init__()
        hidden = 4 * width
        self.up = nn.Linear(width, hidden, device=device)
        self.down = nn.Linear(hidden, width, device=device)

    def forward(self, x: Variable[f32, DN[*Lead, D], Dev]) -> Variable[f32, DN[*Lead, D], Dev]:
        x = tg.gelu(self.up(x))  # is: f32 (*Lead, 4 * D) Dev
        return self.down(x)


class Block(nn.Module, Generic[D, Dev]):
    def __init__(self, config: Config[Any, D], device: Dev) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(config.width, device=device)
        self.attention = SelfAttention(config, device)
        self.norm2 = nn.LayerNorm(config.width, device=device)
        self.mlp = FeedForward(config.width, device)

    def forward(self, x: Variable[f32, D3[B, T, D], Dev]) -> Variable[f32, D3[B, T, D], Dev]:
        x = x + self.attention(self.norm1(x))
        x = x + self.mlp(self.norm2(x))
        return x


class GPT(nn.Module, Generic[V, D, Dev]):
    def __init__(self, config: Config[V, D], device: Dev) -> None:
        super().__init__()
        self.config = config
        self.tokens = nn.Embedding(config.vocabulary, config.width, device=device)
        self.positions = nn.Embedding(config.context, config.width, device=device)
        self.blocks = [Block(config, device) for _ in range(config.depth)]
        self.norm = nn.LayerNorm(config.width, device=device)
        self.head = nn.Linear(config.width, config.vocabulary, bias=False, device=device)
        self.head.weight = self.tokens.weight

    def forward(
        self, ids: Variable[i64, D2[B, T], Dev], targets: Variable[i64, D2[B, T], Dev] | None = None
    ) -> tuple[Variable[f32, D3[B, T, V], Dev], Variable[f32, D0, Dev] | None]:
        _, t = ids.shape
        assert t <= self.config.context
        x = self.tokens(ids) + self.positions(tg.arange(t, device=ids.device))
        for block in self.blocks:
            x = block(x)
        x = self.norm(x)  # is: f32 (B, T, D) Dev
        logits = self.head(x)  # with config.width, config.v as 16, config.v, shape: 16 D
        loss = None
        if targets is not None:
            loss = tg.cross_entropy(logits.reshape(-1, logits.shape[-1]), targets.reshape(-1))
        return logits, loss

    @tg.no_grad()
    def generate(
        self, ids: Variable[i64, D2[B, T], Dev], count: int, top_k: int | None = None
    ) -> Variable[i64, D2[B, Any], Dev]:
        for _ in range(count):
            window = ids if ids.shape[1] <= self.config.context else ids[:, -self.config.context :]
            logits, _loss = self(window)
            logits = logits[:, -1, :] / 0.8
            if top_k is not None:
                best, _where = tg.topk(logits, min(top_k, logits.shape[-1]))
                logits = tg.where(logits < best[:, -1:], -math.inf, logits)
            following = tg.multinomial(tg.softmax(logits, axis=-1), 1)  # is: i64 (B, 1) Dev
            ids = tg.concat((ids, following), axis=1)
        return ids


def main() -> None:
    model = GPT(Config(50, 16), CPU())
    ids = tg.randint(0, 50, (2, 9))
    logits, loss = model(ids[:, :-1], ids[:, 1:])  # is: f32 (2, 8, 50) CPU
    assert loss is not None
    loss.backward()
    text = model.generate(ids, 3, top_k=5)  # is: i64 (2, ?) CPU
    assert len(text) == len(logits)
