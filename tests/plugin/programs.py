"""The programs in cases/ and models/, and each model with a fault planted in it.

line  # with OLD as NEW, shape: words     is the error that replacing OLD with NEW brings
"""

import re
from pathlib import Path

_PLANTED = re.compile(r"  # with (.*) as (.*), (\w+: .*)")


def _read(folder):
    return {p.stem: p.read_text() for p in sorted((Path(__file__).parent / folder).glob("*.py"))}


def _planted(source):
    found = _PLANTED.search(source)
    source = source.replace(found[0], f"  # {found[3]}")
    assert source.count(found[1]) == 1
    return re.sub(r"  # is: .*", "", source.replace(found[1], found[2]))


MODELS = _read("models")
PROGRAMS = _read("cases") | MODELS | {f"{n}_planted": _planted(s) for n, s in MODELS.items()}
