"""Columns of numbers: any number, an amount or count, and a flag."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from deepbelief.columns.base import NO_HINT, Column, DecimalHint
from deepbelief.columns.cells import Distinct, TwoReadings, is_text
from deepbelief.columns.numerals import (
    MARKS,
    has_mark,
    plain_numbers,
    proved_mark,
    read_numerals,
    truth_of,
    without_infinity,
    write_numerals,
)
from deepbelief.engine.rows import Matrix, dense_block, fixed_sample

_SAMPLE_CELLS = 2**16  # in which to look for a fraction; a column that has any shows one early


@dataclass(frozen=True)
class Number(Column):
    """`decimal` is None if no training cell had a mark, and `magnitude` if none had a value."""

    kind, is_measured = "number", True

    decimal: str | None = None
    is_grouped: bool = False  # the other mark separates thousands
    is_whole: bool = False
    magnitude: int | None = None  # the largest value's power of ten

    @property
    def is_numeric(self) -> bool:
        return True

    def parse(self, cells: pd.Series, hint: DecimalHint = NO_HINT) -> np.ndarray:
        if cells.dtype.kind in "biuf":
            is_plain = isinstance(cells.dtype, np.dtype)
            return np.asarray(cells.values, np.float64) if is_plain else cells.to_numpy(np.float64, na_value=np.nan)
        expects_points = self.decimal == "." and "," not in (hint.given, hint.shown)
        values = plain_numbers(cells) if expects_points or not has_mark(cells, ".") else None
        if values is None:
            distinct = Distinct(cells)
            values = self._values(distinct, self._readings(distinct), hint)
        return without_infinity(values, cells.name)

    def plain_value(self, cell: Any) -> float | None:
        return cell if type(cell) in (int, float) and not abs(cell) > 1e300 else None

    def _readings(self, distinct: Distinct) -> TwoReadings:
        return read_numerals(distinct)

    def _values(self, distinct: Distinct, readings: TwoReadings, hint: DecimalHint) -> np.ndarray:
        def complain(place: int) -> str:
            mark = "comma" if "," in distinct.text[place] else "point"
            return (
                f"In column {distinct.name!r}, {distinct.shown(place)} may hold a decimal {mark} or a thousands "
                "separator. Say which with --decimal, or convert the column to numbers."
            )

        if hint.given:
            values = readings.settle(MARKS.index(hint.given), None, complain)
        else:
            shown = MARKS.index(hint.shown) if readings.proved is None and hint.shown else readings.proved
            values = readings.settle(self._expected(readings), shown, complain)
        is_ignored = self.magnitude is None and self.decimal is None
        return distinct.spread(values) if is_ignored else distinct.without_strays(values, "numbers")

    def _expected(self, readings: TwoReadings) -> np.ndarray:
        """Which mark is the decimal one in each cell such as 1,234, or -1 if the training cells do not say.

        A mark that they had keeps its meaning. Another is told by the size of their values.
        """
        own_mark = (abs(readings.second) < abs(readings.first)).astype(int)  # the one that the cell holds
        as_thousands = np.fmax(abs(readings.first), abs(readings.second))
        is_too_large = as_thousands > (math.inf if self.magnitude is None else 10.0 ** min(self.magnitude + 2, 300))
        by_size = np.where(is_too_large, own_mark, 1 - own_mark if self.is_whole else -1)
        if self.decimal is None:
            return by_size if self.magnitude is not None else np.where(own_mark, -1, 0)
        decimal = MARKS.index(self.decimal)
        return np.where(self.is_grouped | (own_mark == decimal), decimal, by_size)

    def contrary_decimal(self, cells: pd.Series) -> str | None:
        other = "." if self.decimal == "," else ","
        return other if has_mark(cells, other) and proved_mark(cells) == other else None

    def nearest(self, values: np.ndarray) -> np.ndarray:
        return values.round() + 0.0 if self.is_whole else values  # adding zero turns -0 into 0

    def cells(self, values: np.ndarray, like: pd.Series | None = None) -> pd.Series:
        if like is not None and is_text(like):
            return write_numerals(values, self.contrary_decimal(like) or self.decimal or ".")
        return pd.Series(values)

    def describe(self) -> str:
        if self.magnitude is None:
            return "empty"
        return self._noun() + ", decimal comma" * (self.decimal == ",")

    def _noun(self) -> str:
        return "whole number" if self.is_whole else "number"


@dataclass(frozen=True)
class Amount(Number):
    """Never negative: a count if it is whole, and a share if it never passes 1."""

    kind = "amount"

    is_share: bool = False

    def nearest(self, values: np.ndarray) -> np.ndarray:
        return super().nearest(values).clip(0, 1 if self.is_share else None)

    def _noun(self) -> str:
        return "count" if self.is_whole else "share" if self.is_share else "amount"


@dataclass(frozen=True)
class Flag(Number):
    """No or yes. `labels` are what the training cells said, unless that was 0 and 1."""

    kind = "flag"

    labels: tuple[Any, ...] | None = None

    @property
    def is_numeric(self) -> bool:
        return self.labels is None or not isinstance(self.labels[0], str)

    @property
    def words(self) -> tuple[Any, ...] | None:
        return None if self.is_numeric else self.labels

    def plain_value(self, cell: Any) -> float | None:
        words = self.words or ()
        return words.index(cell) if type(cell) is str and cell in words else super().plain_value(cell)

    def _readings(self, distinct: Distinct) -> TwoReadings:
        return read_numerals(distinct, with_truths=True)

    def nearest(self, values: np.ndarray) -> np.ndarray:
        return super().nearest(values).clip(0, 1)

    def cells(self, values: np.ndarray, like: pd.Series | None = None) -> pd.Series:
        labels = self.labels if like is None or like.isna().all() else _truth_labels(Distinct(like))
        if labels is None:
            return super().cells(values, like)
        return pd.Series(np.array(labels, object)[(values > 0.5).astype(int)]).infer_objects()

    def value_meaning(self) -> str:
        return "0 for no, and 1 for yes"

    def _noun(self) -> str:
        return "flag"


def _truth_labels(distinct: Distinct) -> tuple[Any, Any] | None:
    """The cells' words for no and yes, if they hold nothing else."""
    if len(distinct.counts) > 20:  # more than the ways to spell them
        return None
    found: dict[str | None, Any] = {}
    for place in np.argsort(distinct.counts, kind="stable"):
        if distinct.is_filled[place]:
            cell = distinct.typed.get(place, distinct.written[place])
            found[truth_of(cell)] = cell if isinstance(cell, str) else bool(cell)
    if not found or None in found:
        return None
    if not all(isinstance(label, str) for label in found.values()):
        return False, True
    if len(found) == 2:
        return found["0"], found["1"]
    word = next(iter(found.values()))  # a lone letter, such as F, may well stand for something else
    return None if len(word) == 1 else ("False", "True") if word.lower() in ("true", "false") else ("no", "yes")


def number_columns(matrix: Matrix) -> list[Number]:
    """The kind of each column of a numeric matrix, of any width. Columns that are alike share one object."""
    if scipy.sparse.issparse(matrix):
        low, high = (extreme(axis=0).toarray().ravel() for extreme in (matrix.nanmin, matrix.nanmax))
    else:
        low, high = np.fmin.reduce(matrix), np.fmax.reduce(matrix)
    low, high = low.astype(float), high.astype(float)
    sample = dense_block(matrix, fixed_sample(matrix.shape[0], max(_SAMPLE_CELLS // matrix.shape[1], 100)))
    is_whole = ~((np.floor(sample) < sample).any(0) | (np.floor(low) < low) | (np.floor(high) < high))
    magnitude = np.floor(np.log10(np.fmax(-low, high).clip(1, 1e300)))
    facts = np.column_stack([np.nan_to_num(magnitude, nan=-1), is_whole, low >= 0, high <= 1]).astype(int)
    return [_number_column(*row) for row in facts.tolist()]


@cache
def _number_column(magnitude: int, is_whole: int, is_amount: int, stays_below_one: int) -> Number:
    if magnitude < 0:
        return Number()
    fields: dict[str, Any] = {"decimal": None if is_whole else ".", "is_whole": bool(is_whole), "magnitude": magnitude}
    if not is_amount:
        return Number(**fields)
    return Flag(**fields) if is_whole and stays_below_one else Amount(**fields, is_share=bool(stays_below_one))


def learn_number(cells: pd.Series, hint: DecimalHint, insist: bool = False) -> tuple[Number, np.ndarray] | None:
    """The column and its values, or None if the cells are not numbers and the user does not `insist`."""
    if cells.dtype.kind in "iuf":
        values = Number().parse(cells)
        return number_columns(values[:, None])[0], values
    decimal, is_grouped = hint.given or hint.shown, False
    plain = plain_numbers(cells) if decimal != "," or not has_mark(cells, ".") else None
    if plain is None:
        distinct = Distinct(cells)
        if labels := _truth_labels(distinct):
            flag = Flag(is_whole=True, magnitude=0, labels=labels)
            return flag, flag.parse(cells)
        readings = read_numerals(distinct)
        if not (insist or distinct.are_mostly(readings.is_read, "numbers")):
            return None
        decimal = hint.given or (decimal if readings.proved is None else MARKS[readings.proved])
        other = "." if decimal == "," else ","
        is_grouped = bool(decimal) and has_mark(distinct.text[readings.is_read], other)
        is_grouped &= not readings.proofs[MARKS.index(other)]  # else that mark is a slip for the decimal one
        spelling = Number(decimal or ".", is_grouped)
        plain = spelling._values(distinct, readings, DecimalHint(hint.given))
    values = without_infinity(plain, cells.name)
    (column,) = number_columns(values[:, None])
    return replace(column, decimal=decimal or column.decimal, is_grouped=is_grouped), values
