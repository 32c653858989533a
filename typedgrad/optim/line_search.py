"""The search for a step that meets the strong Wolfe conditions. It tries the steps that PyTorch's
does, and where a loss is inf or NaN it backs off."""

import math
from collections.abc import Callable
from typing import NamedTuple

from typedgrad.core.variable import Variable

_DECREASE, _CURVATURE = 1e-4, 0.9  # Wolfe's c1 and c2.


class Point(NamedTuple):
    """A place on the line."""

    step: float
    loss: float
    slope: float
    gradient: Variable


def strong_wolfe(
    evaluate: Callable[[float], Point], start: Point, step: float, trials: int, resolution: float
) -> Point:
    """The best point after `step` and at most `trials` others, no closer than `resolution`."""

    def is_too_far(point: Point) -> bool:
        is_finite = math.isfinite(point.loss + point.slope)
        return not is_finite or point.loss > start.loss + _DECREASE * point.step * start.slope

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * start.slope

    # Go further, until a good point lies between the last two.
    before, point, tried = start, evaluate(step), 0
    while tried < trials:
        if is_too_far(point) or (tried > 1 and point.loss >= before.loss):
            break
        if is_flat(point):
            return point
        if point.slope >= 0:
            break
        bounds = point.step + 0.01 * (point.step - before.step), 10 * point.step
        before, point = point, evaluate(_cubic_minimum(before, point, *bounds))
        tried += 1
    else:
        before = start

    # Close in on it.
    low, high = _by_loss(before, point)
    was_near_an_end = False
    while tried < trials and abs(high.step - low.step) >= resolution:
        left, right = sorted((low.step, high.step))
        step, margin = _cubic_minimum(low, high, left, right), 0.1 * (right - left)
        is_near_an_end = min(right - step, step - left) < margin
        if is_near_an_end and (was_near_an_end or not left < step < right):
            step = right - margin if right - step < step - left else left + margin
            is_near_an_end = False
        was_near_an_end, point = is_near_an_end, evaluate(step)
        tried += 1
        if is_too_far(point) or point.loss >= low.loss:
            low, high = _by_loss(low, point)
        elif is_flat(point):
            return point
        else:
            low, high = point, low if point.slope * (high.step - low.step) >= 0 else high
    return low


def _by_loss(old: Point, new: Point) -> tuple[Point, Point]:
    is_better = new.loss < old.loss and math.isfinite(new.loss + new.slope)
    return (new, old) if is_better else (old, new)


def _cubic_minimum(a: Point, b: Point, left: float, right: float) -> float:
    """Where the cubic through two points is least, within bounds; or else halfway between those."""
    a, b = (a, b) if a.step <= b.step else (b, a)
    try:
        mixed = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step)
        root = math.sqrt(mixed * mixed - a.slope * b.slope)
        best = b.step - (b.step - a.step) * (b.slope + root - mixed) / (
            b.slope - a.slope + 2 * root
        )
    except (ValueError, ZeroDivisionError):
        best = math.nan
    return (left + right) / 2 if math.isnan(best) else min(max(best, left), right)
