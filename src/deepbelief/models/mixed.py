"""Visible units of a table: each column is one softmax (Potts) unit over its own levels."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepbelief.kernels.noise import Noise
from deepbelief.models.losses import Loss
from deepbelief.models.units import VisibleUnits

_NEVER = -1e4  # the log share of a level that only pads a group
UNSEEN = 1e-7  # the share of a level that no training row had


@dataclass(frozen=True)
class _Group:
    """Units of about one size, padded to it. Rows lie on the last axis, so that every pass runs along them."""

    places: Tensor  # units * inputs
    states: Tensor  # units x levels x inputs
    log_shares: Tensor  # units x levels x 1
    rises: Tensor  # units x inputs x levels: from each level's state to the next
    summing: Tensor  # levels x levels

    def logits(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.log_shares, self.states, self.own(inputs))

    def own(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.places).view(len(self.states), -1, values.shape[1])

    def draw(self, probabilities: Tensor, noise: Noise) -> Tensor:
        chances = noise.uniform((len(probabilities), 1, probabilities.shape[2]))
        return torch.baddbmm(self.states[:, :1].mT, self.rises, (self.summing @ probabilities).lt_(chances))


@dataclass(frozen=True, eq=False, repr=False)
class Mixed(VisibleUnits):
    """A unit is at one of its levels, and shows the hidden units that level's state: a short vector.

    A level's probability is its share times exp(state . input), normalised. A category's states are one-hot. A
    number's are a few ramps, so that neighbouring levels share their weights. The tensors run through the units.
    """

    name, have_density, are_grouped, caution = "mixed", False, True, 1.0

    n_levels: Tensor
    n_inputs: Tensor
    states: Tensor  # each unit's levels x inputs, flattened
    shares: Tensor  # of each level

    @classmethod
    def of(cls, units: Iterable[tuple[np.ndarray, np.ndarray]]) -> "Mixed":
        """From each unit's states and the weights of its levels."""
        states, weights = zip(*units, strict=True)
        shares = [np.maximum(own / max(own.sum(), 1e-300), UNSEEN) for own in weights]
        n_levels, n_inputs = torch.tensor([own.shape for own in states]).T.contiguous()
        return cls(
            n_levels,
            n_inputs,
            torch.from_numpy(np.concatenate([own.ravel() for own in states])).float(),
            torch.from_numpy(np.concatenate([own / own.sum() for own in shares])).float(),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Mixed, (self.n_levels, self.n_inputs, self.states, self.shares)

    @cached_property
    def tables(self) -> list[tuple[Tensor, Tensor]]:
        """Each unit's states and shares."""
        states = self.states.split((self.n_levels * self.n_inputs).tolist())
        shares = self.shares.split(self.n_levels.tolist())
        return [(own.view(len(share), -1), share) for own, share in zip(states, shares, strict=True)]

    @cached_property
    def owners(self) -> Tensor:
        """The unit behind each input."""
        return torch.repeat_interleave(self.n_inputs)

    @cached_property
    def resting_state(self) -> Tensor:
        return torch.cat([shares @ states for states, shares in self.tables])

    def without(self, is_barred: Tensor) -> "Mixed":
        return replace(self, shares=self.shares.masked_fill(is_barred, 0))

    @cached_property
    def _layouts(self) -> dict[tuple[torch.device, torch.dtype], tuple[list[_Group], Tensor, Tensor]]:
        return {}

    def _layout(self, like: Tensor) -> tuple[list[_Group], Tensor, Tensor]:
        """The groups, and where each input and each unit lies among theirs."""
        if (key := (like.device, like.dtype)) in self._layouts:
            return self._layouts[key]
        sizes, starts = (
            np.searchsorted([4, 16, 40], self.n_levels.numpy()),
            (self.n_inputs.cumsum(0) - self.n_inputs).tolist(),
        )
        groups, homes, offset = [], torch.empty(len(self.owners), dtype=torch.int64), 0
        for size in np.unique(sizes):
            members = np.flatnonzero(sizes == size)
            shape = len(members), int(self.n_levels[members].max()), int(self.n_inputs[members].max())
            states, rises = self.states.new_zeros(2, *shape)
            log_shares, places = self.states.new_full((*shape[:2], 1), _NEVER), homes.new_zeros(shape[::2])
            for place, unit in enumerate(members):
                own, shares = self.tables[unit]
                (n_levels, width), first = own.shape, starts[unit]
                states[place, :n_levels, :width], rises[place, : n_levels - 1, :width] = own, own.diff(dim=0)
                log_shares[place, :n_levels, 0] = shares.log().clamp(min=_NEVER)
                places[place, :width] = torch.arange(first, first + width)
                homes[first : first + width] = torch.arange(width) + offset
                offset += shape[2]
            tensors = states, log_shares, rises.mT.contiguous(), states.new_ones(shape[1], shape[1]).tril()
            groups.append(_Group(places.flatten().to(like.device), *(tensor.to(like) for tensor in tensors)))
        units = torch.from_numpy(np.argsort(np.argsort(sizes, kind="stable")))
        return self._layouts.setdefault(key, (groups, homes.to(like.device), units.to(like.device)))

    def _logits(self, inputs: Tensor) -> list[tuple[_Group, Tensor]]:
        columns = _as_columns(inputs)
        return [(group, group.logits(columns)) for group in self._layout(inputs)[0]]

    def _as_rows(self, parts: list[Tensor], like: Tensor) -> Tensor:
        columns = torch.cat([part.flatten(0, 1) for part in parts]).index_select(0, self._layout(like)[1])
        return columns.T.contiguous().view(like.shape)

    def mean_with_backward_(self, inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        groups = [(group, logits.softmax(1)) for group, logits in self._logits(inputs)]

        def backward(gradient: Tensor) -> Tensor:
            columns, parts = _as_columns(gradient), []
            for group, probabilities in groups:
                slopes = torch.bmm(group.states, group.own(columns)).mul_(probabilities)
                parts.append(group.states.mT @ slopes.addcmul_(probabilities, slopes.sum(1, keepdim=True), value=-1))
            return self._as_rows(parts, gradient)

        return self._as_rows([group.states.mT @ probabilities for group, probabilities in groups], inputs), backward

    def mean_(self, inputs: Tensor) -> Tensor:
        return self.mean_with_backward_(inputs)[0]

    def draw_(self, inputs: Tensor, std: float, noise: Noise) -> Tensor:
        return self._as_rows([group.draw(logits.softmax(1), noise) for group, logits in self._logits(inputs)], inputs)

    def log_partition(self, inputs: Tensor) -> Tensor:
        """One for each unit."""
        sums = torch.cat([logits.logsumexp(1) for _, logits in self._logits(inputs)])
        return sums.index_select(0, self._layout(inputs)[2]).T.reshape(*inputs.shape[:-1], -1)

    def by_unit(self, values: Tensor) -> Tensor:
        totals = values.new_zeros(*values.shape[:-1], len(self.n_inputs))
        return totals.index_add_(-1, self.owners.to(values.device), values)

    def by_input(self, values: Tensor) -> Tensor:
        return values.index_select(-1, self.owners.to(values.device))

    def energy(self, states: Tensor, bias: Tensor, std: float) -> Tensor:
        """Like every probability here, it leaves out the levels' shares, which the encoding adds."""
        return -(states @ bias)

    def log_sum(self, inputs: Tensor, bias: Tensor, std: float) -> Tensor:
        return self.log_partition(inputs).sum(-1)

    def resting_input(self, rows: Tensor) -> Tensor:
        return rows.new_zeros(rows.shape[1])

    def confine(self, values: Tensor) -> Tensor:
        return values

    @cached_property
    def loss(self) -> Loss:  # type: ignore[override]
        return _Surprise(self)


def _as_columns(rows: Tensor) -> Tensor:
    return rows.reshape(-1, rows.shape[-1]).T.contiguous()


class _Surprise(Loss):
    def __init__(self, units: Mixed) -> None:
        self.units = units
        self.floor = -sum(float(shares.min().log()) for _, shares in units.tables)  # keeps the loss above zero

    def mean(self, outputs: Tensor) -> Tensor:
        return self.units.mean_(outputs)

    def per_row(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.floor - self.units.log_probabilities(targets, outputs, 1.0).sum(-1)

    def resting_output(self, means: Tensor, n_rows: int) -> Tensor:
        return torch.zeros_like(means)

    def opinion(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.per_row(outputs, targets).neg_().exp_().unsqueeze(-1)
