"""What a release saved still opens, and goes on as it did there."""

import json
import pickle
import zipfile
from pathlib import Path

import pytest

import typedgrad as tg
from tests.released import samples
from typedgrad import nn, optim
from typedgrad.io import section

ARCHIVES = sorted(Path(__file__).parent.glob("*/files.zip"))


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.parent.name)
def files(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with zipfile.ZipFile(request.param) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def expected(files):
    return json.loads((files / "expected.json").read_text())


def flat(value):
    if isinstance(value, list):
        return ["[", *(x for item in value for x in flat(item)), "]"]
    return [value]


def assert_same(found, wanted, name=""):
    near = [pytest.approx(x, 1e-3, 1e-5) if type(x) is float else x for x in flat(wanted)]
    assert flat(samples.numbers(found)) == near, name


def test_the_samples_have_every_layer_optimizer_and_schedule():
    stored = samples.objects()
    released = json.loads(ARCHIVES[-1].with_name("names.json").read_text())
    for module in (nn, optim, optim.lr_scheduler):
        for name in set(module.__all__) - {"Module", "Optimizer", "LRScheduler"}:
            assert name in stored or name.islower() or f"{module.__name__}.{name}" not in released


def test_pickles(files, expected):
    objects = samples.objects()
    for path in files.glob("*.pickle"):
        use = objects[path.stem][0]
        assert_same(use(*pickle.loads(path.read_bytes())), expected[path.stem], path.stem)


def test_an_unpickled_module_is_still_guarded(files):
    net, x = pickle.loads((files / "Net.pickle").read_bytes())
    assert net.tied is net.blocks[0].weight
    with pytest.raises(tg.ShapeError, match="from the constructor"):
        net(x[:, :3])


def test_an_unpickled_module_takes_a_new_head(files):
    net, x = pickle.loads((files / "Net.pickle").read_bytes())
    net.heads = {"main": nn.Linear(3, 5)}
    assert net(x).shape == (3, 5)


def test_a_checkpoint(files, expected):
    loaded = tg.load(files / "variables.safetensors")
    assert set(loaded) == set(samples.variables())
    for name, x in loaded.items():
        assert_same(x, expected[name][0], name)
    net = samples.Net(4, 2, tg.CPU())
    net.load_state_dict(section(tg.load(files / "states.safetensors"), "Net"))
    assert_same(samples.use_module(net, samples.floats(3, 4)), expected["Net"])


@pytest.mark.parametrize("name", samples.OPTIMIZERS)
def test_an_optimizers_state(name, files, expected):
    state, optimizer = tg.load(files / "states.safetensors"), samples.new_optimizer(name)
    for index, group in enumerate(optimizer.param_groups):
        with tg.no_grad():
            group["params"][0].assign(state[f"{name}.weights.{index}"])
    optimizer.load_state_dict(section(state, f"{name}.own"))
    assert_same(samples.use_optimizer(optimizer), expected[name])


@pytest.mark.parametrize("name", samples.SCHEDULES)
def test_a_schedules_state(name, files, expected):
    state, schedule = tg.load(files / "states.safetensors"), samples.new_schedule(name)
    schedule.optimizer.load_state_dict(section(state, f"{name}.optimizer"))
    schedule.load_state_dict(section(state, f"{name}.own"))
    assert_same(samples.use_schedule(schedule), expected[name])


def test_a_trainer_resumes_from_a_snapshot(files, expected):
    epochs = []
    records = samples.new_trainer(files, after_epoch=epochs.append).run(3)
    assert len(epochs) == 2
    assert_same([record["loss"] for record in records], expected["Trainer"])
