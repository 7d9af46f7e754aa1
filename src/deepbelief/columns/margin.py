"""The distribution of one column of numbers: its levels, and how its values lie within each."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

_LEVELS = 24
_RAMPS = 8
_ROWS_IN_A_CELL = 12  # fewer would make the density noisy
_MOST_CELLS = 256
_STRAY = 1e-3  # rows' worth of weight beside a value that recurs: enough to keep a likelihood finite


@dataclass(frozen=True, eq=False)
class Margin:
    """A histogram on a grid of `step`s from `lows[0]`. A value that recurs, such as zero, has a cell to itself.

    The cells tile the range, and each belongs to one level. With whole numbers a step is 1, so a density is a
    probability. Weights are in rows, and both tails have that of their neighbour.
    """

    step: float
    lows: np.ndarray  # each cell's first value
    starts: np.ndarray  # the same in steps, and then the end of the last
    weights: np.ndarray
    levels: np.ndarray  # of each cell
    means: np.ndarray  # of each level
    knots: np.ndarray  # the levels between which its ramps rise

    @classmethod
    def of(cls, sample: np.ndarray, is_whole: bool) -> "Margin":
        values, counts = np.unique(sample if len(sample) else [0.0], return_counts=True)
        largest = values[-1]
        gap = 1.0 if is_whole or len(values) == 1 else float(f"{np.diff(values).min():.6g}")
        step = max(gap, float(np.ptp(values)) * 1e-12)
        places, firsts = np.unique(np.round((values - values[0]) / step), return_index=True)
        totals, counts, values = (
            np.add.reduceat(values * counts, firsts),
            np.add.reduceat(counts, firsts),
            values[firsts],
        )
        n_rows, ranks = counts.sum(), (counts.cumsum() - counts / 2) / counts.sum()
        # Levels are evenly spaced in normal scores, so that the tails, where squared errors arise, have their own.
        reach = -ndtri(np.clip(5 / n_rows, 0.005, 0.2))
        is_new_level = _changes(np.searchsorted(ndtr(np.linspace(-reach, reach, _LEVELS - 1)), ranks))
        is_new_level |= _sets_apart(counts >= n_rows / _LEVELS) | (len(values) <= _LEVELS)
        recurs = (counts >= max(3, n_rows / 2 / _MOST_CELLS)) | (counts.mean() >= 3) & (len(values) <= _MOST_CELLS)
        n_cells = min(n_rows / _ROWS_IN_A_CELL, _MOST_CELLS)
        first = np.flatnonzero(is_new_level | _sets_apart(recurs) | _changes((ranks * n_cells).astype(int)))
        last, level_starts = np.append(first[1:], len(values)) - 1, np.flatnonzero(is_new_level)
        # Each cell has a core from its first value to its last, and half of the gap on either side.
        borders = np.concatenate([[0], np.ceil((places[last][:-1] + 1 + places[first][1:]) / 2), places[-1:] + 1])
        low, high = places[first], places[last] + 1
        # A gap that is narrow beside the core is part of it, and so is one beside a value that was seen once.
        reach = np.where(recurs[first], 0, np.where(first == last, np.inf, high - low))
        low, high = (
            np.where(low - borders[:-1] <= reach, borders[:-1], low),
            np.where(borders[1:] - high <= reach, borders[1:], high),
        )
        starts = np.column_stack([borders[:-1], low, high]).ravel()
        sides = np.where(recurs[first], _STRAY, 0.4)
        weights = np.column_stack([sides, np.add.reduceat(counts, first) - 2 * sides, sides])
        lows = values[first, None] + (starts.reshape(-1, 3) - places[first, None]) * step
        is_kept, level_counts = np.diff(starts, append=borders[-1]) > 0, np.add.reduceat(counts, level_starts)
        weights[:, 1] += (weights * ~is_kept.reshape(-1, 3)).sum(1)
        lows, starts = lows.ravel()[is_kept], np.append(starts[is_kept], borders[-1])
        lows[-1] = min(lows[-1], largest - (starts[-1] - starts[-2] - 1) * step)  # values may lie off the grid
        return cls(
            step,
            lows,
            starts,
            weights.ravel()[is_kept],
            np.repeat(is_new_level.cumsum()[first] - 1, 3)[is_kept],
            np.add.reduceat(totals, level_starts) / level_counts,
            _knots(counts, level_starts),
        )

    @cached_property
    def level_weights(self) -> np.ndarray:
        return np.bincount(self.levels, self.weights)

    @cached_property
    def edges(self) -> np.ndarray:
        """The values at which the level changes."""
        return self.lows[0] + (self.starts[1:-1][np.diff(self.levels) > 0] - 0.5) * self.step

    @cached_property
    def heights(self) -> np.ndarray:
        """How many ramps each level has climbed."""
        return np.interp(self.means, self.means[self.knots], np.arange(len(self.knots)))

    @property
    def n_ramps(self) -> int:
        return max(len(self.knots) - 1, 1)

    @property
    def ramps(self) -> np.ndarray:
        """Each level's state."""
        return (self.heights[:, None] - np.arange(self.n_ramps)).clip(0, 1)

    @cached_property
    def blurred_log_density(self) -> float:
        """Within a level of a quarter of the median width."""
        return -math.log(np.median(np.bincount(self.levels, np.diff(self.starts))) * self.step / 4)

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """Of each value within its level. Beyond the range it falls as the square of the distance."""
        places, end = np.ceil((values - self.lows[0]) / self.step - 0.5), self.starts[-1]
        cells = (np.searchsorted(self.starts, places, side="right") - 1).clip(0, len(self.lows) - 1)
        is_lone = (np.diff(self.starts) == 1) & (self.weights > 2)
        tails, totals = np.where(is_lone[[0, -1]], _STRAY, 0.5), self.level_weights.copy()
        np.add.at(totals, [0, -1], tails)
        beyond, scale = np.maximum(-places, places - end + 1).clip(0, 1e150), max(end / 10, 1)
        tail = np.log(np.where(places < 0, *tails) * scale) - np.log((beyond + scale) * (beyond + scale - 1).clip(1))
        inside = np.log(self.weights / np.diff(self.starts))[cells]
        return np.where(beyond > 0, tail, inside) - np.log(totals[self.levels[cells]] * self.step)

    def draw(self, levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A value within each of these levels, and within the range that was seen."""
        weights = np.where(self.weights > _STRAY, self.weights, 0)
        totals = np.bincount(self.levels, weights)
        marks = totals.cumsum()[levels] - totals[levels] * rng.uniform(1e-9, 1 - 1e-9, len(levels))
        cells = np.searchsorted(weights.cumsum(), marks)
        steps = np.floor(rng.random(len(cells)) * np.diff(self.starts)[cells])
        values, is_exact = self.lows[cells] + steps * self.step, np.diff(self.starts)[cells] == 1
        rounded = values.round(min(3 - math.floor(math.log10(self.step)), 300))
        highest = self.lows[-1] + (self.starts[-1] - self.starts[-2] - 1) * self.step
        is_outside = (rounded < self.lows[0]) | (rounded > highest + 2 * abs(np.spacing(highest)))
        return np.where(is_exact | is_outside, values, rounded)


def _changes(labels: np.ndarray) -> np.ndarray:
    return np.diff(labels, prepend=-1) != 0


def _sets_apart(is_chosen: np.ndarray) -> np.ndarray:
    """Where a new run starts, if each chosen value is a run of its own."""
    return is_chosen | np.append(True, is_chosen[:-1])


def _knots(counts: np.ndarray, level_starts: np.ndarray) -> np.ndarray:
    """Evenly spread, and around the two largest point masses, which may mean something else than their neighbours."""
    around = np.pad(counts, 1)
    stands_out = (counts > 3 * np.maximum(around[:-2], around[2:])) & (counts >= counts.sum() / _LEVELS)
    masses = np.flatnonzero(stands_out)[np.argsort(-counts[stands_out], kind="stable")][:2]
    levels, last = np.searchsorted(level_starts, masses), len(level_starts) - 1
    even = np.linspace(0, last, _RAMPS + 1 - len(masses)).round().astype(np.int64)
    return np.unique(np.concatenate([even, levels - 1, levels, levels + 1]).clip(0, last))
