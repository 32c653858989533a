import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cpu.processes import python
from typedgrad import CPU, DeviceError
from typedgrad.backends import cpu
from typedgrad.backends.cpu.compiler import LIBRARY_SUFFIX
from typedgrad.backends.cpu.reference import ReferenceBackend

PROGRAM = """
import typedgrad as tg
from typedgrad.backends.devices import backend_of
assert (tg.ones((3,)) * 2).tolist() == [2, 2, 2]
print(type(backend_of(tg.CPU())).__name__)
"""


@pytest.fixture(scope="module")
def warm_cache(tmp_path_factory):
    """Two processes fill it at once."""
    folder = tmp_path_factory.mktemp("a cache's folder")
    with ThreadPoolExecutor() as threads:
        runs = [threads.submit(python, "-c", PROGRAM, TYPEDGRAD_CACHE=folder) for _ in range(2)]
    assert [(run.result().stdout, run.result().stderr) for run in runs] == [
        ("TunedBackend\n", "")
    ] * 2
    return folder


def test_a_warm_cache_starts_no_compiler(warm_cache):
    program = "import subprocess; subprocess.Popen = None" + PROGRAM
    assert python("-c", program, TYPEDGRAD_CACHE=warm_cache).stdout == "TunedBackend\n"


def test_a_library_that_was_cut_short_is_built_again(warm_cache, tmp_path):
    folder = shutil.copytree(warm_cache, tmp_path / "cache")
    for library in folder.glob(f"formula-*{LIBRARY_SUFFIX}"):
        library.write_bytes(library.read_bytes()[:5000])
    assert python("-c", PROGRAM, TYPEDGRAD_CACHE=folder).stdout == "TunedBackend\n"


def test_other_flags_do_not_share_libraries(tuned):
    compiler = tuned.library.compiler
    assert compiler.identity() != compiler._replace(flags=("-march=x86-64",)).identity()


@pytest.mark.posix  # Windows cannot remove a library that is loaded.
def test_a_cache_that_cannot_be_written_warns_once_and_leaves_nothing(tmp_path):
    (tmp_path / "file").touch()
    done = python("-c", PROGRAM, TYPEDGRAD_CACHE=tmp_path / "file" / "cache", TMPDIR=tmp_path)
    assert done.stdout == "TunedBackend\n"
    assert done.stderr.count("Set TYPEDGRAD_CACHE to a folder that you can write") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize(
    ("compiler", "cause"),
    [
        ("no-such-cc", "not found"),
        pytest.param("false", "failed", marks=pytest.mark.posix),
        pytest.param("true", "failed", marks=pytest.mark.posix),
        ("'cc", "cannot be read"),
    ],
)
def test_without_a_working_compiler_numpy_serves_after_one_warning(monkeypatch, compiler, cause):
    monkeypatch.delenv("TYPEDGRAD_CPU_KERNELS", raising=False)
    monkeypatch.setenv("CC", compiler)
    with pytest.warns(RuntimeWarning, match=rf"{cause}.*typedgrad\[compiler\]") as warned:
        assert type(cpu.open_backend(CPU())) is ReferenceBackend
    assert len(warned) == 1


def test_the_kernels_can_be_chosen(monkeypatch):
    monkeypatch.setenv("TYPEDGRAD_CPU_KERNELS", "numpy")
    assert type(cpu.open_backend(CPU())) is ReferenceBackend
    monkeypatch.setenv("TYPEDGRAD_CPU_KERNELS", "fast")
    with pytest.raises(DeviceError, match='must be "c" or "numpy"'):
        cpu.open_backend(CPU())
