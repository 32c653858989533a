"""Draw new digits with a VAE, or with a GAN that has a gradient penalty. Both are told the digit.

python examples/generative.py --data MNIST_FOLDER --model vae --out vae.png
python examples/generative.py --data MNIST_FOLDER --model gan --out gan.png
"""

from pathlib import Path

import common
import typedgrad as tg
from typedgrad import D0, D1, D2, D4, Variable, f32, i64, nn, optim


class Painter(nn.Module):
    """From a code and a digit to the logits of pixels: the VAE's decoder, the GAN's generator."""

    def __init__(self, device: tg.Device) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(16 + 10, 32 * 7 * 7, device=device),
            nn.Unflatten(1, (32, 7, 7)),
            nn.BatchNorm2d(32, device=device),
            nn.ReLU(),
            nn.ConvTranspose2d(32, 32, 4, stride=2, padding=1, device=device),
            nn.BatchNorm2d(32, device=device),
            nn.ReLU(),
            nn.ConvTranspose2d(32, 1, 4, stride=2, padding=1, device=device),
        )

    def forward(self, code: Variable[f32, D2], digits: Variable[i64, D1]) -> Variable[f32, D4]:
        return self.layers(tg.concat([code, 3 * tg.one_hot(digits, 10, f32)], axis=1))

    def imagine(self, digits: Variable[i64, D1]) -> Variable[f32, D4]:
        return tg.sigmoid(self(tg.randn((digits.shape[0], 16), device=digits.device), digits))


def viewer(outputs: int, device: tg.Device) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(1, 16, 4, stride=2, padding=1, device=device),
        nn.LeakyReLU(0.2),
        nn.Conv2d(16, 32, 4, stride=2, padding=1, device=device),
        nn.LeakyReLU(0.2),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 128, device=device),
        nn.LeakyReLU(0.2),
        nn.Linear(128, outputs, device=device),
    )


def descend(optimizer: optim.Optimizer, loss: Variable[f32, D0]) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


class VAE:
    def __init__(self, device: tg.Device) -> None:
        self.encoder, self.painter = viewer(2 * 16, device), Painter(device)
        self.optimizers = [
            optim.Adam([*self.encoder.parameters(), *self.painter.parameters()], 3e-3)
        ]

    def step(
        self, images: Variable[f32, D4], digits: Variable[i64, D1]
    ) -> dict[str, Variable[f32, D0]]:
        mean, log_variance = tg.split(self.encoder(images), 2, axis=1)
        logits = self.painter(mean + tg.exp(log_variance / 2) * tg.randn_like(mean), digits)
        error = 28 * 28 * tg.binary_cross_entropy_with_logits(logits, images)
        divergence = (mean**2 + tg.exp(log_variance) - log_variance - 1).sum(axis=1).mean() / 2
        # A code that costs more holds only the style, and leaves the digit to the label.
        descend(self.optimizers[0], error + 4 * divergence)
        return {"reconstruction": error, "divergence": divergence}


class GAN:
    def __init__(self, device: tg.Device) -> None:
        self.critic, self.painter = viewer(10, device), Painter(device)
        self.optimizers = [
            optim.Adam(part.parameters(), 2e-3, betas=(0.5, 0.99))
            for part in (self.critic, self.painter)
        ]

    def realness(self, images: Variable[f32, D4], digits: Variable[i64, D1]) -> Variable[f32, D2]:
        return tg.take_along_axis(self.critic(2 * images - 1), digits[:, None], axis=1)

    def step(
        self, images: Variable[f32, D4], digits: Variable[i64, D1]
    ) -> dict[str, Variable[f32, D0]]:
        fakes = self.painter.imagine(digits)
        images.requires_grad = True
        real, fake = self.realness(images, digits), self.realness(fakes.detach(), digits)
        critic = (tg.softplus(-real) + tg.softplus(fake)).mean()
        # The R1 penalty keeps the critic flat at real images. It needs a second derivative.
        (slope,) = tg.grad(real.sum(), [images], create_graph=True)
        penalty = (slope**2).sum() / len(images)
        descend(self.optimizers[0], critic + 0.25 * penalty)

        self.critic.requires_grad_(False)
        painter = tg.softplus(-self.realness(fakes, digits)).mean()
        descend(self.optimizers[1], painter)
        self.critic.requires_grad_(True)
        return {"critic": critic, "penalty": penalty, "painter": painter}


def train(
    model: VAE | GAN, folder: Path, epochs: int, limit: int | None, device: tg.Device
) -> None:
    images, labels = tg.data.mnist(folder).train
    batches = tg.data.batches(
        images[:limit].to(device), labels[:limit].to(device), batch_size=50, shuffle=True
    )
    steps = epochs * len(batches)
    schedules = [optim.lr_scheduler.CosineAnnealingLR(one, steps) for one in model.optimizers]
    metrics, log = tg.train.Metrics(), tg.train.Log()
    for epoch in range(1, epochs + 1):
        for pixels, digits in tg.train.progress(batches, f"epoch {epoch}"):
            metrics.add(len(digits), **model.step(pixels.astype(f32) / 255, digits))
            for schedule in schedules:
                schedule.step()
        log.write(epoch=epoch, **metrics.means())


def main() -> None:
    parser = common.options(__doc__, data="a folder with MNIST's IDX files")
    parser.add_argument("--model", choices=["vae", "gan"], default="vae")
    parser.add_argument("--epochs", type=common.positive, default=2)
    parser.add_argument("--out", type=Path, default=Path("digits.png"), help="the sheet to write")
    args = parser.parse_args()
    device = common.start(args)
    if not args.out.parent.is_dir() or args.out.is_dir():
        raise common.BadInput(f"--out must name a file in a folder that exists, not {args.out}")
    model = VAE(device) if args.model == "vae" else GAN(device)
    epochs, limit = (1, 2000) if args.quick else (args.epochs, None)
    train(model, args.data, epochs, limit, device)
    with tg.no_grad():
        sheet = model.painter.eval().imagine(tg.arange(80, device=device) // 8)
    tg.show(sheet, limit=80).save(args.out)
    print(f"wrote {args.out}, with a row for each digit")


if __name__ == "__main__":
    common.run(main)
