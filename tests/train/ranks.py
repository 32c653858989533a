"""What each rank runs: `mpiexec -n 2 python -m tests.train.ranks SCENARIO FOLDER`."""

import sys
from pathlib import Path

import typedgrad as tg
from tests.train.runs import trainer
from typedgrad import nn, optim
from typedgrad.train import parallel, processes


def build(device=None):
    device = device or tg.CPU()
    tg.seed(tg.train.rank())  # Only rank 0's weights and order may count.
    layers = nn.Linear(4, 30, device=device), nn.Tanh(), nn.Linear(30, 1, device=device)
    model = nn.Sequential(*layers)
    model.unused = nn.Parameter(tg.ones((2,), device=device))
    adam = optim.Adam(model.parameters(), lr=0.01, weight_decay=0.1)
    return model, adam, tg.sin(tg.arange(120, device=device).astype(tg.f32)).reshape(30, 4)


def loop(folder, device="cpu"):
    """The batches split evenly, unevenly and not at all."""
    parallel._BUCKET_BYTES = 400
    model, adam, rows = build(tg.device(device))
    optimizer, metrics = tg.train.data_parallel(adam), tg.train.Metrics()
    schedule = optim.lr_scheduler.StepLR(optimizer, 5)
    for count, size in ((16, 8), (23, 9), (9, 8)):
        for (x,) in tg.train.shard(tg.data.batches(rows[:count], batch_size=size, shuffle=True)):
            loss = ((model(x) - x[:, :1]) ** 2).mean()
            optimizer.zero_grad()
            if size == 9:
                optimizer.step(loss.backward)
            else:
                loss.backward()
                optimizer.step()
            schedule.step()
            metrics.add(len(x), loss=loss)
    for (x,) in tg.train.shard(tg.data.batches(rows[:15], batch_size=8)):  # One step for both.
        model(x).mean().backward()
        tg.train.average_gradients(model.parameters())
    optimizer.step()
    adam.own_method = lambda: "kept"
    assert optimizer.own_method() == "kept"
    tg.save({**model.state_dict(), **metrics.means()}, folder / f"loop{tg.train.rank()}")


def with_trainer(folder):
    model, adam, rows = build()
    batches = tg.data.loader(list(rows), batch_size=7, shuffle=True)
    step = lambda x: (model(x) ** 2).mean()  # noqa: E731
    run = tg.train.Trainer(model, adam, step, batches, batches, max_grad_norm=0.05, quiet=True)
    record = run.run(1)[0]
    board = folder / "board"  # The batches of a group split unevenly, and the last not at all.
    options = {"accumulate": 3, "jit": True, "tensorboard": board, "quiet": True, "check": False}
    tg.train.Trainer(model, optim.SGD(model.parameters(), 0.1), step, batches, **options).run(1)
    assert tg.train.rank() or len(list(board.iterdir())) == 1
    state = {**model.state_dict(), "loss": record["loss"], "val_loss": record["val_loss"]}
    tg.save(state, folder / f"trainer{tg.train.rank()}")


def sampled(folder):
    """Each rank's sampler has a seed of its own."""
    model, adam, rows = build()
    sampler = tg.data.WeightedRandomSampler(range(30), 23)
    batches = tg.data.loader([{"x": x} for x in rows], batch_size=7, sampler=sampler)
    tg.train.Trainer(model, adam, lambda b: (model(b["x"]) ** 2).mean(), batches, quiet=True).run(2)
    tg.save(model.state_dict(), folder / f"sampled{tg.train.rank()}")


def place_in_the_data():
    whole = tg.data.batches(tg.arange(12), batch_size=6)
    next(iter(tg.train.shard(whole)))
    whole.load_state_dict(whole.state_dict())
    (rest,) = [x.tolist() for (x,) in tg.train.shard(whole)]
    assert rest[0] == 6 + 6 * tg.train.rank() // tg.train.world_size()


def in_bf16():
    model = build()[0].to(dtype=tg.bf16)
    optimizer = tg.train.data_parallel(optim.SGD(model.parameters(), 0.125))
    (model.unused.sum() * tg.train.rank()).backward()
    optimizer.step()
    assert model.unused.tolist() == [1 - 0.125 * (tg.train.world_size() - 1) / 2] * 2
    assert len({*map(str, processes.exchange("a test", model[0].bias.tolist()))}) == 1


def buffers():
    model, constant = nn.Module(), tg.linspace(0, 1, 100)
    model.constant = nn.Buffer(constant)
    model.own = nn.Buffer(tg.full((), float(tg.train.rank())))
    tg.train.average_buffers(model)
    assert model.constant.tolist() == constant.tolist()
    assert abs(model.own.item() - (tg.train.world_size() - 1) / 2) < 1e-6


def diverging(folder):
    """Only the last rank's loss goes bad."""
    model, adam, rows = build()

    def step(x):
        is_bad = run.steps == 4 and tg.train.rank() == tg.train.world_size() - 1
        return model(x).mean() * (float("inf") if is_bad else 1)

    batches = tg.data.batches(rows, batch_size=10)
    run = tg.train.Trainer(model, adam, step, batches, folder=folder, quiet=True)
    try:
        run.run(3)
    except FloatingPointError as error:
        assert "at step 5" in str(error) and "inf on rank" in str(error)
    run.restore()
    assert run.steps == 3


def everything(folder):
    buffers()
    in_bf16()
    place_in_the_data()
    loop(folder)
    with_trainer(folder)
    sampled(folder)
    tg.train.Trainer._plot = lambda self: None
    diverging(folder / "diverging")
    for name, stops in (("alone", [2]), ("resumed", [1, 2])):
        for epochs in stops:
            run = trainer(folder / name, quiet=name != "alone")
            run.run(epochs)
    tg.save(run.model.state_dict(), folder / f"buffers{tg.train.rank()}")


def failing(folder, how):
    model, adam, rows = build()
    if how == "differs":
        adam.add_param_group({"params": [nn.Parameter(tg.ones((1 + tg.train.rank(),)))]})
    optimizer = tg.train.data_parallel(adam)
    for step in range(3):
        if step == 1 and tg.train.rank() == 1:
            if how == "raises":
                raise ValueError("a fault on one rank")
            sys.exit(0 if how == "runs out" else "it gives up")
        model(rows).mean().backward()
        optimizer.step()


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
