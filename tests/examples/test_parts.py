"""The pieces of the examples, against PyTorch or against answers worked by hand."""

import numpy as np
import pytest
import soundfile

import gpt2
import recordings
import speech
import translate
import typedgrad as tg
from cartpole import advantages
from cifar10 import whitening_filters
from custom_function import check
from scores import bleu, edits
from tests.examples import gpt2_twin, translate_twin
from tests.examples.scripts import values


def test_the_custom_gradient_is_right(device):
    assert check(device)


def test_whitening_gives_unit_covariance():
    images = 3 * (tg.randn((64, 3, 32, 32)) + tg.randn((64, 1, 32, 32)))
    white = tg.conv2d(images, whitening_filters(images), stride=2).permute(1, 0, 2, 3).flatten(1)
    covariance = (white @ white.T / white.shape[1]).numpy()
    np.testing.assert_allclose(covariance, np.kron([[1, -1], [-1, 1]], np.eye(12)), atol=5e-3)


def test_the_cache_changes_no_score(made_up):
    model = gpt2.load(made_up / "config.json", made_up / "model.safetensors", tg.CPU())
    ids = tg.randint(0, 4, (2, 9))
    scores, cache = model.next_scores(ids[:, :4], None)
    for position in range(4, 9):
        scores, cache = model.next_scores(ids[:, position : position + 1], cache)
    np.testing.assert_allclose(scores.numpy(), model(ids)[:, -1].numpy(), atol=1e-4)
    twin = gpt2_twin.Twin(made_up / "model.safetensors", heads=2, layers=2)
    assert list(gpt2.generate(model, [1, 2, 3], 20)) == twin.generate([1, 2, 3], 20)


def test_the_translator_learns_as_its_twin_does(made_up, capsys):
    corpus = translate.Corpus(made_up / "fra.txt", longest=4)
    assert not {english for english, _ in corpus.pairs} & set(corpus.held_out)
    model = translate.Translator(len(corpus.english), len(corpus.french), tg.CPU())
    translate_twin.train(translate_twin.Twin(model), corpus, 2, seed=0)
    theirs = values(capsys.readouterr().out, "loss")
    translate.train(model, corpus, 2, seed=0)
    assert len(theirs) == 2
    assert values(capsys.readouterr().out, "loss") == pytest.approx(theirs, abs=3e-3)


def test_bleu_clips_counts_and_punishes_brevity():
    words = list("abcdef")
    assert bleu([words], [[list("xyz"), words]]) == 100
    assert bleu([words[:4]], [[words]]) == pytest.approx(100 * np.exp(1 - 6 / 4))
    assert bleu([list("abcdaa")], [[words]]) == pytest.approx(100 * (4 * 3 * 2 / 360) ** 0.25)
    assert bleu([[]], [[words]]) == 0


@pytest.mark.slow
def test_bleu_agrees_with_sacrebleu():
    import sacrebleu

    rng = np.random.default_rng(0)
    texts = [[list(rng.choice(list("abc"), rng.integers(1, 12))) for _ in range(50)] for _ in "123"]
    lines = [[" ".join(words) for words in text] for text in texts]
    expected = sacrebleu.corpus_bleu(lines[0], lines[1:], tokenize="none", smooth_method="none")
    assert bleu(texts[0], list(zip(*texts[1:], strict=True))) == pytest.approx(expected.score)


def test_edits():
    assert [edits(*pair) for pair in [("kitten", "sitting"), ("", "ab"), ("ab", "")]] == [3, 2, 2]


def test_a_blank_keeps_double_letters():
    assert speech.spelled(speech.LETTERS.encode("_tthr_e_ee_").numpy()) == "three"


def test_a_tone_lands_in_its_band():
    tone = np.sin(2 * np.pi * 1000 * np.arange(8000) / 8000)
    features = recordings.log_mel(tone, 8000).numpy()
    centres = 700 * np.expm1(np.linspace(0, np.log1p(4000 / 700), 42))[1:-1]
    assert features[50].argmax() == np.abs(centres - 1000).argmin()
    assert np.isfinite(recordings.log_mel(np.zeros(0), 8000).numpy()).all()


def test_librispeech_layout_is_read(tmp_path):
    chapter = tmp_path / "dev-clean" / "84" / "121123"
    chapter.mkdir(parents=True)
    (chapter / "84-121123.trans.txt").write_text("84-121123-0000 GO ON\n84-121123-0001 DON'T\n")
    for number in range(2):
        sound = np.random.default_rng(number).normal(0, 0.1, 16000 * (number + 1))
        soundfile.write(chapter / f"84-121123-000{number}.flac", sound, 16000)
    found = [(one.features.shape, one.text) for one in recordings.read_folder(tmp_path)]
    assert found == [((103, 40), "go on"), ((203, 40), "don't")]


def test_the_first_five_takes_are_the_test_split(made_up):
    tested = [one.text for one in recordings.read_folder(made_up) if one.is_test]
    assert tested == ["two", "three", "four"]


def test_the_longer_episode_has_the_advantage():
    gains = advantages(np.array([[1, 1], [1, 0], [1, 0]], np.float32))
    assert gains[0, 0] == pytest.approx(-gains[0, 1])
    assert gains[0, 0] > 0
    assert not gains[1:].any()
