"""Objects and files that users keep, and a use of each that depends on all its state.

The release runs this file too, so it calls only what the release had. Pickles name its classes.
"""

import dataclasses
import functools
import itertools
from typing import Generic

import numpy as np

import typedgrad as tg
from typedgrad import CPU, D2, DN, Variable, f32, nn, optim
from typedgrad.dims import B, Dev, F, In, Lead, Out
from typedgrad.optim import lr_scheduler as schedules


def floats(*shape):
    return tg.variable(np.sin(np.arange(1, np.prod(shape) + 1, dtype=np.float32)).reshape(shape))


def numbers(value):
    """`value` as plain lists, numbers and text."""
    if isinstance(value, Variable):
        return [np.dtype(value.dtype).name, list(value.shape), value.numpy().ravel().tolist()]
    if isinstance(value, dict):
        return [[key, numbers(item)] for key, item in value.items()]
    return [numbers(item) for item in value] if isinstance(value, tuple | list) else value


class Net(nn.Module, Generic[In, Out, Dev]):
    def __init__(self, n_in: In, n_out: Out, device: Dev) -> None:
        super().__init__()
        self.blocks = [nn.Linear(n_in, 3, device=device), nn.BatchNorm1d(3, device=device)]
        self.heads = {"main": nn.Linear(3, n_out, device=device)}
        self.activation = tg.gelu
        self.scale = nn.Parameter(tg.ones((3,)), requires_grad=False)
        self.shift = nn.Buffer(floats(3))
        self.tied = self.blocks[0].weight

    def forward(self, x: Variable[f32, D2[B, In], Dev]) -> Variable[f32, D2[B, Out], Dev]:
        h = self.activation(self.blocks[1](self.blocks[0](x)))
        return self.heads["main"](h * self.scale + self.shift)


class Gate(nn.Module, Generic[F, *Lead]):
    def __init__(self, like: Variable[F, DN[*Lead], CPU]) -> None:
        self.weight = nn.Parameter(like)

    def forward(self, x: Variable[F, DN[*Lead], CPU]) -> Variable[F, DN[*Lead], CPU]:
        return x * self.weight


@dataclasses.dataclass
class Config(Generic[In]):
    width: In


class Configured(nn.Linear):
    def __init__(self, config):
        super().__init__(config.width, 2)
        self.config = config


def layer_cases():
    rows, signal, image = floats(3, 4), floats(2, 4, 5), floats(1, 4, 4, 3)
    tokens, labels, shares = floats(1, 3, 4), tg.variable([3, 0, 1]), tg.sigmoid(floats(3, 4))
    small = {"dim_feedforward": 3, "batch_first": True}
    encoder = nn.TransformerEncoderLayer(4, 2, activation="gelu", norm_first=True, **small)
    decoder = nn.TransformerDecoderLayer(4, 2, **small)
    plain = [nn.ReLU, nn.ReLU6, nn.SiLU, nn.Sigmoid, nn.Tanh, nn.Identity, nn.Dropout]
    lengths = tg.variable([3]), tg.variable([2])
    return [
        *((cls(), rows) for cls in plain),
        (nn.Linear(4, 2), rows),
        (nn.Embedding(4, 2, padding_idx=0), labels),
        (nn.Conv1d(4, 2, 3, padding="same", padding_mode="circular"), signal),
        (nn.Conv2d(4, 2, (3, 2), 2, 1, groups=2, bias=False), image),
        (nn.ConvTranspose1d(4, 1, 3, 2), signal),
        (nn.ConvTranspose2d(4, 1, 2, 2, 1, 1), image),
        (nn.MaxPool1d(2), signal),
        (nn.MaxPool2d(3, 2, 1, ceil_mode=True), image),
        (nn.AvgPool1d(3, 2, 1, False, False), signal),
        (nn.AvgPool2d(3, 2, 1, True, divisor_override=2), image),
        (nn.AdaptiveAvgPool1d(2), signal),
        (nn.AdaptiveAvgPool2d((1, 2)), image),
        (nn.AdaptiveMaxPool1d(1), signal),
        (nn.AdaptiveMaxPool2d((None, 1)), image),
        (nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True), floats(1, 1, 2, 2)),
        (nn.BatchNorm1d(4, momentum=None), rows),
        (nn.BatchNorm2d(4, 1e-3, 0.3), image),
        (nn.InstanceNorm2d(4, affine=True), image),
        (nn.GroupNorm(2, 4), image),
        (nn.LayerNorm(4), rows),
        (nn.RMSNorm(4), rows),
        (nn.Flatten(), tokens),
        (nn.Unflatten(1, (2, 2)), rows),
        (nn.Dropout2d(0.3), image),
        (nn.LeakyReLU(0.2), rows),
        (nn.ELU(0.5), rows),
        (nn.GELU("tanh"), rows),
        (nn.Softplus(2.0, 1.0), rows),
        (nn.Softmax(0), rows),
        (nn.LogSoftmax(1), rows),
        (nn.MSELoss(), rows, shares),
        (nn.L1Loss(reduction="none"), rows, shares),
        (nn.HuberLoss("sum", 0.5), rows, shares),
        (nn.SmoothL1Loss(beta=0.5), rows, shares),
        (nn.KLDivLoss(reduction="batchmean", log_target=True), rows, shares),
        (nn.BCELoss(shares[0]), shares, shares),
        (nn.BCEWithLogitsLoss(pos_weight=shares[0]), rows, shares),
        (nn.NLLLoss(ignore_index=1), rows, labels),
        (nn.CrossEntropyLoss(shares[0], label_smoothing=0.1), rows, labels),
        (nn.CTCLoss(), floats(1, 3, 4).log_softmax(2), tg.variable([[1, 2]]), *lengths),
        (nn.RNNCell(4, 2, nonlinearity="relu"), rows),
        (nn.GRUCell(4, 2), rows),
        (nn.LSTMCell(4, 2), rows),
        (nn.RNN(4, 2, 2), tokens),
        (nn.GRU(4, 1, batch_first=True, bidirectional=True), tokens),
        (nn.LSTM(4, 2, batch_first=True), tokens),
        (nn.MultiheadAttention(4, 2, batch_first=True), tokens, tokens, tokens),
        (encoder, tokens),
        (decoder, tokens, tokens),
        (nn.TransformerEncoder(encoder, 1, nn.LayerNorm(4)), tokens),
        (nn.TransformerDecoder(decoder, 1), tokens, tokens),
        (nn.Transformer(4, 2, 1, 1, **small), tokens, tokens),
        (nn.Sequential(nn.Linear(4, 2), nn.Tanh()), rows),
        (Net(4, 2, CPU()), rows),
        (Gate(rows), rows),
        (Configured(Config(4)), rows),
    ]


def use_module(module, *inputs):
    tg.seed(1)
    return [module(*inputs), module.eval()(*inputs), module.state_dict(), repr(module)]


def use_variable(x):
    return [x, type(x).__name__, x.requires_grad, repr(x.device)]


def use_optimizer(optimizer):
    weights = [x for group in optimizer.param_groups for x in group["params"]]
    for _ in range(2):
        optimizer.zero_grad()
        sum((x * x).sum().astype(f32) for x in weights).backward()
        optimizer.step()
    return [x.detach() * 1 for x in weights]


def use_schedule(schedule):
    rates = []
    for _ in range(3):
        schedule.optimizer.step()
        schedule.step(*[1.0] * isinstance(schedule, schedules.ReduceLROnPlateau))
        rates.append(schedule.optimizer.param_groups[0]["lr"])
    return rates


def use_batches(batches):
    tg.seed(1)
    return [len(batches), list(batches), list(batches)]


def halve(epoch):
    return 0.5**epoch


OPTIMIZERS = {
    "SGD": functools.partial(optim.SGD, momentum=0.9, nesterov=True),
    "Adam": functools.partial(optim.Adam, amsgrad=True),
    "AdamW": optim.AdamW,
    "Adagrad": functools.partial(optim.Adagrad, lr_decay=0.1),
    "Adadelta": optim.Adadelta,
    "RMSprop": functools.partial(optim.RMSprop, momentum=0.5, centered=True),
}
SCHEDULES = {
    "StepLR": lambda o: schedules.StepLR(o, 2),
    "MultiStepLR": lambda o: schedules.MultiStepLR(o, [1, 5]),
    "ExponentialLR": lambda o: schedules.ExponentialLR(o, 0.9),
    "LinearLR": lambda o: schedules.LinearLR(o, total_iters=9),
    "CosineAnnealingLR": lambda o: schedules.CosineAnnealingLR(o, 9),
    "CosineAnnealingWarmRestarts": lambda o: schedules.CosineAnnealingWarmRestarts(o, 2, 2),
    "OneCycleLR": lambda o: schedules.OneCycleLR(o, 1.0, 12),
    "LambdaLR": lambda o: schedules.LambdaLR(o, halve),
    "SequentialLR": lambda o: schedules.SequentialLR(
        o, [schedules.LinearLR(o), schedules.ExponentialLR(o, 0.5)], [4]
    ),
    "ReduceLROnPlateau": lambda o: schedules.ReduceLROnPlateau(o, patience=3),
}


def new_optimizer(name):
    groups = [{"params": [nn.Parameter(floats(2, 2))]}, {"params": [nn.Parameter(floats(3))]}]
    groups[1]["lr"] = 0.05
    return OPTIMIZERS[name](groups, lr=0.1)


def new_schedule(name):
    return SCHEDULES[name](new_optimizer("SGD"))


def variables():
    dtypes = tg.f16, f32, tg.f64, tg.i32, tg.i64, tg.u8, tg.bool_
    made = {np.dtype(dtype).name: (floats(2, 3) * 9).abs().astype(dtype) for dtype in dtypes}
    made |= {"scalar": floats(2).sum(), "empty": tg.zeros((0, 2)), "view": floats(3, 2).T[::-1]}
    return made | {"Parameter": nn.Parameter(floats(2)), "Buffer": nn.Buffer(floats(2))}


def objects():
    """For each name, a function and its arguments. It is the arguments that are pickled."""
    tg.seed(0)
    made = {name: (use_variable, x) for name, x in variables().items()}
    made |= {type(case[0]).__name__: (use_module, *case) for case in layer_cases()}
    for name in OPTIMIZERS:
        made[name] = use_optimizer, new_optimizer(name)
        use_optimizer(made[name][1])
    for name in SCHEDULES:
        made[name] = use_schedule, new_schedule(name)
        use_schedule(made[name][1])
    columns = floats(5, 2), tg.arange(5)
    begun = tg.data.batches(*columns, batch_size=2, shuffle=True)
    list(itertools.islice(begun, 1))
    items = [(np.full(2, i, np.float32), i) for i in range(5)]
    return made | {
        "batches": (use_batches, tg.data.batches(*columns, batch_size=2, drop_last=True)),
        "begun batches": (use_batches, begun),
        "loader": (use_batches, tg.data.loader(items, batch_size=2, shuffle=True, workers=0)),
        "function": (call, tg.softmax, columns[0], 1),
        "devices": (repr, [CPU(), tg.OpenCL(1), tg.CUDA()]),
        "error": (repr, tg.ShapeError("takes 3 features", "Linear")),
        "Normal": (tg.distributions.Normal.entropy, tg.distributions.Normal(floats(2), 2.0)),
        "EarlyStopping": (vars, tg.train.EarlyStopping("loss", patience=2)),
    }


def call(function, *arguments):
    return function(*arguments)


def new_trainer(folder, **options):
    tg.seed(0)
    x = floats(20, 4)
    model = nn.Sequential(nn.Dropout(0.1), Net(4, 3, CPU()))
    optimizer = optim.Adam(model.parameters(), lr=0.05)
    return tg.train.Trainer(
        model,
        optimizer,
        lambda x, y: tg.cross_entropy(model(x), y),
        tg.data.batches(x, x[:, :3].argmax(1), batch_size=5, shuffle=True),
        step_schedule=schedules.LinearLR(optimizer, total_iters=9),
        epoch_schedule=schedules.ExponentialLR(optimizer, 0.9),
        early_stopping=tg.train.EarlyStopping("loss", patience=5),
        folder=folder,
        quiet=True,
        **options,
    )
