"""Translate English to French with a recurrent encoder and decoder, joined by attention.

python examples/translate.py --data fra-eng.zip --sentence "I am very happy."
"""

import argparse
import random
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import common
import typedgrad as tg
from scores import bleu
from typedgrad import CPU, D2, D3, Variable, f32, i64, nn, optim

SOURCE = "https://www.manythings.org/anki/"
PAD, START, END = range(3)
SCHEDULE: dict[str, Any] = {"max_lr": 6e-3, "pct_start": 0.1, "anneal_strategy": "linear"}

Words: TypeAlias = tuple[str, ...]
Ids: TypeAlias = Variable[i64, D2, CPU]


def words_of(sentence: str) -> Words:
    return tuple(re.findall(r"\w+'?|[^\w\s]", sentence.lower().replace("\u2019", "'")))


def vocabulary_of(sentences: Iterable[Words]) -> tg.data.Vocabulary:
    counts = Counter(word for sentence in sentences for word in sentence)
    frequent = [word for word, count in counts.most_common(5000) if count > 1]
    return tg.data.Vocabulary(["<pad>", "<s>", "</s>", *frequent], unknown="<unk>")


def groups(sentences: Sequence[Words], size: int) -> list[list[int]]:
    """Positions of sentences of one length, `size` at a time, so that no source is padded."""
    by_length = defaultdict(list)
    for position, sentence in enumerate(sentences):
        by_length[len(sentence)].append(position)
    return [same[i : i + size] for same in by_length.values() for i in range(0, len(same), size)]


class Corpus:
    """Sentence pairs. One English sentence in 40 is held out, with all of its translations."""

    def __init__(self, path: Path, longest: int) -> None:
        self.pairs: list[tuple[Words, Words]] = []
        self.held_out: dict[Words, list[Words]] = defaultdict(list)
        for first, second in tg.data.read_pairs(path):
            if len(english := words_of(first)) > longest:
                continue
            if zlib.crc32(" ".join(english).encode()) % 40:
                self.pairs.append((english, words_of(second)))
            else:
                self.held_out[english].append(words_of(second))
        if not self.pairs or not self.held_out:
            raise common.BadInput(f"{path} has too few sentences of up to {longest} tokens")
        self.english = vocabulary_of(english for english, _ in self.pairs)
        self.french = vocabulary_of(french for _, french in self.pairs)

    def batches(self, seed: int) -> list[tuple[Ids, Ids]]:
        """One epoch. Translations of like length go together too, which saves their padding."""
        rng = random.Random(seed)
        pairs = sorted(self.pairs, key=lambda pair: len(pair[1]) + rng.uniform(0, 4))
        batches = []
        for group in groups([english for english, _ in pairs], 64):
            sources = [self.english.encode(pairs[i][0]) for i in group]
            targets = [self.french.encode(["<s>", *pairs[i][1], "</s>"]) for i in group]
            batches.append((tg.stack(sources), tg.data.pad_sequences(targets, PAD)[0]))
        rng.shuffle(batches)
        return batches

    def translate(self, decode: Callable[[Ids], Ids], sentences: list[Words]) -> list[list[str]]:
        found = {}
        for group in groups(sentences, 256):
            rows = decode(tg.stack([self.english.encode(sentences[i]) for i in group]))
            for position, row in zip(group, rows.numpy().tolist(), strict=True):
                found[position] = self.french.decode(row[: [*row, END].index(END)])
        return [found[position] for position in range(len(sentences))]

    def bleu(self, decode: Callable[[Ids], Ids]) -> float:
        return bleu(self.translate(decode, list(self.held_out)), list(self.held_out.values()))


class Translator(nn.Module):
    def __init__(self, english: int, french: int, device: tg.Device) -> None:
        super().__init__()
        self.source = nn.Embedding(english, 128, device=device)
        self.encoder = nn.GRU(128, 96, bidirectional=True, device=device)
        self.target = nn.Embedding(french, 128, device=device)
        self.decoder = nn.GRU(128, 192, device=device)
        self.combine = nn.Linear(2 * 192, 128, device=device)
        self.output = nn.Linear(128, french, device=device)

    def encode(self, english: Variable[i64, D2]) -> tuple[Variable[f32, D3], Variable[f32, D3]]:
        memory, ends = self.encoder(self.source(english))
        return memory, tg.concat([ends[:1], ends[1:]], axis=2)

    def forward(
        self,
        french: Variable[i64, D2],
        memory: Variable[f32, D3],
        state: Variable[f32, D3],
    ) -> tuple[Variable[f32, D3], Variable[f32, D3]]:
        """The scores of the word after each French word, and the state to go on from."""
        h, after = self.decoder(self.target(french), state)
        context = tg.scaled_dot_product_attention(h, memory, memory, scale=0.25)
        return self.output(tg.tanh(self.combine(tg.concat([h, context], axis=2)))), after

    def greedy(self, english: Variable[i64, D2, CPU]) -> Variable[i64, D2, CPU]:
        device = self.source.weight.device
        words = [tg.full((len(english), 1), START, i64, device=device)]
        with tg.no_grad():
            memory, state = self.encode(english.to(device))
            for _ in range(2 * english.shape[1] + 4):
                scores, state = self(words[-1], memory, state)
                words.append(scores.argmax(axis=2))
        return tg.concat(words[1:], axis=1).to(CPU())


def train(model: Translator, corpus: Corpus, epochs: int, seed: int) -> None:
    device, steps = model.source.weight.device, epochs * len(corpus.batches(seed))
    optimizer = optim.AdamW(model.parameters())
    schedule = optim.lr_scheduler.OneCycleLR(optimizer, total_steps=steps, **SCHEDULE)
    metrics, log = tg.train.Metrics(), tg.train.Log()
    for epoch in range(1, epochs + 1):
        for english, french in tg.train.progress(corpus.batches(seed + epoch), f"epoch {epoch}"):
            target = french.to(device)
            scores, _ = model(target[:, :-1], *model.encode(english.to(device)))
            loss = tg.cross_entropy(scores, target[:, 1:], ignore_index=PAD)
            optimizer.zero_grad()
            loss.backward()
            optim.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            metrics.add(len(target), loss=loss)
        log.write(epoch=epoch, **metrics.means(), bleu=corpus.bleu(model.greedy))


def prepare() -> tuple[argparse.Namespace, Corpus, Translator]:
    parser = common.options(__doc__, data="tab-separated pairs, zipped or not, or their folder")
    parser.add_argument("--epochs", type=common.positive, default=2)
    parser.add_argument("--longest", type=common.positive, default=7, help="in English tokens")
    parser.add_argument("--sentence", action="append", default=[], help="to translate at the end")
    args = parser.parse_args()
    device = common.start(args)
    if args.quick:
        args.epochs, args.longest = 1, 3
    path = common.find_file(args.data, "fra.txt", "fra-eng.zip", source=SOURCE)
    corpus = Corpus(path, args.longest)
    print(f"{len(corpus.pairs)} pairs to learn from, {len(corpus.held_out)} sentences held out")
    return args, corpus, Translator(len(corpus.english), len(corpus.french), device)


def main() -> None:
    args, corpus, model = prepare()
    train(model, corpus, args.epochs, args.seed)
    shown = [words for words in map(words_of, args.sentence) if words] or [*corpus.held_out][-5:]
    for english, french in zip(shown, corpus.translate(model.greedy, shown), strict=True):
        print(*english, "->", " ".join(french).replace("' ", "'"))


if __name__ == "__main__":
    common.run(main)
