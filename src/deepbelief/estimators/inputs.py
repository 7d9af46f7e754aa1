"""Whatever is passed as X, checked in scikit-learn's way and parsed by the model's columns."""

import math
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import validate_data

from deepbelief.columns.cells import FEW_CELLS
from deepbelief.columns.detection import Detector
from deepbelief.columns.number import number_columns
from deepbelief.columns.table import Columns, ParsedTable, learn_matrix, learn_table, table_hint
from deepbelief.engine.rows import Matrix, dense_block

_MOST_COLOURS = 4  # a last axis this short is no side of a picture, and no window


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


def _as_shaped(X: Any) -> np.ndarray | None:
    """X as an array, if its rows are signals or pictures."""
    if isinstance(X, list | tuple) and len(X) and np.ndim(X[0]) > 1 and len(shapes := set(map(np.shape, X))) > 1:
        raise ValueError(f"The rows of X differ in shape: there are {' and '.join(map(str, sorted(shapes)[:2]))}.")
    n_axes = 1 + np.ndim(X[0]) if isinstance(X, list | tuple) and len(X) else getattr(X, "ndim", 2)
    return np.asarray(X) if n_axes > 2 else None


def _check_shape(shape: tuple[int, ...]) -> None:
    meaning = "X must be rows x channels x length, or rows x channels x height x width"
    if len(shape) > 3 or not min(shape):
        raise ValueError(f"{meaning}, but each row has the shape {shape}.")
    if shape[-1] <= _MOST_COLOURS < shape[0]:
        raise ValueError(
            f"{meaning}, but rows of the shape {shape} look as if their channels come last. "
            "Pass numpy.moveaxis(X, -1, 1), or flatten the rows."
        )


def on_host(X: Any) -> Any:
    return X.numpy(force=True) if isinstance(X, torch.Tensor) else X


def _as_numbers(model: Any, X: Any, reset: bool) -> Matrix:
    """A numeric array is not copied."""
    return validate_data(model, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)


def learn_columns(model: Any, X: Any, streams: bool = False) -> Matrix:
    """Set the model's `columns_`, `input_shape_`, `n_features_in_` and `feature_names_in_`. Return the values."""
    X, model.input_shape_ = on_host(X), None
    if (shaped := _as_shaped(X)) is not None:
        _check_shape(shaped.shape[1:])
        numbers = _as_numbers(model, shaped.reshape(len(shaped), math.prod(shaped.shape[1:])), True)
        parsed, model.input_shape_ = (
            ParsedTable(numbers, Columns(tuple(number_columns(numbers))), None),
            shaped.shape[1:],
        )
    elif isinstance(X, ParsedTable):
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
    is_few = isinstance(X, pd.DataFrame) and 0 < len(X) <= FEW_CELLS
    if is_few and X.columns.tolist() == list(getattr(model, "feature_names_in_", ())):
        # For a few rows, the checks below take longer than the prediction.
        if not columns.are_numeric:
            return columns.parse(X)
        if (numbers := X.to_numpy()).dtype.kind in "iuf":
            return numbers
    X = _with_unused_columns(model, on_host(X))
    if (shaped := _as_shaped(X)) is not None:
        if shaped.shape[1:] != model.input_shape_:
            fitted = model.input_shape_ or (len(columns),)
            raise ValueError(f"The rows of X have the shape {shaped.shape[1:]}, but the model was fitted on {fitted}.")
        X = shaped.reshape(len(shaped), len(columns))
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
    is_new, X = not hasattr(model, "columns_"), on_host(X)
    if (shaped := _as_shaped(X)) is not None:
        return shaped.copy()
    table = X if isinstance(X, pd.DataFrame) else _as_table(X)
    if table is None:
        return _as_numbers(model, X, is_new).copy()
    validate_data(model, table, reset=is_new, skip_check_array=True)
    return table.copy()
