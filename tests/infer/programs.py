"""Reads the programs in the folders beside this file. All are model-written.

=== name --flag     starts a program, with the arguments that its fault needs.
--- file.py         starts one of its files. Without such lines, all of it is main.py.
-line               is only in the faulty program, and
+line               only in its twin.
"""

import re
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent


class Program(NamedTuple):
    name: str
    arguments: list[str]
    files: dict[str, str]

    def write(self, parent):
        folder = parent / self.name
        for name, text in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        return folder


def _files(body, kept, dropped):
    first, *rest = re.split(r"^--- (\S+)\n", body, flags=re.MULTILINE)
    texts = dict(zip(rest[::2], rest[1::2], strict=True)) if rest else {"main.py": first}
    return {
        name: "".join(
            line.removeprefix(kept) for line in text.splitlines(True) if line[0] != dropped
        )
        for name, text in texts.items()
    }


def read(folder, kept="+", dropped="-"):
    found = []
    for path in sorted((HERE / folder).glob("*.txt")):
        for text in re.split(r"^=== ", path.read_text(), flags=re.MULTILINE)[1:]:
            heading, _, body = text.partition("\n")
            name, *arguments = heading.split()
            found.append(Program(name, arguments, _files(body, kept, dropped)))
    return found


# Both were written without sight of `infer/`, and the second was kept aside until it was built.
FAULTY = read("faulty", "-", "+")
UNSEEN = read("unseen", "-", "+")
TWINS = read("faulty") + read("unseen")
TEMPTING = read("correct")
# A few lines each, for one piece of Python or of the library.
SMALL_CORRECT = read("small")
SMALL_FAULTY = [x for x in read("small", "-", "+") if x not in SMALL_CORRECT]
# Faults in which every size fits, and programs that mix samples or reshape oddly on purpose.
SILENT = read("silent", "-", "+")
SILENT_TWINS = read("silent")
ON_PURPOSE = read("on_purpose")
