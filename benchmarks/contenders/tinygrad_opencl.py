"""tinygrad's OpenCL backend with its JIT, beside typedgrad on the same device."""

import itertools
import os
from pathlib import Path
from typing import Any

from tinygrad import Context, Tensor, TinyJit, nn
from tinygrad.device import Device

from benchmarks import workloads
from benchmarks.contenders import on_opencl
from benchmarks.registry import Step, Workload, add, enter
from benchmarks.worker import time_limit
from typedgrad.backends.opencl.discovery import find_devices

_FIRST_STEP, _LATER_STEPS = 240, 60  # The seconds allowed. The first step builds the kernels.


def _share_driver() -> None:
    """tinygrad looks for the system's OpenCL loader, which PyOpenCL's wheel does without."""
    on_opencl.limit_threads()
    find_devices()
    import pyopencl

    for loader in Path(pyopencl.__file__).parent.glob(".libs/libOpenCL*"):
        os.environ["OPENCL_PATH"] = str(loader)


def _layers(name: str) -> list[Any]:
    """In the places that they have in PyTorch's Sequential, which gives them the same keys."""
    if name == "mlp":
        hidden = nn.Linear(784, 512), Tensor.relu, nn.Linear(512, 512), Tensor.relu
        return [*hidden, nn.Linear(512, 10)]
    layers: list[Any] = []
    for block, (before, after) in enumerate(itertools.pairwise(workloads.CONVNET_CHANNELS)):
        layers += [nn.Conv2d(before, after, 3, padding=1, bias=False), nn.BatchNorm(after)]
        layers += [Tensor.relu, Tensor.max_pool2d] if block % 2 else [Tensor.relu]
    return [*layers, lambda x: x.flatten(1), nn.Linear(2048, 10)]


def training(name: str) -> Step:
    _share_driver()
    with Context(DEV="CL", PARALLEL=0):
        layers = _layers(name)
        for key, value in nn.state.get_state_dict(layers).items():
            value.replace(Tensor(workloads.weight(key, value.shape)).contiguous().realize())
        state = nn.state.get_state_dict(layers).items()
        trained = [value for key, value in state if key.endswith(("weight", "bias"))]
        optimizer = nn.optim.SGD(trained, lr=0.01, momentum=0.9 * (name == "convnet"))
        x, labels = (Tensor(one).realize() for one in workloads.batch(name))

    @TinyJit
    def step(x: Tensor, labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = x.sequential(layers).sparse_categorical_crossentropy(labels).backward()
        return loss.realize(*optimizer.schedule_step())

    limits = itertools.chain([_FIRST_STEP], itertools.repeat(_LATER_STEPS))

    def run() -> float:
        with time_limit(next(limits)), Context(DEV="CL", PARALLEL=0, TRAINING=1):
            loss = step(x, labels).item()
            Device["CL"].synchronize()
        return float(loss)

    return run


for _name in ("mlp", "convnet"):
    _workload = f"tinygrad/{_name}"
    add(Workload(_workload, f"{_name} on OpenCL", peer="tinygrad OpenCL", by_default=False))
    enter("tinygrad OpenCL", _workload, name=_name)(training)
    enter(on_opencl.OURS, _workload, name=_name, device="opencl")(on_opencl.training)
