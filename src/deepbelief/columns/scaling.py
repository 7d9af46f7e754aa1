"""Choosing unit types and scaling from the training rows."""

import numpy as np
import torch

from deepbelief.columns.encoding import Encoding, Measures, Ramps, Scaling, check_magnitude
from deepbelief.columns.table import Columns
from deepbelief.engine.rows import Matrix, dense_block, fixed_sample
from deepbelief.models.units import BERNOULLI, GAUSSIAN, VisibleUnits

_SAMPLE_CELLS = 2**21
_MOST_RAMPS = 384  # they are most of the first layer's work


def learn_encoding(
    matrix: Matrix, columns: Columns, units: VisibleUnits | None, supervised: bool, streams: bool = False
) -> Encoding:
    """Map intensities to [0, 1] for Bernoulli units, and standardise everything else for Gaussian ones.

    A `supervised` model owes no reconstruction, so it also gets robust scaling, flags and ramps. If the model
    `streams`, later chunks may vary where these rows do not. `units` of None are chosen.
    """
    measures, wants_binary = Measures(columns), units is not None and units.is_binary
    may_keep_values = wants_binary or not supervised
    needs_no_scale = may_keep_values and measures.are_all and matrix.min() >= 0 and matrix.max() <= 1  # nor has gaps
    measured = matrix[fixed_sample(matrix.shape[0], 1000)] if needs_no_scale else matrix
    low, high, mean, std, has_gaps = _column_statistics(measured, measures)
    if np.isnan(low).all() and not any(column.n_inputs for column in columns.alike):
        raise ValueError("Input X contains NaN in every cell.")
    low, high, mean, std = np.nan_to_num([low, high, mean, std])
    sample_rows = fixed_sample(matrix.shape[0], int(np.clip(_SAMPLE_CELLS // matrix.shape[1], 200, 10_000)))
    keeps_values = may_keep_values and bool((low >= 0).all() and (high <= 1).all())
    sample = measures.of_block(dense_block(matrix, sample_rows[: 0 if keeps_values else None])).astype(np.float64)
    sample = np.where(np.isnan(sample), mean, sample)

    is_intensity = _is_intensity(sample, low, high)
    units = units or (BERNOULLI if keeps_values or is_intensity else GAUSSIAN)

    limits: tuple[float, float] | None = (-1e6, 1e6)
    varies, squash = high > low, False
    if keeps_values:
        shift, spread, limits = np.zeros_like(low), np.ones_like(low), None
    elif wants_binary or is_intensity:
        typical = np.median((high - low)[varies]) if varies.any() else 1.0
        shift, spread = low, np.where(varies, high - low, typical)
        limits = (-1.0, 2.0) if supervised else limits
    else:
        shift, spread, squash = mean, std, supervised
        if supervised:
            bulk = np.clip(sample, *np.quantile(sample, [0.02, 0.98], axis=0))
            shift, spread = bulk.mean(0), np.where(np.ptp(bulk, axis=0) > 0, bulk.std(0), std)
        spread = np.where(varies & (spread > 0), spread, np.maximum(np.abs(shift), 1) if streams else np.inf)

    scaling = Scaling(
        torch.tensor(shift), torch.tensor(1 / spread), torch.tensor(shift if squash else mean), limits, squash
    )
    others = [start for column, start in zip(columns.kinds, columns.starts, strict=False) if column.n_inputs]
    is_gappy = bool(has_gaps.any() or any(np.isnan(matrix[:, place]).any() for place in others))
    flagged = torch.from_numpy(np.flatnonzero(has_gaps & supervised))
    return Encoding(columns, units, scaling, is_gappy, flagged, _ramps(scaling, sample, matrix.shape[0] * squash))


def _column_statistics(matrix: Matrix, measures: Measures) -> tuple[np.ndarray, ...]:
    """Each numeric column's minimum, maximum, mean, standard deviation and whether it has gaps, in one pass."""
    low, high, origin = np.full((3, len(measures)), np.nan)
    count, total, squares = np.zeros((3, len(measures)))
    step = max(_SAMPLE_CELLS // 8 // matrix.shape[1], 16)
    for start in range(0, matrix.shape[0], step):
        block = measures.of_block(dense_block(matrix, slice(start, start + step)))
        low, high = np.fmin(low, np.fmin.reduce(block)), np.fmax(high, np.fmax.reduce(block))
        check_magnitude(np.stack([low, high]))
        origin = np.where(np.isnan(origin), low, origin)  # sums about a value of the column lose no precision
        offsets = block - origin
        sums = offsets.sum(0)
        if np.isnan(sums).any():
            count -= np.isnan(offsets).sum(0)
            sums = np.nan_to_num(offsets, copy=False).sum(0)
        count += len(block)
        total += sums
        squares += np.einsum("ij,ij->j", offsets, offsets)
    mean = total / np.maximum(count, 1)
    std = np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean**2, 0))
    return low, high, origin + mean, std, (count < matrix.shape[0]) & (count > 0)


def _is_intensity(sample: np.ndarray, low: np.ndarray, high: np.ndarray) -> bool:
    """Like pixels, flags or counts: nearly all columns start at zero, are often there, and fill their range."""
    n_on = (sample > 0).sum(0)
    used = (n_on > 0) & (high > low)
    if not used.any() or (low < 0).any():
        return not (low != 0).any()
    mean_when_on = sample.sum(0)[used] / n_on[used]
    fills_range = (low[used] == 0) & (mean_when_on >= 0.05 * high[used])
    return bool(
        n_on[used].mean() <= 0.8 * len(sample) and fills_range.mean() >= 0.9 and (low[used] <= high[used] / 2).all()
    )


def _ramps(scaling: Scaling, sample: np.ndarray, n_rows: int) -> Ramps:
    """Piecewise-linear quantile encoding (Gorishniy et al. 2022), with at least 16 rows to a bin."""
    n_columns = sample.shape[1]
    n_bins = min(n_rows // 16, 32, _MOST_RAMPS // max(n_columns, 1))
    if n_bins < 3 or not n_columns:
        return Ramps(torch.zeros(0, dtype=torch.int64), *torch.zeros(2, 0, dtype=torch.float32))
    scaled = scaling.scale(torch.from_numpy(sample)).numpy()
    knots = np.quantile(scaled, np.linspace(0, 1, n_bins + 1), axis=0, method="nearest").T
    widths = np.diff(knots)
    is_ramp = widths > 1e-6
    columns, bins = np.nonzero(is_ramp & (is_ramp.sum(1, keepdims=True) > 1))
    return Ramps(*map(torch.from_numpy, (columns.copy(), knots[columns, bins], 1 / widths[columns, bins])))
