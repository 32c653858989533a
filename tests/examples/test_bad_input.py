import shutil

import pytest

from tests.examples.scripts import complaint


def one_line(*arguments, **environment):
    (line,) = complaint(*arguments, **environment).splitlines()
    return line


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("cifar10", "test_batch.bin"),
        ("ptb", "ptb.valid.txt"),
        ("shakespeare", "input.txt"),
        ("translate", "fra.txt"),
        ("speech", ".trans.txt"),
        ("mnist", "t10k-labels-idx1-ubyte"),
        ("generative", "train-images-idx3-ubyte"),
    ],
)
def test_a_missing_folder_says_what_to_get_and_where(script, expected, tmp_path):
    line = one_line(script, "--data", tmp_path / "absent")
    assert "absent" in line
    assert expected in line
    assert "https://" in line


def test_weights_that_do_not_fit_list_their_keys(made_up):
    picture, weights = made_up / "pictures/red/0.png", made_up / "b0.safetensors"
    text = complaint("efficientnet", picture, "--model", "resnet18", "--weights", weights)
    assert "missing: layer4.1.bn2.weight" in text
    assert "extra: conv_stem.weight" in text
    assert "wrong shape: bn1.weight" in text


def test_a_file_that_is_no_picture(made_up):
    assert "input.txt is not a picture" in one_line("efficientnet", made_up / "input.txt")


def test_a_model_that_cannot_be_downloaded(made_up, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    assert "cannot download" in one_line("gpt2", **offline)
    assert "cannot download" in one_line("efficientnet", made_up / "pictures/red/0.png", **offline)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_damaged_model(name, made_up, tmp_path):
    for one in (*made_up.glob("*.json"), made_up / "model.safetensors"):
        shutil.copy(one, tmp_path)
    (tmp_path / name).write_text("[]")
    assert name in one_line("gpt2", "--model", tmp_path)


def test_a_prompt_that_does_not_fit(made_up):
    assert "exceed the model's 64" in one_line("gpt2", "a " * 20, "--model", made_up)
    assert "['?']" in one_line("shakespeare", "--data", made_up, "--prompt", "a?")


def test_an_unknown_device():
    assert "tpu" in one_line("custom_function", "--device", "tpu")
    assert "CUDA" in one_line("cartpole", "--device", "cuda:99")
