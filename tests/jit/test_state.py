"""A jitted function gives the plain one's result, whatever Python state changes between calls."""

import array
import collections
import contextvars
import copy
import dataclasses
import functools
import itertools
import operator
import os
import pickle
import random
import sys
import threading
import types
import weakref

import numpy as np
import pytest

import typedgrad as tg
from typedgrad import nn, optim

SETTINGS = {"gain": 1}
OFFSET = 0
Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass(slots=True)
class Config:
    scale: float = 1.0
    inner: object = None


class Dotted(dict):
    __getattr__ = dict.__getitem__


class Delegating:
    def __init__(self):
        self.values = {"k": 1}

    def __getattr__(self, name):
        return self.values[name]


def offset(x):
    return x + OFFSET


def adder():
    amount = 1

    def change(n):
        nonlocal amount
        amount = n

    return (lambda x: x + amount), change


def make_model():
    class Model(nn.Module):
        shared = 1

        def __init__(self):
            self.k, self.on, self.mode, self._hidden = 1, True, "a", 1
            self.blocks, self.named = [nn.Linear(2, 2)], {"a": nn.Linear(2, 2)}
            self.stack = nn.Sequential(nn.Linear(2, 2), nn.LeakyReLU(0.1))
            self.config = Config(inner=types.SimpleNamespace(shift=0))
            self.options = {"deep": {"list": [1, 2]}, "each": [{"v": 1}, {"v": 2}]}
            self.array, self.pair, self.queue = np.ones(2, "f"), Pair(0, 1), collections.deque([1])
            self.dotted, self.delegating, self.tags = Dotted(k=1), Delegating(), {"a"}
            self.add, self.set_amount = adder()
            self.activation, self.partial = tg.tanh, functools.partial(self.times, by=[1])
            self.constant, self.n0, self.n1 = tg.ones((2,)), 1, 1
            self.user_dict, self.other = collections.UserDict(k=1), Config()
            self.returned, self.got, self.unread = Config(), Config(), 0

        @property
        def hidden(self):
            return self._hidden

        def times(self, x, by):
            return x * by[0]

        def get(self):
            return self.returned

        def forward(self, x):
            for block in self.blocks:
                x = block(x)
            x = self.stack(self.named["a"](x)) * self.k
            x = self.head(x) if hasattr(self, "head") else x
            x = self.activation(x) if self.on else x
            config = self.config
            x = x * config.scale + config.inner.shift + {"a": 0, "b": 1, "c": 2}[self.mode]
            x = x + sum(self.options["deep"]["list"]) + sum(o["v"] for o in self.options["each"])
            x = x + tg.variable(self.array) + self.pair.high + max(self.queue) + len(self.tags)
            x = x + self.dotted.k + self.delegating.k + self.user_dict["k"] + self.constant
            x = x + self.hidden + self.shared + SETTINGS.get("gain") + self.get().scale
            x = x + (self.other if self.on else self.config).scale + self.by_name()
            return self.partial(self.add(offset(x))) + operator.attrgetter("scale")(self.got)

        def by_name(self):
            return sum(getattr(self.config.inner, f"n{i}", 0) for i in range(2))

    return Model()


CHANGES = [
    "m.k = n", "m.on = not m.on", "m.mode = 'bc'[m.mode == 'b']", "m._hidden = n",
    "m.blocks[0] = new", "m.blocks.append(new)", "m.blocks = [new]", "m.named['a'] = new",
    "m.head = new", "m.stack[0] = new", "m.stack.more = new", "m.stack[1].negative_slope = n",
    "m.blocks[0].bias = None if m.blocks[0].bias is not None else new.bias",
    "m.blocks[0].weight = new.weight", "m.blocks[0].forward = lambda x, n=n: x * n",
    "m.config.scale = n", "m.config.inner.shift = n", "m.config = Config(n, m.config.inner)",
    "m.config.inner.n1 = n", "m.options['deep']['list'][1] = n", "m.options['each'][1]['v'] = n",
    "m.array[0] = n", "m.array = m.array + n", "m.pair = Pair(0, n)", "m.queue[0] = n",
    "m.tags.add(n)", "m.dotted['k'] = n", "m.delegating.values['k'] = n", "m.user_dict['k'] = n",
    "m.set_amount(n)", "m.activation = tg.sin if m.activation is tg.tanh else tg.tanh",
    "m.partial.keywords['by'][0] = n", "m.constant = m.constant + n", "m.shared = n",
    "type(m).shared = n", "type(m).hidden = property(lambda _, n=n: n)", "m.returned.scale = n",
    "type(m).get = lambda _, n=n: Config(n)", "m.other.scale = n", "m.got.scale = n",
    "SETTINGS['gain'] = n", "globals()['OFFSET'] = n",
]  # fmt: skip
NUMBERS = itertools.count(2)


def change(model, code):
    exec(code, globals(), {"m": model, "n": next(NUMBERS), "new": nn.Linear(2, 2)})


def counted(function):
    runs = []

    def noted(*args):
        runs.append(None)
        return function(*args)

    return tg.jit(noted), runs


@pytest.mark.parametrize("code", CHANGES)
def test_a_change_is_seen_and_then_replayed(code):
    tg.seed(0)
    model, x = make_model(), tg.variable([[-1.0, 2.0], [3.0, -4.0]])
    fast, runs = counted(model)
    before = [fast(x).tolist() for _ in range(2)]
    change(model, code)
    assert before[1] != fast(x).tolist() == fast(x).tolist() == model(x).tolist()
    assert len(runs) == 2


@pytest.mark.filterwarnings("ignore:tg.jit would record")
@pytest.mark.parametrize("seed", range(4))
def test_any_sequence_of_changes_gives_the_eager_results(seed):
    tg.seed(seed)
    chance, model = random.Random(seed), make_model()
    fast = tg.jit(model)
    for _ in range(60):
        if chance.random() < 0.25:
            change(model, chance.choice(CHANGES))
        x = tg.randn((chance.choice([1, 1, 1, 2]), 2))
        assert fast(x).tolist() == model(x).tolist()


def test_state_that_is_reached_through_c_or_a_new_object_is_watched(monkeypatch):
    class Fresh:
        k = 1

    cached, held, setting = functools.cache(Config), Config(), contextvars.ContextVar("setting")
    reference = weakref.ref(layer := nn.LeakyReLU(1.0))
    cached(), setting.set(held), monkeypatch.setenv("GAIN", "1")

    def f(x):
        gain = Fresh().k * cached().scale * setting.get().scale * int(os.getenv("GAIN"))
        return reference()(x) * gain

    fast, x = tg.jit(f), tg.variable(-1.0)
    for owner, name in (
        (Fresh, "k"),
        (cached(), "scale"),
        (held, "scale"),
        (layer, "negative_slope"),
    ):
        before = fast(x).item()
        setattr(owner, name, 2)
        assert fast(x).item() == 2 * before
    monkeypatch.setenv("GAIN", "3")
    assert fast(x).item() == -48


def test_patterns_imports_base_classes_and_namespace_arguments_are_watched(monkeypatch):
    class Base:
        def gain(self):
            return 1

    class Derived(Base):
        def gain(self):
            return super().gain()

    config, options, derived = Config(), types.SimpleNamespace(k=1), Derived()
    monkeypatch.setitem(sys.modules, "settings", settings := types.ModuleType("settings"))
    settings.GAIN = 1

    @tg.jit
    def f(x, options):
        from settings import GAIN

        return x * GAIN * options.k * derived.gain() * matched()

    def matched():
        match config:
            case Config(scale=scale):
                return scale

    changes = [(config, "scale", 2), (options, "k", 2), (settings, "GAIN", 2)]
    for owner, name, value in [*changes, (Base, "gain", lambda _: 2)]:
        before = f(tg.ones(()), options).item()
        setattr(owner, name, value)
        assert f(tg.ones(()), options).item() == 2 * before


def test_state_that_was_not_read_costs_nothing():
    model, other, log = nn.Sequential(nn.Linear(2, 2), nn.ReLU()), make_model(), {"sizes": []}
    optimizer = optim.SGD(model.parameters(), 0.1)

    def step(x):
        model.train().zero_grad()
        optimizer.zero_grad()
        model(x).sum().backward()
        optim.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        log["sizes"].append(x.shape)

    fast, runs = counted(step)
    for n, code in enumerate(CHANGES):
        change(other, code)
        other.requires_grad_(n % 2)
        model.epoch = model[0].note = log["epoch"] = n
        optimizer.param_groups[0]["lr"] = 1 / (n + 1)
        model.eval()
        fast(tg.ones((1, 2)))
    assert len(runs) == 1


def test_an_optimizers_groups_and_a_rate_that_the_step_reads_are_watched():
    def train(wrap):
        a, b = (nn.Parameter(tg.ones(())) for _ in "ab")
        optimizer, losses = optim.SGD([a], 0.1), []

        @wrap
        def step():
            optimizer.zero_grad()
            loss = a * b * optimizer.param_groups[0]["lr"]
            loss.backward()
            optimizer.step()
            return loss

        for n in range(9):
            if n == 3:
                optimizer.add_param_group({"params": [b]})
            if n == 6:
                optimizer.param_groups[0]["lr"] = 0.5
            losses.append(step().item())
        return losses, b.item()

    assert train(tg.jit) == train(lambda step: step)


class Restless(nn.Module):
    def __init__(self):
        self.heat, self.seen, self.counts, self.ticks = 1.0, [], {"n": 0}, itertools.count()
        self.python, self.numpy = random.Random(0), np.random.default_rng(0)

    def cools(self, x):
        self.heat *= 0.5
        return x * self.heat

    def appends(self, x):
        self.seen.append(0)
        return x * self.size()

    def size(self):
        return len(self.seen)

    def counts_calls(self, x):
        self.counts["n"] += 1
        return x * self.counts["n"]

    def iterates(self, x):
        return x * next(self.ticks)

    def draws(self, x):
        return x * self.python.random()

    def draws_by_numpy(self, x):
        return x * self.numpy.uniform()


@pytest.mark.parametrize(
    ("method", "cause"),
    [("cools", "Restless.heat"), ("appends", "seen"), ("counts_calls", "counts"),
     ("iterates", "ticks"), ("draws", "random generator"), ("draws_by_numpy", "random generator")],
)  # fmt: skip
def test_a_step_that_changes_what_it_reads_runs_as_python_and_says_so_once(method, cause):
    fast, plain, x = tg.jit(getattr(Restless(), method)), getattr(Restless(), method), tg.ones(())
    with pytest.warns(RuntimeWarning, match=f"it changes .*{cause}") as said:
        assert [fast(x).item() for _ in range(40)] == [plain(x).item() for _ in range(40)]
    assert [one.filename for one in said] == [__file__]


CALLS = 0


def test_a_step_that_only_counts_is_replayed_and_goes_on_counting():
    model, slotted, seen, cell, calls = nn.Linear(2, 2), Config(0), {"rows": 0}, [0], 0
    model.steps, start = 0, CALLS

    def step(x):
        global CALLS
        nonlocal calls
        CALLS += 1
        calls += 1
        for _ in range(2):
            model.steps += 1
        slotted.scale -= 1
        seen["rows"] += len(x) if x.ndim else 1
        cell[0] += 1
        return model(x)

    fast, runs = counted(step)
    for n in range(10):
        if n == 5:
            seen["rows"] = 0
        fast(tg.ones((3, 2)))
    assert (CALLS - start, calls, model.steps, slotted.scale) == (10, 10, 20, -10)
    assert (seen, cell, len(runs)) == ({"rows": 15}, [10], 1)


@pytest.mark.filterwarnings("ignore:tg.jit would record")
@pytest.mark.parametrize(
    "then",
    ["x = x * s.n", "x = x * read(s)", "x = x * sum(vars(s).values())", "s.n = 7", "s.n %= 3",
     "s.n += 0.5", "s.n += s.n", "x = x * (s.n % 2 == 0)", "table['n'] += 1", "s.n -= 1; x += s.n"],
)  # fmt: skip
def test_a_count_that_is_more_than_a_count_gives_the_eager_results(then):
    def results(wrap):
        state = types.SimpleNamespace(n=0)
        scope = {"s": state, "read": lambda s: s.n, "table": vars(state)}
        exec(f"def step(x):\n s.n += 1\n {then}\n return x", scope)
        step, found = wrap(scope["step"]), []
        for n in range(8):
            state.n += n == 4
            found.append((step(tg.ones(())).item(), state.n))
        return found

    assert results(tg.jit) == results(lambda step: step)


def test_a_schedule_sees_a_count_as_it_is_at_that_point_of_the_step():
    def rates(wrap):
        state, optimizer = types.SimpleNamespace(n=0), optim.SGD([nn.Parameter(tg.ones(()))], 1.0)
        schedule = optim.lr_scheduler.LambdaLR(optimizer, lambda _: 1 + state.n)

        @wrap
        def step():
            state.n += 1
            optimizer.step()
            schedule.step()
            state.n += 10

        return [step() or schedule.get_last_lr() for _ in range(4)]

    assert rates(tg.jit) == rates(lambda step: step) == [[2], [13], [24], [35]]


@pytest.mark.parametrize("kind", ["StepLR", "CosineAnnealingLR"])
def test_a_rate_that_is_read_after_the_schedules_step_is_the_new_one(kind):
    def rates(wrap):
        optimizer = optim.SGD([nn.Parameter(tg.ones(()))], 1.0)
        schedule = getattr(optim.lr_scheduler, kind)(optimizer, 4)
        step = wrap(lambda: schedule.step() or schedule.get_last_lr())
        return [step() for _ in range(9)]

    with pytest.warns(RuntimeWarning, match="plain Python"):
        assert rates(tg.jit) == rates(lambda step: step)


def total(pairs):
    return sum(config.scale for _, config in pairs)


@pytest.mark.parametrize(
    "read",
    ["total(enumerate(held))", "total(named.items())", "total(zip('a', reversed(held)))",
     "array[0].scale", "getter(held[0])", "scaled(1)", "numbers[0]", "1 + 2 * event.is_set()"],
)  # fmt: skip
def test_state_behind_iterators_views_and_getters_is_watched(read):
    config, numbers, event = Config(), array.array("f", [1]), threading.Event()
    scaled = functools.partial(lambda x, by: x * by, by=1)
    scope = {"held": [config], "named": {"a": config}, "array": np.array([config]), "total": total}
    scope |= {"getter": operator.attrgetter("scale"), "scaled": scaled}
    scope |= {"numbers": numbers, "event": event}
    (fast, runs), x = counted(eval(f"lambda x: x * ({read})", scope)), tg.ones(())
    assert fast(x).item() == fast(x).item() == 1
    config.scale = scaled.keywords["by"] = numbers[0] = 3
    event.set()
    assert (fast(x).item(), fast(x).item(), len(runs)) == (3, 3, 2)


@pytest.mark.parametrize(
    "path",
    ["m.stack[1]", "m.stack[-1:][0]", "m.last", "m.dotted.k", "m.delegating.k", "m.user_dict['k']",
     "m.chained['k']", "m.proxy['k']", "m.deep.k[0]"],
)  # fmt: skip
def test_a_path_is_followed_past_a_step_that_code_computes(path):
    model = make_model()
    layer, type(model).last = model.stack[1], property(lambda self: self.stack[1])
    model.dotted["k"] = model.delegating.values["k"] = model.user_dict["k"] = layer
    model.chained = collections.ChainMap({}, {"k": layer})
    model.proxy, model.deep = types.MappingProxyType({"k": layer}), Dotted(k=[layer])
    fast, runs = counted(eval(f"lambda x: x * {path}.negative_slope", {"m": model}))
    for layer.negative_slope in (2, 2, 3, 3):
        assert fast(tg.ones(())).item() == layer.negative_slope
    assert len(runs) == 2


@pytest.mark.parametrize("draw", [lambda: random.random(), lambda: np.random.rand()])
def test_global_random_numbers_are_not_frozen(draw):
    fast = tg.jit(lambda x: x * draw())
    assert len({fast(tg.ones(())).item() for _ in range(3)}) == 3


def test_state_that_settles_is_replayed():
    state = types.SimpleNamespace(ready=False, shape=None)

    def f(x):
        first, state.ready, state.shape = not state.ready, True, (*x.shape, 1)
        return x * first

    fast, runs = counted(f)
    assert ([fast(tg.ones(())).item() for _ in range(5)], len(runs)) == ([1, 0, 0, 0, 0], 2)


def test_many_shapes_are_not_all_recorded(monkeypatch):
    from typedgrad.jit.record import Record

    taken, take = [], Record.take
    monkeypatch.setattr(Record, "take", lambda *args: taken.append(None) or take(*args))
    fast, chance = tg.jit(lambda x: x.sum()), random.Random(0)
    with pytest.warns(RuntimeWarning, match=r"arguments keep changing, as from f32 \(") as said:
        for size in (chance.randrange(36) for _ in range(64)):
            assert fast(tg.ones((size,))).item() == size
    assert len(said) == 1 and len(taken) == 3


def test_the_work_of_following_reads_is_linear_in_the_layers(monkeypatch):
    from typedgrad.jit import reads

    looks, is_leaf = itertools.count(), reads.is_leaf
    monkeypatch.setattr(reads, "is_leaf", lambda value: (next(looks), is_leaf(value))[1])

    def work(layers):
        model, start = nn.Sequential(*[nn.Linear(1, 1) for _ in range(layers)]), next(looks)

        def step(x):
            model(x).sum().backward()
            optim.clip_grad_norm_(model.parameters(), 1.0)
            return sum(layer.bias for layer in reversed(list(model)))

        tg.jit(step)(tg.ones((1, 1)))
        return next(looks) - start

    assert work(100) < 11 * work(10)


def test_a_few_shapes_that_take_turns_are_all_replayed():
    fast, runs = counted(lambda x: x.sum())
    for size in list(range(8)) * 10:
        assert fast(tg.ones((size,))).item() == size
    assert len(runs) == 3 + 5 * 3


def test_an_attribute_that_keeps_changing_is_named_and_replays_return_when_it_stops():
    model, x = Restless(), tg.ones(())
    fast, runs = counted(lambda x: x * model.heat)
    with pytest.warns(RuntimeWarning, match=r"Restless\.heat keeps changing"):
        for model.heat in range(20):
            assert fast(x).item() == model.heat
    for _ in range(200):
        fast(x)
    assert len(runs) <= 20 + 64


class Averaged(nn.Module):
    def __init__(self):
        self.layer = nn.Linear(2, 2, bias=False)
        self.fast, self.method = tg.jit(self.layer), tg.jit(self.plain)

    def plain(self, x):
        return self.layer(x)

    decorated = tg.jit(plain)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
@pytest.mark.parametrize("name", ["fast", "method", "decorated"])
def test_a_copy_runs_its_own_weights(clone, name):
    model, x = Averaged(), tg.ones((1, 2))
    before = getattr(model, name)(x).tolist()
    twin = clone(model)
    nn.init.zeros_(twin.layer.weight)
    for _ in range(2):
        assert getattr(twin, name)(x).tolist() == [[0, 0]]
        assert getattr(model, name)(x).tolist() == before


def test_a_gradient_for_the_input_needs_one_record():
    weight = nn.Parameter(tg.full((2,), 3.0))

    def step(x, y):
        x, weight.grad = x.detach(), None
        x.requires_grad = y.requires_grad = True
        (weight * x * y).sum().backward()
        return x.grad

    fast, runs = counted(step)
    for n in (1.0, 2.0, 3.0):
        y = tg.full((2,), 2 * n)
        assert fast(tg.full((2,), n), y).tolist() == [6 * n] * 2
        assert y.grad.tolist() == [3 * n] * 2
    assert len(runs) == 1


def test_a_change_to_an_argument_reaches_the_caller():
    @tg.jit
    def step(state, counts):
        state["h"] = state["h"] + 1
        counts[0] += 1

    state, counts = {"h": tg.zeros(())}, [0]
    for _ in range(3):
        step(state, counts)
    assert (state["h"].item(), counts) == (3, [3])


def test_large_arrays_are_watched_with_a_warning_unless_only_their_size_is_read():
    data, words, x = np.zeros(2_000_000, "f"), [""] * 300_000, tg.ones(())
    assert tg.jit(lambda x: x * data.shape[0] / len(words))(x).item() == pytest.approx(20 / 3)
    fast = tg.jit(lambda x: x * float(data[-1]))
    with pytest.warns(RuntimeWarning, match="large lists or NumPy arrays"):
        fast(x)
    data[-1] = 2
    assert fast(x).item() == 2


def test_a_debugger_still_sees_the_recorded_call():
    lines, before = [], sys.gettrace()

    def f(x):
        y = x + 1
        return y

    def debugger(frame, event, _):
        if frame.f_code is f.__code__ and event == "line":
            lines.append(frame.f_lineno - f.__code__.co_firstlineno)
        return debugger

    sys.settrace(debugger)
    try:
        tg.jit(f)(tg.ones(()))
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(before)
    assert lines == [1, 2]
