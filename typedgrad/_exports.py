"""The public names of `typedgrad`."""

import typing

import typedgrad.ops  # noqa: F401 - comes first, as it gives Variable its operators.

# isort: split
# Pyrefly reads `from typedgrad import nn` as a circle here, and then knows nothing of `nn`.
import typedgrad.data as data
import typedgrad.distributions as distributions
import typedgrad.fft as fft
import typedgrad.formula as formula
import typedgrad.io as io
import typedgrad.linalg as linalg
import typedgrad.nn as nn
import typedgrad.optim as optim
import typedgrad.testing as testing
import typedgrad.train as train
from typedgrad.annotations.checked import checked
from typedgrad.annotations.ranks import D0, D1, D2, D3, D4, D5, D6, DN
from typedgrad.annotations.typevars import bool_, f16, f32, f64, i32, i64, u8
from typedgrad.backends.cpu.settings import set_winograd
from typedgrad.backends.cpu.threads import get_num_threads, set_num_threads
from typedgrad.backends.devices import CPU, CUDA, Device, OpenCL, device, devices
from typedgrad.core.autograd import grad
from typedgrad.core.dry.observer import dry_run
from typedgrad.core.function import Function
from typedgrad.core.modes import enable_grad, no_grad
from typedgrad.core.profile import profile
from typedgrad.core.pytorch_hints import advise_on_constructors, advise_on_keywords
from typedgrad.core.random_stream import seed
from typedgrad.core.recomputation import checkpoint
from typedgrad.core.variable import Variable
from typedgrad.io.checkpoints import load, save
from typedgrad.jit import jit
from typedgrad.nn.summary import summary
from typedgrad.ops.activations import (
    elu,
    gelu,
    glu,
    hardsigmoid,
    hardswish,
    leaky_relu,
    logsigmoid,
    mish,
    prelu,
    relu,
    relu6,
    sigmoid,
    silu,
    softplus,
)
from typedgrad.ops.arithmetic import (
    add,
    arctan2,
    bitwise_and,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    clip,
    divide,
    equal,
    floor_divide,
    greater,
    greater_equal,
    left_shift,
    less,
    less_equal,
    logaddexp,
    logical_and,
    logical_or,
    logical_xor,
    masked_fill,
    maximum,
    minimum,
    multiply,
    not_equal,
    pow,
    power,
    remainder,
    right_shift,
    subtract,
    where,
)
from typedgrad.ops.attention import scaled_dot_product_attention
from typedgrad.ops.blocks import fold, pixel_shuffle, pixel_unshuffle, unfold
from typedgrad.ops.classification import accuracy, cross_entropy, nll_loss
from typedgrad.ops.conversion import astype
from typedgrad.ops.convolution import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from typedgrad.ops.creation import (
    arange,
    eye,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    variable,
    zeros,
    zeros_like,
)
from typedgrad.ops.ctc import ctc_loss
from typedgrad.ops.custom import elementwise
from typedgrad.ops.distances import allclose, cdist, cosine_similarity, isclose
from typedgrad.ops.dropout import dropout, dropout2d, dropout3d
from typedgrad.ops.einsum import einsum
from typedgrad.ops.elementwise import (
    abs,
    arccos,
    arcsin,
    arctan,
    ceil,
    cos,
    cosh,
    erf,
    exp,
    exp2,
    expm1,
    floor,
    invert,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    log10,
    logical_not,
    neg,
    negative,
    reciprocal,
    round,
    rsqrt,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    tan,
    tanh,
)
from typedgrad.ops.embedding import embedding
from typedgrad.ops.exchange import from_dlpack
from typedgrad.ops.gradcheck import gradcheck
from typedgrad.ops.indexing import masked_select, one_hot, scatter_add, take_along_axis
from typedgrad.ops.jacobians import hessian, jacobian
from typedgrad.ops.joining import concat, pad, roll, split, stack
from typedgrad.ops.limits import finfo, nan_to_num
from typedgrad.ops.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    smooth_l1_loss,
)
from typedgrad.ops.matrices import diag, diagonal, meshgrid, outer, trace
from typedgrad.ops.normalization import batch_norm, group_norm, layer_norm, rms_norm
from typedgrad.ops.order import argmax, argmin, argsort, cumprod, cumsum, sort, topk
from typedgrad.ops.pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from typedgrad.ops.products import linear, matmul
from typedgrad.ops.random import (
    bernoulli,
    multinomial,
    normal,
    rand,
    rand_like,
    randint,
    randn,
    randn_like,
    randperm,
    uniform,
)
from typedgrad.ops.reductions import (
    all,
    any,
    logsumexp,
    max,
    mean,
    min,
    norm,
    normalize,
    prod,
    std,
    sum,
    var,
)
from typedgrad.ops.resizing import interpolate
from typedgrad.ops.searching import bincount, median, nonzero, searchsorted, unique
from typedgrad.ops.shape import (
    broadcast_to,
    flatten,
    flip,
    moveaxis,
    permute,
    repeat,
    reshape,
    squeeze,
    swapaxes,
    tile,
    tril,
    triu,
    unsqueeze,
)
from typedgrad.ops.softmax import log_softmax, softmax
from typedgrad.ops.stft import (
    bartlett_window,
    blackman_window,
    hamming_window,
    hann_window,
    kaiser_window,
    stft,
)
from typedgrad.ops.warping import affine_grid, grid_sample
from typedgrad.rules.errors import DeviceError, DTypeError, MismatchError, ShapeError
from typedgrad.train.anomaly import AnomalyError, detect_anomaly
from typedgrad.train.pictures import show

if typing.TYPE_CHECKING:
    from typedgrad.annotations.typevars import bf16

advise_on_keywords(globals(), Variable)
advise_on_keywords(vars(fft), Variable)
advise_on_constructors(vars(nn))

__all__ = [
    "CPU", "CUDA", "D0", "D1", "D2", "D3", "D4", "D5", "D6", "DN", "AnomalyError", "DTypeError",
    "Device", "DeviceError", "Function", "MismatchError", "OpenCL", "ShapeError", "Variable", "abs",
    "accuracy", "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d",
    "adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d", "add", "affine_grid",
    "all", "allclose", "any", "arange", "arccos", "arcsin", "arctan", "arctan2", "argmax", "argmin",
    "argsort", "astype", "avg_pool1d", "avg_pool2d", "avg_pool3d", "bartlett_window", "batch_norm",
    "bernoulli", "bf16", "binary_cross_entropy", "binary_cross_entropy_with_logits", "bincount",
    "bitwise_and", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "blackman_window", "bool_", "broadcast_to", "cdist", "ceil", "checked", "checkpoint", "clip",
    "concat", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d",
    "conv_transpose3d", "cos", "cosh", "cosine_similarity", "cross_entropy", "ctc_loss", "cumprod",
    "cumsum", "data", "detect_anomaly", "device", "devices", "diag", "diagonal", "distributions",
    "divide", "dropout", "dropout2d", "dropout3d", "dry_run", "einsum", "elementwise", "elu",
    "embedding", "enable_grad", "equal", "erf", "exp", "exp2", "expm1", "eye", "f16", "f32", "f64",
    "fft", "finfo", "flatten", "flip", "floor", "floor_divide", "fold", "formula", "from_dlpack",
    "full", "full_like", "gelu", "get_num_threads", "glu", "grad", "gradcheck", "greater",
    "greater_equal", "grid_sample", "group_norm", "hamming_window", "hann_window", "hardsigmoid",
    "hardswish", "hessian", "huber_loss", "i32", "i64", "interpolate", "invert", "io", "isclose",
    "isfinite", "isinf", "isnan", "jacobian", "jit", "kaiser_window", "kl_div", "l1_loss",
    "layer_norm", "leaky_relu", "left_shift", "less", "less_equal", "linalg", "linear", "linspace",
    "load", "log", "log1p", "log2", "log10", "log_softmax", "logaddexp", "logical_and",
    "logical_not", "logical_or", "logical_xor", "logsigmoid", "logsumexp", "masked_fill",
    "masked_select", "matmul", "max", "max_pool1d", "max_pool2d", "max_pool3d", "maximum", "mean",
    "median", "meshgrid", "min", "minimum", "mish", "moveaxis", "mse_loss", "multinomial",
    "multiply", "nan_to_num", "neg", "negative", "nll_loss", "nn", "no_grad", "nonzero", "norm",
    "normal", "normalize", "not_equal", "one_hot", "ones", "ones_like", "optim", "outer", "pad",
    "permute", "pixel_shuffle", "pixel_unshuffle", "pow", "power", "prelu", "prod", "profile",
    "rand", "rand_like", "randint", "randn", "randn_like", "randperm", "reciprocal", "relu",
    "relu6", "remainder", "repeat", "reshape", "right_shift", "rms_norm", "roll", "round", "rsqrt",
    "save", "scaled_dot_product_attention", "scatter_add", "searchsorted", "seed",
    "set_num_threads", "set_winograd", "show", "sigmoid", "sign", "silu", "sin", "sinh",
    "smooth_l1_loss", "softmax", "softplus", "sort", "split", "sqrt", "square", "squeeze", "stack",
    "std", "stft", "subtract", "sum", "summary", "swapaxes", "take_along_axis", "tan", "tanh",
    "testing", "tile", "topk", "trace", "train", "tril", "triu", "u8", "unfold", "uniform",
    "unique", "unsqueeze", "var", "variable", "where", "zeros", "zeros_like",
]  # fmt: skip
