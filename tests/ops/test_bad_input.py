import numpy as np
import pytest

import typedgrad as tg
from typedgrad import DeviceError, DTypeError, ShapeError
from typedgrad.context import Observer, observing

z = tg.zeros

# Each case: the shapes or Variables to prepare, the call, the error and a part of its message.
CASES = [
    (lambda a, b: a - b, [(5, 1), (5,)], ShapeError, r"subtract would stretch both.*\[None, :\]"),
    (lambda a, b: a + b, [(5, 3), (5,)], ShapeError, r"3 is not 5.*\[:, None\]"),
    (lambda a, b: a * b, [(2,), z((2,), tg.f64)], DTypeError, "f32 and f64"),
    (lambda a, b: a < b, [(2,), z((2,), tg.i64)], DTypeError, "f32 and i64"),
    (lambda a: a / 255, [z((2,), tg.u8)], DTypeError, r"u8; use \.astype\(f32\)"),
    (lambda a: a * 0.5, [z((2,), tg.i64)], DTypeError, "Python float"),
    (lambda a: a + 300, [z((2,), tg.u8)], DTypeError, "300"),
    (lambda a: a + np.zeros(2), [(2,)], DTypeError, r"tg\.variable"),
    (lambda a: np.zeros(2) + a, [(2,)], DTypeError, r"tg\.variable"),
    (lambda a: a + [1, 2], [(2,)], DTypeError, r"tg\.variable"),  # noqa: RUF005
    (lambda: tg.sum([1.0]), [], DTypeError, r"tg\.variable"),
    (lambda a, b: a @ b, [(2, 3), (4, 3)], ShapeError, r"3 columns meet 4 rows.*\.mT"),
    (lambda a: a.sum(2), [(2, 3)], ShapeError, "sum got axis=2"),
    (lambda a: a.mean((0, -2)), [(2, 3)], ShapeError, "twice"),
    (lambda a: a.max(0), [(0, 3)], ShapeError, "empty"),
    (lambda a: a.reshape(4, -1), [(2, 3)], ShapeError, "4 does not divide 6"),
    (lambda a: a.reshape(-2, 3), [(2, 3)], ShapeError, "negative"),
    (lambda a: a.permute(0), [(2, 3)], ShapeError, "2 axes"),
    (lambda a: a.squeeze(0), [(2, 3)], ShapeError, "axis=0"),
    (lambda a: a.T, [(2, 3, 4)], ShapeError, "mT"),
    (lambda a: a.item(), [(2,)], ShapeError, "one element"),
    (lambda a: a[2], [(2, 3)], IndexError, "index 2"),
    (lambda a: a[0, 0, 0], [(2, 3)], IndexError, "3 axes"),
    (lambda a: a[0.5], [(2, 3)], DTypeError, "0.5"),
    (lambda a, m: a[m], [(2, 3), z((3,), tg.bool_)], ShapeError, r"mask of shape \(2,\)"),
    (lambda a, b: tg.concat([a, b]), [(2, 3), (2, 4)], ShapeError, "only on axis 0"),
    (lambda a: tg.split(a, 2), [(5,)], ShapeError, "indices_or_sections=2"),
    (lambda a: tg.pad(a, 3, "reflect"), [(3,)], ShapeError, "at most 2"),
    (lambda a: tg.pad(a, (1, 1, 2, 2)), [(3, 3)], ShapeError, "pair for each"),
    (lambda a: tg.topk(a, 4), [(3,)], ShapeError, "k=4"),
    (lambda a: tg.einsum("ij,jk", a, a), [(2, 3)], ShapeError, "'j' as both 3 and 2"),
    (lambda a, b: a.assign(b), [(2, 3), (3,)], ShapeError, r"\(2, 3\)"),
    (lambda: z((2, -1)), [], ShapeError, r"shape=\(2, -1\)"),
    (lambda: z((2,), tg.i64, requires_grad=True), [], DTypeError, "float"),
    (lambda: z((2,), np.int16), [], DTypeError, "int16"),
    (lambda: z((2,), device="cpu"), [], DeviceError, r"tg\.device"),
    (lambda: tg.variable([[1], [1, 2]]), [], ShapeError, "ragged"),
    (lambda: tg.variable([300], tg.u8), [], DTypeError, "u8"),
    (lambda: tg.variable("1"), [], DTypeError, "numbers"),
    (lambda: tg.randint(3, 3, (1,)), [], ValueError, "low=3"),
]


class NoBackend(Observer):
    def backend(self, device):
        raise AssertionError("a kernel was about to run")


@pytest.mark.parametrize(("call", "inputs", "error", "message"), CASES)
def test_a_mismatch_raises_before_any_kernel(call, inputs, error, message):
    variables = [z(x) if isinstance(x, tuple) else x for x in inputs]
    with observing(NoBackend()), pytest.raises(error, match=message) as caught:
        call(*variables)
    assert isinstance(caught.value, tg.MismatchError)


@pytest.mark.parametrize("op", [tg.add, tg.matmul, tg.equal, lambda a, b: tg.stack([a, b])])
def test_operands_on_two_devices_raise(op):
    with pytest.raises(DeviceError, match=r"CPU and OpenCL; use \.to\(device\)"):
        op(z((2, 2)), z((2, 2), device=tg.OpenCL()))


@pytest.mark.parametrize("bad", [3, -4, 2**40])
@pytest.mark.parametrize("origin", ["uploaded", "computed", "assigned"])
def test_an_index_out_of_range_raises_on_every_device(bad, origin, device):
    x, index = z((3,), device=device), tg.variable([0, bad], device=device)
    if origin == "computed":
        index = tg.variable([0, 1], device=device) * bad
    elif origin == "assigned":
        index = tg.variable([0, 1], device=device)
        index[1].assign(bad)
    for use in (
        lambda: x[index],
        lambda: tg.take_along_axis(x, index, 0),
        lambda: tg.scatter_add(x, 0, index, x[:2]),
        lambda: tg.one_hot(index, 3),
        lambda: tg.cross_entropy(z((2, 3), device=device), index),
    ):
        with pytest.raises(IndexError, match=str(bad)):
            use()
    assert x[index[:1]].tolist() == [0]


def test_integer_division_by_zero_raises(device):
    x = tg.arange(3, device=device)
    for divide in (lambda: x // 0, lambda: x % x, lambda: 1 // x):
        with pytest.raises(ZeroDivisionError):
            divide()
    assert (tg.variable([-(2**63)], device=device) // -1).tolist() == [-(2**63)]
