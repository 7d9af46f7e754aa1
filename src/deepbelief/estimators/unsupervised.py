"""What the unsupervised models share: codes, reconstructions, and what they keep of their training rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import _check_sample_weight, check_is_fitted
from torch import Tensor

from deepbelief.columns.frames import typed, types_of
from deepbelief.engine.rows import Matrix, Rows, dense_block
from deepbelief.estimators.anomalies import Anomalies
from deepbelief.estimators.base import Estimator
from deepbelief.estimators.filling import Filling
from deepbelief.models.layer import complete
from deepbelief.models.mixed import Mixed
from deepbelief.models.units import VISIBLE_UNITS
from deepbelief.trainers.base import AUTO, COUNT

Mapping = Callable[[Tensor], Tensor]


@dataclass(eq=False, repr=False, kw_only=True)
class Unsupervised(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Filling, Anomalies, ABC):
    """
    Parameters
    ----------
    batch_size : int or "auto"
        "auto" is a hundredth of the rows, but from 10 to 100, and 100 with mixed units.
    """

    batch_size: int | str = "auto"

    _parameter_constraints = Estimator._parameter_constraints | {
        "batch_size": [COUNT, AUTO],
        "visible_units": [StrOptions({"auto", Mixed.name, *VISIBLE_UNITS})],
    }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @abstractmethod
    def _up_and_down(self) -> tuple[Mapping, Mapping]:
        """The maps from inputs to codes and back, on the device."""

    @property
    @abstractmethod
    def _n_features_out(self) -> int: ...

    def _round_trip(self) -> Mapping:
        up, down = self._up_and_down()
        return lambda inputs: down(up(inputs))

    def _batch_size(self, n_rows: int, least: int = 10, most: int = 100) -> int:
        least = 100 if self.encoding_.visible_units.are_grouped else least  # a step's cost there is mostly fixed
        return min(max(n_rows // 100, least), most) if isinstance(self.batch_size, str) else self.batch_size

    def _learn_columns(self, X: Any, streams: bool = False) -> Matrix:
        matrix = super()._learn_columns(X, streams)
        self.column_types_: list[Any] | None = types_of(X, self.columns_) if isinstance(X, pd.DataFrame) else None
        return matrix

    def _weighted(self, matrix: Matrix, sample_weight: Any) -> tuple[Matrix, np.ndarray]:
        """Rows in proportion to their weights, with their numbers in X. Small whole weights repeat a row exactly."""
        n_rows = matrix.shape[0]
        if sample_weight is None:
            return matrix, np.arange(n_rows)
        weights = _check_sample_weight(sample_weight, np.empty(n_rows), dtype=np.float64, ensure_non_negative=True)
        if not weights.any():
            raise ValueError("Sample weights must contain at least one non-zero number.")
        are_counts = (weights == weights.round()).all() and weights.sum() <= 4 * n_rows
        size = int(weights.sum()) if are_counts else np.count_nonzero(weights) * (1 if np.ptp(weights) == 0 else 2)
        origins = np.searchsorted(weights.cumsum(), (np.arange(size) + 0.5) * weights.sum() / size)
        return matrix[origins], origins

    def _to_user(self, values: np.ndarray, are_cells: bool = False, like: Any = None) -> Any:
        """A DataFrame with the training table's types, or an array of X's shape. `like` lends its index."""
        if self.input_shape_:
            return (self.columns_.nearest(values) if are_cells else values).reshape(-1, *self.input_shape_)
        names, types = getattr(self, "feature_names_in_", None), getattr(self, "column_types_", None)
        rows = self.columns_.to_user(self.columns_.nearest(values) if are_cells else values, names)
        if types is None or not (like is None or isinstance(like, pd.DataFrame) or isinstance(rows, pd.DataFrame)):
            return rows
        table = typed(pd.DataFrame(rows, columns=names), types, are_cells)
        return table.set_axis(like.index) if isinstance(like, pd.DataFrame) else table

    def transform(self, X: Any) -> np.ndarray:
        """The mean activation of the top hidden units, as float32."""
        return self._predict(X)

    def inverse_transform(self, X: Any) -> Any:
        """The rows that these codes stand for, in the user's units."""
        check_is_fitted(self, "encoding_")
        codes = check_array(X, dtype=np.float32, order="C", force_writeable=True)
        if codes.shape[1] != self._n_features_out:
            raise ValueError(f"X has {codes.shape[1]} columns, but the codes have {self._n_features_out}.")
        rows = Rows.of(torch.from_numpy(codes).to(self._device()))
        return self._to_user(self.encoding_.decode(rows.collect(self._up_and_down()[1], "cpu")))

    def reconstruct(self, X: Any) -> Any:
        """Each row after a mean-field pass up and down, in the user's units."""
        return self._to_user(self.encoding_.decode(self._rows(X).collect(self._round_trip(), "cpu")), like=X)

    def reconstruction_error(self, X: Any) -> np.ndarray:
        """Each row's squared distance from its reconstruction, summed over its known cells, in the user's units."""
        return self._errors(self._read(X), self._round_trip())

    def _errors(self, matrix: Matrix, round_trip: Mapping) -> np.ndarray:
        errors = np.empty(matrix.shape[0])
        for chunk in self.encoding_.rows(matrix, "cpu").chunks():
            block = dense_block(matrix, chunk)
            inputs = self.encoding_.encode(block).to(self._device())
            errors[chunk] = self.encoding_.squared_error(block, inputs, round_trip(inputs)).numpy()
        return errors

    def _likeliest(self, block: np.ndarray, n_steps: int) -> np.ndarray:
        inputs, gaps = (part(block).to(self._device()) for part in (self.encoding_.encode, self.encoding_.missing))
        return self.encoding_.decode(self._completed(inputs, gaps, n_steps))

    def _completed(self, inputs: Tensor, gaps: Tensor, n_steps: int) -> Tensor:
        return complete(self._round_trip(), inputs, gaps, n_steps)
