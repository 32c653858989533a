"""typedgrad beside eager PyTorch on the first NVIDIA GPU, both in full f32."""

import itertools

import cupy  # noqa: F401  Without it, these workloads are left out.
import torch

from benchmarks import architectures, workloads
from benchmarks.contenders import on_opencl, ours, ours_jitted, pytorch
from benchmarks.registry import Step, Workload, add, enter

OURS = "typedgrad CUDA"


def torch_training(name: str, times: int, channels_last: bool) -> Step:
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    model = pytorch.model_for(name, channels_last).cuda()
    optimizer = architectures.optimizer(torch.optim, name, model.parameters(), fused=True)
    x, labels = (torch.from_numpy(one).cuda() for one in workloads.batch(name, times))
    x = x.contiguous(memory_format=torch.channels_last) if channels_last else x

    def run() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return run


for _times, _name in itertools.product((1, 16), workloads.TRAINING):
    _workload = f"cuda/{_name}" + f"-batch-x{_times}" * (_times > 1)
    _setting = {"name": _name, "times": _times}
    add(Workload(_workload, f"{_name} on CUDA, at {_times} times its batch", by_default=False))
    enter(OURS, _workload, device="cuda", **_setting)(ours.training)
    enter(f"{OURS} jit", _workload, device="cuda", **_setting)(ours_jitted.training)
    for _last in (False, True) if _name == "convnet" else (False,):
        if torch.version.cuda:  # Its build for the CPU has nothing to compare.
            enter("PyTorch", _workload, channels_last=_last, **_setting)(torch_training)

for _name, _prepare, _tenth, _whole in (
    ("augment", on_opencl.augment, {"count": 5_000}, {"count": 50_000}),
    ("masked-select", on_opencl.masked_select, {"times": 1}, {"times": 10}),
):
    add(Workload(f"cuda/{_name}", f"{_name} at two sizes", peer=on_opencl.TENTH, by_default=False))
    enter(on_opencl.TENTH, f"cuda/{_name}", device="cuda", **_tenth)(_prepare)
    enter(OURS, f"cuda/{_name}", device="cuda", **_whole)(_prepare)

add(Workload("cuda/matmul", "the product of two 1024x1024", peer="NumPy", by_default=False))
enter("NumPy", "cuda/matmul")(on_opencl.numpy_matmul)
enter(OURS, "cuda/matmul", device="cuda")(on_opencl.matmul)
