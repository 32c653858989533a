import torch
from torch import Tensor, nn

from benchmarks import unet3d, workloads
from benchmarks.registry import Step, enter


class Skipped(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.inner(x)], dim=1)


@enter("PyTorch", unet3d.NAME, channels_last=False)
@enter("PyTorch", unet3d.NAME, channels_last=True)
@enter("PyTorch", unet3d.NAME, slow=True, channels_last=True, compiled=True)
def training(channels_last: bool, compiled: bool = False) -> Step:
    order = torch.channels_last_3d if channels_last else torch.contiguous_format
    model = unet3d.network(nn, Skipped)
    for key, value in model.state_dict().items():
        value.copy_(torch.from_numpy(workloads.weight(key, tuple(value.shape))))
    model = model.to(memory_format=order)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)
    volumes, labels = map(torch.from_numpy, unet3d.batch())
    volumes = volumes.to(memory_format=order)
    forward = torch.compile(model) if compiled else model

    def run() -> float:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(forward(volumes), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return run
