"""Text: corpora of words or characters, and sentence pairs."""

from __future__ import annotations

import codecs
import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from typedgrad.annotations.ranks import D1
from typedgrad.annotations.typevars import i64
from typedgrad.backends.devices import CPU
from typedgrad.core.state_dicts import from_host, host_values
from typedgrad.core.variable import Variable
from typedgrad.dims import I
from typedgrad.io import limits
from typedgrad.io.files import Malformed, PathLike, blaming, peek, reading, refuse_impostor

END_OF_LINE = "<eos>"
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"((?:[^"]++|"")*+)"(?![^\t\n])')
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32", codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16",
}  # fmt: skip


class Vocabulary:
    """Numbers the distinct `tokens` in order. `unknown` stands for any other, if it is given."""

    def __init__(self, tokens: Iterable[str], unknown: str | None = None) -> None:
        last = [] if unknown is None else [unknown]
        self.tokens = tuple(dict.fromkeys(itertools.chain(tokens, last)))
        self.unknown = unknown
        self._ids = {token: position for position, token in enumerate(self.tokens)}

    def __len__(self) -> int:
        return len(self.tokens)

    def __iter__(self) -> Iterator[str]:
        return iter(self.tokens)

    def __contains__(self, token: object) -> bool:
        return token in self._ids

    def __getitem__(self, token: str) -> int:
        if token in self._ids:
            return self._ids[token]
        if not isinstance(token, str):
            raise TypeError(f"a Vocabulary looks up text, but got {token!r}; `decode` takes ids")
        if self.unknown is None:
            raise KeyError(f"{token!r} is not in the vocabulary, which has no `unknown` token")
        return self._ids[self.unknown]

    def encode(self, tokens: Iterable[str]) -> Variable[i64, D1, CPU]:
        return from_host(np.fromiter((self[token] for token in tokens), np.int64))

    def decode(self, ids: Variable[I, D1, Any] | Sequence[int]) -> list[str]:
        values = host_values(ids)
        if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
            raise TypeError(f"decode takes one row of ids, but got {values.dtype} {values.shape}")
        numbers: list[int] = values.tolist()
        for number in numbers:
            if not 0 <= number < len(self):
                raise IndexError(f"{number} is not an id in a vocabulary of {len(self)} tokens")
        return [self.tokens[number] for number in numbers]


class Corpus(NamedTuple):
    """A text as numbers, and the vocabulary that decodes them."""

    ids: Variable[i64, D1, CPU]
    vocabulary: Vocabulary


def read_words(
    path: PathLike, vocabulary: Vocabulary | None = None, encoding: str = "utf-8"
) -> Corpus:
    """The words between white space, with "<eos>" after each line that is not blank.

    A new vocabulary is in order of appearance; "<unk>", where the text has it, is its `unknown`.
    """
    text = read_text(path, encoding)
    if vocabulary is None:
        distinct = dict.fromkeys(_words(text))
        vocabulary = Vocabulary(distinct, "<unk>" if "<unk>" in distinct else None)
    return _corpus(path, _words(text), vocabulary)


def _words(text: str) -> Iterator[str]:
    """One line at a time: a list of all words would take over ten times the text's memory."""
    for line in re.finditer(".+", text):
        if words := line[0].split():
            yield from words
            yield END_OF_LINE


def read_characters(
    path: PathLike, vocabulary: Vocabulary | None = None, encoding: str = "utf-8"
) -> Corpus:
    """Every character, with each line ending as "\\n". A new vocabulary is sorted."""
    text = read_text(path, encoding)
    return _corpus(path, text, Vocabulary(sorted(set(text))) if vocabulary is None else vocabulary)


def read_pairs(
    path: PathLike, columns: tuple[int, int] = (0, 1), encoding: str = "utf-8"
) -> list[tuple[str, str]]:
    """Two tab-separated columns of each line. Others, such as an attribution, are left out."""
    if min(columns) < 0:
        raise ValueError(f"read_pairs counts columns from 0, but got columns={columns}")
    pairs = []
    with blaming(path):
        for number, row in _rows(read_text(path, encoding)):
            cells, line = [cell.strip() for cell in row], "\t".join(row)
            if not any(cells):
                continue
            if len(cells) <= max(columns) or not all(cells[column] for column in columns):
                advice = "" if "\t" in line else ", with no tab; save it as tab-separated text"
                raise Malformed(
                    f"needs text in the tab-separated columns {columns[0]} and {columns[1]}, "
                    f"but line {number} is {line[:80]!r}{advice}"
                )
            pairs.append((cells[columns[0]], cells[columns[1]]))
    return pairs


def read_lines(path: PathLike, encoding: str = "utf-8") -> Iterator[tuple[int, str]]:
    """The lines that are not blank, each with its number."""
    lines = enumerate(read_text(path, encoding).split("\n"), 1)
    return ((number, line) for number, line in lines if line.strip())


def read_text(path: PathLike, encoding: str = "utf-8") -> str:
    """A text, plain, gzipped or zipped, with "\\n" between lines and accents composed."""
    with reading(path) as file:
        raw = _unzipped(file) if peek(file, 4) == b"PK\x03\x04" else file.read()
        encoding = next((name for mark, name in _MARKS.items() if raw.startswith(mark)), encoding)
        try:
            text = raw.decode(encoding)
        except UnicodeDecodeError as error:
            line = raw.count(b"\n", 0, error.start) + 1
            raise Malformed(
                f"is not {encoding} text: line {line} has the byte {raw[error.start]:#x}; "
                'name its encoding, as in encoding="cp1252"'
            ) from None
        if "\0" in text:
            raise Malformed('is not text, or needs an encoding such as encoding="utf-16-le"')
        if not text.strip():
            raise Malformed("is empty")
    # Files that were joined keep a byte-order mark in the middle.
    text = re.sub("\r*\n|\r", "\n", text) if "\r" in text else text
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))


def _unzipped(file: IO[bytes]) -> bytes:
    from typedgrad.io.archives import Archive

    archive = Archive(file, limits.UNPACKED_DATA)
    notes = re.compile(r"(^|/)([._]|readme|licen[cs]e)", re.IGNORECASE)
    names = [name for name in archive.members if not notes.search(name)]
    if len(names) != 1:
        raise Malformed(f"is a zip archive of {len(names)} files, not of one text; unpack it first")
    raw = archive.read(names[0])
    refuse_impostor(raw[:256])
    return raw


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and cells. Quotes are part of the text, unless a spreadsheet set them."""
    quoted = _QUOTED_CELL.findall(text) if '"' in text else []
    rest = _QUOTED_CELL.sub("", text) if quoted else text
    needed = any(re.search('["\t\n]', inner) for inner in quoted)
    is_export = '"' not in rest and (needed or not rest.strip())
    reader = csv.reader(
        io.StringIO(text),
        delimiter="\t",
        quoting=csv.QUOTE_MINIMAL if is_export else csv.QUOTE_NONE,
    )
    try:
        for row in reader:
            yield reader.line_num, row
    except csv.Error as error:
        raise Malformed(f"cannot be read at line {reader.line_num}: {error}") from None


def _corpus(path: PathLike, tokens: Iterable[str], vocabulary: Vocabulary) -> Corpus:
    with blaming(path):
        try:
            return Corpus(vocabulary.encode(tokens), vocabulary)
        except KeyError as error:
            raise Malformed(f"cannot be encoded: {error.args[0]}") from None
