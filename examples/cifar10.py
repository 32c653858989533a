"""Train a fast convnet on CIFAR-10. The pictures stay on the device, and are augmented there.

python examples/cifar10.py --data FOLDER
"""

import time
from pathlib import Path

import numpy as np

import common
import typedgrad as tg
from typedgrad import CPU, D1, D2, D4, Variable, f32, i64, nn, optim, u8

SOURCE = "cifar-10-binary.tar.gz at https://www.cs.toronto.edu/~kriz/cifar.html"


def scaled(pixels: Variable[u8, D4]) -> Variable[f32, D4]:
    return (pixels.astype(f32) - 120) / 64


def whitening_filters(
    images: Variable[f32, D4, CPU],
) -> Variable[f32, D4, CPU]:
    """24 filters that give the 12 numbers of a 2x2 patch unit covariance, each with both signs."""
    patches = images.reshape(-1, 3, 16, 2, 16, 2).permute(0, 2, 4, 1, 3, 5).reshape(-1, 12)
    variances, directions = np.linalg.eigh((patches.T @ patches / len(patches)).numpy())
    filters = tg.variable(directions / np.sqrt(variances.clip(0) + 5e-3), f32).T
    return tg.concat([filters, -filters]).reshape(24, 3, 2, 2)


class Stage(nn.Module):
    def __init__(self, n_in: int, n_out: int, device: tg.Device) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(n_in, n_out, 3, padding=1, bias=False, device=device)
        self.norm1 = nn.BatchNorm2d(n_out, device=device)
        self.conv2 = nn.Conv2d(n_out, n_out, 3, padding=1, bias=False, device=device)
        self.norm2 = nn.BatchNorm2d(n_out, device=device)

    def forward(self, x: Variable[f32, D4]) -> Variable[f32, D4]:
        h = tg.silu(self.norm1(self.conv1(x)))
        return tg.silu(self.norm2(tg.max_pool2d(self.conv2(h), 2)))


class Net(nn.Module):
    def __init__(self, whitening: Variable[f32, D4, CPU], device: tg.Device) -> None:
        super().__init__()
        self.whitening = nn.Buffer(whitening.to(device))
        self.stages = nn.Sequential(
            Stage(24, 64, device), Stage(64, 128, device), Stage(128, 128, device)
        )
        self.head = nn.Linear(128, 10, bias=False, device=device)

    def forward(self, x: Variable[f32, D4]) -> Variable[f32, D2]:
        h = self.stages(tg.silu(tg.conv2d(x, self.whitening, stride=2)))
        return self.head(tg.max_pool2d(h, 2).flatten(1)) / 4


def augment(
    pixels: Variable[u8, D4], labels: Variable[i64, D1], mix: bool
) -> tuple[Variable[f32, D4], Variable[f32, D2]]:
    x = tg.data.random_crop(scaled(pixels), 32, padding=2, flip=0.5)
    return tg.data.cutmix(x, labels, 10) if mix else (x, tg.one_hot(labels, 10, f32))


def train(folder: Path, epochs: int, limit: int | None, device: tg.Device) -> None:
    try:
        data = tg.data.cifar10(folder)
    except FileNotFoundError:
        expected = "data_batch_1.bin to data_batch_5.bin and test_batch.bin"
        raise common.missing(folder, expected, SOURCE) from None
    (images, labels), (test_images, test_labels) = data.train, data.test
    batches = tg.data.batches(
        images[:limit].to(device), labels[:limit].to(device), batch_size=125, shuffle=True
    )
    test_batches = tg.data.batches(
        test_images[:limit].to(device), test_labels[:limit].to(device), batch_size=125
    )

    model = Net(whitening_filters(scaled(images[:2000])), device)
    # In so few epochs, the norms' biases get far enough only at a higher rate.
    biases = [p for name, p in model.named_parameters() if name.endswith("bias")]
    weights = [p for name, p in model.named_parameters() if not name.endswith("bias")]
    groups = [{"params": weights, "weight_decay": 5e-4}, {"params": biases, "weight_decay": 5e-5}]
    optimizer = optim.SGD(groups, momentum=0.9, nesterov=True)
    schedule = optim.lr_scheduler.OneCycleLR(
        optimizer, [0.15, 1.5], epochs * len(batches), pct_start=0.2, anneal_strategy="linear"
    )

    metrics, log = tg.train.Metrics(), tg.train.Log()
    for epoch in range(1, epochs + 1):
        model.train()
        began, augmenting = time.perf_counter(), 0.0
        for step, (pixels, y) in enumerate(tg.train.progress(batches, f"epoch {epoch}")):
            # A device is timed only between waits, so only every tenth batch is timed.
            if timed := step % 10 == 1:
                device.synchronize()
                augmenting -= time.perf_counter()
            x, target = augment(pixels, y, mix=step % 7 == 0)
            if timed:
                device.synchronize()
                augmenting += time.perf_counter()
            loss = tg.cross_entropy(model(x), target, label_smoothing=0.2)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            metrics.add(len(x), loss=loss)
        device.synchronize()
        percent = 100 * 10 * augmenting / (time.perf_counter() - began)

        model.eval()
        with tg.no_grad():
            for pixels, y in test_batches:
                metrics.add(len(y), test_accuracy=tg.accuracy(model(scaled(pixels)), y))
        log.write(epoch=epoch, **metrics.means(), augmentation_percent=percent)

    with tg.no_grad():
        for pixels, y in test_batches:
            scores = model(scaled(pixels)) + model(scaled(tg.flip(pixels, 3)))
            metrics.add(len(y), test_accuracy_with_mirror_images=tg.accuracy(scores, y))
    log.write(**metrics.means())


def main() -> None:
    parser = common.options(__doc__, data="a folder with CIFAR-10's binary version")
    parser.add_argument("--epochs", type=common.positive, default=14)
    args = parser.parse_args()
    epochs, limit = (1, 5000) if args.quick else (args.epochs, None)
    train(args.data, epochs, limit, common.start(args))


if __name__ == "__main__":
    common.run(main)
