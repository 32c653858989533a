"""Fetches data sets from their usual homes, and keeps only what has the published checksum."""

import hashlib
import http.client
import os
import ssl
import urllib.error
import urllib.request
from pathlib import Path

from typedgrad.context import real_work
from typedgrad.data.folders import locate
from typedgrad.data.sources import SOURCES
from typedgrad.io.extras import progress_bar
from typedgrad.io.files import CHUNK, FileFormatError, PathLike, blaming, refuse_impostor, replacing

_PATIENCE = 60  # Seconds without a byte.


def fetch_missing(data_set: str, folder: PathLike) -> None:
    """`$TYPEDGRAD_MIRROR/<data set>/<file>` replaces the usual home, where that is set."""
    home, checksums = SOURCES[data_set]
    if mirror := os.environ.get("TYPEDGRAD_MIRROR"):
        home = f"{mirror.rstrip('/')}/{data_set}"
    for name, md5 in checksums.items():
        if not (locate(folder, name) or _fetch(f"{home}/{name}", Path(folder, name), md5)):
            raise FileNotFoundError(f"{folder} holds no {name}, and a dry run fetches nothing")


@real_work
def _fetch(url: str, target: Path, md5: str) -> Path | None:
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
    return target
