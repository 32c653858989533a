"""Fetches data sets from their usual homes, and keeps only what has the published checksum."""

import hashlib
import http.client
import os
import ssl
import urllib.error
import urllib.request
from pathlib import Path
from typing import NamedTuple

from typedgrad.core.modes import is_dry
from typedgrad.data.folders import locate
from typedgrad.io.extras import progress_bar
from typedgrad.io.files import CHUNK, FileFormatError, PathLike, blaming, refuse_impostor, replacing

_PATIENCE = 60  # Seconds without a byte.


class Source(NamedTuple):
    home: str
    md5: dict[str, str]  # By file name. MD5 is what their authors publish.


SOURCES = {
    "mnist": Source(
        "https://ossci-datasets.s3.amazonaws.com/mnist",
        {
            "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "fashion_mnist": Source(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
        {
            "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
        },
    ),
    "cifar10": Source(
        "https://www.cs.toronto.edu/~kriz",
        {"cifar-10-binary.tar.gz": "c32a1d4ab5d03f1284b67883e8d87530"},
    ),
    "cifar100": Source(
        "https://www.cs.toronto.edu/~kriz",
        {"cifar-100-binary.tar.gz": "03b5dce01913d631647c71ecec9e9cb8"},
    ),
}


def fetch_missing(data_set: str, folder: PathLike) -> None:
    """`$TYPEDGRAD_MIRROR/<data set>/<file>` replaces the usual home, where that is set."""
    home, checksums = SOURCES[data_set]
    if mirror := os.environ.get("TYPEDGRAD_MIRROR"):
        home = f"{mirror.rstrip('/')}/{data_set}"
    for name, md5 in checksums.items():
        if locate(folder, name) is None:
            if is_dry():
                raise FileNotFoundError(f"{folder} holds no {name}, and a dry run fetches nothing")
            _fetch(f"{home}/{name}", Path(folder, name), md5)


def _fetch(url: str, target: Path, md5: str) -> None:
    digest = hashlib.md5(usedforsecurity=False)
    with replacing(target) as file, blaming(url):
        try:
            with urllib.request.urlopen(url, timeout=_PATIENCE) as reply:
                total = getattr(reply, "length", None)
                with progress_bar(target.name, total, unit="B", unit_scale=True) as advance:
                    while piece := reply.read(CHUNK):
                        if not file.tell():
                            refuse_impostor(piece[:256])
                        digest.update(piece)
                        advance(file.write(piece))
            if total is not None and file.tell() < total:
                raise ConnectionError(f"it broke off after {file.tell():,} of {total:,} bytes")
        except (
            urllib.error.URLError,
            http.client.HTTPException,
            ssl.SSLError,
            ConnectionError,
            TimeoutError,
        ) as e:
            if isinstance(e, urllib.error.HTTPError):
                e.close()
            raise ConnectionError(
                f"could not download {url}: {e}; try again, or put the file into {target.parent}"
            ) from None
        if digest.hexdigest() != md5:
            raise FileFormatError(
                f"{url} has the checksum {digest.hexdigest()}, not {md5}, so it was not kept"
            )
