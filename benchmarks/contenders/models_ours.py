"""typedgrad on the models of `benchmarks/models.py`, eager and under `tg.jit`."""

import typedgrad as tg
from benchmarks import workloads
from benchmarks.models import MODELS, Library
from benchmarks.registry import Step, enter
from typedgrad import Variable, nn, optim


def _tracked(x: Variable) -> Variable:
    leaf = x.detach()
    leaf.requires_grad = True
    return leaf


LIBRARY = Library(
    nn, tg, tg.variable, tg.concat, lambda y, x: tg.grad(y, [x], create_graph=True)[0], _tracked
)


def prepare(name: str, jit: bool) -> Step:
    model = MODELS[name]
    module, arrays = model.build(LIBRARY, *model.sizes)
    shapes = {key: x.shape for key, x in module.state_dict().items()}
    module.load_state_dict({key: tg.variable(workloads.weight(key, shapes[key])) for key in shapes})
    module.train(bool(model.optimizer))
    optimizer = model.optimizer and model.optimizer_of(optim, module.parameters())

    def train(*inputs: Variable) -> Variable:
        optimizer.zero_grad()
        loss = module(*inputs)
        loss.backward()
        optimizer.step()
        return loss

    step = train if model.optimizer else tg.no_grad()(lambda *inputs: module(*inputs))
    step, inputs = tg.jit(step) if jit else step, [*map(tg.variable, arrays)]
    return lambda: step(*inputs).numpy()


for _name in MODELS:
    enter("typedgrad", _name, name=_name, jit=False)(prepare)
    enter("typedgrad jit", _name, name=_name, jit=True)(prepare)
