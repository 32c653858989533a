import dataclasses

import numpy as np
import pytest

import typedgrad as tg
from typedgrad.testing import assert_close


@dataclasses.dataclass
class Pair:
    left: object
    right: object


def test_it_takes_any_device_arrays_numbers_and_containers(device):
    x = tg.variable([1.0, 2.0], device=device, requires_grad=True)
    assert_close(x, np.array([1, 2 + 1e-6]))
    assert_close(
        {"a": (x, None), "b": Pair(x.sum(), "s")}, {"b": Pair(3, "s"), "a": [[1, 2], None]}
    )
    with pytest.raises(
        AssertionError, match=r"actual\['a'\].*1 of 2 .* at \(1,\), is 2.0 against 2.5"
    ):
        assert_close({"a": x}, {"a": [1, 2.5]})


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (np.ones((3, 1)), np.ones(3), "shape"),
        (np.array([2**62]), np.array([2**62 + 1]), "1 of 1"),
        (np.nan, np.nan, "nan against nan"),
        (np.inf, -np.inf, "inf against -inf"),
        (1.0, 1.00001, "1 of 1"),
        ([1, 2], [1], "2 items"),
        ({"a": 1}, {"b": 1}, "keys"),
        (None, np.ones(2), "NoneType"),
    ],
)
def test_differences(a, b, message):
    with pytest.raises(AssertionError, match=message):
        assert_close(a, b)


def test_tolerances():
    assert_close(np.float16(1), np.float64(1.0005))
    assert_close([np.nan, np.inf, 1], [np.nan, np.inf, 1.05], atol=0.1, equal_nan=True)
    with pytest.raises(ValueError, match="0 or more"):
        assert_close(1, 1, rtol=-1)
    with pytest.raises(TypeError, match="not object"):
        assert_close(object(), 1)


def test_a_dry_run_compares_only_shapes():
    with tg.dry_run():
        assert_close(tg.randn((2,)), [5, 6])
        with pytest.raises(AssertionError, match="shape"):
            assert_close(tg.randn((2,)), [5, 6, 7])
