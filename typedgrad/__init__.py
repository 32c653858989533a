"""Deep learning in which a wrong dtype, rank, size or device is found before training starts."""

from typedgrad.backends.devices import CPU as CPU, CUDA as CUDA, Device as Device, OpenCL as OpenCL, device as device, devices as devices
from typedgrad.core.autograd import grad as grad
from typedgrad.core.function import Function as Function
from typedgrad.core.modes import no_grad as no_grad
from typedgrad.core.random_stream import seed as seed
from typedgrad.core.ranks import D0 as D0, D1 as D1, D2 as D2, D3 as D3, D4 as D4, D5 as D5, D6 as D6, DN as DN
from typedgrad.core.typevars import bool_ as bool_, f16 as f16, f32 as f32, f64 as f64, i32 as i32, i64 as i64, u8 as u8
from typedgrad.core.variable import Variable as Variable
from typedgrad.ops.activations import elu as elu, gelu as gelu, leaky_relu as leaky_relu, relu as relu, relu6 as relu6, sigmoid as sigmoid, silu as silu, softplus as softplus
from typedgrad.ops.arithmetic import add as add, bitwise_and as bitwise_and, bitwise_or as bitwise_or, bitwise_xor as bitwise_xor, clip as clip, divide as divide, equal as equal, floor_divide as floor_divide, greater as greater, greater_equal as greater_equal, less as less, less_equal as less_equal, logical_and as logical_and, logical_or as logical_or, logical_xor as logical_xor, masked_fill as masked_fill, maximum as maximum, minimum as minimum, multiply as multiply, not_equal as not_equal, pow as pow, power as power, remainder as remainder, subtract as subtract, where as where
from typedgrad.ops.conversion import astype as astype
from typedgrad.ops.creation import arange as arange, eye as eye, full as full, full_like as full_like, linspace as linspace, ones as ones, ones_like as ones_like, variable as variable, zeros as zeros, zeros_like as zeros_like
from typedgrad.ops.einsum import einsum as einsum
from typedgrad.ops.elementwise import abs as abs, ceil as ceil, cos as cos, erf as erf, exp as exp, expm1 as expm1, floor as floor, invert as invert, isfinite as isfinite, isinf as isinf, isnan as isnan, log as log, log1p as log1p, logical_not as logical_not, neg as neg, negative as negative, reciprocal as reciprocal, round as round, rsqrt as rsqrt, sign as sign, sin as sin, sqrt as sqrt, square as square, tan as tan, tanh as tanh
from typedgrad.ops.exchange import from_dlpack as from_dlpack
from typedgrad.ops.gradcheck import gradcheck as gradcheck
from typedgrad.ops.indexing import masked_select as masked_select, one_hot as one_hot, scatter_add as scatter_add, take_along_axis as take_along_axis
from typedgrad.ops.joining import concat as concat, pad as pad, roll as roll, split as split, stack as stack
from typedgrad.ops.order import argmax as argmax, argmin as argmin, argsort as argsort, cumsum as cumsum, sort as sort, topk as topk
from typedgrad.ops.products import linear as linear, matmul as matmul
from typedgrad.ops.random import bernoulli as bernoulli, multinomial as multinomial, normal as normal, rand as rand, rand_like as rand_like, randint as randint, randn as randn, randn_like as randn_like, randperm as randperm, uniform as uniform
from typedgrad.ops.reductions import all as all, any as any, logsumexp as logsumexp, max as max, mean as mean, min as min, norm as norm, prod as prod, std as std, sum as sum, var as var
from typedgrad.ops.shape import broadcast_to as broadcast_to, flatten as flatten, flip as flip, permute as permute, repeat as repeat, reshape as reshape, squeeze as squeeze, swapaxes as swapaxes, tile as tile, tril as tril, triu as triu, unsqueeze as unsqueeze
from typedgrad.rules.errors import DeviceError as DeviceError, DTypeError as DTypeError, MismatchError as MismatchError, ShapeError as ShapeError
from typedgrad.backends.cpu.threads import get_num_threads as get_num_threads, set_num_threads as set_num_threads
from typedgrad.backends.profile import profile as profile
from typedgrad import distributions as distributions
from typedgrad.jit import jit as jit
import typedgrad.ops.methods
from typedgrad._exports_nn import *
from typedgrad._exports_guards import *
from typedgrad._exports_train import *
from typedgrad import nn as nn, optim as optim, data as data
