import random
from typing import Any, Generic, NamedTuple

from jaxtyping import Bool, Float, Int

import typedgrad as tg
from typedgrad import CPU, D1, D2, D3, Variable, f32, i64, nn
from typedgrad.dims import B, Dev, Hidden, L, T, V


class Memory(NamedTuple, Generic[B, T, Hidden, Dev]):
    outputs: Variable[f32, D3[B, T, "2 * Hidden"], Dev]
    state: Variable[f32, D2[B, Hidden], Dev]


class Encoder(nn.Module, Generic[Hidden, Dev]):
    def __init__(self, words: int, hidden: Hidden, device: Dev) -> None:
        super().__init__()
        self.embed = nn.Embedding(words, 12, padding_idx=0, device=device)
        self.rnn = nn.GRU(12, hidden, bidirectional=True, device=device)
        self.bridge = nn.Linear(hidden * 2, hidden, device=device)

    def forward(self, source: Variable[i64, D2[B, T], Dev]) -> Memory[B, T, Hidden, Dev]:
        outputs, state = self.rnn(self.embed(source))
        state = tg.concat([state[-2], state[-1]], axis=1)  # is: f32 (B, 2 * Hidden) Dev
        return Memory(outputs, self.bridge(state).tanh())


class Attention(nn.Module, Generic[Hidden, Dev]):
    def __init__(self, hidden: Hidden, device: Dev) -> None:
        super().__init__()
        self.query = nn.Linear(hidden, hidden, device=device)
        self.key = nn.Linear(2 * hidden, hidden, device=device)
        self.energy = nn.Parameter(tg.randn((hidden,), device=device))

    def forward(
        self,
        state: Float[Variable, "batch hidden"],
        outputs: Float[Variable, "batch time width"],
        mask: Bool[Variable, "batch time"] | None = None,
    ) -> tuple[Float[Variable, "batch width"], Float[Variable, "batch time"]]:
        scores = tg.tanh(self.query(state).unsqueeze(1) + self.key(outputs)) @ self.energy
        if mask is not None:
            scores = scores.masked_fill(~mask, -1e9)
        weights = tg.softmax(scores, axis=1)  # is: f32 (batch, time) Dev
        return tg.einsum("bt,btw->bw", weights, outputs), weights


class Translator(nn.Module, Generic[V, Hidden, Dev]):
    def __init__(self, words: V, hidden: Hidden, device: Dev) -> None:
        super().__init__()
        self.encoder = Encoder(words, hidden, device)
        self.attention = Attention(hidden, device)
        self.embed = nn.Embedding(words, 12, device=device)
        self.cell = nn.GRUCell(12 + 2 * hidden, hidden, device=device)
        self.out = nn.Linear(3 * hidden, words, device=device)
        self.weights = tg.zeros((1, 1))

    def step(
        self,
        token: Variable[i64, D1[B], Dev],
        state: Variable[f32, D2[B, Hidden], Dev],
        memory: Memory[B, T, Hidden, Dev],
        mask: Bool[Variable, "B T"],
    ) -> tuple[Variable[f32, D2[B, V], Dev], Variable[f32, D2[B, Hidden], Dev]]:
        context, self.weights = self.attention(state, memory.outputs, mask)
        state = self.cell(tg.concat([self.embed(token), context], axis=-1), state)
        features = tg.concat([state, context], axis=1)  # is: f32 (B, 3 * Hidden) Dev
        return self.out(features), state  # with Linear(3 * hidden as Linear(2 * hidden, shape: 2 3

    def forward(
        self, source: Variable[i64, D2[B, T], Dev], target: Variable[i64, D2[B, L], Dev]
    ) -> Variable[f32, D3[B, Any, V], Dev]:
        memory = self.encoder(source)
        state, token, steps = memory.state, target[:, 0], []
        for t in range(1, target.shape[1]):
            logits, state = self.step(token, state, memory, source != 0)
            steps.append(logits)
            token = target[:, t] if random.random() < 0.5 else logits.argmax(axis=1)
        scores = tg.stack(steps, axis=1)  # is: f32 (B, ?, V) Dev
        return scores


def loss_of(
    scores: Float[Variable, "*lead words"], target: Int[Variable, "*lead"]
) -> Float[Variable, ""]:
    return tg.cross_entropy(scores, target, ignore_index=0)


def main() -> None:
    model = Translator(30, 8, CPU())
    source, target = tg.randint(1, 30, (4, 7)), tg.randint(1, 30, (4, 5))
    scores = model(source, target)  # is: f32 (4, ?, 30) CPU
    loss_of(scores, target[:, 1:]).backward()
    assert (model.weights @ tg.ones((7,))).shape == (4,)
