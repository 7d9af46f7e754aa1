"""Finding the table in a grid of cells: its header, and the rows that are no part of the data."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepbelief.columns.cells import NO_VALUE, TEXT, note

LINES_INSPECTED = 200
NUMERAL = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_MEASURE = re.compile(r"[-+(]?[$€£¥]?\d[\d.,:/ T+-]*(?:[eE][-+]?\d+)?[%)]?|[-+]?(\.\d+|(?i:inf|infinity))")


class _Header(NamedTuple):
    names: pd.Series  # by the grid's column, without the empty ones
    rows: list[pd.Series]  # the names, a rule and units, as far as the table has them; joined files repeat them


def under_header(grids: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """The rows of data in each of a table's chunks, with named columns.

    Text loses the spaces around it, and typed cells stay as they are.
    """
    header = None
    for grid, following in pairwise(chain(grids, [None])):
        assert grid is not None
        text = grid.astype(TEXT).fillna("").apply(lambda cells: cells.str.strip())
        is_filled = (text != "").astype(bool)
        text, is_used = _chosen(text, is_filled.any(axis=1).to_numpy()), is_filled.any(axis=0)
        if header is None:
            header, body = _find_header(text.loc[:, is_used])
        elif not header.rows and is_used.drop(header.names.index).any():
            raise ValueError("a column is empty for so many rows that it cannot be numbered. Give the table a header")
        else:
            body = text[header.names.index]
            for row in header.rows:
                body = _without(row, body)
        if header.rows:
            _check_order(header.rows[0], body)
            body = _without_totals(body) if following is None and len(body) else body
        if any(map(pd.api.types.is_object_dtype, grid.dtypes)):
            typed = grid.loc[body.index, body.columns]
            body = typed.mask(typed.map(lambda cell: isinstance(cell, str)), body.astype(object)).mask(body == "", None)
            body = body.infer_objects()
        if len(body):
            yield body.set_axis(header.names.tolist(), axis=1).reset_index(drop=True)


def _find_header(text: pd.DataFrame) -> tuple[_Header, pd.DataFrame]:
    """With the rows of data under it."""
    if text.empty:
        raise ValueError("it is empty")
    # A title fills few cells. A header fills most: it may leave an index column or a note without a name.
    n_filled = (text.head(LINES_INSPECTED) != "").sum(axis=1).to_numpy(int)
    start = int((n_filled > n_filled.max() / 2).argmax())
    if n_filled[start] == 1 or (text.shape[1] == 2 and start and text.iloc[start - 1, 0] == ""):
        start = max(start - 1, 0)
    rows, body = [text.iloc[start]], text.iloc[start + 1 :]
    if _is_data(rows[0], body):
        note("The table has no header, so its columns are named 0, 1, 2 and so on.")
        return _Header(pd.Series(range(text.shape[1]), text.columns).astype(str), []), text.iloc[start:]
    names, body = pd.Series(_names(rows[0]), text.columns), _without(rows[0], body)
    if len(body) and not "".join(body.iloc[0]).strip("-= "):  # a rule under the header
        rows.append(body.iloc[0])
        body = _without(rows[-1], body)
    if len(body) > 1 and _are_units(body.iloc[0], body.iloc[1:LINES_INSPECTED]):
        _check_order(rows[0], body[:1])
        note(f"The row under the header holds units, such as {max(body.iloc[0], key=len)!r}, so it is left out.")
        rows.append(body.iloc[0])
        body = _without(rows[-1], body)
    if body.empty:
        raise ValueError("it has a header but no rows")
    return _Header(names, rows), body


def _without(row: pd.Series, rows: pd.DataFrame) -> pd.DataFrame:
    return _chosen(rows, ~_equals(rows, row))


def _chosen(rows: pd.DataFrame, is_chosen: np.ndarray) -> pd.DataFrame:
    return rows if is_chosen.all() else rows[is_chosen]


def _equals(rows: pd.DataFrame, row: pd.Series) -> np.ndarray:
    is_equal = (rows.iloc[:, -1] == row.iloc[-1]).to_numpy(bool, copy=True)
    if is_equal.any():
        is_equal[is_equal] = (rows[is_equal] == row).all(axis=1).to_numpy(bool)
    return is_equal


def _names(header: pd.Series) -> list[str]:
    names = [name or f"Unnamed: {position}" for position, name in enumerate(header)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"more than one column is named {repeated[0]!r}")
    return names


def _check_order(header: pd.Series, body: pd.DataFrame) -> None:
    for _, row in body[body.iloc[:, -1].isin(set(header) - {""}).to_numpy(bool)].drop_duplicates().head(100).iterrows():
        if sorted(row) == sorted(header) and not all(NUMERAL.fullmatch(name) for name in header if name):
            raise ValueError("it joins tables whose columns are in different orders")


def _without_totals(body: pd.DataFrame) -> pd.DataFrame:
    first_cell = next(cell for cell in body.iloc[-1] if cell)
    if re.fullmatch(r"(grand )?totals?:?|sum", first_cell.lower()) and (body == first_cell).to_numpy(bool).sum() == 1:
        note(f"The last row starts with {first_cell!r}, so it is left out.")
        body = body.iloc[:-1]
    return body


def _are_units(row: pd.Series, below: pd.DataFrame) -> bool:
    """Words stand above columns of numbers, no number stands in the row, and none of its words recurs below."""
    if any(_MEASURE.fullmatch(cell) and cell != "1" for cell in row):  # 1 is the unit of a ratio
        return False
    below, is_word = below[~_equals(below, row)], ~row.str.lower().isin([*NO_VALUE, "1"])
    if below.empty or any((below[key] == cell).any() for key, cell in row[is_word].items()):
        return False
    filled = (cells[~cells.str.lower().isin(NO_VALUE)] for _, cells in below.items())
    is_numeric = np.array([len(cells) > 0 and all(map(_MEASURE.fullmatch, cells)) for cells in filled])
    return bool((is_word.to_numpy(bool) & is_numeric).any())


def _is_data(row: pd.Series, below: pd.DataFrame) -> bool:
    """True if each cell is a number or recurs in its column, unless the row is one that pandas writes as a header."""
    cells, others = list(row), below[~_equals(below, row)]
    numbered = cells[1:] if cells[0] == "" else cells
    if numbered == [str(position) for position in range(len(numbered))] and not below.empty:
        holds_integers = others.head(LINES_INSPECTED).apply(lambda column: column.str.fullmatch(r"\d*")).all(axis=None)
        return len(cells) <= 2 and cells[0] != "" and bool(holds_integers)
    if cells[0] == "" and len(others) > 1 and list(others.iloc[:2, 0]) in (["0", "1"], ["1", "2"]):
        return False
    return all(
        not cell or NUMERAL.fullmatch(cell) or _is_like(cell, others[key]) or (others[key] == cell).any()
        for key, cell in row.items()
    )


def _is_like(cell: str, column: pd.Series) -> bool:
    """A date above dates, or a missing cell above numbers."""
    is_measure = _MEASURE.fullmatch(cell) or cell.lower() in ("?", "na", "nan")
    return bool(is_measure and len(column) and _MEASURE.fullmatch(column.iloc[0]))
