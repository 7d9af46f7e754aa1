"""Whatever a user names as DATA, as features and targets."""

import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

from deepbelief.cells import respellings
from deepbelief.data.download import REMOTES, fetch
from deepbelief.data.idx import read_split
from deepbelief.data.reading import Reading
from deepbelief.data.tables import read_table, with_numbers

_ID_NAME = re.compile(r"(?i:unnamed: \d+|id|index|.*[ _.-]id)|.*[a-z]I[dD]")
_USUAL_TARGETS = ("target", "label", "class")


@dataclass(frozen=True)
class Dataset:
    """`test` is the data set's own test split, if it has one."""

    X: Any
    y: np.ndarray | None = None
    test: "Dataset | None" = None
    image_shape: tuple[int, ...] | None = None
    target: str | None = None  # the name of the column that y came from
    is_regression: bool = False
    table: pd.DataFrame | None = None  # the file's own cells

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


def load_dataset(source: str | Path, reading: Reading | None = None) -> Dataset:
    """Read "digits", "mnist", "fashion-mnist", a folder of IDX files, or a table or array file.

    Pixels from IDX files are divided by 255.
    """
    path, reading = Path(source), reading or Reading()
    if not path.exists():
        if str(source).lower() == "digits":
            X, y = load_digits(return_X_y=True)
            return Dataset(X, y, image_shape=(8, 8)).split(0.2, seed=0)
        if str(source).lower() not in REMOTES:
            raise FileNotFoundError(
                f"There is no file or folder {source}. The named sets are digits, {', '.join(REMOTES)}."
            )
        path = fetch(str(source).lower())
    if path.is_dir():
        return _from_idx(path)
    if path.suffix.lower() in (".npy", ".npz"):
        return _from_arrays(path, reading)
    return from_table(read_table(path, reading.encoding), reading)


def _images(images: np.ndarray, labels: np.ndarray | None, scale: bool = False) -> Dataset:
    X = images.reshape(len(images), -1)
    X = np.divide(X, 255, dtype=np.float32) if scale and X.dtype == np.uint8 else X
    return Dataset(X, labels, image_shape=images.shape[1:] if images.ndim > 2 else None)


def _from_idx(folder: Path) -> Dataset:
    splits = read_split(folder, "train"), read_split(folder, "t10k", "test")
    found = [_images(*split, scale=True) for split in splits if split]
    if not found:
        raise FileNotFoundError(f"{folder} holds no IDX files named like train-images-idx3-ubyte.gz.")
    return replace(found[0], test=found[1] if len(found) > 1 else None)


def _from_arrays(path: Path, reading: Reading) -> Dataset:
    """A .npy file is memory-mapped. A .npz file holds X and y, or x_train, y_train, x_test and y_test."""
    try:
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        arrays = {"x": stored} if isinstance(stored, np.ndarray) else {name.lower(): stored[name] for name in stored}
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise ValueError(
            f"{path} is damaged, is not a NumPy file, or holds Python objects, which are never loaded."
        ) from None

    def first(*names: str) -> Any:
        return next((arrays[name] for name in names if name in arrays), None)

    X, y = (
        first("x", "x_train", "data", "arr_0"),
        first((reading.target or "y").lower(), "y", "y_train", "target", "arr_1"),
    )
    if X is None or X.ndim < 2 or not X.size:
        raise ValueError(f"{path} holds no matrix named X; it has { ({name: a.shape for name, a in arrays.items()}) }.")
    data = _images(X, y)
    is_whole = data.X.shape[1] == reading.n_features
    if y is None and reading.target is not None and not is_whole:
        if not re.fullmatch(r"-?\d+", reading.target) or not -X.shape[1] <= int(reading.target) < X.shape[1]:
            raise ValueError(f"The target of an array is a column number, such as -1, not {reading.target!r}.")
        data = Dataset(np.delete(X, int(reading.target), 1), np.array(X[:, int(reading.target)]), target=reading.target)
    if "x_test" in arrays:
        data = replace(data, test=_images(arrays["x_test"], first("y_test")))
    if data.y is not None and len(data.y) != len(data):
        raise ValueError(f"{path} holds {len(data)} rows but {len(data.y)} targets.")
    if data.y is None:
        return data
    is_regression = reading.task == "regression" or (reading.task == "auto" and looks_continuous(data.y))
    return replace(
        data, is_regression=is_regression, test=data.test and replace(data.test, is_regression=is_regression)
    )


def find_column(name: str, columns: Iterable[str]) -> str | None:
    """The column of this name, in any letter case if there is only one such."""
    matches = [column for column in columns if column.casefold() == name.strip().casefold()]
    return name if name in matches else matches[0] if len(matches) == 1 else None


def _require(table: pd.DataFrame, names: Iterable[str]) -> list[str]:
    found = {name: name if name in table.columns else find_column(name, table.columns) for name in names}
    absent = [name for name, column in found.items() if column is None]
    if absent:
        present = ", ".join(table.columns[:12]) + (", ..." if table.shape[1] > 12 else "")
        raise ValueError(f"The table has no column {', '.join(map(repr, absent[:5]))}. Its columns are: {present}")
    return [column for column in found.values() if column is not None]


def from_table(table: pd.DataFrame, reading: Reading) -> Dataset:
    target = None
    if reading.target is not None:
        target = (
            _require(table, [reading.target])[0] if reading.needs_target else find_column(reading.target, table.columns)
        )
    elif reading.guess_target:
        target = next(filter(None, (find_column(name, table.columns) for name in _USUAL_TARGETS)), None)
    if reading.columns is None:
        features = [name for name in table.columns if name not in (target, *_require(table, reading.drop))]
    else:
        features = _require(table, reading.columns)
    categorical = _require(table, reading.categorical)
    X = with_numbers(table[features], categorical, reading.decimal).astype(dict.fromkeys(categorical, "category"))
    if reading.columns is not None:
        X = X.set_axis(reading.columns, axis=1)
    elif X.shape[1] != reading.n_features:
        X = _without_ids(X)
    if target is None:
        return Dataset(X, table=table)
    y, is_regression = _targets(table, target, reading)
    return Dataset(X, y, target=target, is_regression=is_regression, table=table)


def _without_ids(X: pd.DataFrame) -> pd.DataFrame:
    """An ID teaches nothing, and in a file sorted by class it gives the answer away."""

    def is_id(name: str, column: pd.Series) -> bool:
        if column.dtype == "category":
            return len(column) > 20 and column.nunique() > 0.95 * len(column)
        return (
            bool(_ID_NAME.fullmatch(name))
            and column.is_unique
            and column.dtype.kind in "iuf"
            and (column % 1 == 0).all()
        )

    ids = [name for name, column in X.items() if is_id(name, column)]
    if ids:
        warnings.warn(f"Left out as IDs, since they differ in nearly every row: {', '.join(ids)}.", stacklevel=2)
    return X.drop(columns=ids)


def _targets(table: pd.DataFrame, target: str, reading: Reading) -> tuple[np.ndarray, bool]:
    """Numbers for a regression; else the labels as they were typed, with None for an empty cell or a question mark."""
    column = table[target]
    if reading.task != "classification":
        # The other columns may be what shows the decimal mark.
        has_commas = column.astype(str).str.contains(",").any()
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            numbers = with_numbers(
                table if has_commas else table[[target]], table.columns.drop(target), reading.decimal
            )[target]
        if numbers.dtype.kind in "iuf" and (
            reading.task == "regression" or looks_continuous(numbers.dropna().to_numpy())
        ):
            return numbers.to_numpy(np.float64, na_value=np.nan), True
        if reading.task == "regression":
            raise ValueError(f"A regression needs numbers, but the column {target!r} holds text.")
    text = column.astype("string").str.strip()
    is_missing = (text.isna() | text.str.lower().isin(["", "?", "n/a", "#n/a", "nan"])).to_numpy(bool)
    text = text.replace(respellings(Counter(text[~is_missing].value_counts(sort=False).to_dict()), target))
    is_integer = text[~is_missing].str.fullmatch(r"0|-?[1-9]\d{0,17}").all()
    labels = text.mask(is_missing).astype("Int64" if is_integer else "string").to_numpy(object, na_value=None)
    return (labels.astype(np.int64) if is_integer and not is_missing.any() else labels), False


def looks_continuous(y: np.ndarray) -> bool:
    """Classes are few values that each recur; many whole numbers are classes only if about equally common."""
    if y.dtype.kind not in "iuf" or not y.size:
        return False
    values, counts = np.unique(y, return_counts=True)
    if y.ndim > 1 and y.shape[1] > 1:
        return True
    if len(values) <= 2 or not (values % 1 == 0).all():
        return len(values) > 2
    return bool(
        counts.mean() < 3
        or (len(values) > 20 and (counts.min() < counts.mean() / 4 or np.ptp(values) >= len(values) + 1))
    )
