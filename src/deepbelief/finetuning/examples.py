"""Labelled rows, and their division into folds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from deepbelief.engine.rows import Rows
from deepbelief.kernels.state import Fixed


@dataclass(frozen=True)
class Examples(Fixed):
    """Rows with their targets and weights, and what else fine-tuning may draw on.

    Each fold has a column of weights with mean 1, in which its held-out rows are 0. It may have its own targets too.
    """

    inputs: Rows
    targets: Rows
    weights: Rows
    validation: "Examples | None" = None  # for early stopping
    unlabelled: Rows | None = None

    @property
    def sources(self) -> list[Rows]:
        return [self.inputs, self.targets, self.weights]

    @property
    def all_inputs(self) -> Rows:
        return self.inputs if self.unlabelled is None else self.inputs + self.unlabelled

    def subset(self, members: np.ndarray) -> "Examples":
        inputs, targets, weights = (source.subset(members) for source in self.sources)
        return replace(self, inputs=inputs, targets=targets, weights=weights)

    def sample(self, n_rows: int) -> tuple[Tensor, Tensor, Tensor]:
        """The inputs, targets and weights of a fixed sample."""
        index = self.inputs.probe_index(n_rows)
        return self.inputs.take(index), self.targets.take(index), self.weights.take(index)

    def through(self, lower: Callable[[Tensor], Tensor], width: int) -> "Examples":
        """The same examples as the features of fixed lower layers, computed once."""
        inputs, unlabelled = (rows and rows.map(lower, width).stored() for rows in (self.inputs, self.unlabelled))
        assert inputs is not None
        validation = self.validation and self.validation.through(lower, width)
        return Examples(inputs, self.targets, self.weights, validation, unlabelled)


class Split(NamedTuple):
    """One fold's row numbers."""

    train: np.ndarray
    held_out: np.ndarray


@dataclass(frozen=True)
class InputLayout(Fixed):
    owners: Tensor  # the table's column behind each input
    n_plain: int  # the inputs before the ramps, which only refine them
