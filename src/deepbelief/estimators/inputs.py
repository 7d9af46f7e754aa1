"""Whatever is passed as X, checked in scikit-learn's way and parsed by the model's columns."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import validate_data

from deepbelief.columns.detection import Detector
from deepbelief.columns.table import Columns, ParsedTable, learn_matrix, learn_table, table_hint
from deepbelief.engine.rows import Matrix, dense_block


def _as_table(X: Any) -> pd.DataFrame | None:
    """X as a DataFrame if it holds more than plain numbers."""
    if isinstance(X, pd.DataFrame):
        if X.empty:
            raise ValueError(f"X is empty: it has {X.shape[0]} rows and {X.shape[1]} columns.")
        return None if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in X.dtypes) else X
    if hasattr(X, "to_pandas"):
        return _as_table(X.to_pandas())
    if isinstance(X, list | tuple | np.ndarray) and (cells := np.asarray(X)).ndim == 2 and cells.size:
        is_written = cells.dtype.kind in "OU" and any(
            cell is None or isinstance(cell, str) or hasattr(cell, "strftime") for cell in cells.flat
        )
        return pd.DataFrame(X) if is_written or cells.dtype.kind in "mM" else None
    return None


def _as_numbers(model: Any, X: Any, reset: bool) -> Matrix:
    """A numeric array is not copied."""
    return validate_data(model, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)


def learn_columns(model: Any, X: Any, streams: bool = False) -> Matrix:
    """Set the model's `columns_`, `n_features_in_` and `feature_names_in_`, and return the values."""
    if isinstance(X, ParsedTable):
        parsed = X
        validate_data(model, pd.DataFrame(columns=X.names) if X.names else X, skip_check_array=True)
    elif (table := _as_table(X)) is not None:
        validate_data(model, table, skip_check_array=True)
        parsed = learn_table(table, model.column_kinds, Detector(table_hint(table, None), streams))
    else:
        names = list(X.columns) if isinstance(X, pd.DataFrame) else None
        parsed = learn_matrix(_as_numbers(model, X, True), names, model.column_kinds, Detector(streams=streams))
    model.columns_ = parsed.columns
    return parsed.values


def parse(model: Any, X: Any) -> Matrix:
    """The values of new rows."""
    columns: Columns = model.columns_
    if isinstance(X, ParsedTable):
        if X.columns is not columns and X.columns != columns and not _are_plain_numbers(X.columns, columns):
            raise ValueError("X was parsed by other columns than the model's.")
        return X.values
    X = _with_unused_columns(model, X)
    if (table := _as_table(X)) is not None:
        validate_data(model, table, reset=False, skip_check_array=True)
        return columns.parse(table)
    numbers = _as_numbers(model, X, False)
    if columns.are_numeric:
        return numbers
    return columns.parse(X if isinstance(X, pd.DataFrame) else pd.DataFrame(dense_block(numbers, slice(None))))


def _are_plain_numbers(first: Columns, second: Columns) -> bool:
    return len(first) == len(second) and first.are_numeric and second.are_numeric


def _with_unused_columns(model: Any, X: Any) -> Any:
    """New rows need not bring the columns that the model leaves out."""
    if not isinstance(X, pd.DataFrame) or X.shape[1] >= model.n_features_in_:
        return X
    names = getattr(model, "feature_names_in_", ())
    needed = [name for name, column in zip(names, model.columns_.kinds, strict=False) if column.is_used or name in X]
    return X.reindex(columns=names) if needed == list(X.columns) else X


def kept_copy(model: Any, X: Any) -> Any:
    """A DataFrame or a matrix that later changes to X do not reach, checked against any earlier columns."""
    is_new = not hasattr(model, "columns_")
    table = X if isinstance(X, pd.DataFrame) else _as_table(X)
    if table is None:
        return _as_numbers(model, X, is_new).copy()
    validate_data(model, table, reset=is_new, skip_check_array=True)
    return table.copy()
