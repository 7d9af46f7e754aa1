"""Columns of free text."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import HashingVectorizer
from torch import Tensor

from deepbelief.columns.base import NO_HINT, Column, DecimalHint, Part
from deepbelief.columns.category import FEW_LEVELS
from deepbelief.columns.cells import BLANKS, factorize

_MOST_VALUES = 2**25  # 256 MB for the whole column


@dataclass(frozen=True)
class Text(Column):
    """The values mark the cell's words, each hashed to a bucket. They have length 1, as a category's inputs do."""

    kind, can_be_filled = "text", False

    n_buckets: int = 64

    @classmethod
    def for_rows(cls, n_rows: int) -> "Text":
        """A bucket for about every four rows: more would be noise, and fewer would mix the words."""
        return cls(int(np.clip(min(n_rows // 4, _MOST_VALUES // n_rows), 32, 1024)))

    @property
    def n_values(self) -> int:
        return self.n_buckets

    @property
    def n_inputs(self) -> int:
        return self.n_buckets

    def parse(self, cells: pd.Series, hint: DecimalHint = NO_HINT) -> np.ndarray:
        codes, distinct = factorize(cells)
        sentences = ["" if text.strip().lower() in BLANKS else text for text in map(str, distinct.tolist())]
        hasher = HashingVectorizer(n_features=self.n_buckets, binary=True, alternate_sign=False)
        return hasher.transform([*sentences, ""])[codes].toarray()

    def encode(self, values: Tensor) -> Tensor:
        return values.float()

    def parts(self, values: np.ndarray) -> list[Part]:
        return [Part(1, 2, (bucket > 0).astype(int)) for bucket in values.T]

    def cells(self, values: np.ndarray, like: pd.Series | None = None) -> pd.Series:
        return pd.Series([None] * len(values))

    def value_meaning(self) -> str:
        return f"the values of HashingVectorizer(n_features={self.n_buckets}, binary=True, alternate_sign=False)"

    def describe(self) -> str:
        return f"free text, hashed to {self.n_buckets} inputs"


def is_free_text(counts: Counter[Any]) -> bool:
    """Sentences that are many or never recur, or phrases of which most are too rare to be levels."""
    n_words = np.mean([len(str(cell).split()) for cell in list(counts)[:1000]])
    rare_share = sum(count for count in counts.values() if count < 3) / counts.total()
    if n_words >= 4:
        return len(counts) > FEW_LEVELS or rare_share > 0.5
    is_unique = len(counts) > 0.95 * counts.total()
    return bool(len(counts) > FEW_LEVELS and rare_share > 0.5 and n_words >= (2.5 if is_unique else 1.5))
