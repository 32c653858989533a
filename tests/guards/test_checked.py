"""`@tg.checked`, and the guards that need no decorator."""

import copy
import dataclasses
import functools
import inspect
import pickle
import sys
import types
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Generic, Literal, Self

import numpy as np
import pytest
from beartype.roar import BeartypeCallHintParamViolation, BeartypeCallHintReturnViolation
from jaxtyping import Complex64, Float, Int

import typedgrad as tg
from typedgrad import CPU, CUDA, D1, D2, DN, OpenCL, Variable, f32, f64, i64, nn
from typedgrad.annotations import guards
from typedgrad.dims import B, C, Dev, F, H, In, K, Lead, N, Out, S


def zeros(*shape, **options):
    return tg.zeros(shape, **options)


def module_from(source):
    module = types.ModuleType("users_code")
    vars(module).update({name: value for name, value in globals().items() if name[0] != "_"})
    exec(inspect.cleandoc(source), vars(module))
    return module


class Dense(nn.Module, Generic[In, Out, Dev]):
    def __init__(self, n_in: In, n_out: Out = 2, *, device: Dev) -> None:
        super().__init__()
        self.weight = nn.Parameter(tg.zeros((n_in, n_out), device=device))

    def forward(self, x: Variable[f32, D2[B, In], Dev]) -> Variable[f32, D2[B, Out], Dev]:
        return x @ self.weight


def test_names_agree_across_arguments_and_result():
    @tg.checked
    def product(
        a: Variable[F, D2[N, K], Dev], b: Variable[F, D2[K, C], Dev], *, flip: bool = False
    ) -> Variable[F, D2[N, C], Dev]:
        return (a @ b).T if flip else a @ b

    for _ in range(2):  # The second time, verdicts are remembered.
        assert product(zeros(2, 3), b=zeros(3, 4)).shape == (2, 4)
        with pytest.raises(tg.ShapeError) as caught:
            product(zeros(2, 3), zeros(5, 4))
        assert str(caught.value) == (
            "product takes b with the shape (K, C), but axis 0 of (5, 4) is 5, not K = 3 (from a)"
        )
        with pytest.raises(tg.DTypeError, match="takes b as f32, but it is f64"):
            product(zeros(2, 3), zeros(3, 4, dtype=f64))
        with pytest.raises(tg.ShapeError, match="product must return its result"):
            product(zeros(2, 3), zeros(3, 4), flip=True)
        with pytest.raises(tg.DTypeError, match=r"ndarray; use tg.variable"):
            product(np.zeros((2, 3)), zeros(3, 4))
    with tg.dry_run(), pytest.raises(tg.DeviceError, match="takes b on CUDA, but it is on CPU"):
        product(zeros(2, 3, device=CUDA()), zeros(3, 4))
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'b'"):
        product(zeros(2, 3))
    assert list(inspect.signature(product).parameters) == ["a", "b", "flip"]


def test_the_rule_runs_once_for_each_layout(monkeypatch):
    calls, check = [], guards.Guard.check_arguments
    monkeypatch.setattr(
        guards.Guard, "check_arguments", lambda *args: calls.append(1) or check(*args)
    )

    @tg.checked
    def scale(x: Variable[f32, S], by: float | Variable) -> Variable[f32, S]:
        return x

    for by in range(10):
        scale(zeros(3 + by % 2), by / 2)
    assert len(calls) == 2


def test_beartype_checks_the_rest():
    @tg.checked
    @tg.no_grad()
    def f(x: Variable[f32, D1[N]], rate: float, label: Any) -> tuple[Variable[f32, D1[N]], str]:
        return x[: int(rate)] * 2, label

    y, _ = f(zeros(2, requires_grad=True), 2, "a")
    assert not y.requires_grad
    with pytest.raises(BeartypeCallHintParamViolation):
        f(zeros(2), "2", "a")
    with pytest.raises(BeartypeCallHintReturnViolation):
        f(zeros(2), 2.0, 0)
    with pytest.raises(tg.ShapeError, match="must return item 0 of its result"):
        f(zeros(2), 1.0, "a")


def test_plain_arguments_bind_names():
    @tg.checked
    def make(n: N, dtype: type[F], device: Dev, made: Any) -> Variable[F, D1["2 * N"], Dev]:
        return made

    @tg.checked
    def unrelated(a: N, b: N) -> N:
        return a + b

    assert unrelated(1, 2) == 3
    make(2, f32, CPU(), zeros(4))
    for arguments, error in [
        ((3, f32, CPU()), tg.ShapeError),
        ((2, f64, CPU()), tg.DTypeError),
        ((2, f32, OpenCL()), tg.DeviceError),
    ]:
        with pytest.raises(error):
            make(*arguments, zeros(4))


Row = Variable[f32, D1[N]]


@pytest.mark.parametrize(
    ("hint", "good", "bad", "words"),
    [
        (Row | None, None, zeros(3), "takes y with"),
        (Row | None, zeros(2), 1.5, "type float"),
        (Row | float, 1.5, zeros(3), "takes y with"),
        (Row | Variable[i64, D2[N, N]], zeros(2, 2, dtype=i64), zeros(2, 3, dtype=i64), "takes y"),
        (list[Row], [zeros(2)] * 3, [zeros(2), zeros(2), zeros(3)], "y[2]"),
        (Sequence[Row | None], (None, zeros(2)), (None, zeros(3)), "y[1]"),
        (Iterable[Row], iter([zeros(3)]), [zeros(3)], "y[0]"),
        (tuple[Row, ...], (), (zeros(3),), "y[0]"),
        (tuple[int, Row] | None, (1, zeros(2)), (1, zeros(2), 3), "tuple of 2, but it has 3"),
        (tuple[Row, Row], (zeros(2), zeros(2)), zeros(2), "tuple of 2"),
        (dict[str, list[Row]], {"a": []}, {"a": [zeros(3)]}, "y['a'][0]"),
        (Annotated[Row, "doc"], zeros(2), zeros(3), "takes y"),
        (nn.Parameter[f32, D1[N]], nn.Parameter(zeros(2)), zeros(2), "as a Parameter"),
        (Variable[f32, D2["H // 2", "N + 1"]], zeros(9, 3), zeros(9, 2), "N + 1 = 3"),
        (Variable[f32, DN[*Lead, N]], zeros(5, 6, 2), zeros(2, 5), "axis 1"),
        (Float[Variable, "*batch #N"], zeros(5, 1), zeros(5, 3), "not 1 or N = 2"),
        (Int[Variable, "... 2*N"], zeros(4, dtype=i64), zeros(4), "as i32 or i64"),
    ],
)
def test_unions_and_containers(hint, good, bad, words):
    @tg.checked
    def f(x: Row, y: hint) -> None:
        pass

    f(zeros(2), good)
    with pytest.raises(tg.MismatchError) as caught:
        f(zeros(2), bad)
    assert words in str(caught.value)


def test_variadic_parameters_and_defaults():
    @tg.checked
    def f(*xs: Row, mask: Row = None, **more: Row) -> None:
        pass

    f(zeros(2), zeros(2), extra=zeros(2))
    with pytest.raises(tg.ShapeError, match=r"xs\[1\]"):
        f(zeros(2), zeros(3), extra=zeros(2))
    with pytest.raises(tg.ShapeError, match=r"more\['extra'\]"):
        f(zeros(2), zeros(2), extra=zeros(3))
    with pytest.raises(tg.ShapeError, match="takes mask"):
        f(zeros(2), mask=zeros(3))


def test_a_constructor_binds_its_instance():
    narrow, wide = Dense(3, device=CPU()), Dense(n_in=5, n_out=4, device=CPU())
    for model in (narrow, copy.deepcopy(narrow), pickle.loads(pickle.dumps(narrow))):
        assert model(zeros(7, 3)).shape == (7, 2)
        assert wide(zeros(7, 5)).shape == (7, 4)
        with pytest.raises(tg.ShapeError, match=r"^Dense takes its input .* In = 3 \(from the con"):
            model(zeros(7, 5))
    assert list(narrow.state_dict()) == ["weight"]
    narrow.weight = nn.Parameter(zeros(3, 9))
    with pytest.raises(tg.ShapeError, match=r"must return its result .* 9, not Out = 2"):
        narrow(zeros(7, 3))
    with tg.dry_run(), pytest.raises(tg.DeviceError) as caught:
        Dense(3, device=OpenCL())(zeros(7, 3))
    assert str(caught.value) == (
        "Dense takes its input on OpenCL, but it is on CPU; use .to(device)"
    )


def test_each_class_has_its_own_names():
    class Flipped(Dense[Out, In, CPU], Generic[In, Out]):
        def __init__(self, n_in: In, n_out: Out) -> None:
            super().__init__(n_out, n_in, device=CPU())

        def forward(self, x: Variable[f32, D2[Out, B]]) -> Variable[f32, D2[B, In]]:
            return super().forward(x.T)

    assert Flipped(2, 3)(zeros(3, 7)).shape == (7, 2)
    with pytest.raises(tg.ShapeError, match="Out = 3"):
        Flipped(2, 3)(zeros(2, 7))


def test_names_from_a_config_a_field_and_a_base():
    @dataclasses.dataclass(frozen=True)
    class Config(Generic[C]):
        width: C

    class Same(nn.Module, Generic[H]):
        def forward(self, x: Variable[f32, D1[H]]) -> Variable[f32, D1[H]]:
            return x

    class Configured(nn.Module, Generic[H]):
        def __init__(self, config: Config[H]) -> None:
            pass

        def forward(self, x: Variable[f32, D1[H]]) -> Variable:
            return x

    @dataclasses.dataclass
    class Fields(nn.Module, Generic[H]):
        width: H

        def forward(self, x: Variable[f32, D1[H]]) -> Variable:
            return x

    class Fixed(Same[Literal[4]]):
        pass

    class Heir(Configured[N], Generic[N]):
        def forward(self, x: Row) -> Variable:
            return x

    free = Same()
    assert [free(zeros(n)).shape for n in (4, 5)] == [(4,), (5,)]
    for model in (Configured(Config(4)), Fields(4), Fixed(), Heir(Config(4))):
        model(zeros(4))
        with pytest.raises(tg.ShapeError, match=r"not [HN] = 4"):
            model(zeros(5))


def test_checked_methods_and_classes():
    class ByMethod(Generic[N]):
        def __init__(self, n: N) -> None:
            pass

        @tg.checked
        def take(self, x: Row, count: int = 0) -> Self:
            return self

        @staticmethod
        @tg.checked
        def static(x: Row) -> None:
            pass

    @tg.checked
    class Whole(nn.Module, Generic[N]):
        def __init__(self, n: N) -> None:
            pass

        def take(self, x: Row, count: int = 0) -> "Whole[N]":
            return self

        forward = take

        @staticmethod
        def static(x: Row) -> None:
            pass

        @property
        def row(self) -> Row:
            return zeros(3)

    for thing in (ByMethod(2), Whole(2)):
        assert thing.take(zeros(2)) is thing
        thing.static(zeros(5))
        with pytest.raises(tg.ShapeError, match=f"{type(thing).__name__}.take takes its input"):
            thing.take(zeros(3))
        with pytest.raises(BeartypeCallHintParamViolation):
            thing.take(zeros(2), "one")
        with pytest.raises(tg.ShapeError, match="rank 1"):
            thing.static(zeros(5, 5))
    with pytest.raises(tg.ShapeError, match="must return"):
        _ = Whole(2).row
    with pytest.raises(BeartypeCallHintParamViolation):
        Whole(2)(zeros(2), "one")
    with pytest.raises(TypeError, match="a function or a class, not partial"):
        tg.checked(functools.partial(zeros))


def test_functions_are_guarded():
    class Total(tg.Function):
        def forward(self, x: Variable[F, D2[B, N]]) -> Variable[F, D1[B]]:
            return x.sum(axis=1)

        def backward(self, gy: Variable[F, D1[B]]) -> Variable[F, D2[B, N]]:
            return gy

    with pytest.raises(tg.DTypeError, match="Total takes its input as a float dtype"):
        Total()(zeros(2, 3, dtype=i64))
    with pytest.raises(tg.ShapeError, match=r"Total.backward must return its result with rank 2"):
        Total()(zeros(2, 3, requires_grad=True)).sum().backward()


def test_the_packages_own_classes_are_not_guarded():
    def subclasses(cls):
        return [one for sub in cls.__subclasses__() for one in (sub, *subclasses(sub))]

    ours = [x for x in subclasses(nn.Module) + subclasses(tg.Function) if "typedgrad." in repr(x)]
    assert len(ours) > 10
    assert not [cls for cls in ours if guards.guard_of(cls.forward)]


def test_annotations_as_text():
    code = module_from("""
        from __future__ import annotations

        def build():
            from typing import TypeVar

            Width = TypeVar("Width", bound=int)

            class Local(nn.Module, Generic[Width]):
                def __init__(self, width: Width, other: OnlyForMypy = None) -> None: ...

                def forward(self, x: Variable[f32, D1[Width]], y: OnlyForMypy = None) -> Later:
                    return x

            return Local

        @tg.checked
        def unquoted(x: Variable[f32, D2[H, H // 2]]): ...

        @tg.checked
        def short(x: Variable[f32, D2[H]]): ...

        @tg.checked
        def commas(x: Float[Variable, "a, b"]): ...

        Local = build()
        Later = Variable[f32, D1[2]]
    """)
    code.Local(2)(zeros(2), "anything")
    with pytest.raises(tg.ShapeError, match="not Width = 2"):
        code.Local(2)(zeros(3))
    with pytest.raises(tg.ShapeError, match="must return"):
        code.Local(3)(zeros(3))
    for function, advice in [
        (code.unquoted, "must be quoted"),
        (code.short, "D2 takes 2 sizes"),
        (code.commas, "spaces"),
    ]:
        with pytest.raises(TypeError, match=f"malformed annotation for x: .*{advice}"):
            function(zeros(2, 1))


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the syntax is new in Python 3.12")
@pytest.mark.parametrize("first_line", ["pass", "from __future__ import annotations"])
def test_type_parameter_syntax(first_line):
    code = module_from(f"""
        {first_line}
        type Table[Wide: int, Tall: int] = Variable[f32, D2[Tall, Wide]]

        class Net[Width: int, On: tg.Device](nn.Module):
            def __init__(self, width: Width, device: On) -> None: ...

            def forward[Rows: int, *Rest](
                self, x: Table[Width, Rows], y: Variable[f32, DN[*Rest, Rows], On]
            ) -> Table[Rows, Width]:
                return x.T
    """)
    assert code.Net(3, CPU())(zeros(2, 3), zeros(5, 2)).shape == (3, 2)
    with pytest.raises(tg.ShapeError, match="Width = 3"):
        code.Net(3, CPU())(zeros(2, 4), zeros(5, 2))
    with pytest.raises(tg.ShapeError, match="Rows = 2"):
        code.Net(3, CPU())(zeros(2, 3), zeros(5, 3))
    with pytest.raises(tg.DeviceError):
        code.Net(3, CUDA())(zeros(2, 3), zeros(5, 2))


def test_a_dtype_that_cannot_occur():
    @tg.checked
    def f(x: Complex64[Variable, "..."]) -> None:
        pass

    with pytest.raises(TypeError, match="takes no dtype of typedgrad"):
        f(zeros(1))


def test_guards_can_be_turned_off_but_rules_cannot(monkeypatch):
    monkeypatch.setenv("TYPEDGRAD_GUARDS", "0")

    def first(x: Row) -> Row:
        return x[0]

    class Square(nn.Module):
        def forward(self, x: Row) -> Row:
            return x @ x

    assert tg.checked(first) is first
    assert isinstance(zeros(2, 2), Row)
    assert Square()(zeros(2, 2)).shape == (2, 2)
    with pytest.raises(tg.ShapeError):
        Square()(zeros(2, 3))
