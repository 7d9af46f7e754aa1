"""Telling whether two runs have the same settings and data."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from deepbelief.engine.rows import Matrix, dense_block


def describe(value: Any) -> Any:
    """Settings as plain JSON data that is the same in every process."""
    if isinstance(value, BaseEstimator):
        return {"class": type(value).__name__} | describe(value.get_params(deep=False))
    if isinstance(value, dict):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [describe(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if hasattr(value, "get_n_splits"):
        return repr(value)
    if hasattr(value, "__dataclass_fields__"):
        return describe(vars(value))
    return getattr(value, "__qualname__", type(value).__qualname__)


def digest(settings: Any, data: Sequence[Matrix | None]) -> str:
    hasher = hashlib.sha256(repr(settings).encode())
    for matrix in data:
        hasher.update(repr(None if matrix is None else matrix.shape).encode())
        if matrix is not None:
            step = max(2**20 // math.prod(matrix.shape[1:]), 1)
            for start in range(0, matrix.shape[0], step):
                hasher.update(dense_block(matrix, slice(start, start + step)).tobytes())
    return hasher.hexdigest()
