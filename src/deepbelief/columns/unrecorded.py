"""The measured columns of models in file format 1, which did not record how their cells are written."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from deepbelief.columns.base import NO_HINT, Column, DecimalHint
from deepbelief.columns.cells import is_text
from deepbelief.columns.date import learn_date, learn_duration
from deepbelief.columns.number import Number, learn_number
from deepbelief.columns.numerals import plain_numbers


@dataclass(frozen=True)
class Unrecorded(Column):
    """Numbers, durations in days, or dates as days since 1970 in UTC: each table must show which, and its spelling."""

    kind, is_measured = "unrecorded", True

    @property
    def is_numeric(self) -> bool:
        return True

    def _fitted(self, cells: pd.Series, hint: DecimalHint) -> tuple[Column, np.ndarray]:
        if cells.dtype.kind not in "biuf" and plain_numbers(cells) is None:
            if found := learn_duration(cells):
                return found
            if dated := learn_date(cells):
                in_utc = replace(dated[0], zone=dated[0].zone and "UTC")
                return in_utc, in_utc.parse(cells)
        learnt = learn_number(cells, hint, insist=True)
        assert learnt is not None
        return learnt

    def parse(self, cells: pd.Series, hint: DecimalHint = NO_HINT) -> np.ndarray:
        return self._fitted(cells, hint)[1]

    def contrary_decimal(self, cells: pd.Series) -> str | None:
        return Number().contrary_decimal(cells)

    def cells(self, values: np.ndarray, like: pd.Series | None = None) -> pd.Series:
        if like is None or like.dtype.kind in "biuf":
            return pd.Series(values)
        column = self._fitted(like, DecimalHint(self.contrary_decimal(like) or ("." if is_text(like) else None)))[0]
        return column.cells(values, like)

    def value_meaning(self) -> str:
        return "the number, or days since 1970 in UTC"

    def describe(self) -> str:
        return "number or date"
