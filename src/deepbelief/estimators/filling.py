"""Missing cells: their likeliest values, or draws of them."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar
from torch import Tensor

from deepbelief.columns.table import ParsedTable
from deepbelief.engine.rows import dense_block
from deepbelief.estimators.base import Estimator
from deepbelief.kernels.noise import Noise


class Filling(Estimator, ABC):
    @abstractmethod
    def _likeliest(self, block: np.ndarray, n_steps: int) -> np.ndarray:
        """Values for these rows, of which only the missing ones count."""

    def _drawn_states(self, inputs: Tensor, gaps: Tensor, n_steps: int, noise: Noise) -> Tensor:
        raise ValueError(f"A {type(self).__name__} has no distribution to draw from. Use an RBM, a DBN or a DBM.")

    def _drawn(self, block: np.ndarray, n_steps: int, noise: Noise) -> np.ndarray:
        inputs, gaps = (part(block).to(noise.device) for part in (self.encoding_.states, self.encoding_.missing))
        return self.encoding_.drawn(self._drawn_states(inputs, gaps, n_steps, noise), noise.numpy())

    def _filled(self, matrix: np.ndarray, n_steps: int, noise: Noise | None) -> np.ndarray:
        """A copy of the values, with the likeliest ones in the gaps or, given `noise`, with draws."""
        matrix, incomplete = matrix.copy(), np.flatnonzero(self.columns_.missing(matrix).any(1))
        for chunk in self.encoding_.rows(incomplete, "cpu").chunks():
            block = matrix[incomplete[chunk]]
            guesses = self._drawn(block, n_steps, noise) if noise else self._likeliest(block, n_steps)
            matrix[incomplete[chunk]] = np.where(np.isnan(block), self.columns_.nearest(guesses), block)
        return matrix

    def missing_cells(self, X: Any) -> np.ndarray:
        """A mask of the cells that `impute` fills."""
        return self.columns_.missing(dense_block(self._read(X), slice(None)))

    def impute(self, X: Any, n_steps: int = 30, n_draws: int | None = None, random_state: Any = None) -> Any:
        """A copy of X with each missing cell inferred from the rest of its row. Known cells are not touched.

        Parameters
        ----------
        n_steps : int
            Of mean-field inference or Gibbs sampling, in a model that was not unrolled.
        n_draws : int or None
            Return a list of this many copies, each with its own draw of the missing cells, for multiple imputation.
        """
        original = self._read(X)
        matrix = np.asarray(dense_block(original, slice(None)), dtype=np.result_type(original.dtype, np.float32))
        is_missing = self.columns_.missing(matrix)
        if n_draws is None:
            return self._like(X, self._filled(matrix, n_steps, None), is_missing)
        check_scalar(n_draws, "n_draws", (int, np.integer), min_val=1)
        noise = Noise(self._seed(random_state), self._device())
        return [self._like(X, self._filled(matrix, n_steps, noise), is_missing) for _ in range(n_draws)]

    def _like(self, X: Any, values: np.ndarray, is_missing: np.ndarray) -> Any:
        if isinstance(X, ParsedTable):
            return replace(X, values=values)
        if isinstance(X, pd.DataFrame) and X.shape[1] < self.n_features_in_:  # it lacks columns that are left out
            return self.columns_.fill(X.reindex(columns=self.feature_names_in_), values, is_missing)[X.columns]
        if isinstance(X, pd.DataFrame) or not self.columns_.are_numeric:
            return self.columns_.fill(X.to_pandas() if hasattr(X, "to_pandas") else pd.DataFrame(X), values, is_missing)
        return values.reshape(np.shape(X))

    def _given_values(self, given: dict[Any, Any], n_rows: int) -> np.ndarray:
        """Rows in which all but the given cells are missing."""
        names = list(getattr(self, "feature_names_in_", ()))
        values = np.full((n_rows, self.columns_.starts[-1]), np.nan)
        for key, cells in given.items():
            if key not in names and key not in range(self.n_features_in_):
                raise ValueError(f"given names {key!r}, but the model has no such column.")
            position = names.index(key) if key in names else key
            column, cells = self.columns_[position], pd.Series(list(cells) if np.ndim(cells) else [cells], name=key)
            if not column.can_be_filled or len(cells) not in (1, n_rows):
                fault = f"takes one value or {n_rows}" if column.can_be_filled else f"is of the kind {column.kind}"
                raise ValueError(f"Cannot sample given {key!r}, which {fault}.")
            parsed = column.parse(cells)
            is_unknown = (np.isnan(parsed) & cells.notna().to_numpy()) | ((parsed < 0) & (column.words is not None))
            if is_unknown.any():
                raise ValueError(f"The model does not know the value {cells[is_unknown].iloc[0]!r} of {key!r}.")
            values[:, self.columns_.starts[position]] = parsed
        return values
