"""Reads recordings with their transcripts, as log-mel features, for speech.py."""

import re
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

import common
import typedgrad as tg
from typedgrad import CPU, D2, Variable, f32

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
EXPECTED = "files such as 7_theo_12.wav, or LibriSpeech's *.trans.txt with their *.flac"
SOURCE = "https://github.com/Jakobovski/free-spoken-digit-dataset or https://www.openslr.org/12"


class Utterance(NamedTuple):
    features: Variable[f32, D2[Any, Literal[40]], CPU]
    text: str
    is_test: bool


def read_folder(folder: Path, limit: int | None = None) -> list[Utterance]:
    """Spoken digits, whose takes 0 to 4 are the test split, or read speech with transcripts."""
    found = sorted(_transcripts(folder))
    if not found and (archive := next(folder.glob("recordings.tar*"), None)):
        with tempfile.TemporaryDirectory() as unpacked:
            try:
                with tarfile.open(archive) as members:
                    members.extractall(unpacked, filter="data")
            except (tarfile.TarError, EOFError):
                raise common.BadInput(f"{archive} is truncated, or not a tar archive") from None
            return read_folder(Path(unpacked), limit)
    if not found:
        raise common.missing(folder, EXPECTED, SOURCE)
    chosen = found[:: 1 + (len(found) - 1) // limit] if limit else found
    return [
        Utterance(log_mel(*_sound(path)), text.lower().strip(), is_test)
        for path, text, is_test in tg.train.progress(chosen, "reading")
    ]


def _transcripts(folder: Path) -> Iterator[tuple[Path, str, bool]]:
    for path in folder.rglob("*"):
        if digit := re.fullmatch(r"(\d)_[a-zA-Z]+_(\d+)\.wav", path.name):
            yield path, DIGITS[int(digit[1])], int(digit[2]) < 5
        elif path.name.endswith(".trans.txt") and not path.name.startswith("."):
            for name, text in re.findall(r"^(\S+) (.+)", path.read_text(errors="replace"), re.M):
                wav = path.parent / f"{name}.wav"
                yield wav if wav.exists() else wav.with_suffix(".flac"), text, False
        elif path.name == "transcription":  # CMU Sphinx's layout.
            for text, name in re.findall(
                r"<s>(.+)</s> *\((.+)\)", path.read_text(errors="replace")
            ):
                yield path.parent / f"{name}.wav", text, False


def _sound(path: Path) -> tuple[NDArray[np.float32], int]:
    if path.suffix == ".wav":
        audio = tg.data.read_wav(path)
        return audio.samples.numpy().mean(axis=0), audio.rate
    import soundfile

    with path.open("rb") as file:
        try:
            samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
        except soundfile.SoundFileError:
            raise common.BadInput(f"{path} is damaged, or not a FLAC file") from None
    return samples.mean(axis=1), rate


def log_mel(samples: NDArray[np.float32], rate: int) -> Variable[f32, D2[Any, Literal[40]], CPU]:
    """The log of the power in 40 bands, in windows of 25 ms every 10 ms, standardized."""
    width, hop = rate // 40, rate // 100
    sound = tg.pad(tg.variable(samples, f32), width // 2)  # Frames reach past both ends.
    window = tg.hann_window(width, periodic=False)
    real, imag = tg.stft(sound, 2 * width, hop, width, window, pad_mode="constant")
    mels = np.log1p(np.fft.rfftfreq(2 * width, 1 / rate) / 700)
    centres, spacing = np.linspace(0, mels[-1], 42, retstep=True)
    triangles = (1 - np.abs(mels[:, None] - centres[1:-1]) / spacing).clip(0)
    bands = (real.square() + imag.square()).mT @ tg.variable(triangles, f32)
    levels = tg.log(bands + 1e-6 * bands.max() + 1e-20)
    return (levels - levels.mean()) / (levels.std() + 1e-5)
