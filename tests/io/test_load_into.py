"""Loading into a model: from each kind of checkpoint, in little memory, and whole or not at all."""

import gzip
import json
import tracemalloc

import numpy as np
import pytest
import safetensors.torch
import torch

import typedgrad as tg
from typedgrad import bf16, f16, f32, nn
from typedgrad.io import FileFormatError, load_into

INDEX = "model.safetensors.index.json"


class Tied(nn.Module):
    def __init__(self, classes=3, **placement):
        self.embed = nn.Embedding(6, 4, **placement)
        self.norm = nn.BatchNorm1d(4, **placement)
        self.out = nn.Linear(4, 6, bias=False, **placement)
        self.out.weight = self.embed.weight
        self.head = nn.Linear(4, classes, **placement)


def values(model):
    return {key: x.astype(f32).to(tg.CPU()).tolist() for key, x in model.state_dict().items()}


@pytest.fixture
def stored():
    """In bfloat16, with the tied weight once, and with a transposed view into a larger storage."""
    torch.manual_seed(0)
    state = {key: torch.randn(x.shape).bfloat16() for key, x in Tied().state_dict().items()}
    del state["out.weight"]
    state["head.weight"] = torch.randn(5, 3).bfloat16()[1:].T
    return state | {"norm.num_batches_tracked": torch.tensor(7)}


def expected(stored):
    found = {key: x.float().tolist() for key, x in stored.items()}
    return found | {"out.weight": found["embed.weight"]}


def as_safetensors(state, path):
    safetensors.torch.save_file({key: x.contiguous() for key, x in state.items()}, path)
    return path


def as_shards(state, folder):
    keys = list(state)
    shards = {f"model-{n + 1}-of-2.safetensors": keys[n::2] for n in range(2)}
    for name, own in shards.items():
        as_safetensors({key: state[key] for key in own}, folder / name)
    weight_map = {key: name for name, own in shards.items() for key in own}
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}, indent=2))
    return folder / INDEX


def written(kind, state, folder):
    path = folder / "pytorch_model.bin"
    if kind == "index":
        return as_shards(state, folder)
    if kind == "folder":
        path.write_text("The safetensors beside this come first.")
        return as_shards(state, folder).parent
    if kind == "gzip":
        path.write_bytes(gzip.compress(as_safetensors(state, path).read_bytes()))
    elif kind == "npz":
        arrays = {key: tg.from_dlpack(x).numpy() for key, x in state.items()}
        np.savez_compressed(path := folder / "state.npz", **arrays)
    elif kind == "pickled arrays":
        torch.save({key: tg.from_dlpack(x).numpy() for key, x in state.items()}, path)
    else:
        torch.save(state, path, _use_new_zipfile_serialization=kind == "zip")
    return path


@pytest.mark.parametrize(
    "kind", ["index", "folder", "gzip", "npz", "pickled arrays", "zip", "legacy"]
)
def test_each_kind_of_checkpoint(kind, stored, tmp_path):
    path = written(kind, stored, tmp_path)
    with nn.skip_init():
        lazy = Tied(dtype=bf16)
    for model in (lazy, Tied()):
        assert load_into(model, path) == ([], [])
        assert values(model) == expected(stored) and model.out.weight is model.embed.weight
    assert tg.load(path)["head.weight"].dtype is f32
    kept = tg.load(path, widen=False)["head.weight"]
    assert kept.dtype is bf16 and kept.tolist() == stored["head.weight"].tolist()


def test_values_reach_the_device_in_the_weights_dtype(stored, tmp_path, device):
    with nn.skip_init():
        model = Tied(device=device, dtype=tg.f64)
    load_into(model, as_safetensors(stored, tmp_path / "model.safetensors").parent)
    assert (model.head.bias.device, model.head.bias.dtype) == (device, tg.f64)
    assert values(model) == expected(stored)


def test_a_large_weight_is_never_held_twice(tmp_path):
    model, source = nn.Linear(2000, 2001, dtype=bf16), nn.Linear(2000, 2001)
    tg.save(source.state_dict(), tmp_path / "w")
    load_into(model, tmp_path / "w")  # The first time imports and compiles.
    tracemalloc.start()
    load_into(model, tmp_path / "w")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < source.weight.size  # In bytes: half of the weight in bf16.
    assert (model.weight == source.weight.astype(bf16)).all().item()


def test_renaming(stored, tmp_path):
    theirs = {f"model.{key.replace('head', 'fc')}": x for key, x in stored.items()}
    path = as_safetensors(theirs | {"unused.bias": torch.zeros(1)}, tmp_path / "w")
    for rename in (
        {"model": "", "model.fc.": "head.", "unused": None},
        lambda key: None if "unused" in key else key.removeprefix("model.").replace("fc", "head"),
    ):
        load_into(model := Tied(), path, rename)
        assert values(model) == expected(stored)
    with pytest.raises(ValueError, match="rename gives both"):
        load_into(model, path, lambda key: "head.bias")
    with pytest.raises(tg.ShapeError, match=r"pass rename=\{'model': ''\}"):
        load_into(model, as_safetensors({f"model.{k}": x for k, x in stored.items()}, path))


def test_all_but_a_head_that_does_not_fit(stored, tmp_path):
    path, model = as_safetensors(stored, tmp_path / "w"), Tied(classes=2)
    before = values(model)
    with pytest.raises(tg.ShapeError, match=r"head.weight is \(3, 4\), not \(2, 4\)") as refusal:
        load_into(model, path, strict=False)
    assert "pass skip='head'" in str(refusal.value) and values(model) == before
    with pytest.raises(ValueError, match="no weights under 'hea'"):
        load_into(model, path, skip="hea")
    load_into(model, path, skip="head")
    assert values(model) == expected(stored) | {k: x for k, x in before.items() if "head" in k}


def test_without_strict_the_odd_keys_are_returned(stored, tmp_path):
    stored["spare"] = stored.pop("head.bias")
    path = as_safetensors(stored, tmp_path / "w")
    assert load_into(Tied(), path, strict=False) == (["head.bias"], ["spare"])
    assert load_into(Tied(), path, skip=["spare", "head.bias"]) == ([], [])


def _remap(folder, shard):
    index = json.loads((folder / INDEX).read_text())
    index["weight_map"]["head.bias"] = shard
    (folder / INDEX).write_text(json.dumps(index))


def _cut(path):
    path.write_bytes(path.read_bytes()[:-1])


SECOND = "model-2-of-2.safetensors"


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda at: (at / SECOND).unlink(), FileNotFoundError, f"shard that is missing.*{SECOND}"),
        (lambda at: _cut(at / SECOND), FileFormatError, f"{SECOND} is truncated"),
        (lambda at: _cut(at / INDEX), FileFormatError, f"{INDEX} is damaged JSON"),
        (lambda at: (at / INDEX).unlink(), FileNotFoundError, "shards .* but not their index"),
        (lambda at: (at / INDEX).write_text("{}"), FileFormatError, "no weight_map"),
        (lambda at: _remap(at, "../w"), FileFormatError, "outside its folder.*head.bias in ../w"),
        (lambda at: _remap(at, str(at / SECOND)), FileFormatError, "outside its folder"),
        (lambda at: _remap(at, "..\\w"), FileFormatError, "outside its folder"),
        (lambda at: _remap(at, SECOND), FileFormatError, f"head.bias is in {SECOND}, but it is"),
    ],
)
def test_bad_shards_are_refused_by_name(spoil, error, message, stored, tmp_path):
    as_shards({"head.bias": stored["head.bias"]} | stored, tmp_path)
    spoil(tmp_path)
    before = values(model := Tied())
    with pytest.raises(error, match=message):
        load_into(model, tmp_path)
    assert values(model) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"head.bias": None}, "missing: head.bias"),
        ({"embed.weight": None}, "missing: embed.weight"),
        ({"spare": torch.zeros(1)}, "extra: spare"),
        ({"head.bias": torch.zeros(3, dtype=torch.int8)}, "head.bias is i32, not f16"),
        ({"out.weight": torch.zeros(6, 4)}, "different values: .*, which the model ties"),
        ({"head.bias": torch.tensor([0, 1e6, 0])}, "head.bias of Tied overflows f16 in 1 of 3"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(change, message, stored, tmp_path):
    state = {key: x for key, x in (stored | change).items() if x is not None}
    before = values(model := Tied(dtype=f16))
    with pytest.raises((tg.MismatchError, RuntimeWarning), match=message):
        load_into(model, as_safetensors(state, tmp_path / "w"))
    assert values(model) == before


def test_a_wrong_checksum_in_the_last_tensor_changes_nothing(tmp_path):
    model = nn.Linear(1, 5000)
    torch.save({"weight": torch.ones(5000, 1), "bias": torch.full((5000,), 3.0)}, tmp_path / "w")
    data = bytearray((tmp_path / "w").read_bytes())
    data[data.rindex(np.float32(3).tobytes() * 9)] ^= 1
    (tmp_path / "w").write_bytes(data)
    before = values(model)
    with pytest.raises(FileFormatError, match="CRC"):
        load_into(model, tmp_path / "w")
    assert values(model) == before


def test_a_folder_needs_just_one_checkpoint(tmp_path):
    with pytest.raises(FileNotFoundError, match="folder with no checkpoint"):
        load_into(Tied(), tmp_path)
    for name in "ab":
        tg.save(Tied().state_dict(), tmp_path / f"{name}.safetensors")
    with pytest.raises(FileFormatError, match=r"name one of a\.safetensors, b\.safetensors"):
        load_into(Tied(), tmp_path)
    load_into(Tied(), tmp_path / "a.safetensors")  # It holds the tied weight twice.


def test_a_dry_run_checks_the_header_and_loads_nothing(stored, tmp_path):
    path, before = as_safetensors(stored, tmp_path / "w"), values(model := Tied())
    with tg.dry_run():
        load_into(model, path)
        with pytest.raises(tg.ShapeError, match="wrong shape"):
            load_into(Tied(classes=2), path)
    assert values(model) == before


def test_an_adapter_with_metadata(tmp_path):
    model = Tied(dtype=bf16).requires_grad_(False)
    model.head.requires_grad_()
    tg.save(model.trainable_state_dict(), tmp_path / "w", metadata={"rank": "8", "é": ""})
    assert tg.io.read_metadata(tmp_path / "w") == {"rank": "8", "é": ""}
    with safetensors.safe_open(tmp_path / "w", "pt") as file:
        assert file.metadata()["rank"] == "8" and file.keys() == ["head.bias", "head.weight"]
        assert file.get_tensor("head.bias").dtype is torch.bfloat16
        assert file.get_tensor("head.bias").tolist() == model.head.bias.tolist()
    with pytest.raises(TypeError, match="only text, but got 'rank': 8"):
        tg.save({}, tmp_path / "w", metadata={"rank": 8})
    with pytest.raises(ValueError, match="reserved"):
        tg.save({}, tmp_path / "w", metadata={"typedgrad_format": "9"})
