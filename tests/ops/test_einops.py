"""einops on Variables, and the rule by which the static checkers read its patterns."""

import functools
import random
import subprocess
import sys

import einops
import numpy as np
import pytest
import torch

import typedgrad as tg
from tests.infer import oracle
from typedgrad import infer
from typedgrad.core.check import translate
from typedgrad.rules import einops as rules
from typedgrad.rules.errors import Undecided


def packed_and_unpacked(x):
    packed, shapes = einops.pack([x, x[:, 0] * 2, x[:, 0, 0]], "b *")
    return einops.unpack(packed * packed, shapes, "b *")[1]


CALLS = {
    "rearrange": lambda x: einops.rearrange(x, "b t (h d) -> (b h) 1 d t", h=2),
    "stack": lambda x: einops.rearrange([x, 2 * x], "two ... c -> (...) (c two)"),
    "repeat": lambda x: einops.repeat(x, "b t c -> n b (t 2) c m", n=3, m=1),
    "einsum": lambda x: einops.einsum(x, x, "... query dim, ... key dim -> ... key query"),
    "pack": packed_and_unpacked,
    "parse_shape": lambda x: x * einops.parse_shape(x, "_ time _")["time"],
    **{
        how: functools.partial(einops.reduce, pattern="b t (c 2) -> c b", reduction=how)
        for how in ("sum", "mean", "max", "min", "prod")
    },
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_values_and_gradients_are_pytorchs_also_in_a_replay_and_a_dry_run(device, call):
    runs = []

    def step(x):
        runs.append(x.shape)
        x = x.detach()
        x.requires_grad = True
        y = call(x)
        return y.detach(), *tg.grad((y * y).sum(), x)

    jitted = tg.jit(step)
    for values in np.random.default_rng(0).standard_normal((2, 2, 3, 4), np.float32):
        twin = torch.tensor(values, requires_grad=True)
        wanted = call(twin)
        (wanted * wanted).sum().backward()
        ours = jitted(tg.variable(values, device=device))
        for have, want in zip(ours, (wanted.detach(), twin.grad), strict=True):
            np.testing.assert_allclose(einops.asnumpy(have), want, 1e-4, 1e-5)
    assert len(runs) == 1
    with tg.dry_run():
        assert [y.shape for y in step(tg.zeros((2, 3, 4)))] == [wanted.shape, (2, 3, 4)]


@pytest.mark.parametrize(
    "start",
    [
        "import einops, typedgrad as tg",
        "import sys, typedgrad as tg; assert not [x for x in sys.modules if x.startswith('einops')]"
        "; import einops",
    ],
)
def test_either_package_may_be_imported_first(start):
    program = f"{start}; print(einops.rearrange(tg.nn.Linear(2, 3).weight, 'a b -> b a').shape)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "(2, 3)"


def random_side(rng, words):
    groups = []
    while words:
        count = rng.choice([1, 1, 1, 2, 2, 3])
        taken, words = " ".join(words[:count]), words[count:]
        groups.append(taken if count == 1 else f"({taken})")
    return groups


def random_call(rng):
    """Most fit. The others have a slip of the kinds that people make."""
    sizes = {"a": 2, "b": 3, "c": 4, "d": 1, "1": 1, "2": 2}
    name = rng.choice(["rearrange", "reduce", "repeat"])
    old = rng.sample([*"abcd1", *"2" * (name == "reduce")], rng.randint(0, 4))
    new = [word for word in old if name != "reduce" or rng.random() < 0.6]
    new += rng.sample(["n", "2", "1"], rng.randint(0, 2)) * (name == "repeat")
    left = random_side(rng, old)
    shape = [int(np.prod([sizes[word] for word in group.strip("()").split()])) for group in left]
    if rng.random() < 0.3:
        left, new, shape = ["...", *left], [*new, "..."], [2] * rng.randint(0, 2) + shape
    rng.shuffle(new)
    words = f"{' '.join(left)} -> {' '.join(random_side(rng, new))}".split(" ")
    lengths = {
        key: sizes.get(key, 5) for key in sorted({*old, *new} & {*"abcdn"}) if rng.random() < 0.8
    }
    slip = rng.randrange(10)
    if slip == 0:
        words[rng.randrange(len(words))] = rng.choice([*"a2_()0,", "", "...", "->", "b_"])
    elif slip == 1:
        shape = [*shape[1:], *[6] * rng.randint(0, 2)]
    elif slip == 2:
        lengths[rng.choice("abz")] = 5
    how = [rng.choice(["sum", "mean", "max", "any", "median"])] * (name == "reduce")
    x = tg.ones(tuple(shape), rng.choice([tg.f32, tg.f32, tg.i32]))
    return name, [x, " ".join(words), *how], lengths


def random_einsum(rng):
    words = ["i", "j", "row", "...", "i", "j", "row", "_"]
    terms = [" ".join(rng.sample(words, rng.randint(0, 2))) for _ in range(rng.randint(2, 3))]
    ranks = [len(term.split()) + (rng.random() < 0.1) for term in terms[:-1]]
    operands = [tg.ones(tuple(rng.choices([2, 2, 2, 1, 3], k=rank))) for rank in ranks]
    return "einsum", [*operands, f"{', '.join(terms[:-1])} -> {terms[-1]}"], {}


def outcome(function, arguments, lengths):
    try:
        return translate(function(*arguments, **lengths))
    except (RuntimeError, ValueError):
        return None


@pytest.mark.parametrize("make", [random_call, random_einsum])
def test_the_rule_refuses_and_answers_as_einops_does(make):
    rng, refused = random.Random(0), []
    for _ in range(600):
        name, arguments, lengths = make(rng)
        try:
            answer = outcome(rules.RULES[name], translate(arguments), lengths)
        except Undecided:
            continue
        with tg.dry_run():
            assert answer == outcome(getattr(einops, name), arguments, lengths), (
                arguments,
                lengths,
            )
        refused.append(answer is None)
    assert min(refused.count(True), refused.count(False)) > 100


START = """\
import einops
import numpy as np
from einops import einsum, parse_shape, rearrange, reduce, repeat
import typedgrad as tg
from typedgrad import nn
x = tg.zeros((2, 3, 4, 6))
"""


def test_values_are_followed_through_patterns(tmp_path):
    lines = """\
tokens = rearrange(x, "b c h w -> b (h w) c")
rearrange(tensor=tokens, pattern="b (h w) c -> b c h w", **parse_shape(x, "_ c h _"))
einops.reduce([x, x], "n b ... (w 2) -> b ... w", "any")
repeat(tokens, f"b n c -> b n (c {2})")
einsum(tokens, tokens, "b i c, b j c -> b i j")
packed, shapes = einops.pack([tokens[:, 0], tokens], "b * c")
einops.unpack(packed, shapes, "b * c")[1]
tg.variable(rearrange(np.zeros((2, 3)), "a b -> b a"))
"""
    (tmp_path / "main.py").write_text(START + lines)
    findings, wrong, known = oracle.compare(tmp_path)
    assert (findings.faults, wrong) == ([], [])
    assert [span.line for span, is_known in known.items() if not is_known] == []


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            'rearrange(x, "b n c -> b c n")',
            "its left side is for rank 3, and (2, 3, 4, 6) has rank 4",
        ),
        ('rearrange(x, "... (h d) -> ... h d", h=4)', "(h d) needs a multiple of 4, and axis 3"),
        ('rearrange(x, "b c h w -> b h w")', "'c' is only on the left; to reduce over it"),
        ('repeat(x, "... -> n ...")', "'n' is new and needs a length; add n="),
        ('einsum(x, x.mT, "... row dim, ... col dim -> row col")', "has 'dim' as both 6 and 4"),
        ('nn.Linear(3, 1)(reduce(x, "b c h w -> b (c h)", "max"))', "Linear takes 3 features"),
        ('try:\n  rearrange(x, "a -> a")\nexcept einops.EinopsError:\n  pass', None),
        ('rearrange(np.zeros(3), "a b -> b a")', None),
        ("nn.Linear(5, 1)(rearrange(x, input()))", None),
        ('nn.Linear(5, 1)(rearrange(x, "... (a b) -> ... a b", **eval(input())))', None),
        ('nn.Linear(5, 1)(einops.pack([x, x], "b *")[0])', "(2, 144) has 144"),
        ('import torch\nrearrange(torch.ones(2, 3), "a b -> b a").view(-1)', None),
    ],
)
def test_a_pattern_that_does_not_fit_is_a_fault(tmp_path, lines, message):
    faults = faults_in(tmp_path, lines)
    assert [message in fault for fault in faults] == [True] if message else not faults, faults


def faults_in(folder, lines):
    (folder / "main.py").write_text(START + lines)
    findings = infer.analyse([folder / "main.py"], with_shapes=False)
    assert not findings.failures
    return [fault.message for fault in findings.faults]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ('rearrange(tokens, "b (h w) c -> b c h w", h=h)', None),
        ('rearrange(tokens, "b (h p w q) c -> b (h w) (p q c)", h=h // 2, p=2, q=2)', None),
        ('rearrange(tokens, "b (w h) c -> b c h w", h=h)', "was not folded in the order (w h)"),
        ("tokens.reshape(b, w, h, c)", "does not move the"),
        (
            'nn.GRU(3, 3)(rearrange(tokens, "b n c -> n b c"))',
            "the batch of (24, 2, 3) is its axis 1",
        ),
        ('tokens - reduce(tokens, "b n c -> 1 1 c", "mean")', "mean is taken over the batch"),
        ('tokens - reduce(tokens, "b n c -> b 1 c", "mean")', None),
    ],
)
def test_axes_keep_their_meanings(tmp_path, result, message):
    lines = f"""\
class Net(nn.Module):
    def forward(self, x: tg.Variable[tg.f32, tg.D4[B, C, H, W]]):
        b, c, h, w = x.shape
        tokens = rearrange(x, "b c h w -> b (h w) c")
        return {result}
Net()(x)
"""
    faults = faults_in(tmp_path, f"from typedgrad.dims import B, C, H, W\n{lines}")
    assert [message in fault for fault in faults] == [True] if message else not faults, faults
