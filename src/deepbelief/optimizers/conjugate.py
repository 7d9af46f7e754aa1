"""Polak-Ribiere conjugate gradient, with a line search for the strong Wolfe conditions."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol, Self, TypeVar

from torch import Tensor

_SUFFICIENT_DECREASE, _FLATNESS, _MAX_EVALUATIONS, _MAX_PROBES = 0.05, 0.1, 20, 8
_FIRST_DROP = 0.3  # the share of the value that the first step would remove, were the function linear


class Point(Protocol):
    """A point of the function to minimise. Its gradient may cost far more than its value, so few are asked for."""

    value: float

    @property
    def gradient(self) -> Tensor: ...

    def along(self, direction: Tensor) -> Callable[[float], Self]:
        """The point at any multiple of `direction` from here."""


P = TypeVar("P", bound=Point)


class _Trial(NamedTuple):
    step: float
    value: float
    slope: float


def conjugate_gradient(point: P, n_line_searches: int) -> P:
    """Minimise a function that is never negative from `point`, beginning along the gradient."""
    direction = -point.gradient
    slope = float(point.gradient @ direction)
    step = _FIRST_DROP * point.value / -slope if slope else 0.0
    for n_left in reversed(range(n_line_searches)):
        if not slope < 0 < step:
            break
        line, origin = point.along(direction), _Trial(0.0, point.value, slope)
        step, found = _aim(line, origin, step)
        if not n_left and _has_decreased(origin, step, found.value):
            return found  # no direction follows, so no gradient is needed
        step, found = _refine(line, direction, origin, step, found)
        if not found.value < point.value:
            break
        old, gradient, point = point.gradient, found.gradient, found
        direction = direction.mul_(float(gradient @ (gradient - old) / (old @ old))).sub_(gradient)
        if gradient @ direction >= 0:
            direction = -gradient
        slope = float(gradient @ direction)
        step = step * min(10.0, origin.slope / slope) if slope else 0.0
    return point


def _has_decreased(origin: _Trial, step: float, value: float) -> bool:
    return value <= origin.value + _SUFFICIENT_DECREASE * step * origin.slope


def _aim(line: Callable[[float], P], origin: _Trial, step: float) -> tuple[float, P]:
    """Find the minimum by values alone, through a cubic fitted to the origin and the last two probes."""
    last_step = last_bend = math.nan
    for n_left in reversed(range(_MAX_PROBES)):
        point = line(step)
        # The model is value(t) = origin.value + origin.slope t + square t^2 + cube t^3.
        bend = ((point.value - origin.value) / step - origin.slope) / step
        cube = (bend - last_bend) / (step - last_step) if math.isfinite(last_bend) else 0.0
        square = bend - cube * step
        slope = origin.slope + step * (2 * square + 3 * cube * step)
        if not n_left or abs(slope) <= -0.5 * _FLATNESS * origin.slope:
            break
        discriminant = square * square - 3 * cube * origin.slope
        root = square + math.sqrt(discriminant) if discriminant >= 0 else 0.0
        guess = -origin.slope / root if root > 0 else math.inf if slope < 0 else 0.0
        last_step, last_bend, step = step, bend, min(max(guess, 0.1 * step), 10 * step)
        if step == last_step:
            break
    return step, point


def _refine(line: Callable[[float], P], direction: Tensor, origin: _Trial, step: float, point: P) -> tuple[float, P]:
    """Until the Wolfe conditions hold, extrapolate to bracket a minimum and then narrow the bracket, by cubic fits."""
    near, far, best = origin, None, (step, point)
    for _ in range(_MAX_EVALUATIONS):
        trial = _Trial(step, point.value, float(point.gradient @ direction))
        best = best if best[1].value <= point.value or math.isnan(point.value) else (step, point)
        has_decreased = _has_decreased(origin, step, trial.value)
        if has_decreased and abs(trial.slope) <= -_FLATNESS * origin.slope:
            return step, point
        previous = near
        if has_decreased and trial.slope < 0:
            near = trial
        else:
            far = trial
        if far is None:
            guess = _cubic_minimum(previous, near)
            step = min(max(guess, 1.1 * step), 3 * step) if guess > step else 3 * step
        else:
            guess, margin = _cubic_minimum(near, far), 0.1 * (far.step - near.step)
            inside = min(max(guess, near.step + margin), far.step - margin)
            step = inside if math.isfinite(guess) else (near.step + far.step) / 2
        point = line(step)
    return best


def _cubic_minimum(a: _Trial, b: _Trial) -> float:
    """Where the cubic with these values and slopes has its minimum; NaN if it has none."""
    try:
        excess = a.slope + b.slope - 3 * (a.value - b.value) / (a.step - b.step)
        root = math.sqrt(excess**2 - a.slope * b.slope)
        return b.step - (b.step - a.step) * (b.slope + root - excess) / (b.slope - a.slope + 2 * root)
    except (ArithmeticError, ValueError):
        return math.nan
