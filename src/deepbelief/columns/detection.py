"""Deciding, once, what kind a column is."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from deepbelief.columns.base import NO_HINT, Column, DecimalHint
from deepbelief.columns.category import FEW_LEVELS, Category
from deepbelief.columns.cells import factorize, note
from deepbelief.columns.date import are_date_numbers, is_date_name, learn_date, learn_duration
from deepbelief.columns.identifier import Identifier, is_counter, is_id_name
from deepbelief.columns.number import learn_number
from deepbelief.columns.numerals import plain_numbers
from deepbelief.columns.text import Text, is_free_text
from deepbelief.columns.words import count_words

KINDS = ("number", "category", "date", "text", "identifier")  # that a user can ask for
_NEARLY_ALL = 0.95  # a few rows entered twice do not make an ID a category

Learnt = tuple[Column, np.ndarray]


@dataclass(frozen=True)
class Detector:
    hint: DecimalHint = NO_HINT
    streams: bool = False  # later rows may go beyond these

    def learn(self, cells: pd.Series, is_first: bool, kind: str | None = None) -> Learnt:
        """The column and its values. `kind` is the user's word on it."""
        if kind is None and isinstance(cells.dtype, pd.CategoricalDtype):
            kind = "category"
        if kind == "identifier":
            return _with_values(Identifier(cells.dtype.kind in "biuf"), cells)
        found = self.measured(cells, kind) if kind in (None, "number", "date") else None
        if found is None:
            return _with_values(_of_words(cells, kind), cells)
        column, values = found
        if kind is not None or not column.is_numeric:
            return found
        if is_date_name(cells.name) and are_date_numbers(values):
            return learn_date(pd.Series(values, name=cells.name), self.streams, insist=True) or found
        known = values[~np.isnan(values)]
        if is_id_name(cells.name) and len(known) > 1 and (known == known.round()).all():
            if _is_unique(len(np.unique(known)), len(known)):
                return _with_values(Identifier(holds_numbers=True), cells)
            if str(cells.name).lower() != "index":  # which is as often a score
                return _with_values(_of_words(cells, None), cells)
        return (
            _with_values(Identifier(holds_numbers=True), cells) if is_counter(cells.name, values, is_first) else found
        )

    def measured(self, cells: pd.Series, kind: str | None = None) -> Learnt | None:
        """As numbers, dates or durations, if the cells are such."""
        if kind == "date":
            return learn_date(cells, self.streams, insist=True)
        found: Learnt | None = None
        if kind is None and cells.dtype.kind not in "biuf" and not _starts_with_plain_numbers(cells):
            factorize(cells[:100])  # refuses lists by name
            found = learn_duration(cells) or learn_date(cells, self.streams)
        return found or learn_number(cells, self.hint, insist=kind == "number")


def _starts_with_plain_numbers(cells: pd.Series) -> bool:
    first = plain_numbers(cells[:1000])
    return first is not None and not np.isnan(first).all()


def _is_unique(n_distinct: int, n_cells: int) -> bool:
    return n_distinct > _NEARLY_ALL * n_cells


def _with_values(column: Column, cells: pd.Series) -> Learnt:
    return column, column.parse(cells)


def _of_words(cells: pd.Series, kind: str | None) -> Column:
    codes, distinct = factorize(cells)
    totals: Any = np.bincount(codes + 1, minlength=len(distinct) + 1)[1:]
    counts = count_words(distinct.tolist(), totals, cells.name)[0]
    if kind == "text" or (counts and len(counts) > FEW_LEVELS * bool(kind) and is_free_text(counts)):
        note(f"Column {cells.name!r} holds free text, which counts as hashed words.")
        return Text.for_rows(len(cells))
    column = Category.of(counts)
    is_unique = _is_unique(len(counts), counts.total()) and len(counts) > (1 if is_id_name(cells.name) else FEW_LEVELS)
    if is_unique or (counts and not column.levels):
        return Identifier()
    if (share := sum(counts[level] for level in column.levels) / max(counts.total(), 1)) < 0.5 and counts:
        note(
            f"Column {cells.name!r} has {len(counts):,} levels. Those that get an input cover {share:.0%} of its rows."
        )
    return column
