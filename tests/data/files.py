"""Small files in the formats that `tg.data` reads."""

import gzip
import io
import struct
import tarfile

import numpy as np

IDX_CODES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}
IMAGES = np.random.default_rng(0).integers(0, 256, (4, 28, 28), np.uint8)
LABELS = np.array([3, 0, 9, 1], np.uint8)
COLOURS = np.random.default_rng(1).integers(0, 256, (2, 3, 32, 32), np.uint8)
FIRST_DIGITS, FIRST_CLOTHES = [7, 2, 1, 0, 4, 1, 4, 9, 5, 9], [9, 2, 1, 1, 6, 1, 4, 6, 5, 7]


def idx(values):
    code = IDX_CODES[values.dtype.str[1:]]
    header = struct.pack(f">HBB{values.ndim}I", 0, code, values.ndim, *values.shape)
    return header + values.astype(values.dtype.newbyteorder(">")).tobytes()


def mnist_files(pack=gzip.compress):
    return {
        f"{prefix}-{kind}-idx{values.ndim}-ubyte.gz": pack(idx(values[:count]))
        for prefix, count in (("train", 4), ("t10k", 2))
        for kind, values in (("images", IMAGES), ("labels", LABELS))
    }


def mnist_like(test_labels):
    return mnist_files() | {
        "t10k-images-idx3-ubyte.gz": idx(np.zeros((len(test_labels), 28, 28), np.uint8)),
        "t10k-labels-idx1-ubyte.gz": idx(np.array(test_labels, np.uint8)),
    }


def cifar_records(*labels):
    return b"".join(bytes(label) + image.tobytes() for label, image in zip(labels, COLOURS))  # noqa: B905


def cifar10_files():
    files = {f"data_batch_{n}.bin": cifar_records([n], [9]) for n in range(1, 6)}
    return {**files, "test_batch.bin": cifar_records([0])}


def tar(files, folder):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def write_all(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder
