"""From a matrix of values to a network's inputs, and back."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from deepbelief.columns.base import Column
from deepbelief.columns.table import Columns
from deepbelief.engine.rows import Matrix, Rows, dense_block, fixed_sample
from deepbelief.models.relations import MOST_INPUTS, Relations
from deepbelief.models.units import VisibleUnits

SQUASH = 3.0
WILD = 1e6  # no input is larger, so that no sum of squares overflows
_LARGEST_VALUE = 1e100


def check_magnitude(block: np.ndarray) -> None:
    too_large = abs(block) > _LARGEST_VALUE
    if too_large.any():
        column = int(np.nonzero(too_large)[1][0])
        raise ValueError(f"Input X contains infinity or a value above {_LARGEST_VALUE:g}, in numeric column {column}.")


class Measures:
    """Picks the measured columns out of the values, with NaN for a placeholder such as 9999-12-31."""

    def __init__(self, columns: Columns) -> None:
        positions = [position for position, column in enumerate(columns.kinds) if column.is_measured]
        self.places = torch.from_numpy(columns.starts[positions])
        self.are_all = len(positions) == columns.starts[-1]
        largest = torch.tensor([columns[position].largest for position in positions], dtype=torch.float64)
        self.largest = largest if largest.isfinite().any() else None

    def __len__(self) -> int:
        return len(self.places)

    def __call__(self, values: Tensor) -> Tensor:
        numbers = values if self.are_all else values.index_select(1, self.places)
        return numbers if self.largest is None else torch.where(numbers.abs() > self.largest, np.nan, numbers)

    def of_block(self, block: np.ndarray) -> np.ndarray:
        return block if self.are_all and self.largest is None else self(as_tensor(block)).numpy()


def as_tensor(block: np.ndarray) -> Tensor:
    is_narrow = block.itemsize < 4 or block.dtype == np.float32
    return torch.from_numpy(np.require(block, np.float32 if is_narrow else np.float64, ["C", "W"]))


@dataclass(eq=False)
class Scaling:
    """Of the measured columns. Its tensors are float64."""

    shift: Tensor
    factor: Tensor
    fill: Tensor  # what stands for a missing number, in the user's units
    limits: tuple[float, float] | None  # of the scaled numbers; None if they are the user's, untouched
    squash: bool  # compress the tails with asinh

    def scale(self, numbers: Tensor) -> Tensor:
        """Float64 is scaled before it is narrowed, so a small spread around a large mean survives."""
        if self.limits is None:
            return numbers.float()
        scaled = (numbers - self.shift.to(numbers.dtype)).mul_(self.factor.to(numbers.dtype)).clamp_(*self.limits)
        return scaled.float().div_(SQUASH).asinh_().mul_(SQUASH) if self.squash else scaled.float()

    def unscale(self, scaled: Tensor) -> Tensor:
        if self.limits is None:
            return scaled
        scaled = (scaled.double() / SQUASH).sinh_().mul_(SQUASH) if self.squash else scaled
        return torch.addcmul(self.shift, scaled, torch.where(self.factor > 0, 1 / self.factor, 0))


@dataclass(eq=False)
class Ramps:
    """Each goes from 0 to 1 between two quantiles of a scaled number."""

    sources: Tensor  # places among the measured columns
    starts: Tensor
    slopes: Tensor

    def __call__(self, scaled: Tensor) -> Tensor:
        return scaled.index_select(1, self.sources).sub_(self.starts).mul_(self.slopes).clamp_(0, 1)


@dataclass(eq=False)
class Encoding:
    """The inputs are, in order: the scaled numbers, each column's own inputs, missing-cell flags and ramps."""

    columns: Columns
    visible_units: VisibleUnits
    scaling: Scaling
    has_gaps: bool  # the training rows had missing cells
    flagged: Tensor  # which measured columns have a flag for a missing cell
    ramps: Ramps

    @cached_property
    def measures(self) -> Measures:
        return Measures(self.columns)

    @cached_property
    def _number_owners(self) -> Tensor:
        """The number behind each of the first inputs."""
        return torch.arange(len(self.measures))

    @property
    def _n_number_inputs(self) -> int:
        return len(self._number_owners)

    @cached_property
    def _own_inputs(self) -> list[tuple[Column, int, slice]]:
        """Each column that has any, with its first place among the values and its places among the inputs."""
        found, start = [], self._n_number_inputs
        for column, place in zip(self.columns.kinds, self.columns.starts.tolist(), strict=False):
            if column.n_inputs:
                found.append((column, place, slice(start, start := start + column.n_inputs)))
        return found

    @cached_property
    def _places(self) -> np.ndarray:
        """For each input, a place of its column among the values."""
        measured = self.measures.places.numpy()
        own = [np.full(column.n_inputs, place) for column, place, _ in self._own_inputs]
        return np.concatenate([measured, *own, measured[self.flagged.numpy()], measured[self.ramps.sources.numpy()]])

    @property
    def width(self) -> int:
        return len(self._places)

    @property
    def n_plain(self) -> int:
        """The inputs before the ramps."""
        return self.width - len(self.ramps.sources)

    @property
    def owners(self) -> np.ndarray:
        """The position of the column behind each input."""
        return np.searchsorted(self.columns.starts, self._places, side="right") - 1

    def rows(self, matrix: Matrix, device: torch.device | str) -> Rows:
        return Rows(matrix.shape[0], self.width, lambda index: self.encode(dense_block(matrix, index)).to(device))

    def gaps(self, matrix: Matrix, device: torch.device | str) -> Rows | None:
        """A mask of the missing inputs, or None if the training rows were complete."""
        if not self.has_gaps:
            return None
        return Rows(matrix.shape[0], self.width, lambda index: self.missing(dense_block(matrix, index)).to(device))

    def encode(self, block: np.ndarray) -> Tensor:
        values = as_tensor(block)
        numbers = self.measures(values)
        limit = _LARGEST_VALUE if self.scaling.limits else WILD
        is_complete = not numbers.numel() or all(abs(end.item()) < limit for end in numbers.aminmax())
        if not is_complete:
            check_magnitude(numbers.double().numpy())
        return self.inputs(values, numbers, is_complete)

    def inputs(self, values: Tensor, numbers: Tensor, is_complete: bool = False) -> Tensor:
        """`numbers` are the values' measures. ONNX export traces this, so it must not branch on values."""
        filled = numbers if is_complete else torch.where(numbers.isnan(), self.scaling.fill.to(numbers.dtype), numbers)
        filled = filled if is_complete or self.scaling.limits else filled.clamp(-WILD, WILD)
        parts = [self.scaling.scale(filled)] if len(self.measures) else []
        parts += [column.encode(values.narrow(1, place, column.n_values)) for column, place, _ in self._own_inputs]
        if self.flagged.shape[0]:
            parts.append(numbers.index_select(1, self.flagged).isnan().float())
        if self.ramps.sources.shape[0]:
            parts.append(self.ramps(parts[0]))
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

    def missing(self, block: np.ndarray) -> Tensor:
        """Which inputs stand for a missing cell."""
        is_missing = torch.from_numpy(np.isnan(block)[:, self._places])
        if self.measures.largest is not None:  # a placeholder says nothing about the measure
            is_missing[:, : self._n_number_inputs] = self.measures(as_tensor(block)).isnan()[:, self._number_owners]
        return is_missing

    def numbers(self, inputs: Tensor) -> Tensor:
        """The measured columns in the user's units, from inputs on the CPU."""
        return self.scaling.unscale(inputs[:, : len(self.measures)])

    @property
    def plain(self) -> "Encoding":
        """The encoding with one input for each number."""
        return self

    @property
    def linear_scaling(self) -> Scaling | None:
        """The scaling, if it changes X, is linear and is all that is done to it."""
        is_all = self.measures.are_all and self.width == len(self.measures) and not self.scaling.squash
        return self.scaling if is_all and self.scaling.limits else None

    def relations(self, matrix: Matrix, members: np.ndarray) -> Relations | None:
        """Of a sample of these rows. Binary units have none, and nor do more inputs than they can take."""
        if self.width > MOST_INPUTS or not self.visible_units.have_density:
            return None
        block = dense_block(matrix, members[fixed_sample(len(members), max(2**20 // self.width, 4000))])
        return Relations.of(self.encode(block), self.missing(block).float(), len(self.measures))

    def as_plain(self, inputs: Tensor) -> Tensor:
        return inputs

    @property
    def drawable_units(self) -> VisibleUnits:
        """The units with which to draw rows for the user."""
        return self.visible_units

    def drawn(self, states: Tensor, rng: np.random.Generator) -> np.ndarray:
        """Values for states that were drawn from a model."""
        return self.decode(states)

    def states(self, block: np.ndarray) -> Tensor:
        """The inputs whose likelihood is that of these rows."""
        return self.encode(block)

    def log_base(self, block: np.ndarray) -> np.ndarray:
        """What turns the log-likelihood of a row's states into that of its cells in the user's units, by column."""
        logs = np.zeros((len(block), len(self.columns)))
        if self.visible_units.have_density:
            factors, is_known = self.scaling.factor.numpy(), ~np.isnan(self.measures.of_block(block))
            logs[:, self.owners[: len(factors)]] = is_known * np.log(np.where(factors > 0, factors, 1))
        return logs

    def watched(self, block: np.ndarray) -> Tensor:
        """The inputs, in which a change in a column that never varied is far out, though the model ignores it."""
        inputs, is_constant = self.encode(block), self.scaling.factor == 0
        if is_constant.any():
            kinds = (self.columns[position] for position in self.owners[: len(is_constant)])
            is_constant &= torch.tensor([getattr(column, "magnitude", 0) is not None for column in kinds])
            has_moved = (self.measures(as_tensor(block)) - self.scaling.shift).abs() > 1e-6 * self.scaling.shift.abs()
            inputs[:, : len(is_constant)].masked_fill_(has_moved & is_constant, math.sqrt(WILD))
        return inputs

    def decode(self, inputs: Tensor) -> np.ndarray:
        """The likeliest values. Those of a column that is left out are NaN."""
        inputs = inputs.cpu()
        numbers = self.numbers(inputs).numpy()
        if self.measures.are_all and not self._own_inputs:
            return numbers
        values = np.full((len(inputs), self.columns.starts[-1]), np.nan)
        values[:, self.measures.places.numpy()] = numbers
        for column, place, own in self._own_inputs:
            values[:, place] = column.decode(values[:, place], inputs[:, own].numpy())
        return values

    def squared_error(self, block: np.ndarray, inputs: Tensor, reconstruction: Tensor) -> Tensor:
        """Each row's squared error over its known cells. Numbers count in the user's units, other inputs as such."""
        numbers = self.numbers(reconstruction.cpu())
        errors = (numbers - self.measures(as_tensor(block)).double()).square_().nansum(1)
        if self._own_inputs:
            own = slice(self._n_number_inputs, self._own_inputs[-1][2].stop)
            differences = (reconstruction - inputs)[:, own].cpu().masked_fill_(self.missing(block)[:, own], 0)
            errors += differences.square_().sum(1)
        return errors
