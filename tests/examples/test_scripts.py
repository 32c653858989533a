"""Each example passes `typedgrad check`, and learns something in its quick mode."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.examples.scripts import output, values

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "command",
    [
        "cifar10 --data @",
        "ptb --data @",
        "shakespeare --data @ --length 70",
        "shakespeare --data @ --length 70 --model rnn",
        "gpt2 a --model @",
        "translate --data @",
        "speech --data @",
        "cartpole",
        "generative --data @ --out @/sheet.png",
        "generative --data @ --out @/sheet.png --model gan",
        "custom_function",
        "efficientnet @/pictures/red/0.png --weights @/b0.safetensors --classes @/names.txt",
        "efficientnet @/pictures/red/0.png --weights @/b0.safetensors --fine-tune @/pictures",
    ],
)
def test_check_reaches_the_end(command, made_up):
    words = [word.replace("@", str(made_up)) for word in command.split()]
    text = output(*words, "--device", "opencl:0", checked=True)
    assert "no mismatch" in text
    assert "unchecked" not in text


def test_cifar10(data_folder, tmp_path):
    folder = data_folder / "cifar10"
    if (folder / "unpack.py").exists():
        subprocess.run([sys.executable, folder / "unpack.py", tmp_path], check=True)
        folder = tmp_path
    assert values(output("cifar10", "--data", folder, "--quick"), "test_accuracy")[0] > 0.3


def test_ptb(data_folder):
    text = output("ptb", "--data", data_folder / "ptb", "--quick")
    assert values(text, "test_perplexity")[0] < 1000


@pytest.mark.parametrize("model", ["gpt", "rnn"])
def test_shakespeare(model, data_folder):
    options = ("--model", model, "--prompt", "ROMEO:", "--quick")
    text = output("shakespeare", "--data", data_folder / "tinyshakespeare", *options)
    assert values(text, "validation_loss")[0] < 2.9  # Letter frequencies alone give 3.3.
    assert len(text.partition("ROMEO:")[2]) == 61


def test_translate(data_folder):
    text = output("translate", "--data", data_folder / "tatoeba", "--quick", "--sentence", "I won.")
    assert values(text, "loss")[0] < 5
    assert "i won . -> " in text


def test_speech(data_folder):
    first, *_, last = values(output("speech", "--data", data_folder / "fsdd", "--quick"), "loss")
    assert last < 0.7 * first


def test_speech_learns_an_utterance_by_heart(tmp_path):
    recorded = Path("/usr/share/pocketsphinx/test/data/librivox")  # From pocketsphinx-testdata.
    shutil.copy(next(recorded.glob("*-0880.wav")), tmp_path / "1-2-0.wav")
    (tmp_path / "1-2.trans.txt").write_text("1-2-0 HE WAS NOT AN ILL DISPOSED YOUNG MAN\n")
    text = output("speech", "--data", tmp_path, "--overfit", "--epochs", 80)
    assert "heard: he was not an ill disposed young man\n" in text


def test_cartpole():
    assert values(output("cartpole", "--quick"), "mean_return")[-1] > 40  # Chance gives 22.


@pytest.mark.parametrize(
    ("model", "loss", "most"), [("vae", "reconstruction", 400), ("gan", "critic", 1.3)]
)
def test_generative(model, loss, most, data_folder, tmp_path):
    options = ("--model", model, "--out", tmp_path / "sheet.png", "--quick")
    assert values(output("generative", "--data", data_folder / "mnist", *options), loss)[0] < most
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert sheet.height > sheet.width


def test_custom_function():
    assert (
        values(output("custom_function", "--device", "cpu", "--quick"), "squared_error")[0] < 0.05
    )
