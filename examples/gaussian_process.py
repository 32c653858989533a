"""Fit a Gaussian process to a noisy curve, by L-BFGS on its marginal likelihood.

python examples/gaussian_process.py
"""

import math
from typing import Generic

import common
import typedgrad as tg
from typedgrad import D0, D1, D2, Variable, f64, linalg, nn, optim
from typedgrad.dims import D, Dev, M, N


class GaussianProcess(nn.Module, Generic[Dev]):
    """Its kernel is `variance * exp(-distance**2 / (2 * length**2))`, plus `noise` at a point."""

    def __init__(self, device: Dev) -> None:
        super().__init__()
        self.log_variance = nn.Parameter(tg.zeros((), f64, device=device))
        self.log_length = nn.Parameter(tg.zeros((), f64, device=device))
        self.log_noise = nn.Parameter(tg.zeros((), f64, device=device))

    def kernel(
        self, a: Variable[f64, D2[N, D], Dev], b: Variable[f64, D2[M, D], Dev]
    ) -> Variable[f64, D2[N, M], Dev]:
        differences = a[:, None].broadcast_to((len(a), *b.shape)) - b
        squares = differences.square().sum(2) * tg.exp(-2 * self.log_length)
        return tg.exp(self.log_variance - squares / 2)

    def factor(self, x: Variable[f64, D2[N, D], Dev]) -> Variable[f64, D2[N, N], Dev]:
        noise = self.log_noise.exp() * tg.eye(len(x), dtype=f64, device=x.device)
        return linalg.cholesky(self.kernel(x, x) + noise)

    def log_likelihood(
        self, x: Variable[f64, D2[N, D], Dev], y: Variable[f64, D1[N], Dev]
    ) -> Variable[f64, D0, Dev]:
        factor = self.factor(x)
        misfit = linalg.solve_triangular(factor, y, upper=False).square().sum()
        return -(misfit + len(y) * math.log(2 * math.pi)) / 2 - tg.diagonal(factor).log().sum()

    def forward(
        self,
        x: Variable[f64, D2[N, D], Dev],
        y: Variable[f64, D1[N], Dev],
        new: Variable[f64, D2[M, D], Dev],
    ) -> tuple[Variable[f64, D1[M], Dev], Variable[f64, D1[M], Dev]]:
        """The mean and the standard deviation of the curve at new points, given `y` at `x`."""
        factor = self.factor(x)
        weights = linalg.solve_triangular(factor, self.kernel(x, new), upper=False)
        mean = linalg.solve_triangular(factor, y, upper=False) @ weights
        return mean, (self.log_variance.exp() - weights.square().sum(0)).sqrt()


def fit(
    model: GaussianProcess[Dev], x: Variable[f64, D2[N, D], Dev], y: Variable[f64, D1[N], Dev]
) -> None:
    optimizer = optim.LBFGS(model.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def closure() -> Variable[f64, D0, Dev]:
        optimizer.zero_grad()
        loss = -model.log_likelihood(x, y)
        loss.backward()
        return loss

    optimizer.step(closure)


def main() -> None:
    args = common.options(__doc__).parse_args()
    device = common.start(args)
    x = 6 * tg.rand((50 if args.quick else 400, 1), f64, device=device)
    y = tg.sin(2 * x[:, 0]) + 0.2 * tg.randn_like(x[:, 0])
    model = GaussianProcess(device)
    fit(model, x, y)
    new = tg.linspace(0, 6, 200, f64, device=device)
    mean, deviation = model(x, y, new[:, None])
    tg.train.Log().write(
        log_likelihood=model.log_likelihood(x, y).item(),
        length=model.log_length.exp().item(),
        noise_deviation=(model.log_noise / 2).exp().item(),
        error=(mean - tg.sin(2 * new)).square().mean().sqrt().item(),
        expected_error=deviation.square().mean().sqrt().item(),
    )


if __name__ == "__main__":
    common.run(main)
