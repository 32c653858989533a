"""typedgrad with `tg.jit` around each whole step."""

import typedgrad as tg
from benchmarks import workloads
from benchmarks.contenders import ours
from benchmarks.registry import Step, enter


def training(name: str, device: str = "cpu", times: int = 1) -> Step:
    place = tg.device(device)
    step = tg.jit(ours.training_step(name, place))
    x, labels = (tg.variable(one, device=place) for one in workloads.batch(name, times))
    return lambda: step(x, labels).item()


for _name in workloads.TRAINING:
    enter("typedgrad jit", _name, name=_name)(training)


@enter("typedgrad jit", "efficientnet")
def efficientnet() -> Step:
    model = ours.model_for("efficientnet", tg.CPU()).eval()
    classify = tg.jit(tg.no_grad()(lambda image: model(image)))
    image = tg.variable(workloads.normal("image", (1, 3, 224, 224)))
    return lambda: classify(image).numpy()


@enter("typedgrad jit", "tiny-op")
def tiny_op() -> Step:
    start = tg.variable(workloads.normal("start", (4,)))
    a = tg.full((4,), 1.1, requires_grad=True)

    @tg.jit
    def gradient(y: tg.Variable) -> tg.Variable:
        for _ in range(workloads.TINY_OPS):
            y = tg.tanh(y * a)
        return tg.grad(y.sum(), [a])[0]

    return lambda: gradient(start).numpy()
