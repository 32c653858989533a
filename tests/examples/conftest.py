import json
import struct

import numpy as np
import pytest
import soundfile
from PIL import Image
from tokenizers import Tokenizer

import typedgrad as tg
from convnets import EfficientNet, Style
from gpt import GPT


@pytest.fixture(scope="session")
def made_up(tmp_path_factory):
    """One folder with a little random data in each format that the examples read."""
    folder, rng = tmp_path_factory.mktemp("made_up"), np.random.default_rng(0)

    def noise(*shape):
        return rng.integers(0, 256, shape, np.uint8)

    def sentence():
        return " ".join(rng.choice(list("abcdefgh"), rng.integers(2, 5)))

    for name in [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]:
        np.hstack([noise(30, 1) % 10, noise(30, 3072)]).tofile(folder / f"{name}.bin")
    for part in ("train", "t10k"):
        images = struct.pack(">4I", 0x803, 60, 28, 28) + noise(60, 28, 28).tobytes()
        (folder / f"{part}-images-idx3-ubyte").write_bytes(images)
        labels = struct.pack(">2I", 0x801, 60) + (noise(60) % 10).tobytes()
        (folder / f"{part}-labels-idx1-ubyte").write_bytes(labels)
    for name in ("ptb.train.txt", "ptb.valid.txt", "ptb.test.txt", "input.txt"):
        (folder / name).write_text("".join(f"{sentence()}\n" for _ in range(300)))
    (folder / "fra.txt").write_text("".join(f"{sentence()}\t{sentence()}\n" for _ in range(300)))
    for take in range(2, 8):
        soundfile.write(folder / f"{take}_ann_{take}.wav", rng.normal(0, 0.1, 600 * take), 8000)
    for channel, colour in enumerate(("red", "green")):
        (folder / "pictures" / colour).mkdir(parents=True)
        for number in range(3):
            pixels = noise(40, 30 + 10 * number, 3) // 4
            pixels[..., channel] += 190
            Image.fromarray(pixels).save(folder / "pictures" / colour / f"{number}.png")
    (folder / "names.txt").write_text("one\ntwo\nthree\n")
    tg.save(EfficientNet(3, Style(False, False, tg.CPU())).state_dict(), folder / "b0.safetensors")
    _write_gpt2(folder)
    return folder


def _write_gpt2(folder):
    state = GPT(4, 8, 2, 2, 64, tg.CPU()).state_dict()
    stored = {key: x.T if ".c_" in key and x.ndim == 2 else x for key, x in state.items()}
    tg.save(stored, folder / "model.safetensors")
    sizes = {"vocab_size": 4, "n_embd": 8, "n_head": 2, "n_layer": 2, "n_positions": 64}
    (folder / "config.json").write_text(json.dumps(sizes))
    words = {"<|endoftext|>": 0, "a": 1, "b": 2, "c": 3}
    description = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": words, "unk_token": "c"},
    }
    Tokenizer.from_str(json.dumps(description)).save(str(folder / "tokenizer.json"))
