"""A column's cells before their meaning is known."""

import unicodedata
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

TEXT = pd.StringDtype("pyarrow")
BLANKS = ("", "?", "n/a", "na", "nan", "nat", "null", "#n/a", "<na>")
NO_VALUE = (*BLANKS, "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "none", "missing", "unknown", "n.a.", "#div/0!")
_MOST_STRAYS = 0.1  # typing slips and remarks are rarer than this; words that are commoner mean categories
_FEW_STRAYS = 3  # too few to show that a whole column is wrong
FEW_CELLS = 32
_FULL_WIDTH = "[\N{FULLWIDTH EXCLAMATION MARK}-\N{FULLWIDTH WON SIGN}\N{IDEOGRAPHIC SPACE}]"


def note(message: str) -> None:
    warnings.warn(message, stacklevel=3)


def is_text(cells: pd.Series) -> bool:
    return pd.api.types.infer_dtype(cells) == "string"


def factorize(cells: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each cell's place among the distinct ones, or -1 if it is null."""
    if cells.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, and column {cells.name!r} holds it.")
    try:
        return pd.factorize(cells)
    except TypeError:
        raise ValueError(f"Column {cells.name!r} holds lists or arrays. Give each entry its own column.") from None


class Distinct:
    """A column's distinct cells, so that each is read once. Each is either `text` or among the `typed`."""

    def __init__(self, cells: pd.Series) -> None:
        self.name = cells.name
        self.codes, distinct = factorize(cells)
        self.counts = np.bincount(self.codes + 1, minlength=len(distinct) + 1)[1:]
        values, self.typed = pd.Series(distinct), {}
        if not isinstance(values.dtype, pd.StringDtype):
            objects = values.to_numpy(object)
            self.typed = {place: cell for place, cell in enumerate(objects) if not isinstance(cell, str)}
            values = pd.Series(["" if place in self.typed else cell for place, cell in enumerate(objects)], dtype=TEXT)
        self.written = values.astype(TEXT).str.strip()

    @cached_property
    def text(self) -> pd.Series:
        """With digits of ordinary width, and empty where a cell is typed or says that it has no value."""
        text = self.written
        if text.str.contains(_FULL_WIDTH).any():
            text = text.map(lambda cell: unicodedata.normalize("NFKC", cell)).astype(TEXT)
        return text.mask(text.str.lower().isin(NO_VALUE), "")

    @cached_property
    def is_filled(self) -> np.ndarray:
        is_filled = (self.text != "").to_numpy(bool, copy=True)
        is_filled[list(self.typed)] = True
        return is_filled

    def shown(self, place: int) -> str:
        return repr(str(self.typed.get(place, self.written[place])))

    def spread(self, values: np.ndarray) -> np.ndarray:
        """From a value for each distinct cell to one for each row."""
        return np.append(values, np.nan)[self.codes]

    def stray_share(self, is_read: np.ndarray) -> float:
        return self.counts[self.is_filled & ~is_read].sum() / max(self.counts[self.is_filled].sum(), 1)

    def are_mostly(self, is_read: np.ndarray, what: str) -> bool:
        """Whether a new column holds `what`, given which cells read as such."""
        share = self.stray_share(is_read)
        if _MOST_STRAYS < share <= 0.5:
            note(f"{self._strays(is_read, what)}; the whole column counts as text.")
        return share <= _MOST_STRAYS

    def without_strays(self, values: np.ndarray, what: str) -> np.ndarray:
        """Each row's value. Cells that could not be read count as missing, unless they are many."""
        is_read = ~np.isnan(values)
        if n_strays := self.counts[self.is_filled & ~is_read].sum():
            if n_strays > _FEW_STRAYS and self.stray_share(is_read) > _MOST_STRAYS:
                raise ValueError(f"{self._strays(is_read, what)}.")
            note(f"{self._strays(is_read, what)}; they count as missing.")
        return self.spread(values)

    def _strays(self, is_read: np.ndarray, what: str) -> str:
        is_stray = self.is_filled & ~is_read
        count, example = self.counts[is_stray].sum(), self.shown(int(is_stray.argmax()))
        return f"Column {self.name!r} holds {what}, but {count} of its cells do not, such as {example}"


class TwoReadings(NamedTuple):
    """Cells read under two conventions, numbered 0 and 1. A reading is NaN where it is impossible."""

    first: np.ndarray
    second: np.ndarray

    @property
    def is_read(self) -> np.ndarray:
        return ~(np.isnan(self.first) & np.isnan(self.second))

    @property
    def is_unclear(self) -> np.ndarray:
        return (self.first < self.second) | (self.first > self.second)

    @property
    def proofs(self) -> tuple[int, int]:
        """How many cells can be read in the first way alone, and in the second alone."""
        lacks_first, lacks_second = np.isnan(self.first), np.isnan(self.second)
        return int((lacks_second & ~lacks_first).sum()), int((lacks_first & ~lacks_second).sum())

    @property
    def proved(self) -> int | None:
        """The convention that the cells show, apart from a few slips."""
        proofs = self.proofs
        return int(np.argmax(proofs)) if min(proofs) < _MOST_STRAYS * sum(proofs) else None

    def settle(self, expected: np.ndarray | int, shown: int | None, complain: Callable[[int], str]) -> np.ndarray:
        """An unclear cell is read as `expected`, or where that is -1 as the table has `shown`. They must agree."""
        chosen = np.where(np.less(expected, 0), -1 if shown is None else shown, expected)
        is_refused = self.is_unclear & ((chosen < 0) | (shown is not None and chosen != shown))
        if is_refused.any():
            raise ValueError(complain(int(is_refused.argmax())))
        return np.where(np.isnan(self.first) | (self.is_unclear & (chosen == 1)), self.second, self.first)
