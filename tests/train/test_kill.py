import multiprocessing
import os
import random
import signal
import time

import pytest

from tests.train.runs import outcome, trainer
from typedgrad.train import Trainer

EPOCHS = 40


def train(folder, saving, epochs=EPOCHS):
    sync = os.fsync

    def announced(file):
        saving.send(None)
        time.sleep(0.002)  # As on a slow disk.
        sync(file)

    os.fsync, Trainer._plot = announced, lambda self: None
    trainer(folder, snapshot_every=1).run(epochs)


def start(folder):
    # A fresh server with the library imported makes each new process cheap.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["typedgrad", "pytest"])
    saves, saving = context.Pipe(duplex=False)
    process = context.Process(target=train, args=(folder, saving))
    process.start()
    saving.close()
    return process, saves


def finish(folder):
    process, saves = start(folder)
    with saves:
        process.join(120)
    assert process.exitcode == 0


@pytest.mark.slow
@pytest.mark.posix
def test_a_run_killed_20_times_ends_with_the_same_bits(tmp_path):
    finish(tmp_path / "alone")
    rng, torn = random.Random(0), 0
    for _ in range(20):
        process, saves = start(tmp_path / "killed")
        with saves:
            for _ in range(rng.randrange(1, 12)):
                saves.recv()
            time.sleep(rng.choice([0, rng.uniform(0, 0.01)]))
            process.kill()
            process.join()
        assert process.exitcode == -signal.SIGKILL
        torn += any((tmp_path / "killed").glob("*.part"))
    finish(tmp_path / "killed")
    assert torn, "no kill fell inside a save"
    assert not any((tmp_path / "killed").glob("*.part"))
    assert outcome(tmp_path / "killed") == outcome(tmp_path / "alone")
