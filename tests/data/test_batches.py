import threading

import numpy as np
import pytest

import typedgrad as tg
from typedgrad.data import batches, loader


def rows(epoch):
    return [batch[0].tolist() for batch in epoch]


def test_in_order_with_a_short_last_batch(device):
    x = tg.arange(5)
    epoch = batches(x, x * 2, batch_size=2, device=device)
    assert (len(epoch), rows(epoch)) == (3, [[0, 1], [2, 3], [4]])
    assert {part.device for batch in epoch for part in batch} == {device}
    assert rows(batches(x, batch_size=2, drop_last=True)) == [[0, 1], [2, 3]]
    assert rows(batches(x[:0], batch_size=2, shuffle=True)) == []


def test_each_epoch_has_its_own_order_which_a_seed_repeats_on_any_device(device):
    def two_epochs(device):
        tg.seed(3)
        x = tg.arange(20, device=device)
        epoch = batches(x, x.reshape(20, 1).astype(tg.f32), batch_size=8, shuffle=True)
        return [[(a.tolist(), b[:, 0].tolist()) for a, b in epoch] for _ in range(2)]

    first, second = two_epochs(device)
    assert first != second
    assert all(a == b for a, b in first)
    assert sorted(n for a, _ in first for n in a) == list(range(20))
    assert [first, second] == two_epochs(tg.CPU())


def test_labels_keep_their_bounds_so_that_no_loss_waits(device):
    _, labels = tg.data.fashion_sample().test
    for shuffle in (False, True):
        for (y,) in batches(labels.to(device), batch_size=300, shuffle=shuffle):
            assert y.raw.storage.bounds == (0, 9)


@pytest.mark.parametrize("make", [batches, lambda x, **options: loader(x.tolist(), **options)])
def test_resumes_in_the_middle_of_an_epoch(make):
    first, second = (make(tg.arange(10), batch_size=3, shuffle=True) for _ in range(2))
    running = iter(first)
    next(running)
    second.load_state_dict(first.state_dict())
    assert rows(second) == rows(running)
    second.load_state_dict(first.state_dict())
    assert len(rows(second)) == 4
    next(iter(first))
    with pytest.raises(tg.ShapeError, match="in batches of 3 on 10 rows in batches of 5"):
        make(tg.arange(10), batch_size=5).load_state_dict(first.state_dict())


def test_a_dry_run_gives_the_shapes_and_draws_nothing():
    epoch = batches(tg.zeros((5, 3)), batch_size=2, shuffle=True, device=tg.CUDA())
    expected = tg.rand((1,)).item()
    tg.seed(0)
    with tg.dry_run():
        assert [x.shape for (x,) in epoch] == [(2, 3), (2, 3), (1, 3)]
    assert tg.rand((1,)).item() == expected


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: batches(x, x[1:], batch_size=2), r"got \(4,\) and \(3,\)"),
        (lambda x: batches(x, batch_size=0), "batch_size=0"),
        (lambda x: batches(x[0], batch_size=1), "rank 1 or more"),
        (lambda x: batches(x.numpy(), batch_size=1), "tg.variable"),
        (lambda x: list(loader([x, x[1:]], batch_size=2)), "pad_value"),
        (lambda x: list(loader([{1, 2}], batch_size=1)), "this set: .*pass collate"),
        (lambda x: list(loader([(x, "cat")], batch_size=1)), "this str: 'cat'"),
        (lambda x: loader([x], batch_size=1, workers=-1), "workers=-1"),
        (lambda x: tg.data.pad_sequences([x, x[None]]), "only the first axis"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(tg.MismatchError, match=message):
        make(tg.arange(4))


def test_the_loader_stacks_and_pads_columns(device):
    items = [(tg.arange(n), np.full((2,), n, np.float32), n, n / 2) for n in (1, 3)]
    (batch,) = loader(items, batch_size=2, pad_value=-1, device=device)
    assert [x.tolist() for x in batch] == [
        [[0, -1, -1], [0, 1, 2]],
        [[1, 1], [3, 3]],
        [1, 3],
        [0.5, 1.5],
    ]
    assert [x.dtype for x in batch] == [tg.i64, tg.f32, tg.i64, tg.f32]
    assert {x.device for x in batch} == {device}


def test_a_collate_function():
    sequences = [tg.ones((n, 2)) for n in (2, 0, 1)]
    ((padded, lengths),) = loader(sequences, batch_size=3, collate=tg.data.pad_sequences)
    assert (padded[..., 0].tolist(), lengths.tolist()) == ([[1, 1], [0, 0], [1, 0]], [2, 0, 1])


class Noise:
    def __init__(self):
        self.read = [threading.Event() for _ in range(40)]

    def __len__(self):
        return 40

    def __getitem__(self, index):
        self.read[index].set()
        return tg.rand(())


def test_the_loader_reads_ahead_but_not_far():
    dataset = Noise()
    running = iter(loader(dataset, batch_size=4))
    next(running)
    assert dataset.read[11].wait(30)
    running.close()
    assert not dataset.read[12].is_set()


def test_random_items_do_not_depend_on_the_threads():
    def two_epochs(workers):
        tg.seed(1)
        epoch = loader(Noise(), batch_size=4, shuffle=True, workers=workers)
        return [n for _ in range(2) for (x,) in epoch for n in (*x.tolist(), tg.rand(()).item())]

    numbers = two_epochs(0)
    assert len(set(numbers)) == 100
    assert numbers == two_epochs(3)


def test_an_error_in_the_background_reaches_the_loop():
    with pytest.raises(KeyError, match="while reading item 1 "):
        list(loader({0: 1.0, 5: 1.0}, batch_size=1))


class RunsOut:
    """Raises StopIteration where it is read as a data set, as an array, or as a function."""

    def __len__(self):
        return 4

    def __getitem__(self, *arguments, **options):
        return next(iter(()))

    __array__ = __call__ = __getitem__


@pytest.mark.parametrize("workers", [0, 2])
def test_stop_iteration_in_the_users_code_ends_no_epoch(workers):
    for dataset, collate, place in [
        (RunsOut(), None, "reading item 0"),
        ([np.ones(1), RunsOut()], None, "making a batch"),
        ([1, 2], RunsOut(), "making a batch"),
    ]:
        with pytest.raises(RuntimeError, match=f"StopIteration was raised while {place}"):
            list(tg.data.loader(dataset, collate=collate, batch_size=2, workers=workers))
