"""The loader's dicts and samplers."""

import collections
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import typedgrad as tg
from typedgrad import nn, optim
from typedgrad.data import WeightedRandomSampler, loader


def drawn(epoch):
    return [n for (x,) in epoch for n in x.tolist()]


def test_dicts_keep_their_structure(device):
    items = [
        {"x": tg.arange(n), "path": Path(str(n)), "more": {"id": f"#{n}", 0: (n, 0.5)}}
        for n in (1, 2)
    ]
    items[1] = dict(reversed(items[1].items()))
    (batch,) = loader(items, batch_size=2, pad_value=-1, device=device)
    assert list(batch) == ["x", "path", "more"]
    assert batch["x"].tolist() == [[0, -1], [0, 1]]
    assert (batch["path"], batch["more"]["id"]) == ([Path("1"), Path("2")], ["#1", "#2"])
    assert batch["more"][0].tolist() == [[1, 0.5], [2, 0.5]]
    assert batch["x"].device is batch["more"][0].device is device
    ((first, labels),) = loader([({"x": 1.0}, 3)], batch_size=1)
    assert (first["x"].tolist(), labels.tolist()) == ([1], [3])


def test_an_error_names_its_key():
    with pytest.raises(tg.ShapeError, match=r"(?s)pad_value.*under the key 'b'.*under the key 'a'"):
        list(loader([{"a": {"b": np.ones(n)}} for n in (1, 2)], batch_size=2))


@pytest.mark.parametrize("make", [list, np.array, tg.variable, torch.tensor])
def test_fixed_positions(make):
    epoch = loader(range(10, 20), batch_size=2, sampler=make([7, 7, 0]))
    assert (len(epoch), drawn(epoch), drawn(epoch)) == (2, [17, 17, 10], [17, 17, 10])


def test_weights_decide_the_shares():
    counts = collections.Counter(WeightedRandomSampler([0, 1e308, 0, 3e307, 7e307, 0], 20_000))
    assert {item: round(n / 1000) for item, n in counts.items()} == {1: 10, 3: 3, 4: 7}
    once_each = WeightedRandomSampler(tg.variable([1, 0, 6, 3]), 2, replacement=False)
    pairs = [tuple(once_each) for _ in range(2000)]
    assert set(pairs) == {(0, 2), (0, 3), (2, 0), (2, 3), (3, 0), (3, 2)}
    assert pairs.count((2, 3)) / 2000 == pytest.approx(0.6 * 0.75, abs=0.04)
    assert list(WeightedRandomSampler([], 0)) == []


def test_a_seed_repeats_the_epochs_and_a_dry_run_draws_nothing():
    epoch = loader(range(9), batch_size=4, sampler=WeightedRandomSampler(range(9), 30))
    tg.seed(1)
    first, second = drawn(epoch), drawn(epoch)
    tg.seed(1)
    with tg.dry_run():
        assert [len(x) for (x,) in epoch] == [4] * 7 + [2]
    assert first != second == [drawn(epoch), drawn(pickle.loads(pickle.dumps(epoch)))][1]


class Noise:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return tg.rand(())


def test_an_item_that_is_taken_twice_is_augmented_anew():
    assert len(set(drawn(loader(Noise(), batch_size=2, sampler=[0] * 4)))) == 4


class Unseeded:
    """No seed of ours can make it choose the same rows again."""

    epochs = 0

    def __len__(self):
        return 10

    def __iter__(self):
        self.epochs += 1
        return iter(np.random.default_rng().integers(0, 20, 10))


def test_any_sampler_resumes_in_the_middle_of_an_epoch(tmp_path):
    first, second = (loader(range(20), batch_size=3, sampler=Unseeded()) for _ in range(2))
    running = iter(first)
    next(running)
    tg.save(first.state_dict(), tmp_path / "place")
    second.load_state_dict(tg.load(tmp_path / "place"))
    assert drawn(second) == drawn(running)
    with pytest.raises(tg.MismatchError, match="an epoch that had a sampler"):
        loader(range(10), batch_size=3).load_state_dict(tg.load(tmp_path / "place"))


@pytest.mark.parametrize("jit", [False, True])
def test_the_trainer_goes_on_with_dicts_and_a_sampler(tmp_path, jit, monkeypatch):
    monkeypatch.setattr(tg.train.Trainer, "_plot", lambda self: None)

    class Stop(Exception):
        pass

    def run(folder, stop=None):
        tg.seed(0)
        model = nn.Linear(2, 1)
        optimizer = optim.SGD(model.parameters(), 0.1)

        def watch():
            if trainer.steps == stop:
                raise Stop
            optim.SGD.step(optimizer)

        items = [{"x": tg.randn((2,)), "name": "same"} for _ in range(9)]
        batches = loader(items, batch_size=2, sampler=WeightedRandomSampler(range(9), 8))
        step = lambda batch: (model(batch["x"]) ** 2).mean()  # noqa: E731
        options = {"folder": folder, "snapshot_every": 1, "quiet": True, "jit": jit}
        trainer, optimizer.step = (
            tg.train.Trainer(model, optimizer, step, batches, **options),
            watch,
        )
        trainer.run(3)
        return model.weight.tolist()

    with pytest.raises(Stop):
        run(tmp_path / "stopped", stop=6)
    assert run(tmp_path / "stopped") == run(tmp_path / "whole")


def test_the_trainers_check_leaves_a_sampler_alone():
    model, sampler = nn.Linear(1, 1), Unseeded()
    batches = loader([[1.0]] * 20, batch_size=3, sampler=sampler)
    optimizer = optim.SGD(model.parameters(), 0.1)
    tg.train.Trainer(model, optimizer, lambda x: model(x).sum(), batches, quiet=True).run(2)
    assert sampler.epochs == 2


class Endless(Unseeded):
    def __iter__(self):
        return iter(int, 1)


def sampled(sampler, **options):
    return list(loader(range(4), batch_size=2, sampler=sampler, **options))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: list(loader([{"a": 1}, {"b": 1}], batch_size=2)), r"\['a'\] and \['b'\]"),
        (lambda: list(loader([(1,), {"b": 1}], batch_size=2)), "same keys .* tuple"),
        (lambda: list(loader([{"a": None}], batch_size=2)), "this NoneType"),
        (lambda: sampled([0], shuffle=True), "not both"),
        (lambda: sampled(iter([0])), "has a length"),
        (lambda: sampled([0, 4]), "position 4 from its sampler, but takes 0 to 3"),
        (lambda: sampled([-1]), "position -1"),
        (lambda: sampled([[0, 1], [2]]), "single whole numbers"),
        (lambda: sampled(tg.ones((4,))), "single whole numbers"),
        (lambda: sampled([True, False]), "single whole numbers"),
        (lambda: sampled(Endless()), "length 10, but it gave more"),
        (lambda: sampled(WeightedRandomSampler([1, 9], 4)), r"class_weights\[labels\]"),
        (lambda: WeightedRandomSampler([1, np.inf]), "item 1 is inf"),
        (lambda: WeightedRandomSampler([[1.0]]), "one weight for each item"),
        (lambda: WeightedRandomSampler([0, 0]), "0 weights are above 0"),
        (lambda: WeightedRandomSampler([1, 0], 2, False), "replacement=False"),
        (lambda: WeightedRandomSampler([1], 0.5), "whole number as num_samples"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(tg.MismatchError, match=message):
        make()
