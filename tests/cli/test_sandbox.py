"""`typedgrad check` changes no file, and yet the script sees what a real run would see."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from typedgrad.cli import check as command
from typedgrad.cli import main

pytestmark = pytest.mark.posix  # tests/platforms/test_system.py serves Windows.
START = """\
import atexit, contextlib, ctypes, dbm.dumb, glob, gzip, io, logging, mmap, multiprocessing, os
import pickle, shelve, shutil, sqlite3, subprocess, sys, tarfile, tempfile, threading, time, zipfile
from pathlib import Path
import numpy as np
import typedgrad as tg
tg.ones((2,)).sum()
"""

# Each runs in a folder of its own that `fill` has made. `P` makes a path relative or absolute.
DIVERTED = [
    "open(P('a'), 'w').write('new')",
    "open(P('a'), 'a').write('more')",
    "open(P('a'), 'r+b', 0).write(b'X')",
    "open(P('a'), 'x')",
    "open(P('absent/a'), 'w')",
    "open(P('out'), 'w')",
    "open(P('out'))",
    "open(P('a/b'), 'w')",
    "print(os.path.basename(open(P('new'), 'w').name))",
    "open(P('out/latest'), 'w').write('through a link')",
    "open(P('far/b'), 'w').write('through an absolute link')",
    "open(P('dangling'), 'w').write('makes the target')",
    "open(P('far/../a'), 'w').write('up')",
    "open(os.fsencode(P('a')), 'w').write('bytes')",
    "Path(P('a')).write_text('x'); Path(P('t')).touch(); Path(P('out/b')).touch()",
    "os.write(os.open(P('a'), os.O_WRONLY | os.O_TRUNC), b'fd')",
    "os.open(P('a'), os.O_RDONLY | os.O_TRUNC)",
    "os.ftruncate(os.open(P('a'), os.O_RDWR), 2)",
    "os.truncate(P('a'), 1)",
    "f = open(P('a'), 'r+b'); mmap.mmap(f.fileno(), 0)[:1] = b'M'",
    "m = np.memmap(P('a'), 'u1'); m[0] = 65; m.flush()",
    "m = np.lib.format.open_memmap(P('a'), 'w+', 'u1', (3,)); m[:] = 7; m.flush()",
    "np.save(P('w.npy'), np.arange(3)); print(np.load(P('w.npy')))",
    "np.savetxt(P('a'), [1.5]); print(np.loadtxt(P('a')))",
    "np.arange(3, dtype='u1').tofile(P('a')); print(np.fromfile(P('a'), 'u1'))",
    "np.savez(P('z'), x=[1]); print(np.load(P('z.npz'))['x']); os.remove(P('z.npz'))",
    "gzip.open(P('a'), 'wt').close(); print(gzip.open(P('a')).read()); os.remove(P('a'))",
    "c = sqlite3.connect(P('db')); c.execute('insert into t values (2)'); c.commit()\n"
    "print(sqlite3.connect(f'file:{P(\"db\")}?mode=rw', uri=True).execute('select * from t')"
    ".fetchall())",
    "with shelve.open(P('s')) as s: s['k'] = 1\nprint(dict(shelve.open(P('s'))))\n"
    "for name in glob.glob(P('s*')): os.remove(name)",
    "with dbm.dumb.open(P('d')) as d: d['k'] = 'v'",
    "with zipfile.ZipFile(P('z'), 'w') as z: z.write(P('a'), 'out/b')\n"
    "zipfile.ZipFile(P('z')).extractall(P('.')); os.remove(P('z'))",
    "with tarfile.open(P('t'), 'w') as t: t.add(P('out'), 'copy')\n"
    "tarfile.open(P('t')).extractall(P('.'), filter='tar'); os.remove(P('t'))",
    "h = logging.FileHandler(P('a')); h.emit(logging.makeLogRecord({'msg': 'hi'})); h.close()",
    "os.remove(P('a')); os.unlink(P('out/latest')); os.remove(P('far'))",
    "os.remove(P('out'))",
    "os.remove(P('absent'))",
    "os.remove(P('a')); open(P('a'))",
    "os.rmdir(P('empty'))",
    "os.rmdir(P('out'))",
    "os.mkdir(P('out'))",
    "os.makedirs(P('out/x/y/')); os.makedirs(P('out/deep'), exist_ok=True)",
    "os.rename(P('a'), P('out/b'))",
    "os.replace(src=P('out'), dst=P('empty'))",
    "os.rename(P('empty'), P('out'))",
    "os.rename(P('a'), P('out'))",
    "os.rename(P('out'), P('old')); os.mkdir(P('out')); open(P('old/deep/c'), 'a').write('!')",
    "os.renames(P('out/deep/c'), P('x/y/c'))",
    "os.mkdir(P('new')); shutil.rmtree(P('out')); os.rename(P('new'), P('out'))",
    "shutil.rmtree(P('far'))",
    "with tempfile.TemporaryDirectory() as t: print(sorted(os.listdir(shutil.move(P('out'), t))))",
    "with tempfile.NamedTemporaryFile(dir=P('out'), delete=False) as f: f.write(b'draft')\n"
    "os.replace(f.name, P('a'))",
    "with tempfile.TemporaryFile(dir=P('out')) as f: f.write(b'x')",
    "shutil.copy2(P('a'), P('out/b')); shutil.copytree(P('out'), P('copy'), symlinks=True)",
    "os.link(P('a'), P('hard')); open(P('hard'), 'w').write('both')",
    "os.symlink('a', P('soft')); open(P('soft'), 'w').write('both')",
    "os.symlink(os.path.abspath('new'), P('soft')); open(P('soft'), 'w').write('both')",
    "os.chmod(P('a'), 0o600); Path(P('out')).chmod(0o700); os.chmod(P('out/latest'), 0o640)",
    "os.fchmod(os.open(P('a'), os.O_RDONLY), 0o600)",
    "os.chown(P('a'), os.getuid(), os.getgid())",
    "os.utime(P('a'), (5, 5)); print(os.path.getmtime(P('a')))",
    "os.mkfifo(P('pipe')); print(Path(P('pipe')).is_fifo()); os.remove(P('pipe'))",
    "d = os.open(P('out'), os.O_RDONLY); os.remove('b', dir_fd=d); os.mkdir('m', dir_fd=d)\n"
    "os.rename('deep', 'm/deep', src_dir_fd=d, dst_dir_fd=d); os.symlink('m', 's', dir_fd=d)\n"
    "os.write(os.open('n', os.O_CREAT | os.O_WRONLY, dir_fd=d), b'n')\n"
    "print(sorted(os.listdir(d)))",
    "os.chdir(P('out')); open('b', 'w').write('in'); os.remove('../a')\n"
    "print(os.getcwd().endswith('out'), os.path.samefile(os.getcwd(), '.'))",
    "os.remove(P('out/b')); open(P('out/n'), 'w')\n"
    "print(sorted(x.name for x in Path(P('out')).rglob('*')), len(glob.glob(P('out/*'))))\n"
    "print(os.path.relpath(os.path.realpath(P('far/n'))))",
    "Path(P('made.py')).write_text('x = 5'); sys.path.insert(0, os.getcwd()); import made\n"
    "print(made.x); del sys.modules['made']",
    "p = multiprocessing.get_context('fork').Process(target=shutil.rmtree, args=[P('out')])\n"
    "p.start(); p.join()",
    "t = threading.Thread(target=os.remove, args=[P('a')]); t.start(); t.join()",
    "from multiprocessing.shared_memory import SharedMemory\n"
    "s = SharedMemory(create=True, size=8); s.close(); s.unlink(); multiprocessing.Value('i')",
    "open(os.devnull, 'w').write('x')",
]

EACH_AND_WHAT_IT_LEAVES = """
def show(folder):
    for entry in sorted(os.scandir(folder), key=lambda x: x.name):
        if entry.is_symlink():
            print(" ", entry.path, "->", os.path.basename(os.readlink(entry)))
        elif entry.is_dir():
            print(" ", entry.path, oct(entry.stat().st_mode))
            show(entry.path)
        elif entry.name != "db":
            print(" ", entry.path, oct(entry.stat().st_mode), Path(entry).read_bytes())
top = os.getcwd()
for number, way in enumerate(WAYS):
    for kind, P in (("relative", str), ("absolute", lambda x: os.path.join(os.getcwd(), x))):
        os.chdir(home := f"{top}/{kind}{number}")
        print(kind, way)
        try:
            exec(way)
        except OSError as error:
            print(" ", type(error).__name__, os.path.basename(error.filename or ""))
        os.chdir(home)
        show(".")
"""

SYSTEMS = {
    "this one": "",
    "no Landlock": "linux.confine = lambda scratch: False",
    "no links": "linux.confine = lambda scratch: False; overlay.Overlay.has_links = False",
}


def slow(case):
    return pytest.param(case, marks=pytest.mark.slow)


def fill(folder):
    import sqlite3

    (folder / "out/deep").mkdir(parents=True)
    (folder / "empty").mkdir()
    for name in ("a", "out/b", "out/deep/c"):
        (folder / name).write_text(f"precious {name}")
    (folder / "out/latest").symlink_to("b")
    (folder / "far").symlink_to(folder / "out")
    (folder / "dangling").symlink_to("nothing")
    database = sqlite3.connect(folder / "db")
    database.executescript("pragma synchronous = 0; create table t (x); insert into t values (1)")
    database.close()


def everything_in(folder):
    """The time of the last change of status would show even a change that was taken back."""
    found = {}
    for path in (folder, *folder.rglob("*")):
        status = path.lstat()
        content = path.read_bytes() if stat.S_ISREG(status.st_mode) else None
        found[path] = content, status.st_mode, status.st_mtime_ns, status.st_ctime_ns
    return found


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Checks a script, and that it has changed nothing and left no temporary file."""
    work, temporary = tmp_path / "work", tmp_path / "tmp"
    fill(work)
    temporary.mkdir()
    monkeypatch.chdir(work)
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr("tempfile.tempdir", None)

    def run(body, system="this one", options=()):
        change = f"from typedgrad.cli.sandbox import linux, overlay\n{SYSTEMS[system]}\nrun("
        monkeypatch.setattr(command, "_START", command._START.replace("run(", change))
        Path("train.py").write_text(START + body + "\n")
        before = everything_in(work)
        status = main(["check", *options, "train.py"])
        output = "".join(capsys.readouterr())
        assert everything_in(work) == before, output
        assert not list(temporary.iterdir())
        return status, output

    return run


@pytest.fixture(scope="module")
def landlock():
    program = "import sys; from typedgrad.cli.sandbox.linux import confine; sys.exit(confine('/'))"
    if subprocess.run([sys.executable, "-c", program]).returncode != 1:
        pytest.skip("this system has no Landlock")


@pytest.mark.parametrize("system", ["this one", slow("no Landlock"), slow("no links")])
def test_the_script_sees_what_a_real_run_sees(check, system):
    about_links = ("latest", "far", "dangling", "symlink", "tarfile", "shutil.move")
    ways = [x for x in DIVERTED if system != "no links" or not any(y in x for y in about_links)]
    for number in range(len(ways)):
        for kind in ("relative", "absolute"):
            fill(folder := Path.cwd() / f"{kind}{number}")
            for link in ("far", "dangling", "out/latest") if system == "no links" else ():
                (folder / link).unlink()
    status, output = check(f"WAYS = {ways!r}{EACH_AND_WHAT_IT_LEAVES}", system)
    assert status == 0, output
    real = subprocess.run([sys.executable, "-B", "train.py"], capture_output=True, text=True)
    verdict = "typedgrad check: no mismatch in train.py (0 optimizer steps)"
    assert output.splitlines() == [*real.stdout.splitlines(), verdict], real.stderr


@pytest.mark.parametrize("system", ["this one", slow("no Landlock")])
def test_late_writes_and_other_processes(check, system):
    Path("helper.py").write_text("def write(name): open(name, 'w').write('late'); print(name)\n")
    status, output = check(
        """
from helper import write
class Late:
    def __del__(self): write("out/b")
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.map(write, [os.path.abspath("out/deep/c")])
    print(open("out/deep/c").read())
    kept, _ = Late(), Late()
    del _
    atexit.register(write, "db")
    threading.Timer(0.1, write, ["a"]).start()
""",
        system,
    )
    assert status == 0, output
    assert {"late", "out/b", "a", "db"} <= {*output.splitlines()}


@pytest.mark.parametrize(
    ("system", "way"),
    [
        ("this one", "io.FileIO(os.path.abspath('a'), 'w')"),
        ("this one", "os.execv(sys.executable, ['python', '-c', 'open(\"a\", \"w\")'])"),
        ("no Landlock", "sqlite3.Connection(os.path.abspath('db')).execute('drop table t')"),
        ("no Landlock", "os.system(f'rm {os.getcwd()}/a')"),
        ("no links", "subprocess.run(['rm', 'a'])"),
        ("no links", "io.FileIO('a', 'w')"),
    ],
)
def test_it_stops_before_a_write_that_it_cannot_divert(check, system, way):
    body = f"try: {way}\nexcept BaseException: pass\nprint('went on')"
    status, output = check(body, system, ["--strict"])
    assert status == 2
    assert "train.py:7: note: stopped before" in output
    assert "went on" not in output and "no mismatch" not in output


def test_the_kernel_holds_back_c_libraries_and_programs(check, landlock):
    status, output = check("""
for a, out in (("a", "out"), (os.path.abspath("a"), os.path.abspath("out"))):
    for line in ("echo x > @", "truncate -s 0 @", "chmod 0 @", "touch @", "ln @ @2", "mv @ @3"):
        os.system(line.replace("@", a))
    subprocess.run(["rm", "-rf", out])
libc, path = ctypes.CDLL(None), os.path.abspath("db").encode()
assert libc.open(path, os.O_WRONLY) == libc.unlink(path) == libc.truncate(path, 0) == -1
libc.chmod(path, 0), libc.utime(path, None)
""")
    assert status == 0, output
    assert "train.py:10: note: a program failed" in output


@pytest.mark.slow
def test_programs_and_c_libraries_can_prepare_data(check, landlock):
    status, output = check("""
from safetensors.numpy import load_file, save_file
subprocess.run("mkdir data && tar -chf data/x.tar out && tar -xf data/x.tar -C data", shell=True)
save_file({"x": np.arange(3)}, "out/x.st")
np.save("data/y.npy", load_file("out/x.st")["x"])
print(Path("data/out/b").read_text(), subprocess.getoutput("ls data").split())
real = "import typedgrad as tg; print((tg.ones((2, 2)) @ tg.ones((2, 2))).sum().item())"
print(subprocess.getoutput(f"{sys.executable} -W error -c '{real}'"))
load_file(os.path.abspath("out/x.st"))
""")
    assert status == 0, output
    assert "precious out/b ['out', 'x.tar', 'y.npy']\n8.0\n" in output
    assert "train.py:15: note: stopped where a library could not see a diverted file" in output


@pytest.mark.parametrize(
    "body",
    [
        "subprocess.run(['cp', 'a', os.path.abspath('out/b')], check=True)",
        "import soundfile; soundfile.write('a', np.zeros(8), 8000, format='WAV')",
        "sqlite3.connect(':memory:').executescript(\"attach 'db' as d; drop table d.t\")",
    ],
)
def test_a_refused_write_is_no_failure(check, landlock, body):
    status, output = check(body)
    assert status == 0
    assert "train.py:7: note: stopped " in output


def test_a_file_too_large_to_copy(check, tmp_path):
    with open(tmp_path / "large", "wb") as file:
        file.truncate(2**31 + 1)
    _, output = check("np.memmap('../large', mode='r')\nnp.memmap('../large')")
    assert "train.py:8: note: stopped before it could change" in output
    os.remove(tmp_path / "large")
