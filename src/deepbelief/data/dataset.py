"""Features with their targets."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from deepbelief.columns.base import Column


@dataclass(frozen=True)
class Dataset:
    """`test` is the data set's own test split, if it has one."""

    X: Any
    y: np.ndarray | None = None
    test: "Dataset | None" = None
    image_shape: tuple[int, ...] | None = None
    target: str | None = None  # the name of the column that y came from
    is_regression: bool = False
    target_column: Column | None = None  # what parsed a regression's targets
    left_out: tuple[str, ...] = ()  # the IDs, which X lacks
    table: pd.DataFrame | None = None  # the file's own cells, if a model's columns parsed it

    def __len__(self) -> int:
        return self.X.shape[0]

    def rows(self, index: np.ndarray | slice) -> "Dataset":
        X = self.X.iloc[index] if isinstance(self.X, pd.DataFrame) else self.X[index]
        return replace(self, X=X, y=None if self.y is None else self.y[index], test=None, table=None)

    @property
    def has_unlabelled_rows(self) -> bool:
        return self.y is not None and self.y.ndim == 1 and bool(pd.isna(self.y).any())

    def labelled(self) -> "Dataset":
        """The rows that have a target."""
        if not self.has_unlabelled_rows:
            return self
        known = self.rows(np.flatnonzero(~pd.isna(self.y)))
        if not len(known):
            raise ValueError(f"The target column {self.target!r} is empty.")
        return replace(known, y=pd.Series(known.y).infer_objects().to_numpy())

    def split(self, test_share: float, seed: int) -> "Dataset":
        """Hold out a share of each class. A class with one row stays in training."""
        order = np.random.default_rng(seed).permutation(len(self))
        is_classification = self.y is not None and not self.is_regression
        groups = pd.factorize(np.asarray(self.y).ravel())[0] if is_classification else np.zeros(len(self))
        by_group = pd.Series(order).groupby(groups[order])
        sizes = by_group.transform("size")
        is_test = (by_group.cumcount() < np.minimum(np.round(test_share * sizes), sizes - 1)).to_numpy()
        if self.has_unlabelled_rows:
            is_test = is_test & ~pd.isna(self.y)[order]
        test = self.rows(np.sort(order[is_test])) if is_test.any() else None
        return replace(self.rows(np.sort(order[~is_test])), test=test)

    def shrunk(self, side: int) -> "Dataset":
        """Images of side x side, each pixel the mean of the area that it covers."""
        if self.image_shape is None or len(self.image_shape) != 2 or side > min(self.image_shape):
            raise ValueError(f"Cannot shrink to {side} x {side}: the rows are not images of that size or more.")
        down, across = (
            np.repeat(np.eye(n, dtype=np.float32), side, 0).reshape(side, n, n).mean(1) for n in self.image_shape
        )
        X = (down @ self.X.reshape(-1, *self.image_shape) @ across.T).reshape(len(self), -1)
        return replace(
            self,
            X=X.clip(self.X.min(), self.X.max()),
            test=self.test and self.test.shrunk(side),
            image_shape=(side, side),
        )
