"""How near a sequence is to the right one: BLEU for translations, and edits for transcripts."""

import math
from collections import Counter
from collections.abc import Sequence


def bleu(
    candidates: Sequence[Sequence[str]], references: Sequence[Sequence[Sequence[str]]]
) -> float:
    """Corpus BLEU-4 from 0 to 100, without smoothing. Each candidate may have many references."""
    right, total, length, wanted = [0] * 4, [0] * 4, 0, 0
    for words, choices in zip(candidates, references, strict=True):
        length += len(words)
        wanted += min((abs(len(one) - len(words)), len(one)) for one in choices)[1]
        for n in range(4):
            allowed: Counter[tuple[str, ...]] = Counter()
            for one in choices:
                allowed |= _grams(one, n + 1)
            right[n] += (_grams(words, n + 1) & allowed).total()
            total[n] += max(len(words) - n, 0)
    if not all(right):
        return 0.0
    precision = sum(math.log(a / b) for a, b in zip(right, total, strict=True)) / 4
    return 100 * math.exp(precision + min(1 - wanted / length, 0))


def _grams(words: Sequence[str], n: int) -> Counter[tuple[str, ...]]:
    return Counter(tuple(words[start : start + n]) for start in range(len(words) - n + 1))


def edits(heard: Sequence[str], said: Sequence[str]) -> int:
    """The fewest insertions, deletions and replacements that turn one into the other."""
    row = list(range(len(said) + 1))
    for i, one in enumerate(heard, 1):
        above, row = row, [i]
        for j, other in enumerate(said):
            row.append(min(above[j] + (one != other), above[j + 1] + 1, row[j] + 1))
    return row[-1]
