import argparse
import bz2
import collections
import dataclasses
import datetime
import enum
import errno
import gzip
import io
import json
import os
import pickle
import struct
import tarfile
import threading
import tracemalloc
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import safetensors.torch
import torch

import typedgrad as tg
from tests.io.fuzzing import fuzz
from typedgrad.core.variable import to_host
from typedgrad.io import FileFormatError
from typedgrad.io.files import remove_drafts

ARRAYS = {
    "mask": np.array([True, False, True]),
    "bytes": np.arange(5, dtype=np.uint8),
    "half": np.array([[0.5, -np.inf]], np.float16),
    "fc.wéight": np.arange(6, dtype=np.float32).reshape(2, 3).T,
    "double": np.array(np.pi),
    "ints": np.array([-(2**31)], np.int32),
    "longs": np.array([2**62, -1]),
    "empty": np.zeros((0, 4), np.float32),
}


def assert_holds(state, expected):
    assert set(state) == set(expected)
    for key, values in expected.items():
        np.testing.assert_array_equal(to_host(state[key]), np.asarray(values), strict=True)


def tensors():
    return {key: torch.tensor(values.copy()) for key, values in ARRAYS.items()}


WRITERS = {
    "typedgrad": lambda path: tg.save(ARRAYS, path),
    "safetensors": lambda path: safetensors.torch.save_file(tensors(), path),
    "torch": lambda path: torch.save(tensors(), path),
    "torch protocol 4": lambda path: torch.save(tensors(), path, pickle_protocol=4),
    "old torch": lambda path: torch.save(tensors(), path, _use_new_zipfile_serialization=False),
    "npz": lambda path: np.savez(path, **ARRAYS),
    "compressed npz": lambda path: np.savez_compressed(path, **ARRAYS),
}


@pytest.fixture(params=WRITERS)
def written(request, tmp_path):
    path = tmp_path / "modèle.npz"  # The suffix says nothing.
    WRITERS[request.param](path)
    return path


def test_reads_every_format_gzipped_or_not(written):
    assert_holds(tg.load(written), ARRAYS)
    written.write_bytes(gzip.compress(written.read_bytes()))
    assert_holds(tg.load(str(written)), ARRAYS)


def test_goes_between_devices_and_opens_in_the_library(device, tmp_path):
    state = {key: tg.variable(values, device=device) for key, values in ARRAYS.items()}
    state["fc.wéight"] = tg.variable(ARRAYS["fc.wéight"].T, device=device).T
    tg.save(state, path := tmp_path / "new" / "a.safetensors")
    assert_holds(tg.load(path), safetensors.numpy.load_file(path))
    loaded = tg.load(path, device)
    assert list(loaded) == list(ARRAYS)
    assert {x.device for x in loaded.values()} == {device}
    assert_holds(loaded, ARRAYS)
    with safetensors.safe_open(path, "np") as file:
        assert file.metadata() == {"typedgrad_format": "1"}


def test_format_1_still_opens():
    assert_holds(tg.load(Path(__file__).with_name("format1.safetensors")), ARRAYS)


def test_nested_states_get_dotted_keys(tmp_path):
    tg.save({"model": {"w": tg.ones((1,))}, "epoch": 3, "rates": [0.5]}, tmp_path / "a")
    state = tg.load(tmp_path / "a")
    assert_holds(state, {"model.w": np.ones(1, np.float32), "epoch": 3, "rates.0": 0.5})
    assert list(tg.io.section(state, "model")) == ["w"]


@pytest.mark.parametrize("zipped", [True, False])
def test_a_whole_pytorch_checkpoint(tmp_path, zipped):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.25)
    model(torch.randn(4, 3)).sum().backward()
    optimizer.step()
    base = torch.arange(12.0).reshape(3, 4)
    views = {"part": base[1:, ::2], "turned": base.T, "parameter": torch.nn.Parameter(base)}
    saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "views": views}
    saved |= {"epoch": 7, "name": "text", "nothing": None, "tags": {"a"}, "size": base.shape}
    torch.save(saved, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)

    state = tg.load(tmp_path / "a.pth")
    assert_holds(tg.io.section(state, "views"), {key: x.detach() for key, x in views.items()})
    assert state["epoch"].item() == 7
    ours = tg.nn.Sequential(tg.nn.Linear(3, 2), tg.nn.BatchNorm1d(2))
    ours.load_state_dict(tg.io.section(state, "model"))
    assert_holds(ours.state_dict(), model.state_dict())
    adam = tg.optim.Adam(ours.parameters())
    adam.load_state_dict(tg.io.section(state, "optimizer"))
    assert adam.param_groups[0]["lr"] == 0.25
    assert [one["step"] for one in adam.state.values()] == [1] * 4


def with_attribute(tensor):
    tensor.note = "text"
    return tensor


def odds_and_ends():
    """What training scripts keep beside the weights."""
    return {
        "best": np.float32(0.5),
        "counts": np.arange(6, dtype=">i2").reshape(2, 3).T,
        "history": collections.defaultdict(list, loss=[np.mean([1, 2])]),
        "recent": collections.deque([3.0], maxlen=5),
        "tagged": [
            with_attribute(torch.ones(1)),
            with_attribute(torch.nn.Parameter(torch.ones(1))),
        ],
        "pairs": {(1, 2): 3},
        "text": [torch.__version__, torch.float16, b"", bytearray(b"a"), np.array(["a"])],
        "none": np.zeros((0, 2)),
        "args": argparse.Namespace(name="text"),
    }


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_plain_values_beside_the_tensors(tmp_path, protocol, zipped):
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    torch.save(odds_and_ends(), tmp_path / "a", **options)
    expected = {"best": np.float32(0.5), "counts": np.arange(6, dtype="i4").reshape(2, 3).T}
    expected |= {
        "history.loss.0": 1.5,
        "recent.0": 3.0,
        "pairs.(1, 2)": 3,
        "none": np.zeros((0, 2)),
    }
    expected |= dict.fromkeys(["tagged.0", "tagged.1"], np.ones(1, np.float32))
    assert_holds(tg.load(tmp_path / "a"), expected)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_tensor_that_was_saved_by_itself(tmp_path, zipped):
    for value in (
        torch.arange(3.0),
        torch.nn.Parameter(torch.arange(3.0)),
        np.arange(3, dtype="f4"),
    ):
        torch.save(value, tmp_path / "a", _use_new_zipfile_serialization=zipped)
        assert_holds(tg.load(tmp_path / "a"), {"tensor": np.arange(3, dtype="f4")})


class Kind(enum.Enum):
    SMALL = 1


@dataclasses.dataclass
class Config:
    kind: Kind

    def __setstate__(self, state):
        raise AssertionError("code from the file ran")


class Options(dict):
    pass


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_weights_load_beside_objects(tmp_path, protocol, zipped):
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    arguments = argparse.Namespace(
        lr=0.5,
        out=Path("runs"),
        day=datetime.datetime(2020, 1, 2),
        layer=torch.nn.ReLU,
        at=range(3),
    )
    saved = {"w": torch.ones(2), "args": arguments, "options": Options(depth=3)}
    expected = {"w": np.ones(2, "f4"), "args.lr": 0.5, "options.depth": 3}
    torch.save(saved, tmp_path / "a", **options)
    assert_holds(tg.load(tmp_path / "a"), expected)

    saved |= {"config": Config(Kind.SMALL), "ema": torch.nn.Linear(1, 1), "kind": Kind.SMALL}
    saved |= {"seed": 2**100, "by_kind": {Kind.SMALL: 1}, "rng": np.random.default_rng(0)}
    torch.save(saved, tmp_path / "a", **options)
    left_out = r"without config \(.*Config\), ema \(.*Linear\), kind .*seed .*overflows.* 1 more"
    with pytest.warns(RuntimeWarning, match=left_out) as said:
        assert_holds(tg.load(tmp_path / "a"), expected)
    assert said[0].filename == __file__


def test_checksums_are_checked_where_there_are_any(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        WRITERS["torch"](path := tmp_path / "a")
    finally:
        torch.serialization.set_crc32_options(True)
    assert_holds(tg.load(path), ARRAYS)
    path.write_bytes(by_torch(tensors()).replace(np.float64(np.pi).tobytes(), bytes(8)))
    with pytest.raises(FileFormatError, match="Bad CRC"):
        tg.load(path)


@pytest.mark.parametrize("kind", ["typedgrad", "old torch"])
def test_a_gzipped_file_is_not_unpacked_once_for_each_array(tmp_path, kind, monkeypatch):
    for n in range(20):
        monkeypatch.setitem(ARRAYS, f"{n}", np.ones(5000, ["f4", "i8"][n % 2]))
    WRITERS[kind](path := tmp_path / "a")
    path.write_bytes(gzip.compress(path.read_bytes(), 1))
    back, seek = [], gzip.GzipFile.seek

    def noted(file, offset, whence=0):
        back.append(not whence and offset < seek(file, 0, os.SEEK_CUR))
        return seek(file, offset, whence)

    monkeypatch.setattr(gzip.GzipFile, "seek", noted)
    assert list(tg.load(path)) == list(ARRAYS)
    assert sum(back) <= 5


@pytest.mark.posix
def test_a_pipe_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=tg.save, args=(ARRAYS, pipe), daemon=True)
    writer.start()
    assert_holds(tg.load(pipe), ARRAYS)
    writer.join()
    assert pipe.is_fifo()


def test_only_a_files_own_drafts_are_removed(tmp_path):
    own, other = (tmp_path / f".{name}.0123456789ab.part" for name in ("run", "run.best"))
    own.touch()
    other.touch()
    remove_drafts(tmp_path / "run")
    assert list(tmp_path.iterdir()) == [other]


@pytest.mark.parametrize("write", [torch.save, safetensors.torch.save_file])
def test_missing_dtypes_widen(tmp_path, write):
    halves = torch.randn(70_000).bfloat16()
    write({"b": halves, "s": torch.tensor([-300], dtype=torch.int16)}, tmp_path / "a")
    assert_holds(tg.load(tmp_path / "a"), {"b": halves.float(), "s": np.array([-300], np.int32)})


def test_npz_in_either_byte_order(tmp_path):
    np.savez(tmp_path / "a.npz", big=np.array([1.5, 2], ">f4"), names=np.array(["text"]))
    assert_holds(tg.load(tmp_path / "a.npz"), {"big": np.array([1.5, 2], np.float32)})


@pytest.mark.parametrize("kind", ["typedgrad", "torch", "old torch", "npz"])
def test_loading_takes_little_more_memory_than_the_file(tmp_path, kind, monkeypatch):
    monkeypatch.setitem(ARRAYS, "large", np.ones((2000, 1500), np.float32))
    WRITERS[kind](path := tmp_path / "a.npz")
    tracemalloc.start()
    state = tg.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert state["large"].shape == (2000, 1500)
    assert peak < 1.2 * path.stat().st_size


def test_a_full_disk_leaves_the_previous_checkpoint(tmp_path):
    resource = pytest.importorskip("resource")
    tg.save(ARRAYS, path := tmp_path / "a")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            tg.save({"w": tg.ones((1 << 20,))}, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
    assert list(tmp_path.iterdir()) == [path]
    assert_holds(tg.load(path), ARRAYS)


def test_a_dry_run_writes_nothing(tmp_path):
    with tg.dry_run():
        tg.save({"w": tg.ones((2,))}, tmp_path / "new" / "a")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (tg.nn.Module(), "state_dict"),
        ({"name": "text"}, "'name' is a str"),
        ({"a.b": 1, "a": {"b": 2}}, "two entries"),
    ],
)
def test_what_cannot_be_saved(tmp_path, state, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tg.save(state, tmp_path / "a")
    assert not list(tmp_path.iterdir())


def test_every_truncation_is_refused(written):
    content = written.read_bytes()
    for length in range(0, len(content), 37):
        written.write_bytes(content[:length])
        with pytest.raises(FileFormatError, match=r"modèle.npz.*(truncated|empty)"):
            tg.load(written)


def with_header(header):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def saved_by(write, *args, **options):
    write(buffer := io.BytesIO(), *args, **options)
    return buffer.getvalue()


def by_torch(value, **options):
    return saved_by(lambda file: torch.save(value, file, **options))


def endless():
    part = [1.0]
    for _ in range(30):
        part = [part, part]
    return part


HUGE = {"w": {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}}
HUGE_NPY = {"descr": "<f4", "fortran_order": False, "shape": (2**40,)}
BAD = {
    "promises 4,398,046,511,": with_header(HUGE),
    "promises 4,398,046,511,104": zipped(
        {"w.npy": saved_by(np.lib.format.write_array_header_1_0, HUGE_NPY)}
    ),
    "format version 2": with_header({"__metadata__": {"typedgrad_format": "2"}}),
    "HTML": b"\n<!DOCTYPE html><title>404</title>",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "not a safetensors, PyTorch or .npz": b"some other file",
    "not PyTorch's or NumPy's": zipped({"notes.txt": "text"}),
    "pickled objects": saved_by(np.savez, a=np.array([{}])),
    "holds torch.nn.modules.linear.Linear and no tensor": by_torch(
        {"model": torch.nn.Linear(1, 1), "epoch": 3}
    ),
    "holds torch.nn.modules.linear.Linear": by_torch(
        torch.nn.Linear(1, 1), _use_new_zipfile_serialization=False
    ),
    "a NumPy array of Python objects": by_torch({"a": np.array([{}])}),
    "a complex tensor": by_torch({"a": torch.ones(1, dtype=torch.complex64)}),
    "a sparse tensor": by_torch({"a": torch.eye(2).to_sparse()}),
    "float8": by_torch({"a": torch.ones(1).to(torch.float8_e5m2)}),
    "a tar archive": tarfile.TarInfo("pickle").tobuf(),
    "a single array": saved_by(np.save, np.ones(1)),
    "compressed with bzip2": bz2.compress(b"any"),
    "single value": by_torch("text"),
    "not one that torch.save wrote": pickle.dumps({"w": [1.0, 2.0]}),
    "repeat or nest without end": by_torch(endless()),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_files(tmp_path, message):
    (path := tmp_path / "weights.bin").write_bytes(BAD[message])
    with pytest.raises(FileFormatError, match=f"weights.bin .*{message}"):
        tg.load(path)


@pytest.mark.parametrize("zipped", [True, False])
def test_no_code_from_a_file_runs(tmp_path, zipped):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"w": Touches()}, tmp_path / "a", _use_new_zipfile_serialization=zipped)
    with pytest.raises(FileFormatError, match="could run code"):
        tg.load(tmp_path / "a")
    assert not (tmp_path / "ran").exists()


def load_and_touch(path):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* was loaded without")  # A damaged name is an object's.
        state = tg.load(path)
    return [np.array(x.numpy()) for x in state.values() if x.size < 10_000]


ROUNDS = [40, pytest.param(400, marks=pytest.mark.slow)]


@pytest.mark.parametrize("rounds", ROUNDS)
def test_fuzz(written, rounds):
    fuzz(written, written.read_bytes(), load_and_touch, rounds)


@pytest.mark.parametrize("rounds", ROUNDS)
@pytest.mark.parametrize(("kind", "entry"), [("torch", "a/data.pkl"), ("npz", "half.npy")])
def test_fuzz_inside_archives(tmp_path, kind, entry, rounds):
    WRITERS[kind](path := tmp_path / "a.npz")
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    fuzz(path, files[entry], load_and_touch, rounds, lambda part: zipped({**files, entry: part}))


@pytest.mark.parametrize("rounds", ROUNDS)
def test_fuzz_of_plain_values(tmp_path, rounds):
    content = by_torch(odds_and_ends(), _use_new_zipfile_serialization=False)
    fuzz(tmp_path / "a", content, load_and_touch, 2 * rounds)
