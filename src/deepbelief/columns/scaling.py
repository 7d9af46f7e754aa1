"""Choosing unit types and scaling from the training rows."""

import numpy as np
import torch

from deepbelief.columns.encoding import WILD, Encoding, Measures, Ramps, Scaling, check_magnitude
from deepbelief.columns.levels import LevelEncoding
from deepbelief.columns.table import Columns
from deepbelief.engine.rows import Matrix, dense_block, fixed_sample
from deepbelief.models.mixed import Mixed
from deepbelief.models.units import BERNOULLI, GAUSSIAN, VISIBLE_UNITS

_SAMPLE_CELLS = 2**21
MOST_MIXED_NUMBERS = 300  # a mixed unit costs about ten Gaussian ones
_MOST_RAMPS = 384  # they are most of the first layer's work


def learn_encoding(
    matrix: Matrix, columns: Columns, units: str, supervised: bool, streams: bool = False, keeps_numbers: bool = False
) -> Encoding:
    """Map intensities to [0, 1] for Bernoulli units, and standardise everything else for Gaussian or mixed ones.

    A `supervised` model owes no reconstruction, so it also gets robust scaling, flags and ramps. If the model
    `streams`, later chunks may vary where these rows do not. Then, or if it `keeps_numbers` at their full precision,
    "auto" `units` are mixed only for a table with more than numbers.
    """
    measures, wants_binary = Measures(columns), units == BERNOULLI.name
    are_shares = (wants_binary or not supervised) and measures.are_all and matrix.min() >= 0 and matrix.max() <= 1
    # Those have no gaps, and a sample tells whether they can be used as they are.
    if are_shares and (wants_binary or (units == "auto" and look_binary(matrix[fixed_sample(matrix.shape[0], 1000)]))):
        return _untouched(columns, np.asarray(matrix[fixed_sample(matrix.shape[0], 1000)].mean(0)).ravel())
    low, high, mean, std, has_gaps = column_statistics(matrix, measures)
    if np.isnan(low).all() and not any(column.n_inputs for column in columns.alike):
        raise ValueError("Input X contains NaN in every cell.")
    low, high, mean, std = np.nan_to_num([low, high, mean, std])
    sample_rows = fixed_sample(matrix.shape[0], int(np.clip(_SAMPLE_CELLS // matrix.shape[1], 200, 10_000)))
    block = dense_block(matrix, sample_rows)
    sample = measures.of_block(block).astype(np.float64)
    sample = np.where(np.isnan(sample), mean, sample)

    is_intensity, are_shares = _is_intensity(sample, low, high), bool((low >= 0).all() and (high <= 1).all())
    has_parts = any(column.n_inputs for column in columns.alike)
    if units == "auto" and not supervised:
        is_intensity = (is_intensity and _share_a_range(high)) or (are_shares and look_binary(sample))
        is_wanted = has_parts or not (is_intensity or streams or keeps_numbers)
        units = Mixed.name if is_wanted and len(measures) <= MOST_MIXED_NUMBERS else units
        is_intensity = is_intensity or (len(measures) > MOST_MIXED_NUMBERS and _is_intensity(sample, low, high))
    if units == "auto":
        units = BERNOULLI.name if is_intensity else GAUSSIAN.name
    is_intensity &= units != Mixed.name
    keeps_values = are_shares and (wants_binary or (is_intensity and not supervised and high.max(initial=0) > 0.5))

    limits: tuple[float, float] | None = (-WILD, WILD)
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
    ramps = _ramps(scaling, sample, matrix.shape[0] * squash)
    plain = Encoding(columns, VISIBLE_UNITS.get(units, GAUSSIAN), scaling, is_gappy, flagged, ramps)
    return LevelEncoding.of(plain, block, is_straight=are_shares and measures.are_all) if units == Mixed.name else plain


def _untouched(columns: Columns, means: np.ndarray) -> Encoding:
    fill = torch.from_numpy(means.astype(np.float64))
    scaling = Scaling(torch.zeros_like(fill), torch.ones_like(fill), fill, None, False)
    return Encoding(
        columns, BERNOULLI, scaling, False, torch.zeros(0, dtype=torch.int64), _ramps(scaling, means[None], 0)
    )


def look_binary(shares: Matrix) -> bool:
    """Whether values in [0, 1] lie nearer to the ends than uniform ones do, which have a third of 0/1's variance."""
    shares = dense_block(shares, slice(max(_SAMPLE_CELLS // shares.shape[1], 50))).astype(np.float32)
    means = shares.mean(0)
    return bool(shares.var(0).sum() >= 0.4 * (means * (1 - means)).sum() and shares.max(initial=0) > 0.5)


def _share_a_range(high: np.ndarray) -> bool:
    """As pixels do, and a table's counts do not."""
    return not high.any() or bool(np.median(high[high > 0]) >= high.max() / 2)


def column_statistics(matrix: Matrix, measures: Measures) -> tuple[np.ndarray, ...]:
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
