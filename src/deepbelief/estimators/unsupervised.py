"""What the unsupervised models share: codes, reconstructions, imputation and anomaly scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from deepbelief.columns.table import ParsedTable
from deepbelief.engine.rows import Matrix, Rows, dense_block
from deepbelief.estimators.base import Estimator
from deepbelief.models.anomaly import AnomalyScale
from deepbelief.models.layer import complete
from deepbelief.trainers.base import AUTO, COUNT

Mapping = Callable[[Tensor], Tensor]


@dataclass(eq=False, repr=False, kw_only=True)
class Unsupervised(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator, ABC):
    """
    Parameters
    ----------
    batch_size : int or "auto"
        "auto" is a hundredth of the rows, but from 10 to 100.
    """

    batch_size: int | str = "auto"

    _parameter_constraints = Estimator._parameter_constraints | {"batch_size": [COUNT, AUTO]}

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
        return min(max(n_rows // 100, least), most) if isinstance(self.batch_size, str) else self.batch_size

    def _to_user(self, inputs: Tensor, as_rows: bool = False) -> Any:
        """An array if all columns are numbers, and else a DataFrame. `as_rows` allows only possible values."""
        values = self.encoding_.decode(inputs)
        values = self.columns_.nearest(values) if as_rows else values
        return self.columns_.to_user(values, getattr(self, "feature_names_in_", None))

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
        return self._to_user(rows.collect(self._up_and_down()[1], "cpu"))

    def reconstruct(self, X: Any) -> Any:
        """Each row after a mean-field pass up and down, in the user's units."""
        return self._to_user(self._rows(X).collect(self._round_trip(), "cpu"))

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

    def anomaly_score(self, X: Any) -> np.ndarray:
        """Higher for stranger rows: about 0 for a typical one, and above 3 for few.

        It is the larger of a row's reconstruction error and its distance from the bulk of the data, each in
        interquartile ranges above the training rows' median.
        """
        rows, round_trip = self._rows(X), self._round_trip()
        return rows.collect(lambda inputs: self.anomaly_scale_.strangeness(inputs, round_trip(inputs))).double().numpy()

    def _learn_anomaly_scale(self, rows: Rows) -> None:
        self.anomaly_scale_ = AnomalyScale.of(rows.probe(500), self._round_trip())

    def _imputer(self) -> Mapping:
        return self._round_trip()

    def missing_cells(self, X: Any) -> np.ndarray:
        """A mask of the cells that `impute` fills."""
        values = dense_block(self._read(X), slice(None))
        return self.columns_.missing(values)

    def impute(self, X: Any, n_steps: int = 30) -> Any:
        """A copy of X with each missing cell inferred from the rest of its row. Known cells are not touched."""
        original = self._read(X)
        matrix = np.array(dense_block(original, slice(None)), dtype=np.result_type(original.dtype, np.float32))
        is_missing = self.columns_.missing(matrix)
        incomplete, round_trip = np.flatnonzero(is_missing.any(1)), self._imputer()
        for chunk in self.encoding_.rows(incomplete, "cpu").chunks():
            block = matrix[incomplete[chunk]]
            inputs, gaps = self.encoding_.encode(block).to(self._device()), self.encoding_.missing(block)
            guesses = self.encoding_.decode(complete(round_trip, inputs, gaps.to(inputs.device), n_steps))
            matrix[incomplete[chunk]] = np.where(np.isnan(block), self.columns_.nearest(guesses), block)
        if isinstance(X, ParsedTable):
            return replace(X, values=matrix)
        if isinstance(X, pd.DataFrame) and X.shape[1] < self.n_features_in_:  # it lacks columns that are left out
            return self.columns_.fill(X.reindex(columns=self.feature_names_in_), matrix, is_missing)[X.columns]
        if isinstance(X, pd.DataFrame) or not self.columns_.are_numeric:
            return self.columns_.fill(X.to_pandas() if hasattr(X, "to_pandas") else pd.DataFrame(X), matrix, is_missing)
        return matrix
