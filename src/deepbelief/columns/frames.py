"""The types of a DataFrame's columns, kept so that rows come back in them."""

from contextlib import suppress
from typing import Any

import pandas as pd
from pandas.api.types import is_bool_dtype, is_integer_dtype, is_numeric_dtype


def types_of(table: pd.DataFrame) -> list[Any]:
    """For each column its type's name, or its categories and whether they are ordered."""

    def described(dtype: Any) -> Any:
        if not isinstance(dtype, pd.CategoricalDtype):
            return str(dtype)
        levels = dtype.categories.tolist()
        return (
            [levels, bool(dtype.ordered)]
            if all(isinstance(level, str | int | float) for level in levels)
            else "category"
        )

    return [described(dtype) for dtype in table.dtypes]


def typed(table: pd.DataFrame, types: list[Any], are_cells: bool) -> pd.DataFrame:
    """Whole types are kept only if the values `are_cells`, and not means. A type that cannot hold them is not."""
    columns = [cells for _, cells in table.items()]
    for place, kind in enumerate(types):
        with suppress(TypeError, ValueError):
            dtype = pd.api.types.pandas_dtype(kind) if isinstance(kind, str) else pd.CategoricalDtype(*kind)
            is_exact = is_integer_dtype(dtype) or is_bool_dtype(dtype) or not is_numeric_dtype(dtype)
            is_mean = not are_cells and columns[place].dtype.kind == "f"
            if not (is_exact and (is_mean or (is_bool_dtype(dtype) and columns[place].isna().any()))):
                columns[place] = columns[place].astype(dtype)
    return pd.DataFrame(dict(enumerate(columns))).set_axis(table.columns, axis=1)
