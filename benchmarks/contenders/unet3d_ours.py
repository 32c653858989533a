import typedgrad as tg
from benchmarks import unet3d, workloads
from benchmarks.registry import Step, enter
from typedgrad import D5, Variable, f32, nn, optim
from typedgrad.dims import Dev


class Skipped(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Variable[f32, D5, Dev]) -> Variable[f32, D5, Dev]:
        return tg.concat([x, self.inner(x)], axis=1)


@enter("typedgrad", unet3d.NAME)
def training() -> Step:
    model = unet3d.network(nn, Skipped)
    state = model.state_dict()
    model.load_state_dict({key: workloads.weight(key, x.shape) for key, x in state.items()})
    optimizer = optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    volumes, labels = map(tg.variable, unet3d.batch())

    def run() -> float:
        optimizer.zero_grad()
        loss = tg.cross_entropy(model(volumes), labels, axis=1)
        loss.backward()
        optimizer.step()
        return loss.item()

    return run
