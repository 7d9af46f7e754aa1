"""The types of a DataFrame's columns, kept so that rows come back in them."""

from contextlib import suppress
from typing import Any

import pandas as pd
from pandas.api.types import is_bool_dtype, is_integer_dtype, is_numeric_dtype

from deepbelief.columns.base import Column
from deepbelief.columns.table import Columns


def types_of(table: pd.DataFrame, columns: Columns) -> list[Any]:
    """For each column its type, and the words that the table spells in its own way, such as with a trailing space.

    A type is its name, or its categories and whether they are ordered.
    """

    def described(dtype: Any) -> Any:
        if not isinstance(dtype, pd.CategoricalDtype):
            return str(dtype)
        levels = dtype.categories.tolist()
        return (
            [levels, bool(dtype.ordered)]
            if all(isinstance(level, str | int | float) for level in levels)
            else "category"
        )

    def spellings(column: Column, cells: pd.Series) -> dict[Any, str]:
        if not column.words:
            return {}
        distinct = cells.value_counts(ascending=True).index.to_series().astype(object)  # so that the commonest wins
        found = {
            column.words[int(place)]: cell
            for place, cell in zip(column.parse(distinct), distinct, strict=True)
            if place in range(len(column.words))
        }
        return {word: cell for word, cell in found.items() if isinstance(cell, str) and cell != word}

    return [
        [described(cells.dtype), spellings(column, cells)]
        for column, (_, cells) in zip(columns.kinds, table.items(), strict=True)
    ]


def typed(table: pd.DataFrame, types: list[Any], are_cells: bool) -> pd.DataFrame:
    """Whole types are kept only if the values `are_cells`, and not means. A type that cannot hold them is not."""
    columns = [cells for _, cells in table.items()]
    for place, (kind, spellings) in enumerate(types):
        if spellings:
            columns[place] = pd.Series([spellings.get(word, word) for word in columns[place]])
        with suppress(TypeError, ValueError):
            dtype = pd.api.types.pandas_dtype(kind) if isinstance(kind, str) else pd.CategoricalDtype(*kind)
            is_exact = is_integer_dtype(dtype) or is_bool_dtype(dtype) or not is_numeric_dtype(dtype)
            is_mean = not are_cells and columns[place].dtype.kind == "f"
            if not (is_exact and (is_mean or (is_bool_dtype(dtype) and columns[place].isna().any()))):
                columns[place] = columns[place].astype(dtype)
    return pd.DataFrame(dict(enumerate(columns))).set_axis(table.columns, axis=1)
