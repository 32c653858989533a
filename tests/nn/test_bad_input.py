"""Bad input raises an error that names its cause, and changes nothing."""

import re

import numpy as np
import pytest

import typedgrad as tg
from typedgrad import nn
from typedgrad.core import random_stream


def z(*shape, dtype=tg.f32):
    return tg.zeros(shape, dtype)


def labels(*shape):
    return tg.zeros(shape, tg.i64)


FAULTS = {
    "Linear takes 6272 features, but the input (2, 5408) has 5408": lambda: nn.Linear(6272, 1)(
        z(2, 5408)
    ),
    "Linear needs in_features of at least 0, but got in_features=-1": lambda: nn.Linear(-1, 2),
    "Linear takes a whole number as out_features, but got 2.0": lambda: nn.Linear(1, 4 / 2),
    "Linear takes dtype as a float dtype, but got dtype=i64": lambda: nn.Linear(1, 1, dtype=tg.i64),
    "'cuda' is not a device": lambda: nn.Linear(1, 1, device="cuda"),
    "Conv2d has groups=2, which does not divide in_channels=3": lambda: nn.Conv2d(
        3, 4, 1, groups=2
    ),
    "Conv2d needs stride of at least 1, but got stride=0": lambda: nn.Conv2d(1, 1, 3, 0),
    "Conv2d takes kernel_size as one number or a tuple of 2": lambda: nn.Conv2d(1, 1, (3, 3, 3)),
    'needs a stride of 1 for padding="same"': lambda: nn.Conv2d(1, 1, 3, 2, "same"),
    "Conv2d has kernel_size=(5, 5), which does not fit in the input (1, 1, 4, 9)": lambda: (
        nn.Conv2d(1, 1, 5)(z(1, 1, 4, 9))
    ),
    "Conv2d takes 3 channels, but the input (2, 8, 8, 3) has 8; if its channels are last": lambda: (
        nn.Conv2d(3, 1, 1)(z(2, 8, 8, 3))
    ),
    "but (3, 8, 8) has rank 3; add a batch axis": lambda: nn.Conv2d(3, 1, 1)(z(3, 8, 8)),
    "Conv2d has f32 weights, but the input is u8": lambda: nn.Conv2d(1, 1, 1)(
        z(1, 1, 1, 1, dtype=tg.u8)
    ),
    "cannot pad the input (1, 1, 2) by 2 with padding_mode='reflect'": lambda: nn.Conv1d(
        1, 1, 3, padding=2, padding_mode="reflect"
    )(z(1, 1, 2)),
    "conv2d takes bias of shape (2,)": lambda: tg.conv2d(z(1, 1, 3, 3), z(2, 1, 1, 1), z(1)),
    "got output_padding=2 with stride=2": lambda: nn.ConvTranspose2d(1, 1, 3, 2, 0, 2),
    "max_pool2d has kernel_size=(2, 2), which does not fit": lambda: tg.max_pool2d(
        z(1, 1, 1, 4), 2
    ),
    "at most half of kernel_size=2, but got padding=2": lambda: nn.AvgPool2d(2, padding=2),
    "needs output_size of at least 1, but got output_size=-1": lambda: nn.AdaptiveAvgPool2d(-1),
    "Upsample takes either size or scale_factor": lambda: nn.Upsample(),
    "but got mode='cubic'": lambda: tg.interpolate(z(1, 1, 2, 2), 4, mode="cubic"),
    "for mode='bilinear', but (1, 2, 2) has rank 3": lambda: tg.interpolate(
        z(1, 2, 2), 4, mode="bilinear"
    ),
    "softmax got axis=2": lambda: tg.softmax(z(2, 3), 2),
    "Dropout needs p between 0 and 1, but got p=1.5": lambda: nn.Dropout(1.5),
    "dropout needs p between 0 and 1, but got p=nan": lambda: tg.dropout(z(1), float("nan")),
    "BatchNorm2d takes 3 channels, but the input (2, 4, 1, 1) has 4": lambda: nn.BatchNorm2d(3)(
        z(2, 4, 1, 1)
    ),
    "BatchNorm1d takes its input with rank 2 or 3": lambda: nn.BatchNorm1d(3)(z(2, 3, 1, 1)),
    "num_groups=4, which does not divide num_channels=6": lambda: nn.GroupNorm(4, 6),
    "LayerNorm takes 3 features, but the input (3, 4) has 4": lambda: nn.LayerNorm(3)(z(3, 4)),
    "Embedding takes its indices as an integer dtype": lambda: nn.Embedding(2, 2)(z(1)),
    "Embedding has padding_idx=2, but only 2 embeddings": lambda: nn.Embedding(2, 2, 2),
    "LSTM always takes (batch, time, features)": lambda: nn.LSTM(1, 1, batch_first=False),
    "LSTM takes its state as a pair (h, c)": lambda: nn.LSTM(1, 2)(z(3, 4, 1), z(1, 3, 2)),
    "GRU takes a state of shape (2, 3, 2)": lambda: nn.GRU(1, 2, 2)(z(3, 4, 1), z(3, 2, 2)),
    "num_heads=3, which does not divide embed_dim=8": lambda: nn.MultiheadAttention(8, 3),
    "nhead=3, which does not divide d_model=8": lambda: nn.TransformerEncoderLayer(8, 3),
    "src_key_padding_mask of shape (2, 3), (batch, keys), but got (3, 2)": lambda: (
        nn.TransformerEncoderLayer(4, 1, 4)(z(2, 3, 4), None, z(3, 2, dtype=tg.bool_))
    ),
    "attn_mask as bool_ or a float dtype, but it is i64": lambda: tg.scaled_dot_product_attention(
        z(2, 2), z(2, 2), z(2, 2), labels(2, 2)
    ),
    "but got (4, 1) and (4,); use .squeeze(-1)": lambda: tg.mse_loss(z(4, 1), z(4)),
    "but got reduction='avg'": lambda: nn.L1Loss(reduction="avg"),
    "class indices as an integer dtype, but it is f32": lambda: tg.cross_entropy(z(4, 3), z(4)),
    "(4, 3), but got (4, 1); use .squeeze(-1)": lambda: tg.cross_entropy(z(4, 3), labels(4, 1)),
    "but got (4, 3); for one-hot labels": lambda: tg.cross_entropy(z(4, 3), labels(4, 3)),
    "unless you pass axis=1": lambda: tg.cross_entropy(z(2, 5, 3), labels(2, 3)),
    "needs axis= to find the classes": lambda: tg.cross_entropy(z(2, 3, 3, 3), labels(2, 3, 3)),
    "but got label_smoothing=2": lambda: nn.CrossEntropyLoss(label_smoothing=2),
    "between 0 and 1, but one is 1.5": lambda: tg.binary_cross_entropy(z(1) + 1.5, z(1)),
    "(9, 2, 4) is a batch of 9, but targets has 2": lambda: tg.ctc_loss(
        z(9, 2, 4), labels(2, 3), [9, 9], [3, 3]
    ),
    "got an input length of 10": lambda: tg.ctc_loss(z(1, 9, 4), labels(1, 3), [10], [3]),
    "kaiming_normal_ takes its input with rank 2 or more": lambda: nn.init.kaiming_normal_(z(3)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_the_error_names_the_cause(message):
    with pytest.raises(tg.MismatchError, match=re.escape(message)):
        FAULTS[message]()


@pytest.mark.parametrize("bad", [-1, 3, 2**40])
def test_a_label_or_an_index_out_of_range_raises(bad, device):
    index = tg.variable([0, bad], device=device) * 1
    scores = tg.zeros((2, 3), device=device)
    for function in (tg.cross_entropy, tg.nll_loss, tg.accuracy):
        with pytest.raises(IndexError, match=f"got a label of {bad}, but takes 0 to 2"):
            function(scores, index)
    with pytest.raises(IndexError, match=f"Embedding got an index of {bad}, but takes 0 to 2"):
        nn.Embedding(3, 2, device=device)(index)


def test_a_layer_on_another_device_says_how_to_build_it():
    with tg.dry_run(), pytest.raises(tg.DeviceError, match="build the layer with device="):
        nn.BatchNorm2d(1)(tg.zeros((2, 1, 1, 1), device=tg.CUDA()))


@pytest.mark.parametrize("shape", [(1, 2, 1, 1), (4, 3, 2, 2), (4, 2, 2)])
def test_a_failed_call_leaves_the_running_statistics(shape):
    norm = nn.BatchNorm2d(2)
    with pytest.raises(tg.ShapeError):
        norm(tg.randn(shape))
    for key, start in nn.BatchNorm2d(2).state_dict().items():
        np.testing.assert_array_equal(norm.state_dict()[key].numpy(), start.numpy())


def test_a_failed_call_leaves_the_random_stream():
    decoder, lstm = nn.TransformerDecoderLayer(4, 1, 4), nn.LSTM(4, 4, 2, dropout=0.5)
    before = random_stream.get_state()
    for fault in (
        lambda: decoder(z(2, 3, 4), z(2, 5, 6)),
        lambda: lstm(z(2, 3, 4), lengths=labels(2) + 4),
        lambda: tg.dropout(labels(2)),
        lambda: nn.Conv2d(2, 3, 1, groups=2),
        lambda: nn.init.normal_(z(2), std=-1),
    ):
        with pytest.raises(tg.MismatchError):
            fault()
    assert random_stream.get_state() == before


def test_weights_that_changed_since_the_forward_pass_raise(device):
    x = tg.randn((2, 2, 3, 3), device=device, requires_grad=True)
    for layer in (nn.Conv2d(2, 2, 1, device=device), nn.BatchNorm2d(2, device=device)):
        y = layer(x).sum()
        layer.weight.assign(2)
        with pytest.raises(RuntimeError, match="has changed since the forward pass"):
            y.backward()


def test_losses_stay_finite_where_an_impossible_class_has_no_share(device):
    def make(values):
        return tg.variable(values, tg.f32, device=device, requires_grad=True)

    x, sure = make([[-np.inf, 0]]), make([[0, 1]]).detach()
    for loss in (
        tg.cross_entropy(x, sure),
        tg.cross_entropy(x, sure.argmax(axis=1), sure[0], label_smoothing=0.1),
        tg.kl_div(x, sure),
        tg.kl_div(x, sure.log(), log_target=True),
        tg.binary_cross_entropy_with_logits(x + make([[0, np.inf]]), sure),
    ):
        assert loss.item() == 0
        assert tg.isfinite(tg.grad(loss, x)[0]).all().item()
