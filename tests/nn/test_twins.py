"""Each layer loads the state of its PyTorch twin, and gives its outputs and gradients."""

import inspect

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import typedgrad as tg
from tests.nn.twins import assert_close, assert_same_step, flat, load_twin, nested
from typedgrad import nn
from typedgrad.core.check import translate
from typedgrad.rules.registry import find_layer

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def call(*args, **kwargs):
    return args, kwargs


ROWS, SIGNAL, IMAGE = floats(5, 4), floats(2, 4, 7), floats(2, 4, 6, 5)
SHARES, LABELS = rng.uniform(0.1, 0.9, (5, 4)).astype(np.float32), np.array([3, 0, 1, 1, 2])
VOLUME = floats(2, 4, 3, 4, 5)
TOKENS, MEMORY = floats(2, 3, 8), floats(2, 5, 8)
FUTURE = np.triu(np.ones((3, 3), bool), 1)
PADDED = np.array([[False, False, True], [False, False, False]])
PADDED_MEMORY = np.arange(5) >= np.array([[5], [2]])
TRANSFORMER = {"dim_feedforward": 12, "dropout": 0.0, "batch_first": True}

CASES = [
    ("Linear", call(4, 3), call(floats(2, 5, 4))),
    ("Linear", call(4, 1, False), call(floats(4))),
    ("Embedding", call(4, 3, padding_idx=-3), call(LABELS)),
    ("Conv1d", call(4, 2, 3, 2, 1), call(SIGNAL)),
    ("Conv1d", call(4, 2, 4, padding="same", padding_mode="circular"), call(SIGNAL)),
    ("Conv2d", call(4, 6, (3, 2), 2, 1, groups=2, bias=False), call(IMAGE)),
    ("Conv2d", call(4, 2, 3, padding=(2, 1), padding_mode="reflect"), call(IMAGE)),
    ("Conv2d", call(4, 2, 3, padding=(0, 2), padding_mode="replicate"), call(IMAGE)),
    ("ConvTranspose1d", call(4, 2, 3, 2), call(SIGNAL)),
    ("ConvTranspose2d", call(4, 6, 3, 2, 1, 1, 2), call(IMAGE)),
    ("Conv3d", call(4, 2, 3, padding=(1, 0, 2), padding_mode="reflect"), call(VOLUME)),
    ("ConvTranspose3d", call(4, 6, 3, 2, 1, 1, 2, False, (1, 2, 1)), call(VOLUME)),
    ("MaxPool3d", call((1, 2, 2)), call(VOLUME)),
    ("AvgPool3d", call(3, 2, 1, True, False), call(VOLUME)),
    ("AdaptiveAvgPool3d", call(1), call(VOLUME)),
    ("AdaptiveMaxPool3d", call((1, None, 1)), call(VOLUME)),
    ("BatchNorm3d", call(4), call(VOLUME)),
    ("InstanceNorm3d", call(4, affine=True), call(VOLUME)),
    ("Dropout3d", call(1.0), call(VOLUME)),
    ("PixelShuffle", call(2), call(IMAGE)),
    ("PixelUnshuffle", call(2), call(floats(2, 1, 4, 2))),
    ("Unfold", call(2, padding=1, stride=3), call(IMAGE)),
    ("Fold", call((2, 8), 2), call(SIGNAL)),
    ("MaxPool1d", call(2), call(SIGNAL)),
    ("MaxPool2d", call(3, 2, 1, ceil_mode=True), call(IMAGE)),
    ("AvgPool1d", call(3, 2, 1, False, False), call(SIGNAL)),
    ("AvgPool2d", call(3, 2, 1, True, divisor_override=2), call(IMAGE)),
    ("AdaptiveAvgPool1d", call(3), call(SIGNAL)),
    ("AdaptiveAvgPool2d", call((1, 1)), call(IMAGE)),
    ("AdaptiveMaxPool1d", call(1), call(SIGNAL)),
    ("AdaptiveMaxPool2d", call((None, 2)), call(IMAGE)),
    ("Upsample", call(scale_factor=2, mode="bilinear", align_corners=True), call(IMAGE)),
    ("BatchNorm1d", call(4), call(ROWS)),
    ("BatchNorm1d", call(4, momentum=None, affine=False), call(SIGNAL)),
    ("BatchNorm2d", call(4, 1e-3, 0.3), call(IMAGE)),
    ("BatchNorm2d", call(4, track_running_stats=False), call(IMAGE)),
    ("InstanceNorm2d", call(4, affine=True), call(IMAGE)),
    ("GroupNorm", call(2, 4), call(IMAGE)),
    ("LayerNorm", call(7), call(SIGNAL)),
    ("LayerNorm", call([4, 7], bias=False), call(SIGNAL)),
    ("RMSNorm", call(7), call(SIGNAL)),
    ("Identity", call(4, unused=True), call(ROWS)),
    ("Flatten", call(), call(IMAGE)),
    ("Unflatten", call(1, (2, 2)), call(IMAGE)),
    ("Dropout", call(1.0), call(ROWS)),
    ("Dropout2d", call(1.0), call(IMAGE)),
    *((name, call(), call(ROWS * 4)) for name in ("ReLU6", "SiLU", "Sigmoid", "Tanh", "GELU")),
    ("ReLU", call(inplace=False), call(ROWS)),
    ("LeakyReLU", call(0.2), call(ROWS)),
    ("ELU", call(0.5), call(ROWS)),
    ("GELU", call("tanh"), call(ROWS)),
    *(
        (name, call(), call(ROWS * 4))
        for name in ("Hardsigmoid", "Hardswish", "Mish", "LogSigmoid")
    ),
    ("GLU", call(1), call(SIGNAL)),
    ("PReLU", call(), call(ROWS)),
    ("PReLU", call(4, 0.1), call(ROWS)),
    ("Softplus", call(2.0, 1.0), call(ROWS)),
    ("Softmax", call(0), call(ROWS)),
    ("LogSoftmax", call(1), call(SIGNAL)),
    ("MSELoss", call(), call(ROWS, SHARES)),
    ("L1Loss", call(reduction="none"), call(ROWS, SHARES)),
    ("HuberLoss", call("sum", 0.5), call(ROWS, SHARES)),
    ("SmoothL1Loss", call(beta=0.5), call(ROWS, SHARES)),
    ("KLDivLoss", call(reduction="batchmean", log_target=True), call(ROWS, SHARES)),
    ("BCELoss", call(SHARES[0]), call(SHARES, SHARES[::-1].copy())),
    ("BCEWithLogitsLoss", call(pos_weight=SHARES[0]), call(ROWS, SHARES)),
    ("NLLLoss", call(ignore_index=1), call(ROWS, LABELS)),
    ("CrossEntropyLoss", call(SHARES[0], label_smoothing=0.1), call(ROWS, LABELS)),
    ("RNNCell", call(4, 3, nonlinearity="relu"), call(ROWS)),
    ("GRUCell", call(4, 3), call(ROWS, floats(5, 3))),
    ("LSTMCell", call(4, 3), call(ROWS, (floats(5, 3), floats(5, 3)))),
    ("LSTMCell", call(4, 3, False), call(ROWS)),
    ("RNN", call(8, 5, 2, batch_first=True, bidirectional=True), call(TOKENS, floats(4, 2, 5))),
    ("GRU", call(8, 5, 2, batch_first=True, bidirectional=True), call(TOKENS, floats(4, 2, 5))),
    ("GRU", call(8, 1, bias=False, batch_first=True), call(floats(1, 1, 8))),
    ("LSTM", call(8, 19, batch_first=True), call(TOKENS)),
    ("LSTM", call(8, 5, 2, False, True, 1.0), call(TOKENS)),
    (
        "LSTM",
        call(8, 5, 2, batch_first=True, bidirectional=True),
        call(TOKENS, (floats(4, 2, 5), floats(4, 2, 5))),
    ),
    ("MultiheadAttention", call(8, 2, batch_first=True), call(TOKENS, TOKENS, TOKENS)),
    (
        "MultiheadAttention",
        call(8, 2, batch_first=True),
        call(TOKENS, TOKENS, TOKENS, PADDED, False, FUTURE),
    ),
    (
        "MultiheadAttention",
        call(8, 4, bias=False, batch_first=True),
        call(TOKENS, MEMORY, MEMORY, attn_mask=floats(8, 3, 5), average_attn_weights=False),
    ),
    (
        "MultiheadAttention",
        call(8, 1, kdim=3, vdim=6, batch_first=True),
        call(TOKENS, floats(2, 5, 3), floats(2, 5, 6), PADDED_MEMORY),
    ),
    ("TransformerEncoderLayer", call(8, 2, **TRANSFORMER), call(TOKENS, FUTURE, PADDED)),
    (
        "TransformerEncoderLayer",
        call(8, 2, activation="gelu", norm_first=True, bias=False, **TRANSFORMER),
        call(TOKENS, FUTURE, is_causal=True),
    ),
    (
        "TransformerDecoderLayer",
        call(8, 2, norm_first=True, **TRANSFORMER),
        call(TOKENS, MEMORY, FUTURE, None, PADDED, PADDED_MEMORY),
    ),
    ("Transformer", call(8, 2, 2, 2, **TRANSFORMER), call(MEMORY, TOKENS, tgt_mask=FUTURE)),
]
each_case = pytest.mark.parametrize(
    ("name", "built", "called"), CASES, ids=[f"{case[0]}-{i}" for i, case in enumerate(CASES)]
)


def build(name, built, device):
    (args, kwargs), _ = nested(built, lambda array: tg.variable(array, device=device))
    if "device" in inspect.signature(getattr(nn, name)).parameters:
        kwargs["device"] = device
    return getattr(nn, name)(*args, **kwargs)


def build_twin(name, built):
    (args, kwargs), _ = nested(built, torch.tensor)
    return getattr(torch.nn, name)(*args, **kwargs)


@each_case
def test_a_layer_follows_its_twin(name, built, called, device):
    ours, theirs = build(name, built, device), build_twin(name, built)
    load_twin(ours, theirs)
    for training in (True, True, False) if "BatchNorm" in name else (True, False):
        args, kwargs = called
        assert_same_step(ours.train(training), theirs.train(training), device, *args, **kwargs)


def by_name(function, rule, args, kwargs):
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    wanted = inspect.signature(rule).parameters
    return {name: translate(value) for name, value in given.items() if name in wanted}


@each_case
def test_its_rule_and_a_dry_run_give_its_shapes(name, built, called):
    ours = build(name, built, tg.CPU())
    (built, (args, kwargs)), _ = nested((built, called), tg.variable)
    rule = find_layer(name)(**by_name(type(ours), find_layer(name), *built))
    real = ours(*args, **kwargs)
    assert rule.forward(**by_name(ours.forward, rule.forward, args, kwargs)) == translate(real)
    with tg.dry_run():
        assert translate(ours(*args, **kwargs)) == translate(real)


LAYERS = [name for name in nn.__all__ if isinstance(getattr(nn, name), type) and find_layer(name)]


def test_every_layer_is_tested():
    elsewhere = {"CTCLoss", "TransformerEncoder", "TransformerDecoder"}
    unruled = {"Buffer", "Module", "Parameter", "Sequential", "init", "skip_init", "utils"}
    assert {name for name, _, _ in CASES} | elsewhere == set(LAYERS) == set(nn.__all__) - unruled


@pytest.mark.parametrize("name", LAYERS)
def test_the_defaults_are_those_of_its_rule_and_of_pytorch(name):
    ours = inspect.signature(getattr(nn, name)).parameters
    for key, parameter in inspect.signature(find_layer(name)).parameters.items():
        assert parameter.default in (ours[key].default, "CPU", "f32")
    for key, parameter in inspect.signature(getattr(torch.nn, name)).parameters.items():
        if key in ours and key not in ("device", "dtype", "batch_first", "activation"):
            assert ours[key].default == parameter.default, key


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Linear", (200, 300)),
        ("Embedding", (300, 40)),
        ("Conv2d", (32, 300, 3, 1, 0, 1, 2)),
        ("ConvTranspose2d", (16, 300, 2)),
        ("LSTM", (20, 80)),
        ("GRUCell", (20, 100)),
        ("MultiheadAttention", (64, 2)),
        ("BatchNorm2d", (4,)),
        ("LayerNorm", (4,)),
    ],
)
def test_it_starts_as_its_twin_does(name, args):
    theirs = getattr(torch.nn, name)(*args).state_dict()
    for key, ours in getattr(nn, name)(*args).state_dict().items():
        for measure in (np.std, lambda values: abs(values).max()):
            assert measure(ours.numpy()) == pytest.approx(measure(theirs[key].numpy()), 0.2), key


@pytest.mark.parametrize("name", ["GRU", "LSTM"])
def test_lengths_act_as_a_packed_sequence(name, device):
    ours = getattr(nn, name)(8, 3, 2, bidirectional=True, device=device)
    theirs = getattr(torch.nn, name)(8, 3, 2, bidirectional=True, batch_first=True)
    load_twin(ours, theirs)
    x, lengths = MEMORY.copy(), [2, 5]
    x[0, 2:] = np.nan
    y, state = ours(tg.variable(x, device=device), lengths=tg.variable(lengths, device=device))
    packed, twin = theirs(pack_padded_sequence(torch.tensor(x), lengths, True, False))
    wanted = flat((pad_packed_sequence(packed, True)[0], twin))
    for pair in zip(flat((y, state)), wanted, strict=True):
        assert_close(*pair)
    (y.sum() + flat(state)[-1].sum()).backward()
    (wanted[0].sum() + wanted[-1].sum()).backward()
    assert_close(ours.weight_ih_l0.grad, theirs.weight_ih_l0.grad)


@pytest.mark.parametrize("shape", [(0, 3, 8), (2, 0, 8)])
def test_empty_sequences(shape, device):
    x = tg.zeros(shape, device=device, requires_grad=True)
    y, (h, _) = nn.LSTM(8, 4, bidirectional=True, device=device)(x)
    assert (y.shape, h.shape) == (shape, (2, shape[0], 4))
    nn.TransformerEncoderLayer(8, 2, 4, device=device)(y).sum().backward()
    assert x.grad.shape == shape


def test_is_causal_needs_no_mask(device):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 4, 0.0, device=device), 2)
    x = tg.variable(TOKENS, device=device)
    masked = encoder(x, nn.Transformer.generate_square_subsequent_mask(3, device))
    assert abs(encoder(x, is_causal=True) - masked).max().item() < 1e-5
    assert abs(encoder(x) - masked).max().item() > 1e-2


def test_ctc_follows_its_twin_through_a_log_softmax(device):
    logits, targets = floats(2, 9, 5), np.array([[1, 2, 2, 4], [3, 3, 0, 0]])
    x, twin = tg.variable(logits, device=device, requires_grad=True), torch.tensor(logits)
    lengths = ([9, 6], [4, 2])
    ours = nn.CTCLoss()(tg.log_softmax(x), tg.variable(targets, device=device), *lengths)
    log_probs = twin.requires_grad_().log_softmax(-1).transpose(0, 1)
    theirs = torch.nn.CTCLoss()(log_probs, torch.tensor(targets), *lengths)
    ours.backward()
    theirs.backward()
    assert_close(ours, theirs)
    assert_close(x.grad, twin.grad)


def critic(nn, **where):
    return nn.Sequential(
        nn.Conv2d(4, 6, 3, padding=1, **where),
        nn.BatchNorm2d(6, **where),
        nn.LeakyReLU(0.2),
        nn.MaxPool2d(2),
        nn.ConvTranspose2d(6, 4, 3, 2, **where),
        nn.GroupNorm(2, 4, **where),
        nn.Tanh(),
        nn.Conv2d(4, 4, 3, 2, groups=2, **where),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(4, 1, **where),
    )


@pytest.mark.parametrize(
    ("make", "values"),
    [(critic, IMAGE), (lambda nn, **where: nn.LSTM(8, 3, batch_first=True, **where), TOKENS)],
    ids=["convnet", "lstm"],
)
def test_a_gradient_penalty(make, values, device):
    ours, theirs = make(nn, device=device), make(torch.nn)
    load_twin(ours, theirs)
    x = tg.variable(values, device=device, requires_grad=True)
    (slope,) = tg.grad(flat(ours(x))[0].sum(), x, create_graph=True)
    ((slope.flatten(1).square().sum(axis=1).sqrt() - 1) ** 2).mean().backward()
    x = torch.tensor(values, requires_grad=True)
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        (slope,) = torch.autograd.grad(flat(theirs(x))[0].sum(), x, create_graph=True)
    ((slope.flatten(1).norm(dim=1) - 1) ** 2).mean().backward()
    for (key, parameter), twin in zip(ours.named_parameters(), theirs.parameters(), strict=True):
        if twin.grad is not None and twin.grad.abs().max() > 1e-6:
            assert_close(parameter.grad, twin.grad, key)
    for key, value in ours.state_dict().items():  # The statistics moved once, not twice.
        assert_close(value, theirs.state_dict()[key], key)


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_padded_sequences_have_first_and_second_derivatives(name):
    layer = getattr(nn, name)(2, 2, bidirectional=True, dtype=tg.f64)

    def outputs(x):
        return flat(layer(x, lengths=tg.variable([2, 0, 3])))

    def slope(x):
        return tg.grad(sum(y.sin().sum() for y in outputs(x)), x, create_graph=True)

    x = tg.randn((3, 3, 2), tg.f64, requires_grad=True)
    (plain,) = tg.grad(sum(y.sin().sum() for y in outputs(x)), x)
    assert abs(plain - slope(x)[0]).max().item() < 1e-12
    assert tg.gradcheck(slope, [x])


@pytest.mark.parametrize(
    ("name", "args"),
    [("LSTM", (8, 3)), ("BatchNorm1d", (5,)), ("TransformerEncoderLayer", (8, 2, 4, 0.0))],
)
def test_f16_follows_f32_where_squares_would_overflow(name, args):
    wide, narrow = getattr(nn, name)(*args), getattr(nn, name)(*args, dtype=tg.f16)
    narrow.load_state_dict(wide.state_dict())
    x = tg.variable(MEMORY * (1 if name == "LSTM" else 200))
    y = flat(narrow(x.astype(tg.f16)))[0]
    y.sin().sum().backward()
    assert y.dtype is next(narrow.parameters()).grad.dtype is tg.f16
    np.testing.assert_allclose(y.numpy(), flat(wide(x))[0].numpy(), atol=0.02)
    assert all(tg.isfinite(value.astype(tg.f32)).all().item() for value in narrow.buffers())
