"""From a matrix in the user's units to a network's inputs, and back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from deepbelief.core.rows import Index, Rows

Matrix = Any  # a 2-D NumPy array, memory-mapped or not, or a CSR matrix
SQUASH = 3.0
_LARGEST_VALUE = 1e100


def dense_block(matrix: Matrix, index: Index) -> np.ndarray:
    block = matrix[index]
    return block.toarray() if scipy.sparse.issparse(block) else np.asarray(block)


def check_magnitude(block: np.ndarray) -> None:
    too_large = abs(block) > _LARGEST_VALUE
    if too_large.any():
        column = int(np.nonzero(too_large)[1][0])
        raise ValueError(f"Input X contains infinity or a value above {_LARGEST_VALUE:g}, in numeric column {column}.")


@dataclass(eq=False)
class Encoder:
    """The inputs are, in order: the scaled numbers, one-hot categories, missing-cell flags and quantile ramps."""

    visible_units: str
    numeric: Tensor  # the positions of the numeric columns
    category_sizes: dict[int, int]  # of the other columns, by position
    shift: Tensor  # float64, as are the next two
    factor: Tensor
    fill: Tensor  # what stands for a missing number, in the user's units
    limits: tuple[float, float] | None  # of the scaled numbers; None if they are the user's, untouched
    squash: bool  # compress the tails with asinh
    has_gaps: bool  # the training rows had missing cells
    flagged: Tensor  # which numeric columns have a flag for a missing cell
    ramp_columns: Tensor  # a ramp goes from 0 to 1 between two quantiles of a numeric column
    ramp_starts: Tensor
    ramp_slopes: Tensor

    @property
    def width(self) -> int:
        return len(self.numeric) + sum(self.category_sizes.values()) + len(self.flagged) + len(self.ramp_columns)

    @property
    def spread(self) -> Tensor:
        """The user's units for one unit of each scaled number."""
        return torch.where(self.factor > 0, 1 / self.factor, 0)

    def rows(self, matrix: Matrix, device: torch.device | str) -> Rows:
        return Rows(matrix.shape[0], self.width, lambda index: self.encode(dense_block(matrix, index)).to(device))

    def gaps(self, matrix: Matrix, device: torch.device | str) -> Rows | None:
        """A mask of the missing inputs, or None if the training rows were complete."""
        if not self.has_gaps:
            return None
        return Rows(matrix.shape[0], self.width, lambda index: self.missing(dense_block(matrix, index)).to(device))

    def scale(self, numbers: Tensor) -> Tensor:
        """Float64 is scaled before it is narrowed, so a small spread around a large mean survives."""
        if self.limits is None:
            return numbers.float()
        scaled = (numbers - self.shift.to(numbers.dtype)).mul_(self.factor.to(numbers.dtype))
        if self.squash:
            return scaled.clamp_(*self.limits).float().div_(SQUASH).asinh_().mul_(SQUASH)
        return scaled.clamp_(*self.limits).float()

    def encode(self, block: np.ndarray) -> Tensor:
        is_narrow = block.itemsize < 4 or block.dtype == np.float32
        cells = torch.from_numpy(np.require(block, np.float32 if is_narrow else np.float64, ["C", "W"]))
        numbers = cells[:, self.numeric] if self.category_sizes else cells
        flags = numbers[:, self.flagged].isnan() if self.flagged.shape[0] else None
        if block.dtype.kind == "f" and not abs(numbers.sum().item()) < _LARGEST_VALUE:
            check_magnitude(numbers.double().numpy())
            numbers = torch.where(numbers.isnan(), self.fill.to(numbers.dtype), numbers)
        parts = [self.scale(numbers)]
        for position, size in self.category_sizes.items():
            parts.append(one_hot(cells[:, position].nan_to_num(-1).long() + 1, size + 1)[:, 1:])
        if flags is not None:
            parts.append(flags)
        if self.ramp_columns.shape[0]:
            ramps = parts[0].index_select(1, self.ramp_columns)
            parts.append(ramps.sub_(self.ramp_starts).mul_(self.ramp_slopes).clamp_(0, 1))
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

    def missing(self, block: np.ndarray) -> Tensor:
        """Which inputs stand for a missing cell."""
        is_missing = torch.from_numpy(np.isnan(block))
        positions = [position for position, size in self.category_sizes.items() for _ in range(size)]
        return is_missing[:, self.numeric.tolist() + positions]

    def _unscale(self, inputs: Tensor) -> Tensor:
        scaled = inputs[:, : len(self.numeric)].cpu()
        if self.limits is None:
            return scaled
        scaled = (scaled.double() / SQUASH).sinh_().mul_(SQUASH) if self.squash else scaled
        return torch.addcmul(self.shift, scaled, self.spread)

    def decode(self, inputs: Tensor) -> np.ndarray:
        """A matrix in the user's units, with the likeliest code in each categorical column."""
        if not self.category_sizes:
            return self._unscale(inputs).numpy()
        cells = np.full((len(inputs), len(self.numeric) + len(self.category_sizes)), -1.0)
        cells[:, self.numeric.numpy()] = self._unscale(inputs).numpy()
        start = len(self.numeric)
        for position, size in self.category_sizes.items():
            if size:
                cells[:, position] = inputs[:, start : start + size].argmax(1).cpu().numpy()
            start += size
        return cells

    def squared_error(self, block: np.ndarray, inputs: Tensor, reconstruction: Tensor) -> Tensor:
        """Each row's squared error in the user's units, over its known cells. Categories count as 0/1 columns."""
        numbers = self._unscale(reconstruction)
        known = torch.from_numpy(
            np.require(block[:, self.numeric.numpy()] if self.category_sizes else block, None, ["C", "W"])
        )
        errors = (numbers - known.to(numbers.dtype)).square_().nansum(1).double()
        if self.category_sizes:
            codes = slice(len(self.numeric), len(self.numeric) + sum(self.category_sizes.values()))
            differences = (reconstruction - inputs)[:, codes].cpu().masked_fill_(self.missing(block)[:, codes], 0)
            errors += differences.square_().sum(1)
        return errors
