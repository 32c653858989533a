"""Layers and whole models give typedgrad's numbers in ONNX Runtime, at other sizes."""

import dataclasses

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

import convnets
import gpt
import llama
import ptb
import typedgrad as tg
from tests.onnx.running import assert_agrees, ops_in, run, session_for
from typedgrad import nn
from typedgrad.io import export_onnx


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def test_the_examples_resnet(path):
    model = convnets.ResNet18(10, tg.CPU())
    model(tg.randn((4, 3, 32, 32)))  # It moves the running statistics.
    export_onnx(model.eval(), path, tg.randn((1, 3, 32, 32)))
    assert_agrees(session_for(path), model, tg.randn((6, 3, 32, 32)))
    assert {"Conv", "BatchNormalization", "Relu", "MaxPool", "Gemm"} <= set(ops_in(path))
    assert "layer1.0.conv1.weight" in [x.name for x in onnx.load(path).graph.initializer]


@pytest.mark.slow
def test_the_examples_efficientnet_on_images_of_any_size(path):
    model = convnets.EfficientNet(10, convnets.Style(False, False, tg.CPU())).eval()
    export_onnx(model, path, tg.randn((1, 3, 64, 64)), dynamic=(0, 2, 3))
    assert_agrees(session_for(path), model, tg.randn((2, 3, 97, 70)))


def test_the_examples_lstm_with_and_without_a_state(path):
    model = ptb.LanguageModel(30, tg.CPU()).eval()
    export_onnx(model, path, tg.randint(0, 30, (2, 5)), None)
    assert_agrees(session_for(path), model, tg.randint(0, 30, (7, 5)), None)
    state = (tg.zeros((2, 2, 200)), tg.zeros((2, 2, 200)))
    export_onnx(model, path, tg.randint(0, 30, (2, 5)), state, dynamic=[(0, 1), 1, 1])
    state = (tg.randn((2, 7, 200)), tg.randn((2, 7, 200)))
    assert_agrees(session_for(path), model, tg.randint(0, 30, (7, 23)), state)
    assert ops_in(path).count("LSTM") == 2


@pytest.mark.parametrize("example", [(1, 32), (4, 4)])
def test_the_examples_gpt(example, path):
    model = gpt.GPT(50, 16, 4, 2, 32, tg.CPU()).eval()
    export_onnx(model, path, tg.zeros(example, tg.i64), dynamic={0: "batch", 1: "time"})
    session = session_for(path)
    for sizes in [(3, 32), (6, 1), (1, 17)]:
        assert_agrees(session, model, tg.randint(0, 50, sizes))
    assert {"LayerNormalization", "Gelu", "Softmax"} <= set(ops_in(path))


def test_the_examples_llama(path):
    model = llama.Llama(llama.Config(50, 16, 24, 2, 4, 2, 4)).eval()
    export_onnx(model, path, tg.zeros((1, 4), tg.i64), dynamic=(0, 1))
    assert_agrees(session_for(path), model, tg.randint(0, 50, (3, 19)))


def test_a_step_of_decoding_with_a_cache(path):
    model = gpt.GPT(50, 16, 4, 2, 64, tg.CPU()).eval()

    def inputs(batch, seen):
        cache = [(tg.randn((batch, 4, seen, 4)), tg.randn((batch, 4, seen, 4))) for _ in range(2)]
        return tg.randint(0, 50, (batch, 1)), cache

    export_onnx(model.next_scores, path, *inputs(1, 3), dynamic=[0, *[(0, 2)] * 4])
    assert_agrees(session_for(path), model.next_scores, *inputs(6, 40))


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
def test_both_directions_with_lengths(layer, path):
    recurrent = layer(3, 4, 2, bidirectional=True).eval()

    def model(x, lengths):
        return recurrent(x, lengths=lengths)

    export_onnx(model, path, tg.randn((2, 6, 3)), tg.variable([6, 2]), dynamic=(0, 1))
    assert_agrees(session_for(path), model, tg.randn((4, 9, 3)), tg.variable([3, 9, 0, 1]))


def test_a_transformer_with_masks(path):
    transformer = nn.Transformer(8, 2, 1, 1, 16).eval()

    def model(source, target, padding):
        masks = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
        return transformer(source, target, tgt_is_causal=True, **masks)

    def inputs(batch, source, target):
        hidden = tg.rand((batch, source)) < 0.3
        return tg.randn((batch, source, 8)), tg.randn((batch, target, 8)), hidden

    dynamic = [{0: "batch", 1: "source"}, {0: "batch", 1: "target"}, {0: "batch", 1: "source"}]
    export_onnx(model, path, *inputs(1, 4, 4), dynamic=dynamic)
    assert_agrees(session_for(path), model, *inputs(3, 11, 6))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Conv2d(2, 3, 3, padding=1, padding_mode="circular"), (2, 5, 5)),
        (lambda: nn.Conv1d(2, 3, 3, padding=2, padding_mode="reflect"), (2, 5)),
        (lambda: nn.InstanceNorm2d(2, affine=True), (2, 5, 5)),
        (lambda: nn.BatchNorm1d(3), (3,)),
        (lambda: nn.LSTMCell(3, 4), (3,)),
        (lambda: nn.RNN(3, 4, nonlinearity="relu", bias=False), (5, 3)),
        (lambda: nn.RMSNorm(3), (5, 3)),
    ],
)
def test_layers(make, shape, path):
    model = make().eval()
    export_onnx(model, path, tg.randn((1, *shape)))
    assert_agrees(session_for(path), model, tg.randn((6, *shape)))


def test_on_each_device(device, path):
    model = nn.Sequential(nn.Linear(3, 4, device=device), nn.Tanh(), nn.Flatten()).eval()
    export_onnx(model, path, tg.randn((2, 5, 3), device=device))
    assert_agrees(session_for(path), model, tg.randn((6, 5, 3), device=device))


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f64"])
def test_other_floats(dtype, path):
    dtype = getattr(tg, dtype)
    layers = [nn.Embedding(9, 4, dtype=dtype), nn.Linear(4, 4, dtype=dtype), nn.SiLU()]
    network = nn.Sequential(*layers, nn.LayerNorm(4, dtype=dtype), nn.Softmax(-1)).eval()

    def model(ids):
        y = network(ids)
        return tg.concat([y[:, 1:].swapaxes(1, 2), tg.zeros((len(ids), 4, 1), dtype)], 2).astype(
            tg.f32
        )

    export_onnx(model, path, tg.randint(0, 9, (2, 3)))
    assert_agrees(session_for(path), model, tg.randint(0, 9, (6, 3)), tolerance=5e-2)


def test_inputs_and_outputs_in_containers_get_their_names(path):
    @dataclasses.dataclass
    class Batch:
        images: tg.Variable
        scale: float

    def model(batch, extra):
        return {"scaled": batch.images * batch.scale, "same": extra["mask"], "nothing": None}

    inputs = Batch(tg.randn((2, 3)), 2.0), {"mask": tg.zeros((2,), tg.bool_)}
    export_onnx(model, path, *inputs)
    session = session_for(path)
    assert [x.name for x in session.get_inputs()] == ["batch_images", "extra_mask"]
    assert [y.name for y in session.get_outputs()] == ["scaled", "same"]
    assert_agrees(session, model, *inputs)


def test_users_own_ops_and_jitted_functions(path):
    class Twice(tg.Function):
        def forward(self, x):
            return x * 2

    model = tg.jit(lambda x: Twice()(x).detach() + 1)
    export_onnx(model, path, tg.randn((2, 3)))
    assert_agrees(session_for(path), model, tg.randn((6, 3)))


def test_random_draws_are_the_runtimes_own_and_leave_the_stream_alone(path):
    def model(mean):
        classes = tg.multinomial(tg.softmax(mean), 1)
        return (
            mean + tg.randn_like(mean) + tg.randn_like(mean),
            tg.uniform(2, 3, len(mean)),
            classes,
        )

    x = tg.zeros((2, 2))
    expected = tg.rand((3,)).numpy()
    tg.seed(0)
    export_onnx(model, path, x)
    np.testing.assert_array_equal(tg.rand((3,)).numpy(), expected)
    normal, uniform, classes = run(session_for(path), tg.ones((5000, 2)))
    found = [normal.mean(), normal.var(), uniform.min(), uniform.max(), classes.mean()]
    np.testing.assert_allclose(found, [1, 2, 2, 3, 0.5], atol=0.2)


def test_weights_too_large_for_one_file_go_beside_it(path, monkeypatch):
    monkeypatch.setattr("typedgrad.io.onnx.writing._MOST_BYTES", 1000)
    model = nn.Sequential(nn.Linear(30, 40), nn.Linear(40, 50)).eval()
    export_onnx(model, path, tg.randn((2, 30)))
    assert sorted(x.name for x in path.parent.iterdir()) == ["model.onnx", "model.onnx.data"]
    assert path.stat().st_size < 2000
    assert_agrees(session_for(path), model, tg.randn((6, 30)))


def test_onnx_runtime_quantises_a_model_with_tied_weights(path):
    model, small = ptb.LanguageModel(30, tg.CPU()).eval(), path.with_name("small.onnx")
    export_onnx(model, path, tg.randint(0, 30, (2, 5)), None)
    quantize_dynamic(path, small)
    assert small.stat().st_size < path.stat().st_size / 3
    words = tg.randint(0, 30, (4, 5))
    scores = run(session_for(path), words)[0]
    options = {"providers": ["CPUExecutionProvider"]}
    rough = run(type(session_for(path))(small, **options), words)[0]
    np.testing.assert_allclose(rough, scores, atol=0.05)
