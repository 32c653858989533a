"""`Variable[...]` as a run-time type."""

import re
import subprocess
import sys
import typing
from typing import Any, Literal, Optional, TypeVar

import numpy as np
import pytest
from beartype import beartype
from beartype.roar import BeartypeCallHintParamViolation, BeartypeCallHintReturnViolation
from jaxtyping import Bool, Float, Float32, Int, TypeCheckError, jaxtyped
from typing_extensions import TypeAliasType

import typedgrad as tg
from typedgrad import CPU, CUDA, D0, D1, D2, D3, D4, DN, Device, OpenCL, Variable, f32, f64, i64, nn
from typedgrad.dims import B, C, Dev, F, H, I, Lead, N, S

Wide = TypeVar("Wide", np.float32, np.float64)
Halved = Variable[F, D3[B, "H // 2", H], Dev]
Rows = D2[B, 4]


@pytest.mark.parametrize(
    ("hint", "fits"),
    [
        (Variable[f32, D2[3, 4], CPU], True),
        (Variable[f32], True),
        (Variable[f32, 2], True),
        (Variable[f32, Literal[2], Device], True),
        (Variable[Any, D2[Any, Literal[4]], Dev], True),
        (Variable[F, S, Dev], True),
        (Variable[Wide, D2[int, N]], True),
        (Variable[np.floating[Any], DN[*Lead, 4], CPU | CUDA], True),
        (Variable[f32 | f64, DN[3, *Lead, 4]], True),
        (Variable[f32, D2[B, "B + 1"]], True),
        (Variable[f32, D2[Literal["H // 2"], C]], True),
        (Variable[f32, Rows[3]], True),
        (Variable[f32, tuple[Any, Any]], True),
        (Variable[f64], False),
        (Variable[I], False),
        (Variable[f32, 3], False),
        (Variable[f32, D0], False),
        (Variable[f32, D2[B, B]], False),
        (Variable[f32, D2[B, "2 * B"]], False),
        (Variable[f32, D2[4, 3]], False),
        (Variable[f32, DN[*Lead, 3]], False),
        (Variable[f32, DN[*Lead, B, 3, 4]], False),
        (Variable[f32, Rows[Literal[5]]], False),
        (Variable[f32, D2, OpenCL], False),
        (Variable[f32, D2, OpenCL | CUDA], False),
        (nn.Parameter[f32, D2], False),
    ],
    ids=repr,
)
def test_beartype(hint, fits):
    @beartype
    def take(x: hint, optional: hint | None = None, many: list[hint] | None = None) -> None:
        pass

    x = tg.zeros((3, 4))
    assert isinstance(x, hint) == fits
    assert not isinstance(x.numpy(), hint)
    if fits:
        take(x, x, [x])
    else:
        with pytest.raises(BeartypeCallHintParamViolation):
            take(x)


def test_beartype_says_why():
    @beartype
    def flatten(x: Variable[f32, D3]) -> Variable[f32, D2[B, 10]]:
        return x.flatten(1)

    with pytest.raises(BeartypeCallHintReturnViolation, match=r"axis 1 of \(2, 9\) is 9, not 10"):
        flatten(tg.zeros((2, 3, 3)))


def test_type_variables_of_one_name_stay_apart():
    def taking(bound):
        hint = Variable[TypeVar("X", bound=bound)]

        @beartype
        def take(x: hint) -> None:
            pass

        return take

    floats, integers = taking(np.floating), taking(np.integer)
    floats(tg.zeros((1,)))
    with pytest.raises(BeartypeCallHintParamViolation):
        integers(tg.zeros((1,)))


def test_aliases_are_substituted():
    assert Halved[f32, N, 8, CPU] == Variable[f32, D3[N, 4, 8], CPU]
    assert Halved[F, 2, N, Any][f64, Literal[6]] == Variable[f64, D3[2, 3, 6]]
    assert Variable[F, S][f32, D1[N]] == Variable[f32, D1[N]]
    assert Variable[f32, DN[*Lead, C]][B, 2, 3] == Variable[f32, D3[B, 2, 3]]
    nested = Optional[tuple[Halved, Variable[F, Rows]]][f32, 1, 2, CPU]  # noqa: UP045
    assert nested == tuple[Variable[f32, D3[1, 1, 2], CPU], Variable[f32, D2[1, 4]]] | None
    shape = TypeAliasType("shape", D2[B, C], type_params=(C, B))
    assert Variable[f32, shape[3, N]] == Variable[f32, D2[N, 3]]


def test_hints_survive_get_type_hints():
    def f(x: Halved, y: "Variable[f32, D4[B, 1, 'H // 2', H]]", z: Variable[f32, DN[*Lead, C]]):
        pass

    expected = [Halved, Variable[f32, D4[B, 1, "H // 2", H]], Variable[f32, DN[*Lead, C]]]
    assert list(typing.get_type_hints(f).values()) == expected


def test_a_subscripted_parameter_is_still_a_constructor():
    weight = nn.Parameter[f32, D1[3], CPU](tg.ones((3,)))
    assert type(weight) is nn.Parameter
    assert isinstance(weight, Variable[f32, D1[3]])
    assert not isinstance(weight, nn.Buffer[f32])


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("Variable[float, D2]", "float is not a dtype; write one of f16, bf16, f32"),
        ("Variable[np.int16]", "int16 is not a dtype"),
        ("Variable[D2, f32]", "D2 is not a dtype"),
        ("Variable[f32, CPU, D2]", "CPU is not a shape; write D0 to D6"),
        ("Variable[f32, (B, 784)]", "as in Variable[f32, D2[B, 784], CPU]"),
        ("Variable[f32, [64, 784]]", "[64, 784] is not a shape"),
        ("Variable[f32, B]", "B is not a shape"),
        ("Variable[f32, 'batch 784']", 'Float32[Variable, "batch 784"]'),
        ("Variable[f32, D2, CPU()]", "without parentheses"),
        ("Variable[f32, D2, 'cpu']", "'cpu' is not a device type"),
        ("Variable[f32, B, 784, CPU]", "put sizes inside the shape"),
        ("D2[B]", "D2 takes 2 sizes, but got 1"),
        ("D2[-1, 3]", "Any for an unknown size"),
        ("D2[..., 3]", "*Lead inside DN"),
        ("D2[None, 3]", "None is not a size"),
        ("D2[B, 1.5]", "1.5 is not a size"),
        ("D2[B, Dev]", "Dev is not a size"),
        ("D2[B, 'H / 2']", "with + - * //"),
        ("D2[*Lead, C]", "write DN[*Lead, 512]"),
        ("DN[*Lead, *Lead]", "one run of axes at most"),
        ("Halved[f32]", "takes arguments for F, B, H, Dev, but got 1"),
    ],
)
def test_a_malformed_annotation_says_how_to_write_it(text, advice):
    with pytest.raises(TypeError, match=re.escape(advice)):
        eval(text)


def test_jaxtyped():
    @jaxtyped(typechecker=beartype)
    def pick(
        x: Float32[Variable, "batch 4"], y: Int[Variable, " batch"], mask: Bool[Variable, "..."]
    ) -> Float[Variable[Any, Any, CPU], " batch"]:
        return x[:, 0]

    x, y = tg.zeros((3, 4)), tg.zeros((3,), dtype=i64)
    assert pick(x, y, x > 0).shape == (3,)
    for arguments in [(x, y[:2], x > 0), (x.astype(f64), y, x > 0), (x, y, x)]:
        with pytest.raises(TypeCheckError):
            pick(*arguments)


@pytest.mark.parametrize("order", ["typedgrad as tg, jaxtyping", "jaxtyping, typedgrad as tg"])
def test_jaxtyping_reads_dtypes_whichever_is_imported_first(order):
    program = f"""
import importlib.util, sys, typing, numpy
import {order.partition(",")[0]}
assert importlib.util.find_spec("jaxtyping").origin
import {order}
assert not any("jaxtyping" in type(finder).__module__ for finder in sys.meta_path)
weight = tg.nn.Linear(2, 3).weight
assert weight.dtype is tg.f32
for array in (tg.Variable, tg.nn.Parameter, tg.Variable[tg.f32, tg.D2], typing.Any):
    assert isinstance(weight, jaxtyping.Float32[array, "3 2"])
    assert not isinstance(weight, jaxtyping.Float64[array, "3 2"])
assert not isinstance(weight + 1, jaxtyping.Float32[tg.nn.Parameter, "3 2"])
assert isinstance(weight.numpy(), jaxtyping.Float32[numpy.ndarray, "3 2"])
"""
    subprocess.run([sys.executable, "-c", program], check=True)
