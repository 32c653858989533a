"""`typedgrad check` and `typedgrad devices`."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import typedgrad as tg
from typedgrad.cli import devices, main

SETUP = """\
import sys
import numpy as np
import typedgrad as tg
from typedgrad import nn, optim
device = tg.CUDA()
model = nn.Sequential(nn.Linear(4, 8, device=device), nn.Sequential(nn.Linear(8, 3, device=device)))
optimizer = optim.SGD(model.parameters(), lr=0.1)
xs, ys = tg.randn((1005, 4), device=device), tg.randint(0, 3, (1005,), device=device)
def step(x=xs, y=ys):
    loss = tg.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss
"""


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Checks a script that follows SETUP. Its errors must be on the line marked "# here"."""
    monkeypatch.chdir(tmp_path)

    def run(body, *arguments, options=()):
        source = SETUP + inspect.cleandoc(body) + "\n"
        Path("train.py").write_text(source)
        status = main(["check", *options, "train.py", *arguments])
        output = "".join(capsys.readouterr())
        if "# here" in source:
            line = source.count("\n", 0, source.index("# here")) + 1
            assert f"train.py:{line}: " in output, output
        return status, output

    return run


def test_a_cuda_script_passes_with_its_arguments(check):
    status, output = check(
        """
        if __name__ == "__main__":
            print(sys.argv, sys.modules["__main__"].step is step)
            for epoch in range(10**9):
                for x, y in tg.data.batches(xs, ys, batch_size=10, shuffle=True):
                    print(f"{epoch} {len(x)} {step(x, y).item():.1f}")
            print("done")
        """,
        "--steps",
        "-h",
    )
    assert status == 0
    batches = [f"{epoch} {size} 1.0" for epoch in (0, 10**9 - 1) for size in (10, 10, 10, 5)]
    assert output.splitlines() == [
        "['train.py', '--steps', '-h'] True",
        *batches,
        "done",
        "typedgrad check: no mismatch in train.py (8 optimizer steps)",
    ]
    assert tg.ones((2,)).sum().item() == 2


def test_a_mismatch_gives_the_line_and_the_module(check):
    status, output = check("""
        class Net(nn.Module):
            def __init__(self):
                self.blocks = [model, nn.Linear(4, 2, device=device)]
            def forward(self, x):
                return self.blocks[1](self.blocks[0](x))  # here
        Net()(xs)
    """)
    assert status == 1
    assert re.search(
        r"ShapeError: Linear takes 4 features.* \(in module blocks\.1\)  \[shape\]\n$", output
    )
    assert "Net()(xs)" in output
    assert "typedgrad/" not in output


def test_a_wrong_result_gives_its_return_statement(check):
    status, output = check("""
        class Net(nn.Module):
            def forward(self, x: tg.Variable) -> tg.Variable[tg.f32, tg.D2[1005, 10]]:
                logits = model(x)
                return logits  # here
        Net()(xs)
    """)
    assert status == 1
    assert "Net must return its result" in output


LOOPS = [
    "for _ in range(10**12): step()",
    "for _ in enumerate(range(10**4)): step()",
    "import itertools\nfor _ in itertools.count(): step()",
    "while True: step()",
    "fast = tg.jit(step)\nfor _ in range(10**9): fast(xs, ys)",
    "batches = tg.data.batches(xs, ys, batch_size=1)\n"
    "tg.train.Trainer(model, optimizer, lambda x, y: model(x).sum(), batches).run(10**9)",
    "while step().item() > 1e-3: pass",
    "while model(xs).argmax().item() != 0: pass",
    "losses = [step() for _ in range(10**9)]",
    "def steps():\n    while True: yield step()\nfor loss in steps(): pass",
    "def cycle():\n    while True: yield from tg.data.batches(xs, ys, batch_size=1005)\n"
    "batches = cycle()\nfor _ in range(10**9): step(*next(batches))",
    "w = nn.Parameter(xs)\nfor _ in range(10**9): w.sum().backward(); w.assign(w - w.grad)",
]


@pytest.mark.parametrize("loop", LOOPS)
def test_it_gets_past_any_training_loop_to_the_evaluation(check, loop):
    status, output = check(f"\n{loop}\nmodel.eval()(xs.to(tg.CPU()))  # here")
    assert status == 1
    assert "DeviceError" in output


def test_it_reaches_a_short_last_batch_that_is_sliced_by_hand(check):
    status, output = check("""
        for start in range(0, len(xs), 10):
            step(xs[start : start + 10].reshape(10, 4), ys[start : start + 10])  # here
    """)
    assert status == 1
    assert "(5, 4)" in output


def test_an_error_in_a_compiled_library_is_put_at_the_users_line(check):
    status, output = check("\nnp.random.choice(2, p=[1, 1])  # here")
    assert status == 1
    assert ".pyx" not in output


def test_it_tries_each_of_a_few_models(check):
    status, _ = check("""
        for number, width in enumerate([4, 4, 5, 4]):
            for _ in range(100):
                step(tg.zeros((1005, width), device=device))
    """)
    assert status == 1


def test_loops_that_do_not_train_are_whole(check):
    status, output = check("""
        for _ in range(100): step()
        logits = tg.concat([model(x) for x, _ in tg.data.batches(xs, ys, batch_size=10)])
        accuracy = (logits.argmax(axis=1) == ys).astype(tg.f32).mean().item()
        count = 0
        while count < 1000: count += 1
        else: print(count)
    """)
    assert status == 0
    assert output.startswith("1000\n")


def test_the_users_own_modules_are_shortened_and_blamed(check):
    Path("users_loop.py").write_text(
        "def fit(step, model):\n    while True: step()\n    return model(None)\n"
    )
    status, output = check("import users_loop\nusers_loop.fit(step, model)")
    assert status == 1
    assert "users_loop.py:3: " in output
    assert not Path("__pycache__").exists()


def test_files_are_left_as_they_were(check):
    Path("runs").mkdir()
    before = {name: name.encode() for name in ("best.st", "w.npy", "log", "old", "runs/a", "last")}
    for name, content in before.items():
        Path(name).write_bytes(content)
    status, output = check("""
        import os, pathlib, pickle, shutil, tempfile
        shutil.rmtree("runs"); os.makedirs("runs")
        np.save("made.npy", np.arange(3))
        with open("log", "a") as log: print(step().item(), file=log, end="")
        assert pathlib.Path("log").read_text() == "log1.0"
        tg.save(model.state_dict(), "best.st")
        model.load_state_dict(tg.load("best.st"))
        tg.save(model.state_dict(), "new.st")
        assert os.path.exists("new.st")
        shutil.copy2("new.st", "copy.st"); os.replace("copy.st", "best.st"); os.remove("new.st")
        model.load_state_dict(tg.load("best.st"))
        np.save("w.npy", model(xs).to(tg.CPU()).numpy())
        assert np.load("w.npy").shape == (1005, 3)
        pathlib.Path("draft").write_bytes(pickle.dumps(model))
        os.replace("draft", "last")
        pickle.loads(pathlib.Path("last").read_bytes())(xs)
        os.remove("old")
        assert not os.path.exists("old")
        with tempfile.TemporaryDirectory() as folder:
            pathlib.Path(folder, "x").write_text("x")
            assert os.listdir(folder) == ["x"]
            tg.save({"x": xs}, f"{folder}/new/x.st")
            assert tg.load(f"{folder}/new/x.st")["x"].shape == xs.shape
    """)
    assert status == 0, output
    after = {str(x): x.read_bytes() for x in Path().rglob("*") if x.is_file()}
    assert after.pop("train.py")
    assert after == before


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ("model(xs)", 0, "(0 optimizer steps)"),
        ("step(); sys.exit()", 0, "no mismatch"),
        ("sys.exit('no data')  # here", 1, "SystemExit: no data"),
        ("step(); undefined  # here", 1, "NameError"),
        ("def broken(:  # here", 1, "SyntaxError"),
        ("assert step().item() < 0.1  # here", 0, "stopped at a test of values"),
        ("if step().item() > 0.1:\n    sys.exit(1)  # here", 0, "stopped at a test of values"),
        ("step().item(); assert model(xs).shape == (1005, 4)  # here", 1, "AssertionError"),
        ("kept = [step() for _ in range(9)]\nkept[8]  # here", 0, "turns of a loop"),
        ("kept = [step() for _ in range(4)]\nkept[8]  # here", 1, "IndexError"),
        ("kept = [step() for _ in range(9)]\nassert len(kept) == 9  # here", 0, "test of values"),
        ("kept = [step() for _ in range(9)]\nassert kept[0].ndim == 1  # here", 1, "Assertion"),
        ("try: model(ys)  # here\nexcept ValueError: sys.exit(2)", 1, "Error: Linear"),
        (
            "if step().item() < 0.5: tg.save({}, 'a.st')\ntg.load('a.st')  # here",
            0,
            "branch on computed",
        ),
        (
            "if step().item() < 0.5: tg.save({}, 'a.st')\ntg.load('b.st')  # here",
            1,
            "FileNotFoundError",
        ),
        ("assert 1 > 2  # here", 1, "AssertionError"),
        ("{0: 'cat'}[model(xs).argmax().item()]  # here", 1, "placeholders"),
    ],
)
def test_how_a_script_can_end(check, body, status, words):
    result = check(f"\n{body}")
    assert result[0] == status
    assert words in result[1]


TRAINED = """
import atexit, concurrent.futures, contextlib, multiprocessing, os, threading
losses, seen, best, config = [], {}, None, {"rate": 0.1}
for turn in range(90):
    losses.append(step().item())
    seen[turn] = seen["last"] = losses[-1]
    if turn % 50 == 49:
        best, seen["middle"], late = model, 1, 1
        tg.save(model.state_dict(), "best.st")
    tg.save(model.state_dict(), f"turn-{turn}.st")
"""


@pytest.mark.parametrize(
    "line",
    [
        "seen['lats']",
        "[1, 2][config['rate'] > 0 and 5]",
        "int('ten')",
        "print(losses[-1] / (config['rate'] - 0.1))",
        "np.savetxt('out', model(xs).to(tg.CPU()).numpy()[None])",
        "open('confg.json')",
        "tg.load('bset.st')",
        "assert config['rate'] > 1",
        "if not os.path.exists('data'): sys.exit('no data')",
        "threading.Thread(target=lambda: model(ys)).start()",
        "threading.Thread(target=lambda: config['raet']).start()",
        "concurrent.futures.ThreadPoolExecutor().submit(lambda: model(ys))",
        "multiprocessing.get_context('fork').Process(target=lambda: model(ys)).start()",
        "atexit.register(lambda: model(ys))",
        "os._exit(3)",
        "try:\n    for x in (xs, ys): step(x)\nexcept Exception as error: print(error)",
        "for _ in range(10**9):\n    with contextlib.suppress(ValueError): step(ys)",
        "def safe():\n    try: step(ys)\n    except Exception: pass\nfor _ in range(3): safe()",
    ],
)
def test_what_a_real_run_would_meet_fails(check, line):
    status, output = check(TRAINED + line)
    assert status == 1, output
    assert "no mismatch" not in output


@pytest.mark.parametrize(
    "line",
    [
        "seen[40]",
        "np.random.choice(3, p=tg.softmax(model(xs), 1).to(tg.CPU()).numpy()[0])",
        "guesses = model(xs).argmax(1).tolist()\n1 / guesses.count(0)",
        "hits = 0\nif model(xs).argmax().item() == 0: hits += 1\n1 / hits",
        "seen['middle']",
        "np.arange(90) * np.array(losses)",
        "best.eval()",
        "late",
        "if losses[-1] > 0.5: sys.exit(0)",
        "tg.load('best.st')",
        "tg.load('turn-40.st')",
        "if losses[-1] >= losses[0]: raise RuntimeError('it did not learn')",
    ],
)
def test_what_the_check_may_have_caused_stops_it(check, line):
    status, output = check(f"{TRAINED}{line}  # here", options=["--strict"])
    assert status == 2, output
    assert "the rest is unchecked" in output
    assert "no mismatch" not in output


def test_a_mismatch_that_is_caught_on_purpose_gets_a_note(check):
    status, output = check("""
        for width in (5, 4):
            try: model(tg.zeros((1, width), device=device))  # here
            except tg.ShapeError: continue
        try: model(ys)
        except tg.MismatchError: pass
    """)
    assert status == 0
    assert output.count("note: the script caught a") == 2


def test_threads_run_dry_and_keep_their_results(check):
    status, output = check("""
        import threading
        thread = threading.Thread(target=lambda: [step() for _ in range(10**9)])
        thread.start(); thread.join()
        assert model[0].weight.grad is not None
    """)
    assert status == 0
    assert "no mismatch in train.py (4 optimizer steps)" in output


def test_it_lists_the_lines_with_ops_that_never_ran(check):
    body = """
        def sample(net, count):
            scale = count * 2
            return net(xs[:count])  # missed
        class Head(nn.Module):
            def __init__(self): self.fc, self.rate = nn.Linear(3, 1, device=device), 0.5
            def forward(self, h):
                if not self.training:
                    self.rate = self.rate * 2
                    h = h + 1  # missed
                return self.fc(h)
        for turn in range(1, 950):
            loss = step()
            Head()(model(xs))
            if turn % 100 == 0:
                print(f"{turn} {np.sqrt(turn)}", xs.shape[0] * 2)
                sample(model, 5)  # missed
                model(xs).reshape(7)  # missed
            extra = loss * 2 if turn == 500 else None  # missed
            if turn != 300: continue
            tg.relu(xs)  # missed
    """
    status, output = check(body, options=["--strict"])
    assert status == 0
    missed = [line.strip() for line in body.splitlines() if "# missed" in line]
    assert re.findall(r"train.py:\d+: note: never ran: (.*)", output) == missed


@pytest.mark.parametrize(("body", "status"), [("pass", 2), ("xs + 1", 0), ("xs.reshape(-1)", 0)])
def test_making_a_model_and_data_is_no_op(check, body, status):
    result = check(body)
    assert result[0] == status
    assert ("no op ran" in result[1]) == bool(status)


def test_a_script_that_never_ends(check):
    status, output = check("\nwhile True: model(xs)  # here", options=["--seconds", "1"])
    assert status == 0
    assert "the rest is unchecked" in output
    assert "no mismatch" not in output


def test_a_script_that_never_reaches_its_model_does_not_pass(check, monkeypatch):
    monkeypatch.setattr("typedgrad.cli.check._PATIENCE", 1)
    status, output = check("\nwhile True: pass  # here", options=["--seconds", "1"])
    assert status == 2
    assert "before any layer ran" in output


def test_a_missing_script(capsys):
    assert main(["check", "absent.py"]) == 1
    assert "cannot read absent.py" in capsys.readouterr().err


def test_the_example_as_a_command():
    command = [sys.executable, "-m", "typedgrad", "check", "examples/mnist.py", "--device", "cuda"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert re.search(r"no mismatch in examples/mnist.py \([1-9]\d? optimizer steps\)", run.stdout)


def test_devices(capsys, monkeypatch):
    assert main(["devices"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert re.fullmatch(rf"cpu +{re.escape(tg.CPU().name)}, [\d.]+ GiB, bf16 f16 f32 f64", lines[0])
    assert lines[1].startswith(f"opencl:0  {tg.OpenCL().name}, ")
    found = {"opencl": tg.DeviceError("install a driver"), "cuda": [tg.CUDA(1)]}
    monkeypatch.setattr(devices, "survey", lambda: found)
    with tg.dry_run():
        missing, present = devices.describe_devices().splitlines()
    assert missing == "opencl    none: install a driver"
    assert re.fullmatch(r"cuda:1 .* capability \d+\.\d", present)


def test_another_library_reads_what_the_script_has_saved(check):
    status, output = check(
        """
        from safetensors.numpy import load_file
        tg.save({"model": model.state_dict(), "wide": tg.zeros((999, 99)), "epoch": 7}, "a.st")
        state = load_file("a.st")
        print(state["model.0.weight"].shape, state["wide"].shape, state["epoch"], step().shape)
        tg.save({"huge": tg.zeros((10**6, 10**6))}, "b.st")
        print(tg.load("b.st")["huge"].shape)
        load_file("b.st")  # here
        """
    )
    assert status == 0, output
    assert "(8, 4) (999, 99) 7 ()\n(1000000, 1000000)\n" in output
    assert "too large for a check to write" in output


def test_a_program_that_fails_counts_under_strict(check):
    status, output = check("import os\nstep(); os.system('exit 1')  # here", options=["--strict"])
    assert status == 2, output
