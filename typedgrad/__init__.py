"""Deep learning in which a wrong dtype, rank, size or device is found before training starts."""

from typedgrad.backends.devices import CPU, CUDA, Device, OpenCL, device, devices
from typedgrad.core.autograd import grad
from typedgrad.core.function import Function
from typedgrad.core.modes import no_grad
from typedgrad.core.random_stream import seed
from typedgrad.core.ranks import D0, D1, D2, D3, D4, D5, D6, DN
from typedgrad.core.typevars import bool_, f16, f32, f64, i32, i64, u8
from typedgrad.core.variable import Variable
from typedgrad.rules.errors import DeviceError, DTypeError, MismatchError, ShapeError
from typedgrad._exports_nn import *
from typedgrad._exports_guards import *
from typedgrad._exports_train import *
from typedgrad import nn as nn, optim as optim, data as data
