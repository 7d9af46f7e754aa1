"""Columns that only name or number the rows."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from deepbelief.columns.base import NO_HINT, Column, DecimalHint

_ID_NAME = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid|guid)|id[ _.-].*|index|level_0|rownames|__index_level_\d+__)|.*[a-z]I[dD]"
)
_NO_NAME = re.compile(r"Unnamed: \d+")
_COUNTER_NAME = re.compile(
    r"(?i)(.*[ _.-])?(#|n|no|nr|num|number|idx|row|line|case|obs|record|entry|sample|serial|seq|counter|key)\.?"
)
# Quantities that an experiment or a calendar steps through one by one.
_QUANTITY_NAME = re.compile(
    r"(?<![a-z])([xyzt]\d?|year|yr|month|week|day|hour|minute|second|sec|ms|time|period|quarter|step|epoch|cycle|age"
    r"|dose|dosage|mg|concentration|temp|temperature|pressure|voltage|current|load|speed|frequency|freq|hz|wavelength"
    r"|angle|depth|distance|height|length|width|size|weight|mass|level|rank|position|count|price)s?(?![a-z])"
)
_FEWEST_REPEATS = 7  # if chance would repeat this many values, fewer than one column in a thousand has no repeat


@dataclass(frozen=True)
class Identifier(Column):
    """Left out: it teaches nothing, and in a file that is sorted by class it gives the answer away."""

    kind, is_used, can_be_filled = "identifier", False, False

    holds_numbers: bool = False

    @property
    def is_numeric(self) -> bool:
        return self.holds_numbers

    @property
    def words(self) -> tuple[()] | None:
        return None if self.holds_numbers else ()

    def parse(self, cells: pd.Series, hint: DecimalHint = NO_HINT) -> np.ndarray:
        return np.zeros(len(cells))

    def value_meaning(self) -> str:
        return "anything"

    def describe(self) -> str:
        return "identifier, left out"


def is_id_name(name: object) -> bool:
    return bool(_ID_NAME.fullmatch(str(name)))


def may_be_counter(name: object) -> bool:
    return any(pattern.fullmatch(str(name)) for pattern in (_ID_NAME, _NO_NAME, _COUNTER_NAME))


def is_counter(name: object, values: np.ndarray, is_first: bool) -> bool:
    """Whether numbers that are not named as an ID count the rows, which may since have been sampled or shuffled."""
    if not (values == values.round()).all():
        return False
    share_in_step = np.mean(np.diff(values) == 1) if len(values) > 1 else 1.0
    if _NO_NAME.fullmatch(str(name)) and is_first:  # a saved index, perhaps of joined tables
        return share_in_step > 0.9 or pd.Index(values).is_unique
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).lower()
    if name != "X" and _QUANTITY_NAME.search(words):  # X is R's name for a saved index
        return False
    n_rows, spacing = len(values), (np.ptp(values) + 1) / len(values)
    starts_at_one = 0 <= values.min() <= 1 + 5 * (spacing - 1)
    is_placed = _COUNTER_NAME.fullmatch(str(name)) or (starts_at_one and (is_first or share_in_step == 1))
    if not is_placed or n_rows / spacing / 2 < _FEWEST_REPEATS:
        return False
    return pd.Index(values).is_unique and np.gcd.reduce(np.diff(values).astype(np.int64)) == 1
