"""A whole table's columns: from cells to a matrix of values, and back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from deepbelief.columns.base import Column, DecimalHint
from deepbelief.columns.cells import FEW_CELLS, note
from deepbelief.columns.date import is_date_name
from deepbelief.columns.detection import KINDS, Detector
from deepbelief.columns.identifier import may_be_counter
from deepbelief.columns.number import number_columns
from deepbelief.columns.numerals import has_mark, proved_mark
from deepbelief.engine.rows import Index, Matrix, dense_block

Kinds = Mapping[Any, str]  # the user's word on some columns, by name or by position


@dataclass(frozen=True)
class Columns:
    """In the matrix of values, each column has one place, and free text one for each bucket."""

    kinds: tuple[Column, ...]

    def __len__(self) -> int:
        return len(self.kinds)

    def __getitem__(self, position: int) -> Column:
        return self.kinds[position]

    @cached_property
    def starts(self) -> np.ndarray:
        """Each column's first place among the values, and then their number."""
        return np.cumsum([0, *(column.n_values for column in self.kinds)])

    @cached_property
    def are_numeric(self) -> bool:
        return all(column.is_numeric for column in self.kinds)

    @cached_property
    def alike(self) -> dict[Column, np.ndarray]:
        """The positions of each distinct column, so that a wide array costs a few calls."""
        groups: dict[Column, list[int]] = {}
        for position, column in enumerate(self.kinds):
            groups.setdefault(column, []).append(position)
        return {column: np.array(positions) for column, positions in groups.items()}

    def parse(self, table: pd.DataFrame, decimal: str | None = None) -> np.ndarray:
        """The values of a table whose columns are these, in this order."""
        values = self._plain_values(table) if 0 < len(table) <= FEW_CELLS else {}
        if values and len(values) == len(self):
            return np.array([*values.values()], np.float64).T.copy()
        rest = {position: table.iloc[:, position] for position in range(len(self)) if position not in values}
        hint = DecimalHint(decimal)
        if decimal is None:
            hint = DecimalHint(shown=_only(self[position].contrary_decimal(cells) for position, cells in rest.items()))
        values |= {position: self[position].parse(cells, hint) for position, cells in rest.items()}
        return _side_by_side([np.asarray(values[position], np.float64) for position in range(len(self))])

    def _plain_values(self, table: pd.DataFrame) -> dict[int, Any]:
        """Of the columns whose cells are all plain. Python reads a few in less time than pandas takes to start."""
        by_column = zip(self.kinds, table.to_numpy(object).T.tolist(), strict=True)
        found = ([*map(column.plain_value, cells)] for column, cells in by_column)
        return {position: values for position, values in enumerate(found) if None not in values}

    def missing(self, values: np.ndarray) -> np.ndarray:
        """A mask of the cells that are missing and can be filled."""
        return np.isnan(values)[:, self.starts[:-1]] & [column.can_be_filled for column in self.kinds]

    def nearest(self, values: np.ndarray) -> np.ndarray:
        """The closest rows that the table could really hold."""
        values = values.copy()
        for column, positions in self.alike.items():
            places = self.starts[positions]
            values[:, places] = column.nearest(values[:, places].ravel()).reshape(len(values), -1)
        return values

    def to_user(self, values: np.ndarray, names: Sequence[Any] | None) -> Any:
        """An array if all columns are numbers, and else a DataFrame."""
        if self.are_numeric:
            return values
        cells = [column.cells(values[:, start]) for column, start in zip(self.kinds, self.starts, strict=False)]
        table = pd.DataFrame(dict(enumerate(cells)))
        return table if names is None else table.set_axis(names, axis=1)

    def fill(self, table: pd.DataFrame, values: np.ndarray, is_missing: np.ndarray) -> pd.DataFrame:
        """A copy of the table with the marked cells taken from the values, in its own types and spelling."""
        filled = table.copy()
        for position in np.flatnonzero(is_missing.any(0)).tolist():
            old, gaps = table.iloc[:, position], is_missing[:, position]
            cells = old.to_numpy(object, copy=True)
            cells[gaps] = (
                self[position]
                .cells(values[gaps, self.starts[position]], old[~gaps] if (~gaps).any() else None)
                .to_numpy(object)
            )
            filled.isetitem(position, _typed_like(pd.Series(cells, table.index, object), old))
        return filled


def _typed_like(new: pd.Series, old: pd.Series) -> pd.Series:
    if isinstance(old.dtype, pd.CategoricalDtype):
        added = pd.Index(new.dropna().unique()).difference(old.cat.categories)
        return new.astype(old.cat.add_categories(added).dtype)
    try:
        return new.astype(old.dtype)
    except (TypeError, ValueError):  # an empty column of floats that turns out to hold words
        return new.infer_objects()


def _only(marks: Iterable[str | None]) -> str | None:
    found = set(marks) - {None}
    return found.pop() if len(found) == 1 else None


def _side_by_side(columns: list[np.ndarray]) -> np.ndarray:
    return np.column_stack(columns) if columns else np.zeros((0, 0))


@dataclass(frozen=True)
class ParsedTable:
    """Values with the columns that they came through. Estimators take it as X, so a file is parsed once."""

    values: Matrix
    columns: Columns
    names: tuple[Any, ...] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], len(self.columns)

    def __len__(self) -> int:
        return self.values.shape[0]

    def __getitem__(self, rows: Index) -> "ParsedTable":
        return replace(self, values=self.values[rows])

    def without_unused(self) -> "ParsedTable":
        kept = [position for position, column in enumerate(self.columns.kinds) if column.is_used]
        if len(kept) == len(self.columns):
            return self
        places = np.concatenate([np.arange(*self.columns.starts[position : position + 2]) for position in kept])
        names = self.names and tuple(self.names[position] for position in kept)
        return ParsedTable(self.values[:, places], Columns(tuple(self.columns[position] for position in kept)), names)


def table_hint(table: pd.DataFrame, decimal: str | None) -> DecimalHint:
    """A column that does not show its decimal mark takes the one that the others show."""
    columns = [cells for _, cells in table.items()]
    if decimal is not None or not any(has_mark(cells[:10_000], ",") for cells in columns):
        return DecimalHint(decimal)
    return DecimalHint(shown=_only(proved_mark(cells) for cells in columns if cells.dtype.kind == "O"))


def learn_table(table: pd.DataFrame, kinds: Kinds | None, detector: Detector) -> ParsedTable:
    asked, cells = _by_position(kinds, table.columns), [cells for _, cells in table.items()]
    found = [detector.learn(column, position == 0, asked.get(position)) for position, column in enumerate(cells)]
    if not any(column.is_used for column, _ in found):  # a lone x that happens to rise is all there is to learn from
        for position, (column, _) in enumerate(found):
            if column.is_numeric and position not in asked and not may_be_counter(table.columns[position]):
                found[position] = detector.learn(cells[position], False, "number")
    columns = _announced([column for column, _ in found], table.columns, asked)
    return ParsedTable(_side_by_side([values for _, values in found]), columns, tuple(table.columns))


def learn_matrix(matrix: Matrix, names: Sequence[Any] | None, kinds: Kinds | None, detector: Detector) -> ParsedTable:
    """The same for numbers alone, at any width and without a copy. Only the columns in doubt are looked at singly."""
    labels = range(matrix.shape[1]) if names is None else names
    asked, columns = _by_position(kinds, labels), list[Column](number_columns(matrix))
    in_doubt = {0, *asked, *(n for n, name in enumerate(names or ()) if may_be_counter(name) or is_date_name(name))}
    first_rows = dense_block(matrix, slice(10)).astype(float).clip(-1e300, 1e300)
    in_doubt |= set(np.flatnonzero((np.diff(first_rows, axis=0) == 1).all(0)) if len(first_rows) == 10 else ())
    if len(columns) > 1 or asked or names is not None:
        for position in sorted(in_doubt):
            cells = pd.Series(matrix[:, position : position + 1] @ np.ones(1), name=labels[position])
            column = detector.learn(cells, position == 0, asked.get(position))[0]
            columns[position] = columns[position] if column.is_used and column.is_numeric else column
    if all(column.is_numeric for column in columns) and any(column.is_used for column in columns):
        return ParsedTable(matrix, _announced(columns, labels, asked), tuple(names) if names else None)
    return learn_table(pd.DataFrame(dense_block(matrix, slice(None)), columns=labels), kinds, detector)


def _by_position(kinds: Kinds | None, names: Sequence[Any]) -> dict[int, str]:
    asked = {}
    for key, kind in (kinds or {}).items():
        if kind not in KINDS:
            raise ValueError(f"A column's kind is one of {', '.join(KINDS)}; not {kind!r}.")
        if key not in names and key not in range(len(names)):
            raise ValueError(f"column_kinds names {key!r}, but X has no such column.")
        asked[list(names).index(key) if key in names else key] = kind
    return asked


def _announced(columns: list[Column], names: Sequence[Any], asked: dict[int, str]) -> Columns:
    if not any(column.is_used for column in columns):
        raise ValueError("X has no usable column: each one is an ID, which differs in nearly every row.")
    if unused := [str(names[n]) for n, column in enumerate(columns) if not column.is_used and n not in asked]:
        note(
            f"Left out as IDs or row counters: {', '.join(unused)}. "
            "To keep one, give its kind with column_kinds or --kind."
        )
    return Columns(tuple(columns))
