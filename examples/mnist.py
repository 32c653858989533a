"""Train a classifier on MNIST or Fashion-MNIST.

python examples/mnist.py                     # on the sample that comes with typedgrad
python examples/mnist.py --data FOLDER --model conv --device opencl
python examples/mnist.py --data FOLDER --model conv --dtype bf16
mpiexec -n 2 python examples/mnist.py        # each process takes half of every batch
"""

import argparse
from typing import Any, Generic

import typedgrad as tg
from typedgrad import D2, D4, Variable, nn, optim
from typedgrad.dims import Dev, F

DTYPES: dict[str, Any] = {"f32": tg.f32, "bf16": tg.bf16, "f16": tg.f16}


class MLP(nn.Module, Generic[F, Dev]):
    def __init__(self, device: Dev, dtype: type[F]) -> None:
        super().__init__()
        self.fc1 = nn.Linear(28 * 28, 512, device=device, dtype=dtype)
        self.fc2 = nn.Linear(512, 512, device=device, dtype=dtype)
        self.fc3 = nn.Linear(512, 10, device=device, dtype=dtype)

    def forward(self, x: Variable[F, D4, Dev]) -> Variable[F, D2, Dev]:
        h = tg.relu(self.fc1(x.flatten(1)))
        return self.fc3(tg.relu(self.fc2(h)))


class ConvNet(nn.Module, Generic[F, Dev]):
    def __init__(self, device: Dev, dtype: type[F]) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1, bias=False, device=device, dtype=dtype),
            nn.BatchNorm2d(16, device=device, dtype=dtype),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, padding=1, bias=False, device=device, dtype=dtype),
            nn.BatchNorm2d(32, device=device, dtype=dtype),
            nn.MaxPool2d(2),
            nn.ReLU(),
        )
        self.fc1 = nn.Linear(32 * 7 * 7, 128, device=device, dtype=dtype)
        self.dropout = nn.Dropout(0.2)
        self.fc2 = nn.Linear(128, 10, device=device, dtype=dtype)

    def forward(self, x: Variable[F, D4, Dev]) -> Variable[F, D2, Dev]:
        h = tg.relu(self.fc1(self.features(x).flatten(1)))
        return self.fc2(self.dropout(h))


def train(
    model: MLP[F, Dev] | ConvNet[F, Dev],
    device: Dev,
    dtype: type[F],
    folder: str | None,
    epochs: int,
) -> None:
    data = tg.data.mnist(folder) if folder else tg.data.fashion_sample()
    (images, labels), (test_images, test_labels) = data.train, data.test
    batches = tg.data.batches(images.to(device), labels.to(device), batch_size=64, shuffle=True)
    test_batches = tg.data.batches(test_images.to(device), test_labels.to(device), batch_size=250)

    # Without mpiexec, data_parallel, shard and average_buffers do nothing.
    optimizer = tg.train.data_parallel(optim.Adam(model.parameters()))
    schedule = optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, epochs * len(batches))
    metrics, log = tg.train.Metrics(), tg.train.Log()
    for epoch in range(1, epochs + 1):
        model.train()
        for x, y in tg.train.progress(tg.train.shard(batches), f"epoch {epoch}"):
            loss = tg.cross_entropy(model(x.astype(dtype) / 255), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            metrics.add(len(x), loss=loss)

        tg.train.average_buffers(model)
        model.eval()
        with tg.no_grad():
            for x, y in tg.train.shard(test_batches):
                scores = model(x.astype(dtype) / 255).astype(tg.f32)  # bf16 has only 2 digits.
                metrics.add(len(x), test_accuracy=tg.accuracy(scores, y))
        log.write(epoch=epoch, **metrics.means())


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a classifier on MNIST or Fashion-MNIST.")
    parser.add_argument("--data", help="a folder of IDX files (default: the shipped sample)")
    parser.add_argument("--device", default="cpu", help="cpu, opencl:0 or cuda:0")
    parser.add_argument("--model", choices=["mlp", "conv"], default="mlp")
    parser.add_argument("--dtype", choices=list(DTYPES), default="f32")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    tg.seed(args.seed)
    try:
        device, dtype = tg.device(args.device), DTYPES[args.dtype]
        model = MLP(device, dtype) if args.model == "mlp" else ConvNet(device, dtype)
        train(model, device, dtype, args.data, args.epochs)
    except (FileNotFoundError, tg.io.FileFormatError, tg.MismatchError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
