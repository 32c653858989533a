import gzip
import struct

import numpy as np
import pytest

import typedgrad as tg
from tests.data import files
from tests.data.files import COLOURS, IMAGES, LABELS, idx, write_all
from tests.io.fuzzing import fuzz
from typedgrad.io import FileFormatError


@pytest.mark.parametrize("code", files.IDX_CODES)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 2)])
def test_idx_of_every_element_type(tmp_path, code, shape):
    values = np.random.default_rng(0).integers(-100, 100, shape).astype(code)
    (path := tmp_path / "a").write_bytes(idx(values))
    expected = values.astype("i4") if code[0] == "i" else values
    np.testing.assert_array_equal(tg.data.read_idx(path).numpy(), expected, strict=True)


LAYOUTS = {
    "as published": (gzip.compress, lambda name: name),
    "unpacked, with the old suffix": (bytes, lambda name: name),
    "packed, with no suffix": (gzip.compress, lambda name: name[:-3]),
    "packed twice": (lambda raw: gzip.compress(gzip.compress(raw)), lambda name: name + ".gz"),
    "dotted": (bytes, lambda name: name[:-3].replace("-idx", ".idx")),
    "deeper": (bytes, lambda name: f"données/MNIST/raw/{name.upper()}"),
    "each in its own folder": (bytes, lambda name: f"{name[:-3]}/{name[:-3]}"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_mnist_as_people_have_it(tmp_path, layout):
    pack, rename = LAYOUTS[layout]
    clean = files.mnist_files(pack)
    strays = {f"{place}{name}": b"junk" for name in clean for place in ("._", "__MACOSX/")}
    write_all(
        tmp_path, {".DS_Store": b"junk", **strays, **{rename(n): x for n, x in clean.items()}}
    )
    data = tg.data.mnist(tmp_path)
    np.testing.assert_array_equal(data.train[0].numpy(), IMAGES[:, None], strict=True)
    np.testing.assert_array_equal(data.test[1].numpy(), LABELS[:2].astype(np.int64), strict=True)


HUGE = struct.pack(">HBB3I", 0, 8, 3, 2**31, 28, 28)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx(IMAGES)[:-1], "truncated"),
        (gzip.compress(idx(IMAGES))[:-20], "truncated"),
        (HUGE, "promises 1,683,627,180,032 bytes"),
        (gzip.compress(HUGE), "promises 1,683,627,180,032 bytes"),
        (idx(IMAGES) + b"\0", "1 bytes more"),
        (b"", "is empty"),
        (b"<html><body>Sign in</body></html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\x89PNG\r\n", "not an IDX file"),
        (idx(LABELS), r"not bytes \(N, 28, 28\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_images(tmp_path, content, message):
    write_all(tmp_path, {**files.mnist_files(), "train-images-idx3-ubyte.gz": content})
    with pytest.raises(FileFormatError, match=f"train-images-idx3-ubyte.gz .*{message}"):
        tg.data.mnist(tmp_path)


@pytest.mark.parametrize(("labels", "message"), [(LABELS[:3], "4 images"), (LABELS + 1, "1 to 10")])
def test_bad_labels(tmp_path, labels, message):
    write_all(tmp_path, {**files.mnist_files(), "train-labels-idx1-ubyte.gz": idx(labels)})
    with pytest.raises(FileFormatError, match=f"train-labels.*{message}"):
        tg.data.fashion_mnist(tmp_path)


def test_missing_and_ambiguous_folders(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"is not a folder.*t10k-labels.* from https://"):
        tg.data.mnist(tmp_path / "nowhere")
    with pytest.raises(FileNotFoundError, match=r"holds no data_batch_1.bin"):
        tg.data.cifar10(tmp_path)
    for name in ("old", "new"):
        write_all(tmp_path / name, files.mnist_files())
    with pytest.raises(FileFormatError, match="name one of these folders"):
        tg.data.mnist(tmp_path)


def test_mnist_and_fashion_mnist_are_told_apart(tmp_path):
    write_all(tmp_path / "MNIST/raw", files.mnist_like(files.FIRST_DIGITS))
    with pytest.raises(FileFormatError, match="holds MNIST's digits"):
        tg.data.fashion_mnist(tmp_path)
    write_all(tmp_path / "FashionMNIST/raw", files.mnist_like(files.FIRST_CLOTHES))
    assert tg.data.mnist(tmp_path).test[1].tolist() == files.FIRST_DIGITS
    assert tg.data.fashion_mnist(tmp_path).test[1].tolist() == files.FIRST_CLOTHES
    assert tg.data.mnist(tmp_path / "FashionMNIST").classes[9] == "Ankle boot"


def test_the_shipped_sample():
    data = tg.data.fashion_sample()
    for (images, labels), count in ((data.train, 2000), (data.test, 500)):
        assert (images.dtype, images.shape) == (tg.u8, (count, 1, 28, 28))
        assert np.bincount(labels.numpy()).tolist() == [count // 10] * 10
    assert data.classes[int(data.train[1][0])] == "Ankle boot"


@pytest.mark.slow
def test_real_mnist(data_folder):
    images, labels = tg.data.mnist(data_folder / "mnist").test
    assert images.shape == (10000, 1, 28, 28)
    assert labels.tolist()[:10] == files.FIRST_DIGITS


@pytest.mark.parametrize("packed", [False, True])
def test_cifar10(tmp_path, packed):
    content = files.cifar10_files()
    if packed:
        content = {"cifar-10-binary.tar.gz": gzip.compress(files.tar(content, "batches"))}
    data = tg.data.cifar10(write_all(tmp_path / "inner", content).parent)
    np.testing.assert_array_equal(
        data.train[0].numpy(), np.tile(COLOURS, (5, 1, 1, 1)), strict=True
    )
    assert data.train[1].tolist() == [1, 9, 2, 9, 3, 9, 4, 9, 5, 9]
    assert data.test[0].shape == (1, 3, 32, 32)


@pytest.mark.parametrize("packed", [False, True])
def test_cifar100(tmp_path, packed):
    names = "".join(f"class_{n}\r\n" for n in range(100)).encode()
    records = files.cifar_records([19, 99], [2, 50])
    content = {"train.bin": records, "test.bin": records, "fine_label_names.txt": names}
    write_all(tmp_path, {"cifar-100-binary.tar.gz": files.tar(content, "a")} if packed else content)
    fine, coarse = tg.data.cifar100(tmp_path), tg.data.cifar100(tmp_path, coarse=True)
    np.testing.assert_array_equal(fine.test[0].numpy(), COLOURS)
    assert (fine.train[1].tolist(), coarse.train[1].tolist()) == ([99, 50], [19, 2])
    assert (fine.classes[99], len(coarse.classes)) == ("class_99", 20)


@pytest.mark.parametrize(
    ("content", "message"),
    [(files.cifar_records([1])[:-1], "truncated"), (files.cifar_records([10]), "label 10")],
    ids=["truncated", "label"],
)
def test_bad_cifar(tmp_path, content, message):
    write_all(tmp_path, {**files.cifar10_files(), "data_batch_3.bin": content})
    with pytest.raises(FileFormatError, match=f"data_batch_3.bin .*{message}"):
        tg.data.cifar10(tmp_path)


def test_the_pickled_cifar_is_named(tmp_path):
    with pytest.raises(FileFormatError, match="Python version"):
        tg.data.cifar10(write_all(tmp_path, {"cifar-10-batches-py/data_batch_1": b"\x80"}))


@pytest.mark.parametrize("rounds", [30, pytest.param(300, marks=pytest.mark.slow)])
def test_fuzz(tmp_path, rounds):
    for content in (idx(IMAGES[:, :2].astype("f4")), gzip.compress(idx(LABELS), mtime=0)):
        fuzz(tmp_path / "a", content, tg.data.read_idx, rounds)
    fuzz(tmp_path / "a", files.tar(files.cifar10_files(), "a"), tg.data.cifar10, rounds)
    batch = write_all(tmp_path, files.cifar10_files()) / "test_batch.bin"
    fuzz(batch, batch.read_bytes(), lambda path: tg.data.cifar10(path.parent), rounds // 4)
