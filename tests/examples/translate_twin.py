"""examples/translate.py in PyTorch, from the same first weights and on the same batches.

PYTHONPATH=examples python -m tests.examples.translate_twin --data fra-eng.zip
"""

import torch
from torch import nn, optim
from torch.nn import functional

import common
import translate
import typedgrad as tg
from translate import PAD, SCHEDULE, START


class Twin(nn.Module):
    def __init__(self, ours):
        super().__init__()
        english, french = ours.source.num_embeddings, ours.target.num_embeddings
        self.source, self.target = nn.Embedding(english, 128), nn.Embedding(french, 128)
        self.encoder = nn.GRU(128, 96, batch_first=True, bidirectional=True)
        self.decoder = nn.GRU(128, 192, batch_first=True)
        self.combine, self.output = nn.Linear(384, 128), nn.Linear(128, french)
        self.load_state_dict({key: _tensor(x) for key, x in ours.state_dict().items()})

    def encode(self, english):
        memory, ends = self.encoder(self.source(english))
        return memory, torch.cat([ends[0], ends[1]], 1)[None]

    def forward(self, french, memory, state):
        h, state = self.decoder(self.target(french), state)
        context = torch.softmax(h @ memory.mT / 4, 2) @ memory
        return self.output(torch.tanh(self.combine(torch.cat([h, context], 2)))), state

    @torch.no_grad()
    def greedy(self, english):
        memory, state = self.encode(_tensor(english))
        words = [torch.full((len(english), 1), START)]
        for _ in range(2 * english.shape[1] + 4):
            scores, state = self(words[-1], memory, state)
            words.append(scores.argmax(2))
        return tg.variable(torch.cat(words[1:], 1).numpy())


def _tensor(x):
    return torch.tensor(x.to(tg.CPU()).numpy())


def train(model, corpus, epochs, seed):
    optimizer = optim.AdamW(model.parameters(), fused=True)
    steps = epochs * len(corpus.batches(seed))
    schedule = optim.lr_scheduler.OneCycleLR(optimizer, total_steps=steps, **SCHEDULE)
    metrics, log = tg.train.Metrics(), tg.train.Log()
    for epoch in range(1, epochs + 1):
        for batch in tg.train.progress(corpus.batches(seed + epoch), f"epoch {epoch}"):
            english, french = map(_tensor, batch)
            scores, _ = model(french[:, :-1], *model.encode(english))
            labels = french[:, 1:].flatten()
            loss = functional.cross_entropy(scores.flatten(0, 1), labels, ignore_index=PAD)
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            metrics.add(len(french), loss=loss.item())
        log.write(epoch=epoch, **metrics.means(), bleu=corpus.bleu(model.greedy))


def main():
    args, corpus, ours = translate.prepare()
    train(Twin(ours), corpus, args.epochs, args.seed)


if __name__ == "__main__":
    common.run(main)
