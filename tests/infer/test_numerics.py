import pytest

from tests.infer import oracle
from typedgrad import infer

START = "import typedgrad as tg\nfrom typedgrad import fft, linalg\na = tg.randn((2, 5, 3))\n"
PROGRAM = """
q, r = linalg.qr(a)
linalg.qr(a, mode="complete").Q, linalg.qr(a, "r"), linalg.svd(a).Vh, linalg.svd(a, False)[0]
linalg.eigh(r).eigenvalues, linalg.slogdet(r).sign, linalg.det(r), linalg.inv(r)
linalg.solve(r, a[0, 0]), linalg.solve_triangular(r, a, upper=True, left=False)
fft.irfft(fft.rfft(a, axis=1), 5, 1), fft.ifft2((a, a), (4, 4)).imag, fft.rfft2(a).real
tg.stft(a.flatten(1), 8, 2, 6, tg.kaiser_window(6, False, 3.0)).real
tg.stft(a, 4, window="hann")[1]
tg.jacobian(lambda x: x.sum(0), a), tg.hessian(lambda x: (x * x).sum(), r)
tg.jacobian(lambda x, y: (x @ y, y), (a, r))[0][1]
tg.hessian(lambda x, y: (x @ y).sum(), (a, r))[1][0]
"""


def test_every_shape_is_known_and_right(tmp_path):
    (tmp_path / "main.py").write_text(START + PROGRAM)
    findings, wrong, known = oracle.compare(tmp_path)
    assert (findings.faults, findings.failures, wrong) == ([], {}, [])
    assert [span for span, is_known in known.items() if not is_known] == []


@pytest.mark.parametrize(
    "line",
    [
        "linalg.cholesky(linalg.qr(a).Q)",
        "linalg.svd(a.to(tg.OpenCL()))",
        "fft.rfft(a).real + a",
        "tg.hessian(lambda x: x * x, a)",
        "tg.jacobian(lambda x: x @ x, a)",
        "tg.optim.LBFGS([a]).step(lambda: linalg.det(a))",
    ],
)
def test_a_fault_is_found(line, tmp_path):
    (tmp_path / "main.py").write_text(START + line)
    assert len(infer.analyse([tmp_path / "main.py"]).faults) == 1
