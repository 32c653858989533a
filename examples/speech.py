"""Spell out what is said in a recording, trained with CTC on log-mel features.

python examples/speech.py --data FSDD_FOLDER
python examples/speech.py --data LibriSpeech/train-clean-100 --test LibriSpeech/dev-clean
python examples/speech.py --data FEW_UTTERANCES --overfit --epochs 200
"""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Generic, TypeAlias

import common
import typedgrad as tg
from recordings import EXPECTED, Utterance, read_folder
from scores import edits
from typedgrad import D1, D2, D3, Variable, f32, i64, nn, optim
from typedgrad.dims import B, Dev, T

LETTERS = tg.data.Vocabulary("_ 'abcdefghijklmnopqrstuvwxyz", unknown="?")  # "_" is CTC's blank.

# Padded rows, and the length of each.
Sounds: TypeAlias = tuple[Variable[f32, D3[Any, Any, 40], Dev], Variable[i64, D1, Dev]]
Texts: TypeAlias = tuple[Variable[i64, D2, Dev], Variable[i64, D1, Dev]]


class Listener(nn.Module, Generic[Dev]):
    def __init__(self, dropout: float, device: Dev) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Conv1d(40, 96, 5, stride=2, padding=2, device=device),
            nn.BatchNorm1d(96, device=device),
            nn.ReLU(),
            nn.Conv1d(96, 96, 5, padding=2, device=device),
            nn.BatchNorm1d(96, device=device),
            nn.ReLU(),
        )
        self.dropout = nn.Dropout(dropout)
        self.gru = nn.GRU(96, 96, bidirectional=True, device=device)
        self.letters = nn.Linear(2 * 96, 30, device=device)

    def forward(
        self, x: Variable[f32, D3[B, T, 40], Dev], frames: Variable[i64, D1[B], Dev]
    ) -> tuple[Variable[f32, D3[B, "(T + 1) // 2", 30], Dev], Variable[i64, D1[B], Dev]]:
        """The log-probabilities of the letters in every second frame, and how many those are."""
        halved = (frames + 1) // 2
        h, _ = self.gru(self.dropout(self.convolutions(x.mT).mT), lengths=halved)
        return tg.log_softmax(self.letters(self.dropout(h))), halved


def batch_of(utterances: list[Utterance], device: Dev) -> tuple[Sounds[Dev], Texts[Dev]]:
    x, frames = tg.data.pad_sequences([one.features for one in utterances])
    y, lengths = tg.data.pad_sequences([LETTERS.encode(one.text) for one in utterances])
    return (x.to(device), frames.to(device)), (y.to(device), lengths.to(device))


def shuffled_groups(utterances: list[Utterance]) -> list[list[Utterance]]:
    """Batches of roughly one length, which need little padding, in a random order."""
    jitter = tg.uniform(0.7, 1.3, (len(utterances),)).numpy()
    order = (jitter * [len(one.features) for one in utterances]).argsort()
    groups = [[utterances[i] for i in order[at : at + 24]] for at in range(0, len(order), 24)]
    return [groups[i] for i in tg.randperm(len(groups)).numpy()]


def masked(x: Variable[f32, D3[B, T, 40], Dev]) -> Variable[f32, D3[B, T, 40], Dev]:
    """Each recording without a few of its bands, and without a few of its frames."""
    return tg.data.cutout(tg.data.cutout(x[:, None], (2 * x.shape[1], 6)), (5, 80))[:, 0]


def spelled(best: Iterable[int]) -> str:
    """Repeats merge, and then blanks go."""
    return "".join(LETTERS.tokens[letter] for letter, _ in itertools.groupby(best) if letter)


def transcribe(model: Listener[Dev], utterances: list[Utterance], device: Dev) -> list[str]:
    model.eval()
    heard = []
    with tg.no_grad():
        for start in range(0, len(utterances), 32):
            scores, frames = model(*batch_of(utterances[start : start + 32], device)[0])
            best, counts = scores.argmax(axis=2).to(tg.CPU()).numpy(), frames.to(tg.CPU()).numpy()
            heard += [spelled(row[:count]) for row, count in zip(best, counts, strict=True)]
    return heard


def train(utterances: list[Utterance], epochs: int, overfit: bool, device: Dev) -> Listener[Dev]:
    model = Listener(0.0 if overfit else 0.15, device)
    optimizer = optim.AdamW(model.parameters())
    steps = epochs * len(shuffled_groups(utterances))
    schedule = optim.lr_scheduler.OneCycleLR(optimizer, 8e-3, steps, pct_start=0.15)
    metrics, log = tg.train.Metrics(), tg.train.Log()
    for epoch in range(1, epochs + 1):
        for group in tg.train.progress(shuffled_groups(utterances), f"epoch {epoch}"):
            (x, frames), (text, lengths) = batch_of(group, device)
            scores, halved = model(x if overfit else masked(x), frames)
            loss = tg.ctc_loss(scores, text, halved, lengths, zero_infinity=True)
            optimizer.zero_grad()
            loss.backward()
            optim.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            metrics.add(len(group), loss=loss)
        log.write(epoch=epoch, **metrics.means())
    return model


def main() -> None:
    parser = common.options(__doc__, data=f"a folder with {EXPECTED}")
    parser.add_argument("--test", type=Path, help="a second folder, to test on")
    parser.add_argument("--overfit", action="store_true", help="learn by heart, and test on that")
    parser.add_argument("--epochs", type=common.positive, default=20)
    args = parser.parse_args()
    device = common.start(args)
    epochs, limit = (3, 250) if args.quick else (args.epochs, None)
    utterances = read_folder(args.data, limit)
    learned = [one for one in utterances if not one.is_test]
    tested = read_folder(args.test, limit) if args.test else [x for x in utterances if x.is_test]
    if not learned:
        raise common.BadInput(f"{args.data} has only the takes 0 to 4, which are the test split")
    if args.overfit or not tested:
        print("testing on the recordings that it learns from")
        tested = learned

    heard = transcribe(train(learned, epochs, args.overfit, device), tested, device)
    pairs = [(guess, one.text) for guess, one in zip(heard, tested, strict=True)]
    for guess, said in pairs[:: max(len(pairs) // 5, 1)]:
        print(f"said:  {said}\nheard: {guess}")
    tg.train.Log().write(
        recordings=len(pairs),
        accuracy=sum(guess == said for guess, said in pairs) / len(pairs),
        letter_errors=sum(edits(guess, said) for guess, said in pairs),
        letters=sum(len(said) for _, said in pairs),
    )


if __name__ == "__main__":
    common.run(main)
