"""From a DataFrame to a matrix of numbers and category codes, and back."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from deepbelief.cells import category_names, days, loosely, parse_numbers, respellings

MAX_CATEGORIES = 200
_FEW_CATEGORIES = 20


@dataclass
class Schema:
    """`categories` maps the position of each categorical column to the names that get an input of their own."""

    categories: dict[int, list[str]]

    @classmethod
    def learn(cls, table: pd.DataFrame) -> "Schema":
        categories = {}
        for position, (_, column) in enumerate(table.items()):
            if isinstance(column.dtype, pd.CategoricalDtype) or _as_numbers(column, required=False) is None:
                categories[position] = _common_categories(column)
        return cls(categories)

    def to_matrix(self, table: pd.DataFrame) -> np.ndarray:
        """A missing category is NaN, and a rare or unknown one is -1."""
        matrix = np.empty(table.shape)
        for position, (_, column) in enumerate(table.items()):
            known = self.categories.get(position)
            matrix[:, position] = _as_numbers(column, required=True) if known is None else _as_codes(column, known)
        return matrix

    def fill(self, table: pd.DataFrame, matrix: np.ndarray, is_missing: np.ndarray) -> pd.DataFrame:
        """A copy of the table, with the marked cells taken from the matrix."""
        filled, guesses = table.copy(), self.to_table(matrix, None)
        for position in np.flatnonzero(is_missing.any(0)):
            column, values = table.iloc[:, position], guesses[position].to_numpy()
            if column.dtype.kind in "mM":
                epoch = pd.Timedelta(0) if column.dtype.kind == "m" else pd.Timestamp(0, tz=column.dt.tz)
                values = (epoch + pd.to_timedelta(values, unit="D").round("s")).to_numpy(object)
            cells = np.where(is_missing[:, position], values, column.to_numpy(object))
            new = pd.Series(cells, table.index).infer_objects()
            filled.isetitem(position, new.astype("category") if column.dtype == "category" else new)
        return filled

    def to_table(self, matrix: np.ndarray, names: np.ndarray | None) -> pd.DataFrame:
        columns = dict(enumerate(matrix.T))
        for position, known in self.categories.items():
            columns[position] = np.array([*known, None], dtype=object)[matrix[:, position].astype(int)]
        table = pd.DataFrame(columns)
        return table if names is None else table.set_axis(names, axis=1)


def _as_numbers(column: pd.Series, required: bool) -> np.ndarray | None:
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind in "mM":
        return days(column)
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, and column {column.name!r} holds it.")
    if pd.api.types.infer_dtype(column) == "boolean":
        return column.astype("boolean").to_numpy(np.float64, na_value=np.nan)
    return parse_numbers(column, required=required)


def _common_categories(column: pd.Series) -> list[str]:
    """Among many names, those seen fewer than three times get no input. So an ID column gets none at all."""
    codes, names = category_names(column)
    counts: Counter[str] = Counter()
    for name, count in zip(names, np.bincount(codes % len(names), minlength=len(names)), strict=True):
        counts[name] += count
    del counts[""]
    for rare, usual in respellings(counts, column.name).items():
        counts[usual] += counts.pop(rare)
    fewest = 1 if len(counts) <= _FEW_CATEGORIES else 3
    return sorted(name for name, count in counts.most_common(MAX_CATEGORIES) if count >= fewest)


def _as_codes(column: pd.Series, known: list[str]) -> np.ndarray:
    codes, names = category_names(column)
    exact = {"": np.nan} | {name: code for code, name in enumerate(known)}
    any_case = {loosely(name): code for code, name in enumerate(known)}
    return np.array([exact.get(name, any_case.get(loosely(name), -1)) for name in names], dtype=float)[codes]
