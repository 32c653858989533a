"""Write a Function with a gradient of your own, check that gradient, and train through it.

python examples/custom_function.py                  # on every device of this machine
python examples/custom_function.py --device opencl:0
"""

import common
import typedgrad as tg
from typedgrad import D0, D1, D2, Variable, f32, nn, optim
from typedgrad.dims import B, C, Dev, F


class Snake(tg.Function):
    """`x + sin(a * x) ** 2`, an activation with a frequency to learn for each feature."""

    def forward(
        self, x: Variable[F, D2[B, C], Dev], a: Variable[F, D1[C], Dev]
    ) -> Variable[F, D2[B, C], Dev]:
        self.x: Variable = x
        self.a: Variable = a
        return x + tg.sin(a * x) ** 2

    def backward(
        self, gy: Variable[F, D2[B, C], Dev]
    ) -> tuple[Variable[F, D2[B, C], Dev], Variable[F, D1[C], Dev]]:
        """One gradient for each input of `forward`, of its type: mypy holds the two together."""
        inner = gy * tg.sin(2 * self.a * self.x)
        return gy + inner * self.a, (inner * self.x).sum(axis=0)


def check(device: tg.Device) -> bool:
    """Compare `backward` with finite differences, which raises if they disagree."""
    x = tg.randn((4, 3), device=device, requires_grad=True)
    a = tg.rand((3,), device=device, requires_grad=True)
    return tg.gradcheck(lambda x, a: Snake()(x, a), [x, a])


def fit_a_wave(steps: int, device: Dev) -> float:
    first, last = nn.Linear(1, 16, device=device), nn.Linear(16, 1, device=device)
    frequencies = nn.Parameter(tg.uniform(1, 3, (16,), device=device))
    optimizer = optim.Adam([*first.parameters(), frequencies, *last.parameters()], lr=0.03)
    x = tg.linspace(-3, 3, 64, device=device)[:, None]

    def loss() -> Variable[f32, D0, Dev]:
        return tg.mse_loss(last(Snake()(first(x), frequencies)), tg.sin(3 * x))

    for _ in tg.train.progress(range(steps), "fitting"):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    return loss().item()


def main() -> None:
    parser = common.options(__doc__)
    parser.set_defaults(device=None)
    args = parser.parse_args()
    tg.seed(args.seed)
    for device in [common.start(args)] if args.device else tg.devices():
        check(device)
        error = fit_a_wave(100 if args.quick else 400, device)
        print(f"{device}: gradcheck passed  squared_error {error:.2g}")


if __name__ == "__main__":
    common.run(main)
