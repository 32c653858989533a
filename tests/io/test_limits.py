"""Past a limit, a file is refused by name before it takes memory. The limits are scaled down."""

import gzip
import io
import pickle
import pickletools
import struct
import tarfile
import tracemalloc
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image

import typedgrad as tg
from tests.data.files import tar
from typedgrad.io import FileFormatError, files, limits, plain_pickle

ZEROS = gzip.compress(bytes(1 << 20))
READERS = [
    tg.load, tg.data.read_idx, tg.data.read_wav, tg.data.read_image, tg.data.read_words,
    tg.data.read_characters, tg.data.read_pairs, tg.data.cifar10, tg.data.cifar100,
]  # fmt: skip


@pytest.fixture
def refuses(tmp_path):
    def check(read, content, message):
        (path := tmp_path / "large.bin").write_bytes(content)
        tracemalloc.start()
        try:
            with pytest.raises(FileFormatError, match=f"large.bin .*{message}"):
                read(path)
            assert tracemalloc.get_traced_memory()[1] < 16 << 20
        finally:
            tracemalloc.stop()

    return check


@pytest.fixture
def small_allowance(monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_DATA", 1 << 20)
    monkeypatch.setattr(limits, "UNPACKED_CHECKPOINT", 1 << 20)


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.usefixtures("small_allowance")
@pytest.mark.parametrize("read", READERS)
def test_every_reader_limits_what_gzip_expands_to(refuses, read):
    refuses(read, ZEROS * 100, "expands from .* to more than the limit")
    refuses(read, gzip.compress(ZEROS * 100), "more than the limit of 1,048,576")


@pytest.mark.usefixtures("small_allowance")
def test_zip_archives_too(refuses):
    for read, suffix in [(tg.load, ".npy"), (tg.load, "/data.pkl"), (tg.data.read_words, ".txt")]:
        content = zipped({f"{n}{suffix}": bytes(1 << 19) for n in range(4)})
        refuses(read, content, "expands")
        refuses(read, gzip.compress(content), "expands")


@pytest.mark.usefixtures("small_allowance")
def test_real_data_may_be_of_any_size_and_zeros_small(tmp_path):
    for values in (np.random.default_rng(0).integers(0, 2, 300_000), np.zeros(100_000)):
        np.savez_compressed(path := tmp_path / "a.npz", x=values)
        path.write_bytes(gzip.compress(path.read_bytes()))
        np.testing.assert_array_equal(tg.load(path)["x"].numpy(), values)


def with_length(header):
    return struct.pack("<Q", len(header)) + header


def test_headers(refuses, monkeypatch):
    for name in ("HEADER_VALUES", "ZIP_DIRECTORY_BYTES", "PARTS"):
        monkeypatch.setattr(limits, name, 1000)
    monkeypatch.setattr(limits, "HEADER_BYTES", 5_000_000)
    extended = tarfile.TarInfo("a")
    extended.type, extended.size = tarfile.XHDTYPE, 2**30
    repeated = io.BytesIO()
    torch.save([{"k" * 100_000: 1}] * 100, repeated)
    for read, content, limit in [
        (tg.load, with_length(b"{" + b" " * 5_000_000 + b"}"), "5,000,000 bytes"),
        (tg.load, with_length(b'{"a":[' + b"[]," * 10**6 + b"[]]}"), "1,000 values"),
        (tg.load, zipped({"a/data.pkl": b"]" * 10**6}), "1,000 opcodes"),
        (tg.load, b"\x80\2" + b"]" * 10**6, "1,000 opcodes"),
        (tg.load, repeated.getvalue(), "5,000,000 bytes"),
        (tg.load, zipped({f"{n}.npy": b"" for n in range(30)}), "1,000 bytes"),
        (tg.load, zipped({"a.npy": b"\x93NUMPY\2\0\xff\xff\xff\x7f"}), "10,000 bytes"),
        (tg.data.read_wav, b"RIFF\0\0\0\0WAVE" + bytes(10**6), "1,000 chunks"),
        (tg.data.cifar10, tar(dict.fromkeys(range(1001), b""), "a"), "1,000 members"),
        (tg.data.cifar10, extended.tobuf(), "1,000,000 bytes"),
    ]:
        refuses(read, content, f"header with more than the limit of {limit}")


def test_a_pickle_that_only_piles_up_values(refuses, monkeypatch):
    monkeypatch.setattr(limits, "PICKLE_STACK", 1000)
    refuses(tg.load, b"\x80\2" + b"]" * 10**6, "limit of 1,000 values on its pickle's stack")


def test_the_directory_of_a_zip64_archive(refuses, monkeypatch):
    monkeypatch.setattr(limits, "ZIP_DIRECTORY_BYTES", 1000)
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
    content = zipped({f"{n}.npy": b"" for n in range(30)})
    refuses(tg.load, content[:-10] + bytes(4) + content[-6:], "limit of 1,000 bytes")


def test_text_in_a_header_counts_as_one_value(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "HEADER_VALUES", 10)
    header = b'{"__metadata__": {"tags": "' + rb"[\"a\", 1], " * 100 + b'"}}'
    (tmp_path / "a").write_bytes(with_length(header))
    assert tg.load(tmp_path / "a") == {}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [10_000, 100_000])
def test_pixels(refuses, side):
    message = f"the limit of {Image.MAX_IMAGE_PIXELS:,}; .* raise PIL.Image.MAX_IMAGE_PIXELS"
    refuses(tg.data.read_image, b"P5 %d %d 255\n" % (side, side), message)


def test_a_file_that_is_too_large_for_the_memory_is_named(tmp_path):
    (path := tmp_path / "large.bin").write_bytes(b"any")
    with pytest.raises(MemoryError, match=r"large.bin needs more memory"), files.reading(path):
        np.empty(2**60, np.uint8)


@pytest.mark.parametrize("protocol", range(6))
def test_opcodes_are_counted_as_python_counts_them(protocol, monkeypatch):
    monkeypatch.setattr(plain_pickle, "CHUNK", 1000)
    values = [(n, 0.5, "." * (n % 300), 2**70, dict) for n in range(500)]
    content = pickle.dumps([values, "long" * (9000 if protocol else 9), None], protocol)
    file = io.BytesIO(content + b"]" * 99)
    assert plain_pickle._opcodes_ahead(file) == len([*pickletools.genops(content)]) - 1
    assert file.tell() == 0


def test_a_long_pickle_is_refused_before_it_is_run(refuses, monkeypatch, tmp_path):
    monkeypatch.setattr(plain_pickle, "_COUNT_AFTER", 10)
    for zips in (True, False):
        torch.save({"w": torch.ones(2)}, tmp_path / "a", _use_new_zipfile_serialization=zips)
        assert tg.load(tmp_path / "a")["w"].tolist() == [1, 1]
    monkeypatch.setattr(limits, "HEADER_VALUES", 1000)
    never_run = b"h\7"  # It gets what was never put.
    refuses(tg.load, b"\x80\2" + b"]" * 20 + never_run * 1000, "1,000 opcodes")
