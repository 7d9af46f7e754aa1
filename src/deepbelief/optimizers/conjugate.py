"""Polak-Ribiere conjugate gradient, with a line search for the strong Wolfe conditions."""

import math
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

Objective = Callable[[Tensor], tuple[float, Tensor]]
_SUFFICIENT_DECREASE, _FLATNESS, _MAX_EVALUATIONS = 0.05, 0.1, 20


class _Point(NamedTuple):
    step: float
    value: float
    slope: float
    gradient: Tensor


def conjugate_gradient(objective: Objective, start: Tensor, n_line_searches: int) -> tuple[Tensor, float]:
    """Minimise from `start`, beginning along the gradient. Returns the point reached and its value."""
    point = start
    value, gradient = objective(point)
    direction = -gradient
    slope = float(gradient @ direction)
    step = 1 / (1 - slope)
    for _ in range(n_line_searches):
        if not slope < 0:
            break
        found = _line_search(objective, point, direction, _Point(0.0, value, slope, gradient), step)
        if found.step == 0:
            break
        point = point.add(direction, alpha=found.step)
        beta = float(found.gradient @ (found.gradient - gradient) / (gradient @ gradient))
        value, gradient = found.value, found.gradient
        direction = direction.mul_(beta).sub_(gradient)
        if gradient @ direction >= 0:
            direction = -gradient
        last_slope, slope = slope, float(gradient @ direction)
        step = found.step * min(10.0, last_slope / slope) if slope else 0.0
    return point, value


def _line_search(objective: Objective, point: Tensor, direction: Tensor, origin: _Point, step: float) -> _Point:
    """Extrapolate until a minimum is bracketed, then narrow the bracket, both by cubic fits."""
    near, far, best = origin, None, origin
    for _ in range(_MAX_EVALUATIONS):
        value, gradient = objective(point.add(direction, alpha=step))
        trial = _Point(step, value, float(gradient @ direction), gradient)
        best = trial if value < best.value else best
        has_decreased = value <= origin.value + _SUFFICIENT_DECREASE * step * origin.slope
        if has_decreased and abs(trial.slope) <= -_FLATNESS * origin.slope:
            return trial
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
    return best


def _cubic_minimum(a: _Point, b: _Point) -> float:
    """Where the cubic with these values and slopes has its minimum; NaN if it has none."""
    try:
        excess = a.slope + b.slope - 3 * (a.value - b.value) / (a.step - b.step)
        root = math.sqrt(excess**2 - a.slope * b.slope)
        return b.step - (b.step - a.step) * (b.slope + root - excess) / (b.slope - a.slope + 2 * root)
    except (ArithmeticError, ValueError):
        return math.nan
