"""Signals and pictures, whose channels are scaled as wholes, so that a pattern looks the same wherever it lies."""

import numpy as np
import torch

from deepbelief.columns.encoding import WILD, Encoding, Measures, Ramps, Scaling
from deepbelief.columns.scaling import column_statistics, look_binary
from deepbelief.columns.table import Columns
from deepbelief.engine.rows import Matrix, fixed_sample
from deepbelief.models.units import BERNOULLI, GAUSSIAN, VISIBLE_UNITS


def learn_channel_encoding(matrix: Matrix, columns: Columns, shape: tuple[int, ...], units: str) -> Encoding:
    """Pictures of ink on nothing go to [0, 1], for binary units. All else is standardised."""
    if units not in ("auto", *VISIBLE_UNITS):
        raise ValueError(f"Signals and pictures take Bernoulli or Gaussian visible units, not {units!r}.")
    *statistics, has_gaps = column_statistics(matrix, Measures(columns))
    low, high, mean, std = (np.ma.masked_invalid(values).reshape(shape[0], -1) for values in statistics)
    if not mean.count():
        raise ValueError("Input X contains NaN in every cell.")
    spread = np.sqrt(mean.var(1) + np.square(std).mean(1)).filled(0)
    low, high, mean = (values.filled(0) for values in (low.min(1), high.max(1), mean.mean(1)))
    if units == "auto" and len(shape) == 3 and (low == 0).all() and high.any():
        sample = np.nan_to_num(matrix[fixed_sample(len(matrix), 1000)].astype(np.float32)) / high.max()
        units = BERNOULLI.name if look_binary(sample) else units
    shift, spread = (low, high - low) if units == BERNOULLI.name else (mean, spread)
    per_channel = shift, 1 / np.where(spread > 0, spread, np.maximum(abs(shift), 1)), mean
    per_input = torch.tensor(np.array(per_channel, float)).repeat_interleave(len(columns) // shape[0], 1)
    none = torch.zeros(0, dtype=torch.int64)
    scaling, ramps = (
        Scaling(per_input[0], per_input[1], per_input[2], (-WILD, WILD), False),
        Ramps(none, none.float(), none.float()),
    )
    return Encoding(columns, VISIBLE_UNITS.get(units, GAUSSIAN), scaling, bool(has_gaps.any()), none, ramps)
