import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

import typedgrad as tg
from gaussian_process import GaussianProcess, fit
from tests.examples.scripts import output, values


def test_it_finds_scikit_learns_likelihood_and_predictions():
    x, new = (4 * tg.rand((count, 2), tg.f64) for count in (60, 5))
    y = tg.sin(x.sum(1)) + 0.2 * tg.randn((60,), tg.f64)
    twin = GaussianProcessRegressor(ConstantKernel() * RBF() + WhiteKernel(), alpha=0)
    twin.fit(x.numpy(), y.numpy())
    model = GaussianProcess(tg.CPU())
    assert model.log_likelihood(x, y).item() == pytest.approx(twin.log_marginal_likelihood([0] * 3))
    fit(model, x, y)
    assert model.log_likelihood(x, y).item() == pytest.approx(twin.log_marginal_likelihood())
    np.testing.assert_allclose([p.item() for p in model.parameters()], twin.kernel_.theta, 0, 1e-3)
    mean, deviation = model(x, y, new)
    noisy = (deviation.square() + model.log_noise.exp()).sqrt()
    want = twin.predict(new.numpy(), return_std=True)
    np.testing.assert_allclose([mean.numpy(), noisy.numpy()], want, 0, 1e-4)


@pytest.mark.slow
def test_the_script():
    assert "no mismatch" in output("gaussian_process", "--device", "opencl:0", checked=True)
    assert values(output("gaussian_process", "--quick"), "error")[0] < 0.15
