import inspect
import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import typedgrad as tg
from typedgrad import nn


def test_a_variable_prints_its_type_and_a_summary(device):
    x = tg.variable([[1, 3, np.nan, np.inf]], dtype=tg.f32, device=device, requires_grad=True)
    assert repr(x) == (
        f"Variable[f32, D2[1, 4], {device.label}] 4 values from 1 to 3, mean 2, std 1, "
        "1 NaN, 1 infinite, requires grad\n[[ 1.  3. nan inf]]"
    )


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (
            lambda: tg.arange(2000),
            "[i64, D1[2000], CPU] 2,000 values from 0 to 1999, mean 999.5, std 577.4",
        ),
        (lambda: tg.variable(0.1), "[f32, D0, CPU] 0.1"),
        (lambda: tg.zeros((0, 2)), "[f32, D2[0, 2], CPU] 0 values"),
        (lambda: tg.arange(99) < 5, "[bool_, D1[99], CPU] 99 values, 5 true"),
        (lambda: tg.full((99,), np.nan), "[f32, D1[99], CPU] 99 values, 99 NaN"),
        (
            tg.dry_run()(lambda: tg.ones((2,), device=tg.CUDA())),
            "[f32, D1[2], CUDA] without values, from a dry run",
        ),
    ],
)
def test_other_variables(make, text):
    assert repr(make()) == f"Variable{text}"


def pixels(picture):
    with Image.open(io.BytesIO(picture.png)) as image:
        return np.asarray(image)


def test_show_draws_colours_channels_and_labels(device, tmp_path):
    colour = tg.variable(np.array([10, 20, 30], np.uint8).reshape(1, 3, 1, 1), device=device)
    assert pixels(tg.show(colour))[0, 0].tolist() == [10, 20, 30]
    channels = tg.variable([-2, 0, np.nan, 2], dtype=tg.f32, device=device).reshape(4, 1, 1)
    assert pixels(tg.show(channels))[0, ::88].tolist() == [
        [0] * 3,
        [128] * 3,
        [255, 0, 255],
        [255] * 3,
    ]
    assert pixels(tg.show(channels, limit=2)).shape == (88, 176, 3)
    assert tg.show(colour, tg.variable([7], device=device)).png == tg.show(colour, ["7"]).png
    labelled = tg.show(colour, ["<b>é"])
    assert pixels(labelled)[85:].min() < 100
    labelled.save(tmp_path / "a.png")
    assert (tmp_path / "a.png").read_bytes() == labelled.png


@pytest.mark.parametrize(
    ("shape", "labels", "message"),
    [((5,), None, "rank"), ((32, 32, 3), None, "permute"), ((2, 1, 4, 4), "abc", "3 labels")],
)
def test_show_refuses(shape, labels, message):
    with pytest.raises(tg.ShapeError, match=message):
        tg.show(tg.zeros(shape), labels)


def next_line():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno + 1}"


@pytest.mark.parametrize(
    ("name", "compute"),
    [
        ("log", lambda x: tg.log(x - 1)),
        ("divide", lambda x: x / x),
        ("softmax", lambda x: tg.softmax(1 / x, -1)),
        ("Linear", lambda x: nn.Linear(4, 64, device=x.device)(1 / x)),
    ],
)
def test_an_anomaly_in_the_forward_pass(device, name, compute):
    with pytest.raises(tg.AnomalyError) as caught, tg.detect_anomaly():
        compute(tg.zeros((2, 4), device=device))
    line = compute.__code__.co_firstlineno
    assert str(caught.value) == f"a NaN appeared in {name}, called at {__file__}:{line}"


def test_an_anomaly_in_the_backward_pass_names_the_forward_line(device):
    x = tg.zeros((3,), device=device, requires_grad=True)
    with tg.detect_anomaly():
        line = next_line()
        root = tg.sqrt(x)
        loss = (root * 0).sum()
        with pytest.raises(tg.AnomalyError) as caught:
            loss.backward()
    assert str(caught.value) == f"a NaN appeared in the gradient of sqrt, called at {line}"


def test_an_anomaly_in_a_fused_gradient(device):
    x = tg.randn((2, 8), device=device, requires_grad=True)
    with tg.detect_anomaly():
        line = next_line()
        y = nn.LayerNorm(8, device=device)(x)
        with pytest.raises(tg.AnomalyError, match=f"gradient of LayerNorm, called at {line}"):
            y.backward(tg.full((2, 8), np.inf, device=device))


def test_a_nan_from_outside_is_told_apart():
    x = tg.full((2,), np.nan)
    with pytest.raises(tg.AnomalyError, match="had one already"), tg.detect_anomaly():
        tg.exp(x)
    assert np.isnan(tg.exp(x)).all()


def test_a_sound_step_raises_nothing_and_gives_the_same_bits(device):
    def step():
        tg.seed(0)
        model = nn.Sequential(
            nn.Conv2d(1, 4, 3, device=device), nn.BatchNorm2d(4, device=device), nn.MaxPool2d(2)
        )
        h = model(tg.randn((2, 1, 6, 6), device=device)).flatten(2)[None]
        h = tg.scaled_dot_product_attention(h, h, h, is_causal=True)[0].flatten(1)
        tg.cross_entropy(h, tg.arange(2, device=device)).backward()
        tg.optim.Adam(model.parameters()).step()
        return [x.tolist() for x in model.parameters()]

    assert tg.detect_anomaly()(step)() == step()


@pytest.mark.slow
def test_the_tutorial_runs(tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(Path(__file__).parents[2] / "examples/tutorial.ipynb", 4)
    resources = {"metadata": {"path": tmp_path}}
    nbclient.NotebookClient(notebook, timeout=170, resources=resources).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 4
    printed = "".join(output.get("text", "") for output in outputs)
    for text in ("[shape]", "dry run of the training step", "resuming after", "a NaN appeared"):
        assert text in printed
