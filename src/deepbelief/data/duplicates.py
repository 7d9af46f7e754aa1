"""Rows that are copies of one another."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from deepbelief.columns.table import ParsedTable
from deepbelief.engine.rows import Matrix, dense_block

_CHUNK_CELLS = 2**21  # 16 MB at a time


def row_hashes(X: Any) -> np.ndarray:
    """64 bits for each row, which equal rows share."""
    if isinstance(X, pd.DataFrame):
        return pd.util.hash_pandas_object(X, index=False).to_numpy()
    matrix = _as_matrix(X)
    n_rows, width = matrix.shape
    factors = np.random.default_rng(0).integers(2**63, size=width, dtype=np.uint64) * 2 + 1
    step = max(_CHUNK_CELLS // width, 1)
    blocks = (dense_block(matrix, slice(start, start + step)) for start in range(0, n_rows, step))
    return np.concatenate([pd.util.hash_array(_canonical(block)).reshape(block.shape) @ factors for block in blocks])


def copy_groups(X: Any) -> np.ndarray | None:
    """A number for each row that only its copies share, or None if no row has a copy.

    Where columns have few values, such as sex and class, equal rows are no copies, and new rows will equal them too.
    So rows count as copies only if independent columns would give less than one such row.
    """
    numbers = pd.factorize(row_hashes(X))[0]
    repeated = np.flatnonzero(np.bincount(numbers)[numbers] > 1)
    if not len(repeated):
        return None
    by_chance, expected = repeated, np.full(len(repeated), float(len(numbers)))
    matrix = X if isinstance(X, pd.DataFrame) else _as_matrix(X)
    matrix = matrix.tocsc() if scipy.sparse.issparse(matrix) else matrix
    for position in range(matrix.shape[1]):
        values = pd.factorize(_column(matrix, position), use_na_sentinel=False)[0]
        expected *= np.bincount(values)[values[by_chance]] / len(values)
        by_chance, expected = by_chance[expected >= 1], expected[expected >= 1]
        if not len(by_chance):
            break
    if len(by_chance) == len(repeated):
        return None
    numbers[by_chance] = len(numbers) + by_chance
    return pd.factorize(numbers)[0]


def _as_matrix(X: Any) -> Matrix:
    values = X.values if isinstance(X, ParsedTable) else X
    return values.tocsr() if scipy.sparse.issparse(values) else values.reshape(len(values), -1)


def _column(matrix: Any, position: int) -> Any:
    if isinstance(matrix, pd.DataFrame):
        return matrix.iloc[:, position]
    return dense_block(matrix[:, position : position + 1], slice(None)).ravel()


def _canonical(block: np.ndarray) -> np.ndarray:
    """Equal numbers have equal bits, whatever their type or the sign of a zero."""
    return block.ravel().astype(float) + 0.0 if block.dtype.kind in "biuf" else block.ravel().astype(object)
