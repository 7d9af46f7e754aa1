"""How a layer's weights tie its inputs to its hidden units: each to each, or as filters that slide.

Either way a row is flat, and the weights are a matrix with a column for each bias.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepbelief.kernels.convolutions import filter_gradient, transposed
from deepbelief.kernels.products import outer_sum, product, stacked
from deepbelief.kernels.state import Fixed
from deepbelief.models.units import Units

Activation = Callable[[Tensor], Tensor]
_CELLS_AT_ONCE = 2**20  # of hidden units in a pass that keeps only their pooled values: they stay in the cache


@dataclass(frozen=True)
class Wiring(Fixed):
    """Each input to each unit. Weights may be a stack, and then the rows may be too."""

    is_dense: ClassVar[bool] = True

    @property
    def n_positions(self) -> int:
        """How many hidden units share a column of weights."""
        return 1

    def n_inputs(self, weights: Tensor) -> int:
        return weights.shape[-2]

    def n_features(self, n_columns: int) -> int:
        """What the layer above sees."""
        return n_columns

    def weight_rows(self, n_inputs: int) -> int:
        return n_inputs

    def n_visible_biases(self, n_inputs: int) -> int:
        return n_inputs

    def up(self, rows: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        return product(rows, weights, bias)

    def down(self, hidden: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        return product(hidden, weights.mT, bias)

    def gradient(self, rows: Tensor, hidden: Tensor) -> Tensor:
        """Of the sum of `hidden * up(rows)`, along the weights."""
        return outer_sum(rows, hidden)

    def by_column(self, hidden: Tensor) -> Tensor:
        """With a row for each position of each row, and a column for each bias."""
        return hidden

    def by_channel(self, rows: Tensor) -> Tensor:
        """The same for the inputs and their biases."""
        return rows

    def channel_sums(self, row: Tensor) -> Tensor:
        """Over the inputs that share each bias."""
        return row

    def for_inputs(self, bias: Tensor) -> Tensor:
        """Each input's own bias."""
        return bias

    def couplings(self, weights: Tensor) -> Tensor:
        """Visible biases x hidden biases: how much a unit's input moves, on average, if all of the other kind do."""
        return weights

    def features(self, rows: Tensor, weights: Tensor, bias: Tensor, activation: Activation) -> Tensor:
        return activation(product(rows, weights, bias))

    def pooled_(self, inputs: Tensor, activation: Activation) -> tuple[Tensor, Any]:
        """The features for these total inputs, and what `backward_` needs besides."""
        return activation(inputs), None

    def backward_(self, gradient: Tensor, features: Tensor, memo: Any, units: Units) -> Tensor:
        """Carry a gradient from the features to the total inputs."""
        return units.backward_(gradient, features)

    def unpooled(self, features: Tensor) -> Tensor:
        """Each hidden unit gets its pool's value."""
        return features

    def module(self, weights: Tensor, bias: Tensor, units: Units, is_upper: bool) -> list[nn.Module]:
        affine = _linear(weights, bias) if weights.ndim == 2 else StackedLinear(weights, bias)
        return [affine] if units.module is None else [affine, units.module()]


DENSE = Wiring()


@dataclass(frozen=True)
class Convolution(Wiring):
    """Filters over a zero-padded picture (Lee et al. 2009). A signal is a picture one row high.

    Hidden units and features have their channels last, as the processor's kernels like them. The filters are divided
    evenly among the dilations.
    """

    is_dense: ClassVar[bool] = False

    shape: tuple[int, int, int]  # channels, height and width of the input
    size: tuple[int, int]
    pool: tuple[int, int] | None  # the largest of each such block; None is the mean of all positions
    dilations: tuple[int, ...] = (1,)
    channels_first: bool = False  # as in the user's arrays

    def _padding(self, dilation: int) -> tuple[int, int]:
        return dilation * (self.size[0] - 1) // 2, dilation * (self.size[1] - 1) // 2

    @cached_property
    def sides(self) -> tuple[int, ...]:
        """Of the hidden units. A filter of even size loses one position."""
        return tuple(
            side - self.dilations[0] * (size - 1) % 2 for side, size in zip(self.shape[1:], self.size, strict=True)
        )

    @cached_property
    def pooled_sides(self) -> tuple[int, ...]:
        return tuple(-(-side // pool) for side, pool in zip(self.sides, self.pool or self.sides, strict=True))

    @property
    def n_positions(self) -> int:
        return math.prod(self.sides)

    def n_inputs(self, weights: Tensor) -> int:
        return math.prod(self.shape)

    def n_features(self, n_columns: int) -> int:
        return n_columns * math.prod(self.pooled_sides)

    def weight_rows(self, n_inputs: int) -> int:
        return self.shape[0] * math.prod(self.size)

    def n_visible_biases(self, n_inputs: int) -> int:
        return self.shape[0]

    def pictures(self, rows: Tensor) -> Tensor:
        """Rows x channels x height x width."""
        return rows.reshape(-1, *self.shape) if self.channels_first else _pictures(rows, self.shape[1:], self.shape[0])

    def filters(self, weights: Tensor) -> Tensor:
        """Filters x channels x height x width."""
        return _pictures(weights.T.contiguous(), self.size, self.shape[0])

    def _groups(self, by_filter: Tensor, axis: int = 0) -> list[tuple[Tensor, dict[str, Any]]]:
        options = ({"padding": self._padding(dilation), "dilation": (dilation,) * 2} for dilation in self.dilations)
        return list(zip(by_filter.tensor_split(len(self.dilations), axis), options, strict=True))

    def _maps(self, rows: Tensor, weights: Tensor, bias: Tensor | None, finish: Activation) -> Tensor:
        pictures, n_groups = self.pictures(rows), len(self.dilations)
        biases = [None] * n_groups if bias is None else bias.tensor_split(n_groups)
        maps = [
            finish(functional.conv2d(pictures, filters, own, **options))
            for (filters, options), own in zip(self._groups(self.filters(weights)), biases, strict=True)
        ]
        return _flat(maps[0] if n_groups == 1 else torch.cat(maps, 1))

    def up(self, rows: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        if weights.ndim == 3:
            return _for_each(self.up, rows, weights, bias)
        return self._maps(rows, weights, bias, lambda maps: maps)

    def down(self, hidden: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        if weights.ndim == 3:
            return _for_each(self.down, hidden, weights, bias)
        maps = _pictures(hidden, self.sides, weights.shape[1]).tensor_split(len(self.dilations), 1)
        total, *others = (
            transposed(own, filters, None if place else bias, **options)
            for place, (own, (filters, options)) in enumerate(
                zip(maps, self._groups(self.filters(weights)), strict=True)
            )
        )
        total = sum(others, total)
        return (total.flatten(1) if self.channels_first else _flat(total)).contiguous()

    def gradient(self, rows: Tensor, hidden: Tensor) -> Tensor:
        if hidden.ndim == 3:
            return stacked(list(map(self.gradient, rows, hidden)))
        pictures, maps = self.pictures(rows), _pictures(hidden, self.sides, hidden.shape[1] // self.n_positions)
        return torch.cat(
            [filter_gradient(pictures, own, self.size, **options) for own, options in self._groups(maps, 1)], 1
        )

    def by_column(self, hidden: Tensor) -> Tensor:
        return hidden.unflatten(-1, (self.n_positions, -1)).flatten(-3, -2)

    def by_channel(self, rows: Tensor) -> Tensor:
        return _flat(self.pictures(rows)).view(-1, self.shape[0])

    def channel_sums(self, row: Tensor) -> Tensor:
        return self.by_channel(row).sum(0)

    def for_inputs(self, bias: Tensor) -> Tensor:
        n_places = math.prod(self.shape[1:])
        return bias.repeat_interleave(n_places) if self.channels_first else bias.repeat(n_places)

    def couplings(self, weights: Tensor) -> Tensor:
        return (weights * _coverage(self, weights.shape[1], weights.device)).unflatten(0, (-1, self.shape[0])).sum(0)

    def _pool_(self, maps: Tensor, activation: Activation) -> Tensor:
        """Every activation rises with its input, so the largest input can be picked first."""
        if self.pool is None:
            return activation(maps).mean((2, 3), True)
        return activation(maps if self.pool == (1, 1) else functional.max_pool2d(maps, self.pool, ceil_mode=True))

    def features(self, rows: Tensor, weights: Tensor, bias: Tensor, activation: Activation) -> Tensor:
        if weights.ndim == 3:
            return _for_each(lambda *own: self.features(*own, activation), rows, weights, bias)  # type: ignore[call-arg]
        n_cells = self.n_positions * len(bias) // len(self.dilations)
        pieces = rows.split(max(_CELLS_AT_ONCE * (1 if rows.is_cpu else 64) // n_cells, 1))
        return torch.cat([self.piece_features(piece, weights, bias, activation) for piece in pieces])

    def piece_features(self, rows: Tensor, weights: Tensor, bias: Tensor, activation: Activation) -> Tensor:
        """ONNX export traces this."""
        return self._maps(rows, weights, bias, lambda maps: self._pool_(maps, activation))

    def pooled_(self, inputs: Tensor, activation: Activation) -> tuple[Tensor, Any]:
        if self.pool == (1, 1):
            return activation(inputs), None
        maps = _pictures(inputs, self.sides, inputs.shape[-1] // self.n_positions)
        if self.pool is None:
            means = activation(maps)
            return means.mean((2, 3)).view(*inputs.shape[:-1], -1), _flat(means).view(inputs.shape)
        largest, places = functional.max_pool2d(maps, self.pool, ceil_mode=True, return_indices=True)
        return activation(_flat(largest).view(*inputs.shape[:-1], -1)), places

    def backward_(self, gradient: Tensor, features: Tensor, memo: Any, units: Units) -> Tensor:
        if self.pool is None:
            return units.backward_(self.unpooled(gradient / self.n_positions), memo)
        gradient = units.backward_(gradient, features)
        if memo is None:
            return gradient
        places = _flat(memo).view(len(memo), -1, memo.shape[1])
        spread = gradient.new_zeros(len(memo), self.n_positions, memo.shape[1])
        return spread.scatter_(1, places, gradient.view(places.shape)).view(*gradient.shape[:-1], -1)

    def unpooled(self, features: Tensor) -> Tensor:
        grid = features.unflatten(-1, (*self.pooled_sides, -1))
        for axis, side, pool in zip((-3, -2), self.sides, self.pool or self.sides, strict=True):
            grid = grid.index_select(axis, torch.arange(side, device=grid.device) // pool)
        return grid.flatten(-3)

    def module(self, weights: Tensor, bias: Tensor, units: Units, is_upper: bool) -> list[nn.Module]:
        return [Filters(self, weights, bias, units, is_upper)]


@lru_cache(32)
def _coverage(wiring: Convolution, n_filters: int, device: torch.device) -> Tensor:
    """For each weight, the share of positions at which it meets an input and not the padding."""
    sizes = math.prod(wiring.shape), wiring.n_positions * n_filters
    return (
        wiring.gradient(*(torch.ones(1, size, dtype=torch.float32, device=device) for size in sizes))
        / wiring.n_positions
    )


def _pictures(rows: Tensor, sides: tuple[int, ...], n_channels: int) -> Tensor:
    return rows.reshape(-1, *sides, n_channels).permute(0, 3, 1, 2)


def _flat(pictures: Tensor) -> Tensor:
    return pictures.permute(0, 2, 3, 1).flatten(1)


def _for_each(function: Callable[..., Tensor], rows: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    biases = [None] * len(weights) if bias is None else bias
    return stacked([function(*own) for own in zip(rows.expand(len(weights), -1, -1), weights, biases, strict=True)])


def _linear(weights: Tensor, bias: Tensor) -> nn.Linear:
    linear = nn.Linear(len(weights), len(bias), device="meta")  # so as not to draw from the global generator
    linear.weight = nn.Parameter(weights.T.clone(memory_format=torch.contiguous_format))
    linear.bias = nn.Parameter(bias.clone())
    return linear


class StackedLinear(nn.Module):
    def __init__(self, weights: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(weights.clone()), nn.Parameter(bias.unsqueeze(1).clone())

    def forward(self, rows: Tensor) -> Tensor:
        return rows @ self.weight + self.bias


class Filters(nn.Module):
    """A convolutional layer with its pooling, or a stack of them, from flat rows to flat features."""

    def __init__(self, wiring: Convolution, weights: Tensor, bias: Tensor, units: Units, has_own_rows: bool) -> None:
        super().__init__()
        self.has_own_rows = has_own_rows  # each of a stack, as above a stack's first layer
        self.wiring, self.activation = wiring, (units.module or nn.Identity)()
        self.weight, self.bias = nn.Parameter(weights.clone()), nn.Parameter(bias.clone())

    def forward(self, rows: Tensor) -> Tensor:
        if self.weight.ndim == 2:
            return self.wiring.piece_features(rows, self.weight, self.bias, self.activation)
        layers = enumerate(zip(self.weight, self.bias, strict=True))
        own = [(rows[place] if self.has_own_rows else rows, *layer) for place, layer in layers]
        return torch.cat([self.wiring.piece_features(*one, self.activation).unsqueeze(0) for one in own], 0)
