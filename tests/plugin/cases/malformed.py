# ruff: noqa: F821
from jaxtyping import Float

from typedgrad import CPU, D1, D2, DN, Variable, f32
from typedgrad.dims import B, Lead

width = 3


def each_has_one_error(
    a: Variable[D2, f32],  # valid-type: D2 dtype Variable[dtype,
    b: Variable[float],  # valid-type: float f32
    c: Variable[f32, CPU],  # valid-type: CPU shape
    d: Variable[f32, (3, 4)],  # valid-type: D2[B,
    e: Variable[f32, 7],  # valid-type: 7 shape
    f: Variable[f32, B],  # valid-type: B shape
    g: Variable[f32, D2, "cpu"],  # valid-type: cpu CPU
    h: Variable[f32, D2, CPU, CPU],  # valid-type: 3 4
    i: Variable[f32, D2[3]],  # valid-type: 2 1 Any
    j: Variable[f32, D2[*Lead, 3]],  # valid-type: DN
    k: Variable[f32, DN[..., 3]],  # valid-type: *Lead
    m: Variable[f32, D1[-1]],  # valid-type: -1 Any
    n: Variable[f32, D1[B // 2]],  # valid-type: quotes
    o: Variable[f32, D1["B / 2"]],  # valid-type: //
    p: Variable[f32, D1["Q // 2"]],  # valid-type: Q unquoted
    q: Variable[f32, D1[width]],  # valid-type: Final
    r: Variable[f32, D1[2.5]],  # valid-type: whole
    s: Float[Variable, "a, b"],  # valid-type: spaces
    t: Float[Variable, "*a *b"],  # valid-type: once
    u: Float[Variable, 3],  # valid-type: quotes
) -> None:
    pass
