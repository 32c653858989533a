import pytest

from typedgrad import DeviceError, DTypeError, ShapeError
from typedgrad.rules.matching import RESULT, Bindings, argument
from typedgrad.rules.patterns import (
    OrOne,
    Pattern,
    Run,
    device_variable,
    dtype_variable,
    parse_axes,
)
from typedgrad.rules.sizes import UNKNOWN, named
from typedgrad.rules.spec import FLOAT, Spec


def shaped(text):
    return Pattern(shape=parse_axes(text))


def call(patterns, actuals, result=""):
    """Shapes are in jaxtyping's spelling, and arguments are separated by commas."""
    bindings = Bindings()
    for name, pattern, actual in zip("xyz", patterns.split(","), actuals.split(","), strict=False):
        bindings.match(shaped(pattern), Spec(None, parse_axes(actual), None), argument(name))
    bindings.settle()
    return bindings.instantiate(shaped(result)).shape


@pytest.mark.parametrize(
    ("patterns", "actuals", "result", "expected"),
    [
        ("B K, K N", "3 4, 4 5", "B N", "3 5"),
        ("B T", "T B", "T B 2*B", "B T 2*T"),  # The caller's names are not the callee's.
        ("B, B", "_, 7", "B", "7"),
        ("H//2, H", "4, 9", "H+1 W", "10 _"),
        ("H//2", "4", "H", "_"),
        ("*Lead C", "2 3 4", "*Lead 2*C", "2 3 8"),
        ("*Lead C", "4", "*Lead", ""),
        ("*Lead C", "*Mine T 4", "*Lead 1", "*Mine T 1"),
        ("*Lead T C", "*Mine 4", "*Lead T C", "... _ 4"),
        ("B C", "... 4", "B C", "_ 4"),
        ("*S, *S", "..., 2 3", "*S", "2 3"),
        ("#b c, b c", "1 3, 5 3", "b", "5"),
        ("b, #b", "5, 1", "b #b", "5 _"),
        ("H, H", "N, 2*(N//2)", "H", "N"),
        ("a ... z", "1 2 3 4", "z a", "4 1"),
    ],
)
def test_result(patterns, actuals, result, expected):
    assert call(patterns, actuals, result) == parse_axes(expected)


@pytest.mark.parametrize(
    ("patterns", "actuals", "words"),
    [
        (
            "B 784",
            "64 100",
            "takes x with the shape (B, 784), but axis 1 of (64, 100) is 100, not 784",
        ),
        ("B, B", "64, 32", "axis 0 of (32,) is 32, not B = 64 (from x)"),
        ("B, B", "N, T", "is T, not B = N (from x)"),
        ("H//2, H", "5, 8", "is 5, not H // 2 = 4"),
        ("B 1 28 28", "1 28 28", "rank 4, (B, 1, 28, 28), but (1, 28, 28) has rank 3; add"),
        ("*Lead T C", "4", "rank 2 or more"),
        ("B", "... 3 4", "has rank 2 or more"),
        ("*Lead 8", "*Mine 4", "axis -1"),
        ("*S, *S", "3 1, 3", "takes y with the shape (3, 1), as S is (3, 1) in x, but it has"),
        ("*S, *S", "*Mine, *Mine 1", "but it has the shape (*Mine, 1)"),
        ("b, #b", "5, 4", "is 4, not 1 or b = 5"),
        ("B 3 32 32", "8 32 32 3", "reorder its axes with permute"),
    ],
)
def test_mismatch(patterns, actuals, words):
    with pytest.raises(ShapeError) as caught:
        call(patterns, actuals)
    assert words in str(caught.value)


def test_names_are_rigid_inside_the_function():
    bindings = Bindings()
    bindings.assume(shaped("B T"))
    bindings.copy().match(shaped("B free"), Spec(None, (named("B"), 3), None), RESULT)
    with pytest.raises(ShapeError, match=r"must return its result .* is T, not B; reorder"):
        bindings.match(shaped("B T"), Spec(None, parse_axes("T B"), None), RESULT)


def test_dtypes_and_devices():
    pattern = Pattern(dtype_variable("F", FLOAT.dtypes), (), device_variable("Dev"))
    bindings = Bindings()
    with pytest.raises(DTypeError, match=r"as a float dtype, but it is u8; use .astype\(f32\)"):
        bindings.copy().match(pattern, Spec("u8", (), "CPU"))
    bindings.match(pattern, Spec(None, (), None))
    bindings.match(pattern, Spec("f64", (), "OpenCL"))
    assert bindings.instantiate(pattern) == Spec("f64", (), "OpenCL")
    with pytest.raises(DTypeError, match="as f64, but it is f32"):
        bindings.match(pattern, Spec("f32", (), "OpenCL"))
    with pytest.raises(DeviceError, match="takes its input on OpenCL, but it is on CPU; use"):
        bindings.match(pattern, Spec("f64", (), "CPU"))
    with pytest.raises(DeviceError, match=r"on OpenCL, but it is on OpenCL\(1\)"):
        bindings.match(pattern, Spec("f64", (), "OpenCL(1)"))
    bindings.match(Pattern(device="CUDA"), Spec("f32", (), "CUDA(1)"))


def test_jaxtyping_strings():
    assert parse_axes("*batch #b _ _x rows=4 in {self.n} min(a,b)") == (
        Run("batch"), OrOne(named("b")), UNKNOWN, UNKNOWN, 4, named("in"), UNKNOWN, UNKNOWN,
    )  # fmt: skip


@pytest.mark.parametrize("text", ["a, b", "*a *b", "... ...", "a + b", "*3", "##a", "a#", "#"])
def test_malformed_jaxtyping_strings(text):
    with pytest.raises(ValueError, match=r"separate axes with spaces|only once"):
        parse_axes(text)
