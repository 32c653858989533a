"""Parts of formulas that stay finite, and keep their digits, far from 0."""

from typedgrad.backends import formula as f
from typedgrad.backends.formula import Term


def decay(x: Term) -> Term:
    """exp(-|x|), written so that its derivative is right at 0 too."""
    return f.exp(f.where(x >= 0, -x, x))


def logistic(x: Term) -> Term:
    small = decay(x)
    return f.where(x >= 0, 1, small) / (1 + small)
