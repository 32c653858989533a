import gzip
import hashlib
import http.server
import threading

import pytest

import typedgrad as tg
from tests.data import files
from typedgrad.data import download

CIFAR100 = dict.fromkeys(["train.bin", "test.bin"], files.cifar_records([1, 2]))
PUBLISHED = {
    "mnist": files.mnist_files(),
    "fashion_mnist": files.mnist_files(),
    "cifar10": {"cifar-10-binary.tar.gz": gzip.compress(files.tar(files.cifar10_files(), "a"))},
    "cifar100": {"cifar-100-binary.tar.gz": gzip.compress(files.tar(CIFAR100, "a"))},
}
FIRST = "/mnist/train-images-idx3-ubyte.gz"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.path not in self.server.files:
            return self.send_error(404)
        content = self.server.files[self.path]
        self.send_response(200)
        self.send_header("Content-Length", str(len(content) + self.server.withheld))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Every data set's home is a local server, with small files and their checksums."""
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.files, server.withheld = [], {}, 0
        server.address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("TYPEDGRAD_MIRROR", raising=False)
        for name, source in download.SOURCES.items():
            md5 = {file: hashlib.md5(PUBLISHED[name][file]).hexdigest() for file in source.md5}
            local = source._replace(home=f"{server.address}/{name}", md5=md5)
            monkeypatch.setitem(download.SOURCES, name, local)
            server.files |= {f"/{name}/{file}": x for file, x in PUBLISHED[name].items()}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", PUBLISHED)
def test_fetches_once_with_a_bar(tmp_path, server, name, capsys):
    for _ in range(2):
        assert len(getattr(tg.data, name)(tmp_path / "new", download=True).test[1]) in (1, 2)
    assert server.asked == [f"/{name}/{file}" for file in PUBLISHED[name]]
    assert "%|" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "other"), [("mnist", files.FIRST_CLOTHES), ("fashion_mnist", files.FIRST_DIGITS)]
)
def test_one_folder_serves_both_mnists(tmp_path, server, name, other):
    files.write_all(tmp_path, files.mnist_like(other))
    for download_missing in (True, True, False):
        assert getattr(tg.data, name)(tmp_path, download_missing).test[1].tolist() == [3, 0]
    assert len(server.asked) == 4
    assert tg.data.read_idx(tmp_path / "t10k-labels-idx1-ubyte.gz").tolist() == other


def test_a_mirror(tmp_path, server, monkeypatch):
    monkeypatch.setenv("TYPEDGRAD_MIRROR", f"{server.address}/mirror/")
    server.files = {f"/mirror{path}": content for path, content in server.files.items()}
    assert len(tg.data.mnist(tmp_path, download=True).train[1]) == 4


@pytest.mark.parametrize(
    ("content", "withheld", "message"),
    [
        (b"other bytes", 0, "has the checksum"),
        (b"<!doctype html>", 0, "HTML"),
        (b"half", 4, "broke off after 4 of 8 bytes"),
        (None, 0, "404"),
    ],
)
def test_a_failed_download_leaves_nothing(tmp_path, server, content, withheld, message):
    server.files, server.withheld = {FIRST: content} if content else {}, withheld
    with pytest.raises((ConnectionError, tg.io.FileFormatError), match=f"{FIRST}.*{message}"):
        tg.data.mnist(tmp_path, download=True)
    assert not list(tmp_path.iterdir())


def test_a_dry_run_fetches_nothing(tmp_path, server):
    with tg.dry_run(), pytest.raises(FileNotFoundError, match="a dry run fetches nothing"):
        tg.data.mnist(tmp_path / "new", download=True)
    assert not server.asked
    assert not list(tmp_path.iterdir())
