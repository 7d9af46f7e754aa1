"""Choosing unit types and scaling from the training rows."""

from dataclasses import replace

import numpy as np
import torch

from deepbelief.core.rows import fixed_sample
from deepbelief.estimators.encoder import Encoder, Matrix, check_magnitude, dense_block

_SAMPLE_CELLS = 2**21
_MOST_RAMPS = 512


def learn_encoder(
    matrix: Matrix, category_sizes: dict[int, int], visible_units: str, supervised: bool, streams: bool = False
) -> Encoder:
    """Map intensities to [0, 1] for Bernoulli units, and standardise everything else for Gaussian ones.

    A `supervised` model owes no reconstruction, so it also gets robust scaling, flags and ramps. If the model
    `streams`, later chunks may vary where these rows do not.
    """
    numeric = np.setdiff1d(np.arange(matrix.shape[1]), list(category_sizes))
    if not len(numeric) and not sum(category_sizes.values()):
        raise ValueError("X has no usable column: each one holds text that is different in nearly every row.")
    may_keep_values = visible_units == "bernoulli" or not supervised
    needs_no_scale = may_keep_values and not category_sizes and matrix.min() >= 0 and matrix.max() <= 1  # nor has gaps
    measured = matrix[fixed_sample(matrix.shape[0], 1000)] if needs_no_scale else matrix
    low, high, mean, std, has_gaps = _column_statistics(measured, numeric)
    if has_gaps.size and not category_sizes and np.isnan(low).all():
        raise ValueError("Input X contains NaN in every cell.")
    low, high, mean, std = np.nan_to_num([low, high, mean, std])
    sample_rows = fixed_sample(matrix.shape[0], int(np.clip(_SAMPLE_CELLS // matrix.shape[1], 200, 10_000)))
    keeps_values = may_keep_values and bool((low >= 0).all() and (high <= 1).all())
    sample = dense_block(matrix, sample_rows[: 0 if keeps_values else None])[:, numeric].astype(np.float64)
    sample = np.where(np.isnan(sample), mean, sample)

    is_intensity = _is_intensity(sample, low, high)
    if visible_units == "auto":
        visible_units = "bernoulli" if keeps_values or is_intensity else "gaussian"

    limits: tuple[float, float] | None = (-1e6, 1e6)
    varies, squash = high > low, False
    if keeps_values:
        shift, spread, limits = np.zeros_like(low), np.ones_like(low), None
    elif visible_units == "bernoulli" or is_intensity:
        typical = np.median((high - low)[varies]) if varies.any() else 1.0
        shift, spread = low, np.where(varies, high - low, typical)
        limits = (-1.0, 2.0) if supervised else limits
    else:
        shift, spread, squash = mean, std, supervised
        if supervised:
            bulk = np.clip(sample, *np.quantile(sample, [0.02, 0.98], axis=0))
            shift, spread = bulk.mean(0), np.where(np.ptp(bulk, axis=0) > 0, bulk.std(0), std)
        spread = np.where(varies & (spread > 0), spread, np.maximum(np.abs(shift), 1) if streams else np.inf)

    nothing = torch.zeros(0, dtype=torch.int64)
    encoder = Encoder(
        visible_units,
        torch.from_numpy(numeric),
        category_sizes,
        torch.tensor(shift),
        torch.tensor(1 / spread),
        torch.tensor(shift if squash else mean),
        limits,
        squash,
        bool(has_gaps.any() or any(np.isnan(matrix[:, position]).any() for position in category_sizes)),
        torch.from_numpy(np.flatnonzero(has_gaps & supervised)),
        nothing,
        nothing.float(),
        nothing.float(),
    )
    return _with_ramps(encoder, sample, matrix.shape[0]) if squash else encoder


def _column_statistics(matrix: Matrix, numeric: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each numeric column's minimum, maximum, mean, standard deviation and whether it has gaps, in one pass."""
    low, high, origin = np.full((3, len(numeric)), np.nan)
    count, total, squares = np.zeros((3, len(numeric)))
    step = max(_SAMPLE_CELLS // 8 // matrix.shape[1], 16)
    for start in range(0, matrix.shape[0], step):
        block = dense_block(matrix, slice(start, start + step))
        block = block if len(numeric) == block.shape[1] else block[:, numeric]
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


def _with_ramps(encoder: Encoder, sample: np.ndarray, n_rows: int) -> Encoder:
    """Piecewise-linear quantile encoding (Gorishniy et al. 2022), as fine as the rows per column can support."""
    n_columns = sample.shape[1]
    n_bins = min(int(n_rows / max(n_columns, 1) / 20), 16, _MOST_RAMPS // max(n_columns, 1))
    if n_bins < 3 or not n_columns:
        return encoder
    scaled = encoder.scale(torch.from_numpy(sample)).numpy()
    knots = np.quantile(scaled, np.linspace(0, 1, n_bins + 1), axis=0, method="nearest").T
    widths = np.diff(knots)
    is_ramp = widths > 1e-6
    columns, bins = np.nonzero(is_ramp & (is_ramp.sum(1, keepdims=True) > 1))
    return replace(
        encoder,
        ramp_columns=torch.from_numpy(columns.copy()),
        ramp_starts=torch.from_numpy(knots[columns, bins]),
        ramp_slopes=torch.from_numpy(1 / widths[columns, bins]),
    )
