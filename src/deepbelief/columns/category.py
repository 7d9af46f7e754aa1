"""Columns of categories."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from deepbelief.columns.base import NO_HINT, Column, DecimalHint, Part
from deepbelief.columns.cells import factorize, is_text
from deepbelief.columns.words import Vocabulary

MOST_LEVELS = 200
FEW_LEVELS = 20


@dataclass(frozen=True)
class Category(Column):
    """A value is a place among `levels`, each of which has an input, or -1 for a rare or new one."""

    kind = "category"

    levels: tuple[Any, ...] = ()

    @classmethod
    def of(cls, counts: Counter[Any]) -> "Category":
        """Among many levels, one that is seen once or twice would only name its rows."""
        fewest = 1 if len(counts) <= FEW_LEVELS else 3
        return cls(tuple(sorted((level for level, n in counts.most_common(MOST_LEVELS) if n >= fewest), key=str)))

    @property
    def n_inputs(self) -> int:
        return len(self.levels)

    @property
    def words(self) -> tuple[Any, ...]:
        return self.levels

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.levels)

    def parse(self, cells: pd.Series, hint: DecimalHint = NO_HINT) -> np.ndarray:
        codes, distinct = factorize(cells)
        return np.array([*map(self._vocabulary.find, distinct.tolist()), np.nan], float)[codes]

    def plain_value(self, cell: Any) -> float | None:
        return self._vocabulary.find(cell) if type(cell) in (str, int, bool) else None

    def encode(self, values: Tensor) -> Tensor:
        return (values == torch.arange(len(self.levels), dtype=values.dtype)).float()

    def decode(self, measure: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        return inputs.argmax(1).astype(float) if self.levels else np.full(len(inputs), -1.0)

    def parts(self, values: np.ndarray) -> list[Part]:
        size = len(self.levels)
        levels = np.nan_to_num(values[:, 0] % (size + 1), nan=-1).astype(int)
        return [Part(size, size + 1, levels, np.eye(size + 1, size), ends_with_rest=True)]

    def cells(self, values: np.ndarray, like: pd.Series | None = None) -> pd.Series:
        levels = [str(level) if like is not None and is_text(like) else level for level in self.levels]
        if like is not None:  # spelled and typed as its cells are
            distinct = pd.Series(factorize(like)[1].tolist(), dtype=object)
            for place, cell in zip(self.parse(distinct)[::-1], distinct[::-1], strict=True):
                if place >= 0:
                    levels[int(place)] = cell
        return pd.Series(np.array([*levels, None], object)[np.nan_to_num(values, nan=-1).astype(int)]).infer_objects()

    def value_meaning(self) -> str:
        return "the index in `categories`, or -1"

    def describe(self) -> str:
        return f"category, {len(self.levels)} levels"
