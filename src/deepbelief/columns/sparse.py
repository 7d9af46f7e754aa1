"""The encoding of a wide table that is mostly empty, such as users' ratings of items."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from deepbelief.columns.encoding import WILD, Encoding, Measures, Ramps, Scaling, check_magnitude
from deepbelief.columns.number import Number
from deepbelief.columns.table import Columns
from deepbelief.engine.rows import Cells, Matrix, dense_block, fixed_sample
from deepbelief.models.units import GAUSSIAN

# From here on, most pairs of columns meet in too few rows for a model of whole rows to learn from.
_FEWEST_COLUMNS, _MOST_KNOWN = 50, 0.2
_PRIOR_CELLS = 4.0  # a row's or a column's offset is drawn to zero as by this many average cells


def is_mostly_empty(matrix: Matrix, columns: Columns) -> bool:
    if len(columns) < _FEWEST_COLUMNS or matrix.dtype.kind != "f":
        return False
    sample = dense_block(matrix, fixed_sample(matrix.shape[0], max(2**20 // matrix.shape[1], 100)))
    return all(column.is_numeric for column in columns.alike) and 0 < np.mean(sample == sample) <= _MOST_KNOWN


@dataclass(eq=False)
class SparseEncoding(Encoding):
    """An input is a cell less its column's and its row's offsets, and 0 if it is missing. The last is the row's offset.

    A column has too few cells to show whether it is whole, so filled cells are means, within `low` and `high`.
    """

    low: Tensor
    high: Tensor

    @classmethod
    def of(cls, matrix: Matrix, columns: Columns) -> "SparseEncoding":
        measures = Measures(columns)
        (rows, places, values), n_rows, width = _known(matrix, measures), matrix.shape[0], len(measures)
        check_magnitude(values[None])
        counts = np.bincount(places, minlength=width)
        means = np.bincount(places, values, width) / counts.clip(1)
        variances = np.bincount(places, (values - means[places]) ** 2, width) / (counts - 1).clip(1)
        centre, spread = np.full(width, values.mean()), np.full(width, values.std() or 1.0)
        low, high = np.full(width, values.min()), np.full(width, values.max())
        # On one scale, as ratings are, a typical column spreads about as widely as the whole table.
        if np.median(variances[places]) < values.var() / 4:
            centre = np.where(counts > 0, means, centre)
            spread = np.where(variances > 0, variances**0.5, np.where(centre != 0, abs(centre), 1.0))
            low, high = centre.copy(), centre.copy()
            np.minimum.at(low, places, values)
            np.maximum.at(high, places, values)
        scaled, row_offsets = (values - centre[places]) / spread[places], np.zeros(n_rows)
        for _ in range(8):
            offsets = np.bincount(places, scaled - row_offsets[rows], width) / (counts + _PRIOR_CELLS)
            row_offsets = _row_offsets(rows, scaled - offsets[places], n_rows)
        shift, nothing = torch.from_numpy(centre + offsets * spread), torch.zeros(0, dtype=torch.int64)
        scaling = Scaling(shift, torch.from_numpy(1 / spread), shift, (-WILD, WILD), False)
        decimal = "," if any(getattr(column, "decimal", None) == "," for column in columns.alike) else "."
        number = Number(decimal, magnitude=int(np.log10(max(abs(values).max(), 1))))
        kinds = Columns(tuple(number if column.is_measured else column for column in columns.kinds))
        ramps = Ramps(nothing, nothing.float(), nothing.float())
        return cls(kinds, GAUSSIAN, scaling, True, nothing, ramps, torch.from_numpy(low), torch.from_numpy(high))

    @property
    def width(self) -> int:
        return len(self.measures) + 1

    @property
    def owners(self) -> np.ndarray:
        return np.append(super().owners, 0)

    def inputs(self, values: Tensor, numbers: Tensor, is_complete: bool = False) -> Tensor:
        is_gap, scaled = numbers.isnan(), self.scaling.scale(numbers)
        known, scaled = is_gap.float().mul_(-1).add_(1), torch.where(is_gap, 0.0, scaled)
        offsets = (scaled.sum(1) / (known.sum(1) + _PRIOR_CELLS)).unsqueeze(1)
        return torch.cat([scaled - known * offsets, offsets], 1)

    def cells(self, matrix: Matrix) -> Cells:
        """The inputs of the known cells."""
        rows, places, values = _known(matrix, self.measures)
        scaled = (values - self.scaling.shift.numpy()[places]) * self.scaling.factor.numpy()[places]
        return Cells(rows, places, scaled - _row_offsets(rows, scaled, matrix.shape[0])[rows])

    def missing(self, block: np.ndarray) -> Tensor:
        return torch.nn.functional.pad(super().missing(block), (0, 1))

    def numbers(self, inputs: Tensor) -> Tensor:
        return self.scaling.unscale(inputs[:, :-1] + inputs[:, -1:]).clamp_(self.low, self.high)

    def relations(self, matrix: Matrix, members: np.ndarray) -> None:
        return None


def _known(matrix: Matrix, measures: Measures) -> Cells:
    return Cells.of(matrix if measures.are_all else matrix[:, measures.places.numpy()])


def _row_offsets(rows: np.ndarray, values: np.ndarray, n_rows: int) -> np.ndarray:
    return np.bincount(rows, values, n_rows) / (np.bincount(rows, minlength=n_rows) + _PRIOR_CELLS)
