"""Polak-Ribiere conjugate gradient, with a line search for the strong Wolfe conditions."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol, Self, TypeVar

from torch import Tensor

_SUFFICIENT_DECREASE, _FLATNESS, _MAX_EVALUATIONS, _MAX_PROBES = 0.05, 0.1, 20, 8
_FIRST_DROP = 0.3  # the share of the value that the first step would remove, were the function linear
_PLATEAU = 1e-8  # a gradient below this share of the value ends the descent, whose steps would overflow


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


class _Fit(NamedTuple):
    slope: float  # of the value, at the first probe
    minimum: float
    skew: float  # how far from a parabola


def conjugate_gradient(point: P, n_line_searches: int) -> P:
    """Minimise a function that is never negative from `point`, beginning along the gradient."""
    direction = -point.gradient
    slope = float(point.gradient @ direction)
    step = _FIRST_DROP * point.value / -slope if slope else 0.0
    for n_left in reversed(range(n_line_searches)):
        if not (slope < 0 and 0 < _PLATEAU * point.value < math.sqrt(-slope)):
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
    """Find the minimum by values alone, through a cubic fitted to the origin, the best probe and its neighbour."""
    points: dict[float, P] = {}
    values: dict[float, float] = {}
    for _ in range(_MAX_PROBES):
        points[step] = point = line(step)
        values[step] = math.inf if math.isnan(point.value) else point.value
        best = min(sorted(values), key=values.__getitem__)
        nearest = sorted((abs(t - best), t, value) for t, value in values.items() if t == best or value < math.inf)
        probes = [(t, value) for _, t, value in nearest[:2]]
        # A loss that a few rows dominate falls and rises exponentially, and then its logarithm fits better.
        fit = min(_fit(origin, probes, False), _fit(origin, probes, True), key=lambda fit: fit.skew)
        if _has_decreased(origin, best, values[best]) and abs(fit.slope) <= -0.5 * _FLATNESS * origin.slope:
            break
        below = max((t for t in values if t < best), default=0.0)
        above = min((t for t in values if t > best), default=4 * best)
        step = min(max(fit.minimum, below + 0.1 * (best - below)), best + 0.7 * (above - best))
        if step in values:
            break
    return best, points[best]


def _fit(origin: _Trial, probes: list[tuple[float, float]], is_logarithmic: bool) -> _Fit:
    """Fit linear t + square t^2 + cube t^3 to the relative change of the value, at one or two (step, value) pairs."""
    linear = origin.slope / origin.value

    def bend(step: float, value: float) -> float:
        change = math.log(max(value / origin.value, 1e-30)) if is_logarithmic else value / origin.value - 1
        return (change / step - linear) / step

    (step, value), other = probes[0], probes[-1]
    cube = (bend(*other) - bend(step, value)) / (other[0] - step) if len(probes) > 1 else 0.0
    square = bend(step, value) - cube * step
    slope = (value if is_logarithmic else origin.value) * (linear + step * (2 * square + 3 * cube * step))
    discriminant = square * square - 3 * cube * linear
    root = square + math.sqrt(discriminant) if discriminant >= 0 else 0.0
    return _Fit(slope, -linear / root if root > 0 else math.inf if slope < 0 else 0.0, abs(cube))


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
