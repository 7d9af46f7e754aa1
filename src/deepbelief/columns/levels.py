"""The encoding for mixed units: from each column's values to a level's state, and back."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from deepbelief.columns.base import Column, Part
from deepbelief.columns.encoding import Encoding, Ramps, Scaling
from deepbelief.columns.margin import Margin
from deepbelief.models.layer import Layer
from deepbelief.models.mixed import UNSEEN, Mixed
from deepbelief.models.units import GAUSSIAN

# Where the hidden units see only a number's value, the bias cannot narrow its distribution. So its levels' shares
# are narrowed, to leave half of a normal column's spread as noise.
_NARROWING = 1.5


@dataclass(eq=False)
class LevelEncoding(Encoding):
    """The inputs are the numbers' ramps, and then each column's own inputs. A missing cell has its column's mean.

    If it `is_straight`, each number has its scaled value in place of ramps, so the hidden input is linear in X.
    """

    visible_units: Mixed
    margins: list[Margin]
    is_straight: bool

    @classmethod
    def of(cls, plain: Encoding, sample: np.ndarray, is_straight: bool) -> "LevelEncoding":
        """`plain` has standardised numbers, and `sample` is rows of values."""
        kinds = [column for column in plain.columns.kinds if column.is_measured]
        numbers = plain.measures.of_block(sample).astype(np.float64).T
        margins = [
            Margin.of(own[~np.isnan(own)], getattr(column, "is_whole", False))
            for column, own in zip(kinds, numbers, strict=True)
        ]
        units = []
        for margin, shift, factor in zip(
            margins, plain.scaling.shift.tolist(), plain.scaling.factor.tolist(), strict=True
        ):
            scaled = (margin.means - shift) * factor
            narrowing = np.exp(-_NARROWING * np.minimum(scaled**2, 4) * is_straight)
            units.append((scaled[:, None] if is_straight else margin.ramps, margin.level_weights * narrowing))
        inputs = plain.encode(sample).double().numpy()
        for _, part, own in _parts(plain, sample):
            is_known = part.levels >= 0
            counts, sums = (
                np.bincount(part.levels[is_known], minlength=part.n_levels),
                np.zeros((part.n_levels, part.n_inputs)),
            )
            np.add.at(sums, part.levels[is_known], inputs[is_known, own])
            units.append((sums / counts.clip(1)[:, None] if part.states is None else part.states, counts))
        return cls(
            plain.columns,
            Mixed.of(units),
            plain.scaling,
            plain.has_gaps,
            plain.flagged,
            plain.ramps,
            margins,
            is_straight,
        )

    @cached_property
    def plain(self) -> Encoding:
        return Encoding(self.columns, GAUSSIAN, self.scaling, self.has_gaps, self.flagged, self.ramps)

    @cached_property
    def curved(self) -> "LevelEncoding":
        """The same with ramps. Straight units cannot learn how widely a number spreads."""
        if not self.is_straight:
            return self
        numbers = [(margin.ramps, margin.level_weights) for margin in self.margins]
        others = [(states.numpy(), shares.numpy()) for states, shares in self.visible_units.tables[len(numbers) :]]
        return replace(self, visible_units=Mixed.of(numbers + others), is_straight=False)

    def curved_layer(self, layer: Layer) -> Layer:
        """A layer that gives about the same hidden inputs from the inputs of `curved`."""
        if not self.is_straight:
            return layer
        owners, (lowest, widths), n_numbers = self.curved._number_owners, self.curved._ramp_widths, len(self.margins)
        weights, slopes = layer.weights.cpu(), (widths * self.scaling.factor[owners]).float().unsqueeze(1)
        hidden_bias = layer.hidden_bias.cpu() + self.scaling.scale(lowest) @ weights[:n_numbers]
        weights = torch.cat([weights[owners] * slopes, weights[n_numbers:]])
        return Layer(weights, weights.new_zeros(len(weights)), hidden_bias, self.curved.visible_units).to(
            layer.weights.device
        )

    @cached_property
    def _number_owners(self) -> Tensor:
        return torch.repeat_interleave(self.visible_units.n_inputs[: len(self.margins)])

    @cached_property
    def _places(self) -> np.ndarray:
        places = self.plain._places
        return np.concatenate([places[self._number_owners.numpy()], places[len(self.margins) :]])

    @cached_property
    def _stairs(self) -> tuple[Tensor, Tensor, Ramps]:
        """Each number's edges between levels, how far it climbs at each, and the ramps that it climbs."""
        shape = len(self.margins), max(len(margin.means) for margin in self.margins)
        edges, rises = np.full(shape, np.inf), np.zeros(shape, np.float32)
        for place, margin in enumerate(self.margins):
            edges[place, : len(margin.edges)], rises[place, : len(margin.edges)] = margin.edges, np.diff(margin.heights)
        starts = torch.cat([torch.arange(margin.n_ramps) for margin in self.margins]).float()
        return (
            torch.from_numpy(edges),
            torch.from_numpy(rises),
            Ramps(self._number_owners, starts, torch.ones_like(starts)),
        )

    def _number_inputs(self, numbers: Tensor) -> Tensor:
        if self.is_straight:
            return self.scaling.scale(numbers)
        edges, rises, ramps = self._stairs
        return ramps((numbers.double().unsqueeze(2) > edges).float().mul_(rises).sum(2))

    def inputs(self, values: Tensor, numbers: Tensor, is_complete: bool = False) -> Tensor:
        parts, resting = [], self.visible_units.resting_state
        if self.margins:
            parts.append(self._number_inputs(numbers))
            if not is_complete:
                is_missing = numbers.isnan().index_select(1, self._number_owners)
                parts[0] = torch.where(is_missing, resting[: self._n_number_inputs], parts[0])
        for column, place, own in self._own_inputs:
            cells = values.narrow(1, place, column.n_values)
            parts.append(torch.where(cells.isnan(), resting[own], column.encode(cells)))
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

    @cached_property
    def _first_inputs(self) -> Tensor:
        return self.visible_units.n_inputs.cumsum(0) - self.visible_units.n_inputs

    @property
    def unit_owners(self) -> Tensor:
        """The position of the column behind each unit."""
        return torch.from_numpy(self.owners)[self._first_inputs]

    def unit_shapes(self) -> list[tuple[int, int]]:
        """The levels and inputs that each unit must have."""
        parts = (part for _, part, _ in _parts(self.plain, np.zeros((1, self.columns.starts[-1]))))
        numbers = [(len(margin.means), 1 if self.is_straight else margin.n_ramps) for margin in self.margins]
        return numbers + [(part.n_levels, part.n_inputs) for part in parts]

    def missing_units(self, block: np.ndarray) -> Tensor:
        return self.missing(block)[:, self._first_inputs].float()

    @cached_property
    def _ramp_widths(self) -> tuple[Tensor, Tensor]:
        """Each number's lowest level, and what each ramp adds to it."""
        widths = [np.resize(np.diff(margin.means[margin.knots]), margin.n_ramps) for margin in self.margins]
        return torch.from_numpy(np.array([margin.means[0] for margin in self.margins])), torch.from_numpy(
            np.concatenate([[], *widths])
        )

    def numbers(self, inputs: Tensor) -> Tensor:
        if self.is_straight:
            return super().numbers(inputs)
        lowest, widths = self._ramp_widths
        return lowest.repeat(len(inputs), 1).index_add_(1, self._number_owners, inputs[:, : len(widths)] * widths)

    @property
    def linear_scaling(self) -> Scaling | None:
        return super().linear_scaling if self.is_straight else None

    def as_plain(self, inputs: Tensor) -> Tensor:
        scaled = self.scaling.scale(self.numbers(inputs.cpu())).to(inputs.device)
        return torch.cat([scaled, inputs[:, self._n_number_inputs :]], 1)

    def drawn(self, states: Tensor, rng: np.random.Generator) -> np.ndarray:
        states, values = states.cpu(), np.full((len(states), self.columns.starts[-1]), np.nan)
        for margin, place, means in zip(
            self.margins, self.measures.places.tolist(), self.numbers(states).numpy().T, strict=True
        ):
            values[:, place] = margin.draw(np.searchsorted((margin.means[1:] + margin.means[:-1]) / 2, means), rng)
        for column, place, own in self._own_inputs:
            measure = values[:, place]
            drawn = column.drawn(measure, states[:, own].numpy())
            if column.is_measured:  # its cycles must not move it out of the range that was seen
                margin = self.margins[int((self.measures.places < place).sum())]
                low, high = margin.lows[0], margin.lows[0] + (margin.starts[-1] - 1) * margin.step
                drawn = np.where((drawn < low) | ((drawn > high) & (drawn < column.largest)), measure, drawn)
            values[:, place] = drawn
        return values

    @cached_property
    def drawable_units(self) -> Mixed:
        """No cell can be written for a level that was never seen, or for the rare levels as a whole."""
        is_barred = [torch.zeros(len(margin.means), dtype=torch.bool) for margin in self.margins]
        parts = _parts(self, np.zeros((1, self.columns.starts[-1])))
        for (_, part, _), (_, shares) in zip(parts, self.visible_units.tables[len(self.margins) :], strict=True):
            is_barred.append(is_unseen := shares < 2 * UNSEEN)
            is_unseen[-1] |= part.ends_with_rest
            is_unseen &= ~is_unseen.all()
        return self.visible_units.without(torch.cat(is_barred))

    def states(self, block: np.ndarray) -> Tensor:
        """The inputs, with a straight number moved to its level's state."""
        inputs = self.encode(block)
        for place, margin in enumerate(self.margins if self.is_straight else ()):
            states = self.visible_units.tables[place][0][np.searchsorted(margin.edges, block[:, place]), 0]
            inputs[:, place] = states.where(torch.from_numpy(~np.isnan(block[:, place])), inputs[:, place])
        return inputs

    def log_base(self, block: np.ndarray, blurs: bool = False) -> np.ndarray:
        """Each level's share, and a number's density within its level. A date's cycles only repeat its value.

        If it `blurs`, no level is far denser than a usual one: beside a point mass, all else would look strange.
        """
        numbers, tables = self.measures.of_block(block).astype(np.float64).T, self.visible_units.tables
        total, owners = np.zeros((len(block), len(self.columns))), iter(self.unit_owners.tolist())
        for margin, own, (_, shares) in zip(self.margins, numbers, tables, strict=False):
            within = margin.log_density(np.nan_to_num(own)).clip(max=margin.blurred_log_density if blurs else np.inf)
            logs = within + shares.log().numpy()[np.searchsorted(margin.edges, own)]
            total[:, next(owners)] += np.where(np.isnan(own), 0, logs)
        for (column, part, _), (_, shares) in zip(_parts(self, block), tables[len(self.margins) :], strict=True):
            total[:, next(owners)] += np.where(
                (part.levels < 0) | column.is_measured, 0, shares.log().numpy()[part.levels]
            )
        return total


def _parts(encoding: Encoding, block: np.ndarray) -> Iterator[tuple[Column, Part, slice]]:
    """The units behind the columns' own inputs, each with its places among the inputs."""
    for column, place, own in encoding._own_inputs:
        start = own.start
        for part in column.parts(block[:, place : place + column.n_values].astype(np.float64)):
            yield column, part, slice(start, start := start + part.n_inputs)
