"""Carries places between the text that was followed and the text that the editor has now."""

import difflib
from collections.abc import Sequence

from typedgrad.infer import Span

Position = tuple[int, int]  # The editor's: a line from 0, and a column in its own units.
_UNITS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


class Positions:
    """The two texts differ while the newer one does not parse."""

    def __init__(self, followed: Sequence[str], current: Sequence[str], encoding: str) -> None:
        self._followed, self._current = followed, current
        self._codec, self._unit = _UNITS[encoding]
        self.is_current = followed == current
        self._rows = {} if self.is_current else _paired_rows(followed, current)

    def at(self, line: int, column: int) -> Position | None:
        """Of a place as `ast` counts it. None if its line is gone, or was changed before it."""
        row = line - 1 if self.is_current else self._rows.get(line - 1)
        if row is None or line > len(self._followed):
            return None
        before = self._followed[line - 1].encode(errors="replace")[:column].decode(errors="ignore")
        now = self._current[row]
        if not now.lstrip().startswith(before.lstrip()):
            return None
        before = now[: len(now) - len(now.lstrip()) + len(before.lstrip())] if before else ""
        return row, len(before.encode(self._codec, "replace")) // self._unit

    def of(self, span: Span) -> tuple[Position, Position] | None:
        start, end = self.at(span.line, span.column), self.at(span.end_line, span.end_column)
        return None if start is None or end is None else (start, end)


def _paired_rows(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    """Where each old line is now. An edited one goes with the new line that starts most like it."""
    rows: dict[int, int] = {}
    old, new = [x.strip() for x in old], [x.strip() for x in new]
    for kind, start, stop, first, last in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if kind == "equal" or stop - start == last - first:
            rows.update(zip(range(start, stop), range(first, last), strict=True))
            continue
        for row in range(start, stop):
            near = range(first, min(last, first + 50))
            shared = {other: _shared_start(old[row], new[other]) for other in near}
            if any(shared.values()):
                rows[row] = max(shared, key=shared.__getitem__)
                first = rows[row] + 1
    return rows


def _shared_start(a: str, b: str) -> int:
    differences = (n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differences, min(len(a), len(b)))
