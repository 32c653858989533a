import typedgrad as tg
from typedgrad import CPU, D1, D2, Variable, f32, i64
from typedgrad.dims import B
from typedgrad.formula import Term, sin


@tg.elementwise
def snake(x: Term, a: Term) -> Term:
    return x + sin(a * x) ** 2


@tg.elementwise(gradient=lambda gy, y, x: gy)
def halved(x: Term) -> Term:
    return x / 2


def use(
    x: Variable[f32, D2[B, 6], CPU], a: Variable[f32, D1[6], CPU], n: Variable[i64, D1[6], CPU]
) -> None:
    _one = halved(x)  # is: f32 (B, 6) CPU
    _two = snake(a, x)  # is: f32 (B, 6) CPU
    _with_a_number = snake(x, 0.5)  # is: f32 (B, 6) CPU
    snake(x, a[:5])  # shape: snake 6 5
    halved(n)  # dtype: halved i64
