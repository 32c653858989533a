from typedgrad.ops.attention import scaled_dot_product_attention
from typedgrad.ops.classification import accuracy, cross_entropy, nll_loss
from typedgrad.ops.convolution import conv1d, conv2d, conv_transpose1d, conv_transpose2d
from typedgrad.ops.ctc import ctc_loss
from typedgrad.ops.dropout import dropout, dropout2d
from typedgrad.ops.embedding import embedding
from typedgrad.ops.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    smooth_l1_loss,
)
from typedgrad.ops.normalization import batch_norm, group_norm, layer_norm, rms_norm
from typedgrad.ops.pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    avg_pool1d,
    avg_pool2d,
    max_pool1d,
    max_pool2d,
)
from typedgrad.ops.resizing import interpolate
from typedgrad.ops.softmax import log_softmax, softmax

__all__ = [
    "accuracy",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "avg_pool1d",
    "avg_pool2d",
    "batch_norm",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "cross_entropy",
    "ctc_loss",
    "dropout",
    "dropout2d",
    "embedding",
    "group_norm",
    "huber_loss",
    "interpolate",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "mse_loss",
    "nll_loss",
    "rms_norm",
    "scaled_dot_product_attention",
    "smooth_l1_loss",
    "softmax",
]
