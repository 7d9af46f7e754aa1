"""Features with their targets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from deepbelief.columns.base import Column
from deepbelief.data.holdout import latest_rows, random_groups


def shape_text(shape: Sequence[int]) -> str:
    return " x ".join(f"{length:,}" for length in shape)


@dataclass(frozen=True)
class Dataset:
    """`test` is the data set's own test split, if it has one."""

    X: Any
    y: np.ndarray | None = None
    test: "Dataset | None" = None
    image_shape: tuple[int, ...] | None = None  # height and width
    target: str | None = None  # the name of the column that y came from
    is_regression: bool = False
    target_column: Column | None = None  # what parsed a regression's targets
    left_out: tuple[str, ...] = ()  # the IDs, which X lacks
    table: pd.DataFrame | None = None  # the file's own cells, if a model's columns parsed it
    files: np.ndarray | None = None  # each picture's path within its folder
    times: np.ndarray | None = None  # if given, held-out rows are later than training rows
    groups: np.ndarray | None = None  # if given, rows with the same number are held out together
    split_column: str | None = None  # what the times or groups came from; None for groups of copies

    def __len__(self) -> int:
        return self.X.shape[0]

    def rows(self, index: np.ndarray | slice) -> "Dataset":
        X = self.X.iloc[index] if isinstance(self.X, pd.DataFrame) else self.X[index]
        by_row = {"y": self.y, "files": self.files, "times": self.times, "groups": self.groups}
        chosen: dict[str, Any] = {name: values[index] for name, values in by_row.items() if values is not None}
        return replace(self, X=X, test=None, table=None, **chosen)

    @property
    def n_features(self) -> int:
        return math.prod(self.X.shape[1:])

    @property
    def is_shaped(self) -> bool:
        """Whether a row is channels x length or channels x height x width."""
        return len(self.X.shape) > 2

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
        """The training rows, with about this share of the labelled rows as their `test` if any can be spared."""
        is_labelled = ~pd.isna(self.y) if self.has_unlabelled_rows else np.ones(len(self), bool)
        if not (test_share and is_labelled.any()):
            return self
        if self.times is not None:
            is_held = latest_rows(self.times, is_labelled, test_share)
        else:
            has_classes = self.y is not None and self.y.ndim == 1 and not self.is_regression
            classes = pd.factorize(self.y)[0] if has_classes else np.zeros(len(self), int)
            is_held = random_groups(self.groups, classes, is_labelled, test_share, seed)
        if is_held[is_labelled].all() and self.split_column is not None:
            raise ValueError(f"All labelled rows have the same {self.split_column!r}, so none can be held out by it.")
        if is_held[is_labelled].all() or not is_held.any():
            return self
        return replace(self.rows(np.flatnonzero(~is_held)), test=self.rows(np.flatnonzero(is_held & is_labelled)))

    def flat(self) -> "Dataset":
        if not self.is_shaped:
            return self
        X, extent = self.X.reshape(len(self), -1), self.X.shape[-2:]
        image_shape = self.image_shape or extent  # rows x height x width may be pictures
        return replace(self, X=X, image_shape=image_shape, test=self.test and self.test.flat())

    def shaped(self) -> "Dataset":
        """As float32. Flat images get a channel axis."""
        if not self.is_shaped and self.image_shape is None:
            raise ValueError(
                "--convolutional needs images or signals, and these rows are a plain table. "
                "Save windows in a .npz file, with an X of rows x channels x length."
            )
        X = self.X if self.is_shaped else self.X.reshape(len(self), -1, *self.image_shape or ())
        return replace(self, X=X.astype(np.float32, copy=False), test=self.test and self.test.shaped())

    def shrunk(self, side: int) -> "Dataset":
        """Images of side x side, each pixel the mean of the area that it covers."""
        if len(self.X.shape) == 3:
            return self.flat().shrunk(side)
        if self.image_shape is None or len(self.image_shape) != 2 or side > min(self.image_shape):
            raise ValueError(f"Cannot shrink to {side} x {side}: the rows are not images of that size or more.")
        down, across = (
            np.repeat(np.eye(n, dtype=np.float32), side, 0).reshape(side, n, n).mean(1) for n in self.image_shape
        )
        X = down @ self.X.reshape(len(self), -1, *self.image_shape) @ across.T
        X = X if self.is_shaped else X.reshape(len(self), -1)
        return replace(
            self,
            X=X.clip(self.X.min(), self.X.max()),
            test=self.test and self.test.shrunk(side),
            image_shape=(side, side),
        )
