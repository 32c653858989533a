"""examples/llama.py on a tiny model, against the architecture written out in NumPy."""

import argparse
import json
import shutil

import numpy as np
import pytest

import common
import llama
import typedgrad as tg
from tests.examples.scripts import output

SIZES = {
    "vocab_size": 11, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "rope_theta": 50, "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True, "eos_token_id": [9, 10], "max_position_embeddings": 64,
}  # fmt: skip


@pytest.fixture
def folder(made_up, tmp_path):
    """Laid out as on the hub, where the tied output layer is not stored."""
    (tmp_path / "config.json").write_text(json.dumps(SIZES))
    model = llama.Llama(llama.read_config(tmp_path / "config.json", tg.CPU(), tg.f32))
    state = {f"model.{key}": tg.randn(p.shape) / 2 for key, p in model.named_parameters()}
    tg.save(state, tmp_path / "model.safetensors")
    shutil.copy(made_up / "tokenizer.json", tmp_path)
    return tmp_path


def reference_scores(folder, ids):
    state = tg.load(folder / "model.safetensors")
    w = {key[6:-7]: x.numpy().astype(np.float64) for key, x in state.items()}
    turns = np.exp(1j * np.outer(np.arange(len(ids)), 50 ** -(np.arange(2) / 2)))

    def normed(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * w[name]

    def heads(x, name):
        y = (x @ w[name].T).reshape(len(ids), -1, 4).swapaxes(0, 1)
        return y.repeat(4 // len(y), axis=0)

    h = w["embed_tokens"][ids]
    for at in ("layers.0.", "layers.1."):
        x = normed(h, at + "input_layernorm")
        q, k, v = (heads(x, f"{at}self_attn.{name}_proj") for name in "qkv")
        q, k = ((y[..., :2] + 1j * y[..., 2:]) * turns for y in (q, k))
        odds = np.tril(np.exp((q @ k.conj().mT).real / 2))
        attended = (odds / odds.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(len(ids), -1)
        h = h + attended @ w[at + "self_attn.o_proj"].T
        x = normed(h, at + "post_attention_layernorm")
        gate, up = (x @ w[f"{at}mlp.{name}_proj"].T for name in ("gate", "up"))
        h = h + gate / (1 + np.exp(-gate)) * up @ w[at + "mlp.down_proj"].T
    return normed(h, "norm") @ w["embed_tokens"].T


def test_scores_and_greedy_tokens(folder, device):
    model = llama.load(folder, device, tg.f32)
    writer = llama.Writer(model, 16)
    for prompt in ([1, 2, 3, 4, 5], [7]):  # The second finds the first in the cache.
        ids = prompt + list(writer.generate(prompt, 11))
        expected = reference_scores(folder, ids)
        assert ids[len(prompt) :] == expected.argmax(1)[len(prompt) - 1 : -1].tolist()
    assert len(set(ids)) > 2
    scores = model(tg.variable([ids], device=device))
    np.testing.assert_allclose(scores[0].tolist(), expected, atol=2e-4)


def test_bf16_stays_near(folder):
    scores = llama.load(folder, tg.CPU(), tg.bf16)(tg.variable([[1, 2, 3]]))
    assert scores.dtype is tg.bf16
    np.testing.assert_allclose(scores[0].tolist(), reference_scores(folder, [1, 2, 3]), atol=0.3)


def test_only_the_adapter_learns_and_is_saved(folder):
    model, path = llama.load(folder, tg.CPU(), tg.f32), folder / "adapter"
    ids = [1, 2, 3] * 20
    rows = tg.variable([ids[:9]])
    before = llama.loss_on(model, rows, False).item()
    options = {"length": 8, "rows": 7, "rank": 2, "lr": 0.05, "batch_size": 2, "accumulate": 3}
    args = argparse.Namespace(**options, recompute=True, epochs=5, adapter=path, model="tiny")
    llama.fine_tune(model, ids, args)
    after = llama.loss_on(model, rows, False).item()
    assert after < 0.7 * before
    assert sum(x.size for x in tg.load(path).values()) == 2 * 2 * (3 * 16 + 8)
    fresh = llama.load(folder, tg.CPU(), tg.f32)
    llama.load_adapter(fresh, path)
    assert llama.loss_on(fresh, rows, False).item() == after
    with pytest.raises(common.BadInput, match="is not an adapter"):
        llama.load_adapter(fresh, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rope_parameters": {"rope_type": "yarn"}}, "rope_type = yarn"),
        ({"hidden_size": None}, "is not the config of a Llama"),
        ({"vocab_size": "many"}, "vocab_size|Embedding"),
        ({"intermediate_size": 8}, "wrong shape: layers.0.mlp"),
    ],
)
def test_a_config_that_does_not_fit(folder, change, message):
    (folder / "config.json").write_text(json.dumps(SIZES | change))
    with pytest.raises(common.BadInput, match=message):
        llama.load(folder, tg.CPU(), tg.f32)


@pytest.mark.slow
def test_check_reaches_the_end(folder, made_up):
    options = ("--model", folder, "--fine-tune", made_up / "input.txt", "--recompute", "--quick")
    text = output("llama", "a b", *options, "--device", "opencl:0", checked=True)
    assert "no mismatch" in text and "unchecked" not in text


@pytest.mark.slow
def test_the_published_model_answers():
    assert output("llama", "--quick") == "The capital of France is Paris.\n"
