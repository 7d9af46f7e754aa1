"""Telling whether two runs have the same settings and data."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import is_dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from deepbelief.engine.contents import content_digest, is_library
from deepbelief.engine.rows import Matrix, dense_block


def describe(value: Any) -> Any:
    """Settings as plain JSON data that is the same in every process."""
    if isinstance(value, BaseEstimator):
        kind = type(value)
        return {"class": kind.__name__ if is_library(kind) else describe(kind)} | describe(value.get_params(deep=False))
    if isinstance(value, dict):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [describe(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.random.RandomState):  # a fit draws from it, and a checkpoint keeps the seed that it drew
        return "RandomState"
    if is_dataclass(value) and is_library(type(value)) and not isinstance(value, type):
        return describe(vars(value))
    return f"{getattr(value, '__qualname__', type(value).__qualname__)} {content_digest(value)}"


def digest(settings: Any, data: Sequence[Matrix | None]) -> str:
    hasher = hashlib.sha256(repr(settings).encode())
    for matrix in data:
        hasher.update(repr(None if matrix is None else matrix.shape).encode())
        if matrix is not None:
            step = max(2**20 // math.prod(matrix.shape[1:]), 1)
            for start in range(0, matrix.shape[0], step):
                hasher.update(dense_block(matrix, slice(start, start + step)).tobytes())
    return hasher.hexdigest()
