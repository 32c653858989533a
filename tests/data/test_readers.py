import gzip
import io
import struct
import unicodedata
import wave
import zipfile

import numpy as np
import pytest
from PIL import Image, ImageOps

import typedgrad as tg
from tests.data.files import write_all
from tests.io.fuzzing import fuzz
from typedgrad.io import FileFormatError


def zipped(text):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("_about.txt", "notes")
        archive.writestr("fra.txt", text)
    return buffer.getvalue()


SPELLINGS = {
    "clean": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "zip": zipped,
}


@pytest.fixture(params=SPELLINGS)
def saved(request, tmp_path):
    return lambda text: write_all(tmp_path, {"été.txt": SPELLINGS[request.param](text)}) / "été.txt"


def test_words(saved):
    ids, vocabulary = tg.data.read_words(saved(" the café <unk> \n\n \nthe\tend"))
    assert vocabulary.tokens == ("the", "café", "<unk>", "<eos>", "end")
    assert ids.tolist() == [0, 1, 2, 3, 0, 4, 3]
    other = tg.data.read_words(saved("the tea\n"), vocabulary)
    assert vocabulary.decode(other.ids) == ["the", "<unk>", "<eos>"]


def test_a_vocabulary_lists_its_tokens_and_tells_them_from_ids():
    vocabulary = tg.data.Vocabulary("aba", unknown="?")
    assert list(vocabulary) == ["a", "b", "?"]
    with pytest.raises(TypeError, match="`decode` takes ids"):
        vocabulary[0]
    with pytest.raises(TypeError, match=r"one row of ids, but got int64 \(1, 1\)"):
        vocabulary.decode(tg.variable([[0]]))


def test_characters(saved):
    ids, vocabulary = tg.data.read_characters(saved("bé\n\na"))
    assert vocabulary.tokens == ("\n", "a", "b", "é")
    assert "".join(vocabulary.decode(ids)) == "bé\n\na"
    with pytest.raises(FileFormatError, match=r"été.txt .*'z' is not in the vocabulary"):
        tg.data.read_characters(saved("z"), vocabulary)


def test_pairs(saved):
    for text, expected in {
        '"Go."\tVa\u202f!\tCC-BY 2.0\n\n\t\nHi.\tÀ\u2028b ': [
            ('"Go."', "Va\u202f!"),
            ("Hi.", "À\u2028b"),
        ],
        '"No," I say.\t"Non\n"a\tb"\n': [('"No," I say.', '"Non'), ('"a', 'b"')],
        '"A ""b"""\tc\n"d\te"\tf\n': [('A "b"', "c"), ("d\te", "f")],
        '"a"\t"b"\n': [("a", "b")],
    }.items():
        assert tg.data.read_pairs(saved(text)) == expected
    assert tg.data.read_pairs(saved("1\ta\t2\tb\n"), columns=(3, 1)) == [("b", "a")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\tb\n\nc,d\n", "line 3 is 'c,d', with no tab"),
        (b"a\tb\ncaf\xe9\tc\n", "line 2 has the byte 0xe9"),
        ("a\tb".encode("utf-16-le"), "is not text"),
        (b" \n", "is empty"),
        (b"<!DOCTYPE html>\t<html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_bad_text(tmp_path, content, message):
    with pytest.raises(FileFormatError, match=f"a.txt .*{message}"):
        tg.data.read_pairs(write_all(tmp_path, {"a.txt": content}) / "a.txt")


@pytest.mark.slow
def test_real_texts(data_folder):
    assert len(tg.data.read_words(data_folder / "ptb/ptb.train.txt").vocabulary) == 10_000
    ids, vocabulary = tg.data.read_characters(data_folder / "tinyshakespeare/input.txt")
    assert (ids.size, len(vocabulary)) == (1_115_394, 65)
    assert len(tg.data.read_pairs(data_folder / "tatoeba/fra-eng.zip")) == 142_787


SAMPLES = np.array([[0, 0.5, -1], [0.25, -0.5, 0.75]], np.float32)


def pcm(width):
    numbers = (SAMPLES.T.ravel() * 2.0 ** (8 * width - 1)).astype(int) + 128 * (width == 1)
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((2, width, 8000, 0, "NONE", ""))
        file.writeframes(
            b"".join(int(n).to_bytes(width, "little", signed=width > 1) for n in numbers)
        )
    return buffer.getvalue()


def riff(encoding=3, bits=32, extension=b"", length=24):
    form = struct.pack("<HHIIHH", encoding, 2, 8000, 0, 8, bits) + extension
    chunks = b"LIST\3\0\0\0odd\0fmt " + struct.pack("<I", len(form)) + form
    return b"RIFF\0\0\0\0WAVE" + chunks + b"data" + struct.pack("<I", length) + SAMPLES.T.tobytes()


def big_endian(encoding, width, extension=b""):
    values = SAMPLES.T.ravel()
    if encoding == 3:
        data = values.astype(f">f{width}").tobytes()
    else:
        numbers = (values * 2.0 ** (8 * width - 1)).astype(int).tolist()
        data = b"".join(n.to_bytes(width, "big", signed=True) for n in numbers)
    form = struct.pack(">HHIIHH", encoding, 2, 8000, 0, 2 * width, 8 * width) + extension
    chunks = [(b"fmt ", form), (b"data", data)]
    return b"RIFX\0\0\0\0WAVE" + b"".join(n + struct.pack(">I", len(x)) + x for n, x in chunks)


def rf64(length=24, container=b"RF64"):
    start = container + b"\xff\xff\xff\xffWAVEds64" + struct.pack("<IQQQI", 28, 0, length, 3, 0)
    return start + riff(length=0xFFFFFFFF)[12:] + b"LIST\4\0\0\0INFO"


WAVS = {
    **{f"RIFX, {8 * width} bits": big_endian(1, width) for width in (2, 3, 4)},
    "RIFX, doubles": big_endian(3, 8),
    "RIFX, extensible": big_endian(0xFFFE, 3, struct.pack(">HHII12x", 22, 24, 3, 1)),
    "RF64": rf64(),
    "BW64": rf64(container=b"BW64"),
    **{f"{8 * width} bits": pcm(width) for width in (1, 2, 3, 4)},
    "float": riff(),
    "extensible": riff(0xFFFE, extension=struct.pack("<HHIH14x", 22, 32, 3, 3)),
    "streamed": riff(length=0xFFFFFFFF),
    "streamed, in whole frames": riff(length=0x7FFFEFFC),
    "never closed": riff(length=0),
    "gzipped": gzip.compress(pcm(2), mtime=0),
}


@pytest.mark.parametrize("kind", WAVS)
def test_wav(tmp_path, kind):
    samples, rate = tg.data.read_wav(write_all(tmp_path, {"a": WAVS[kind]}) / "a")
    np.testing.assert_array_equal(samples.numpy(), SAMPLES, strict=True)
    assert rate == 8000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pcm(2)[:-1], "truncated"),
        (riff(length=2**30), "promises 1,073,741,824"),
        (rf64(2**33), "promises 8,589,934,592"),
        (riff(1, 24), "24-bit samples in 4 bytes"),
        (riff(7, 8), "convert it to PCM"),
        (b"ID3\4 an MP3 file", "not a WAV file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_wav(tmp_path, content, message):
    with pytest.raises(FileFormatError, match=f"a.wav .*{message}"):
        tg.data.read_wav(write_all(tmp_path, {"a.wav": content}) / "a.wav")


def test_samples_that_overflow_get_a_warning(tmp_path):
    content = big_endian(3, 8)[:-8] + struct.pack(">d", 1e300)
    with pytest.warns(RuntimeWarning, match=r"a.wav overflows f32 in 1 of 6 values: 1e\+300"):
        tg.data.read_wav(write_all(tmp_path, {"a.wav": content}) / "a.wav")


def test_a_wav_without_samples(tmp_path):
    for rest in (b"", b"LIST\4\0\0\0INFO"):
        path = write_all(tmp_path, {"a": riff(length=0)[:-24] + rest}) / "a"
        assert tg.data.read_wav(path).samples.shape == (2, 0)


def encoded(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


PICTURES = {
    "rgb": (encoded(Image.new("RGB", (5, 9), (10, 20, 30))), (10, 20, 30)),
    "grey": (encoded(Image.new("L", (4000, 3), 77), "BMP"), (77, 77, 77)),
    "16 bits": (encoded(Image.new("I;16", (4, 4), 77 << 8)), (77, 77, 77)),
    "floats": (encoded(Image.new("F", (4, 4), 0.2), "TIFF"), (51, 51, 51)),
    "damaged tags": (encoded(Image.new("L", (4, 4), 9), exif=b"Exif\0\0junk"), (9, 9, 9)),
    "palette": (encoded(Image.new("RGB", (4, 4), (255, 0, 0)).quantize(), "GIF"), (255, 0, 0)),
    "clear": (encoded(Image.new("RGBA", (1, 1), (0, 0, 0, 0))), (255, 255, 255)),
    "cmyk": (encoded(Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "TIFF"), (0, 255, 255)),
}


@pytest.mark.parametrize("kind", PICTURES)
def test_every_kind_of_picture_is_rgb(tmp_path, kind):
    content, colour = PICTURES[kind]
    image = tg.data.read_image(write_all(tmp_path, {"a.jpg": content}) / "a.jpg", (6, 8))
    expected = np.broadcast_to(np.array(colour, np.uint8)[:, None, None], (3, 6, 8))
    np.testing.assert_array_equal(image.numpy(), expected, strict=True)


def test_a_size_scales_the_short_side_and_cuts_out_the_centre(tmp_path):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 37, 3), np.uint8))
    ours = tg.data.read_image(write_all(tmp_path, {"a": encoded(image)}) / "a", 9).numpy()
    expected = image.resize((17, 9), Image.BICUBIC).crop((4, 0, 13, 9))
    np.testing.assert_array_equal(ours.transpose(1, 2, 0), expected)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF"])
def test_pictures_are_turned_upright(tmp_path, kind):
    stored, exif = Image.fromarray(np.arange(0, 180, 10, np.uint8).reshape(2, 3, 3)), Image.Exif()
    for orientation in range(10):
        exif[0x0112] = orientation
        content = encoded(stored, kind, exif=exif)
        image = tg.data.read_image(
            write_all(tmp_path, {f"{orientation}": content}) / f"{orientation}"
        )
        expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
        np.testing.assert_array_equal(image.numpy().transpose(1, 2, 0), expected)


def test_image_folder(tmp_path):
    content = {f"pets/zèbre/{n}.PNG": x for n, (x, _) in enumerate(PICTURES.values())}
    content |= {"pets/cat/more/a.jpeg": PICTURES["rgb"][0], "pets/cat/notes.txt": b"text"}
    content |= dict.fromkeys([".DS_Store", "pets/cat/._a.jpg", "__MACOSX/pets/a.jpg"], b"junk")
    dataset = tg.data.ImageFolder(write_all(tmp_path, content), size=8)
    assert dataset.classes == ("cat", "zèbre")
    ((images, labels),) = tg.data.loader(dataset, batch_size=10)
    assert (images.shape, labels.tolist()) == ((9, 3, 8, 8), [0] + [1] * 8)

    write_all(tmp_path, {"pets/cat/cut.jpg": encoded(Image.new("RGB", (99, 99)), "JPEG")[:-90]})
    with pytest.raises(FileFormatError, match=r"cut.jpg is a damaged or truncated picture"):
        list(tg.data.loader(tg.data.ImageFolder(tmp_path, 8), batch_size=2))
    with pytest.raises(FileNotFoundError, match="no folders of pictures"):
        tg.data.ImageFolder(tmp_path / "pets/zèbre")


def test_an_image_folder_loses_no_picture_and_mixes_up_no_labels(tmp_path):
    names = ["train/cat/a", "train/dog/a.jpg?w=3", "train/dog/b.png", "val/dog/a.png"]
    write_all(tmp_path, dict.fromkeys(names, PICTURES["rgb"][0]))
    train = tg.data.ImageFolder(tmp_path / "train")
    assert [label for _, label in train.samples] == [0, 1, 1]
    assert tg.data.ImageFolder(tmp_path / "val", classes=train.classes)[0][1] == 1
    with pytest.raises(FileFormatError, match="holds cat, which `classes` lacks"):
        tg.data.ImageFolder(tmp_path / "train", classes=["dog"])
    with pytest.raises(FileFormatError, match="the splits train, val, not classes"):
        tg.data.ImageFolder(tmp_path)


@pytest.mark.parametrize("rounds", [40, pytest.param(400, marks=pytest.mark.slow)])
def test_fuzz(tmp_path, rounds):
    text, path = "Go.\tVa !\nHi.\tÀ toi\n", tmp_path / "a"
    for content in (pcm(3), WAVS["extensible"], rf64()):
        fuzz(path, content, tg.data.read_wav, rounds)
    fuzz(path, zipped(text), tg.data.read_pairs, rounds)
    fuzz(path, text.encode(), tg.data.read_pairs, rounds)
    fuzz(path, text.encode("utf-16"), tg.data.read_words, rounds)
    fuzz(path, text.encode(), tg.data.read_characters, rounds)
    fuzz(path, PICTURES["rgb"][0], tg.data.read_image, rounds)
