"""typedgrad on the first OpenCL device: beside its CPU backend, beside NumPy, and at two sizes."""

import os

import numpy as np

import typedgrad as tg
from benchmarks import workloads
from benchmarks.contenders import ours
from benchmarks.registry import Step, Workload, add, enter

OURS, TENTH = "typedgrad OpenCL", "a tenth of the data"


def limit_threads() -> None:
    """PoCL gets as many threads as every other contender. Its versions read different names."""
    for name in ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"):
        os.environ[name] = os.environ["OMP_NUM_THREADS"]


def training(name: str, device: str) -> Step:
    limit_threads()
    return ours.training(name, device)


for _name in workloads.TRAINING:
    add(Workload(f"opencl/{_name}", f"{_name} on OpenCL", peer="typedgrad", by_default=False))
    enter("typedgrad", f"opencl/{_name}", name=_name, device="cpu")(training)
    enter(OURS, f"opencl/{_name}", name=_name, device="opencl")(training)

add(Workload("opencl/matmul", "the product of two 1024x1024", peer="NumPy", by_default=False))
_FACTORS = workloads.SWEEP["matmul-square"]


@enter("NumPy", "opencl/matmul")
def numpy_matmul() -> Step:
    a, b = _FACTORS.inputs()
    return lambda: (a @ b)[-1]


@enter(OURS, "opencl/matmul")
def matmul(device: str = "opencl") -> Step:
    limit_threads()
    a, b = (tg.variable(values, device=tg.device(device)) for values in _FACTORS.inputs())
    return lambda: (a @ b)[-1].to(tg.CPU()).numpy()


# Linear time shows as 0.10 times the speed on a tenth of the data.
for _name in ("augment", "masked-select"):
    add(Workload(f"opencl/{_name}", f"{_name} at two sizes", peer=TENTH, by_default=False))


@enter(TENTH, "opencl/augment", count=5_000)
@enter(OURS, "opencl/augment", count=50_000)
def augment(count: int, device: str = "opencl") -> Step:
    limit_threads()
    tg.seed(0)
    images = tg.variable(workloads.padded_images()[:count], device=tg.device(device))

    def run() -> list[float]:
        (crops,) = tg.data.shuffle(tg.data.random_crop(images, 32))
        top_rows = tg.data.random_flip(crops)[:5_000, 0, 0]
        return workloads.crop_statistics(top_rows.to(tg.CPU()).numpy())

    return run


@enter(TENTH, "opencl/masked-select", times=1)
@enter(OURS, "opencl/masked-select", times=10)
def masked_select(times: int, device: str = "opencl") -> Step:
    limit_threads()
    tiled = (np.concatenate([one] * times) for one in workloads.masked())
    values, mask = (tg.variable(one, device=tg.device(device)) for one in tiled)
    return lambda: values[mask][-1000:].to(tg.CPU()).numpy()
