"""The time or the group of each row of a table."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from deepbelief.columns.date import Date, learn_date
from deepbelief.columns.detection import Detector
from deepbelief.columns.labels import labels_of
from deepbelief.columns.table import ParsedTable

_FEWEST_TIMES = 3  # one each to train on, to choose the vote on and to test on
_IN_ORDER = 0.99  # a rank correlation that allows for a few late entries and for the end of summer time


def _is_in_order(times: np.ndarray) -> bool:
    """Rising or falling, and leaving blanks aside."""
    ranks = pd.Series(times).dropna().rank().to_numpy()
    if len(np.unique(ranks)) < _FEWEST_TIMES:
        return False
    return any(np.corrcoef(ordered, np.sort(ranks))[0, 1] > _IN_ORDER for ordered in (ranks, ranks[::-1]))


def _without_blanks(times: np.ndarray) -> np.ndarray:
    return pd.Series(times).ffill().bfill().to_numpy()


def parsed_dates(table: ParsedTable) -> Iterator[tuple[str, np.ndarray]]:
    for name, column, start in zip(table.names or (), table.columns.kinds, table.columns.starts, strict=False):
        if isinstance(column, Date):
            yield name, table.values[:, start]


def written_dates(table: pd.DataFrame) -> Iterator[tuple[str, np.ndarray]]:
    """The columns of a table's cells that read as dates."""
    for name, cells in table.items():
        with suppress(ValueError):  # a column that is not a feature need not be readable
            if cells.dtype.kind in "OM" and (found := learn_date(cells)):
                yield str(name), found[1]


def time_order(dates: Mapping[str, np.ndarray]) -> tuple[str, np.ndarray] | None:
    """The date column that the rows are in order of, and their times. Of several, the one with the fewest blanks."""
    ordered = [name for name, times in dates.items() if _is_in_order(times)]
    name = min(ordered, key=lambda name: np.isnan(dates[name]).sum(), default=None)
    return None if name is None else (name, _without_blanks(dates[name]))


def times_of(cells: pd.Series, detector: Detector) -> np.ndarray:
    """Dates, durations or numbers. In a table that is in order, a blank takes the time of the row above."""
    found = detector.measured(cells)
    if found is None:
        raise ValueError(f"--time needs dates or numbers, and {cells.name!r} holds text, such as {cells.iloc[0]!r}.")
    times = found[1]
    if np.isnan(times).any() and not _is_in_order(times):
        raise ValueError(f"--time needs a time in every row, and {cells.name!r} lacks {np.isnan(times).sum():,}.")
    return _without_blanks(times)


def groups_of(cells: pd.Series) -> np.ndarray:
    numbers = pd.factorize(labels_of(cells))[0]
    if (numbers < 0).any():
        raise ValueError(f"--group needs a group in every row, and {cells.name!r} lacks {(numbers < 0).sum():,}.")
    return numbers
