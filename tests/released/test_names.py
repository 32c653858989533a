"""Every public name of a release is still there, and takes the calls that it took."""

import functools
import json
from pathlib import Path

import pytest

import typedgrad
from tests.released.names import parameters, public_names


def find(name):
    return functools.reduce(getattr, name.split(".")[1:], typedgrad)


def breaks(old, new):
    """Why a call that fitted the parameters `old` may not fit `new`, or may mean something else."""

    def positional(listed):
        return [one for one in listed if not one.startswith((":", "*"))]

    def keeps(before, now):
        if before.startswith("/"):  # No caller has written its name.
            return "=" not in before or before.partition("=")[2] == now.partition("=")[2]
        return before.lstrip(":") in (now.lstrip(":"), now.lstrip(":").partition("=")[0])

    def stars(listed):
        return {one.count("*") for one in listed if one.startswith("*")}

    pairs = list(zip(positional(old), positional(new), strict=False))
    lost = positional(old)[len(pairs) :] + [a for a, b in pairs if not keeps(a, b)]
    keywords = [one for one in old if one.startswith(":")]
    lost += [one for one in keywords if not any(keeps(one, now) for now in new)]
    lost += ["*" * count for count in stars(old) - stars(new)]
    added = positional(new)[len(pairs) :] + [one for one in new if one.startswith(":")]
    needed = [one for one in added if "=" not in one and ":" + one.lstrip(":") not in keywords]
    return lost + needed


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("*/names.json")), ids=lambda p: p.parts[-2]
)
def test_public_names_keep_their_parameters(path):
    exported, broken = public_names(), {}
    for name, old in json.loads(path.read_text()).items():
        owner = find(name.rpartition(".")[0])
        assert isinstance(owner, type) or name in exported, f"{name} has left __all__"
        if found := breaks(old, parameters(find(name))):
            broken[name] = found
    assert not broken


@pytest.mark.parametrize(
    ("new", "is_broken"),
    [
        (["y", "axis=0", "keepdims=False", "out=None", "**more"], False),
        (["/x", "dim=0", ":keepdims=False"], True),
        (["/x", "axis=1", ":keepdims=False"], True),
        (["/x", ":axis=0", ":keepdims=False"], True),
        (["/x", "axis=0"], True),
        (["/x", "axis=0", ":keepdims=False", ":out"], True),
    ],
)
def test_only_a_change_that_breaks_a_call_counts(new, is_broken):
    assert bool(breaks(["/x", "axis=0", ":keepdims=False"], new)) == is_broken
