"""What every kind of column has in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor


@dataclass(frozen=True)
class DecimalHint:
    """The decimal mark that the user gave, and the one that the table's cells prove."""

    given: str | None = None
    shown: str | None = None

    def __post_init__(self) -> None:
        if self.given not in (None, ".", ","):
            raise ValueError(f"The decimal mark is '.' or ',', not {self.given!r}.")


NO_HINT = DecimalHint()


class Part(NamedTuple):
    """One softmax unit, for the next `n_inputs` of a column's own inputs."""

    n_inputs: int
    n_levels: int
    levels: np.ndarray  # of some rows, and -1 for a missing cell
    states: np.ndarray | None = None  # levels x inputs; None is the mean inputs of each level's rows
    ends_with_rest: bool = False  # the last level stands for many cells, and so for none that can be written


@dataclass(frozen=True)
class Column(ABC):
    """`parse` turns cells into values, `encode` values into inputs, and `decode` and `cells` lead back.

    A cell's value never depends on the rows beside it. They may only settle a cell that is refused alone, or have
    a cell refused because they show that the table is written in another way.
    """

    kind: ClassVar[str]
    is_measured: ClassVar[bool] = False  # its value is an input, scaled together with the table's other numbers
    is_used: ClassVar[bool] = True
    can_be_filled: ClassVar[bool] = True
    largest: ClassVar[float] = np.inf  # a value beyond plus or minus this is a placeholder, and no measurement

    @property
    def n_values(self) -> int:
        return 1

    @property
    def n_inputs(self) -> int:
        """Those that `encode` gives. They lie in [0, 1]."""
        return 0

    @property
    def is_numeric(self) -> bool:
        """Whether its cells are numbers that are their own values, so that an array needs no parsing."""
        return False

    @property
    def words(self) -> tuple[Any, ...] | None:
        """The cells that the values 0, 1 and so on stand for, if it has such a list."""
        return None

    @abstractmethod
    def parse(self, cells: pd.Series, hint: DecimalHint = NO_HINT) -> np.ndarray:
        """Float64 values, with NaN for a missing cell."""

    def plain_value(self, cell: Any) -> float | None:
        """What `parse` gives for a cell that leaves no doubt, and else None."""
        return None

    def encode(self, values: Tensor) -> Tensor:
        """From rows x `n_values` to rows x `n_inputs`. ONNX export traces this, so it must not branch on values."""
        raise NotImplementedError

    def decode(self, measure: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """The likeliest values, from the unscaled measure (NaN if it has none) and its own inputs."""
        return measure

    def parts(self, values: np.ndarray) -> list[Part]:
        """The units that model its own inputs, from rows x `n_values`."""
        return []

    def drawn(self, measure: np.ndarray, states: np.ndarray) -> np.ndarray:
        """As `decode`, for a measure and states that were drawn from a model."""
        return self.decode(measure, states)

    def nearest(self, values: np.ndarray) -> np.ndarray:
        """The closest values that a cell could really hold."""
        return values

    def cells(self, values: np.ndarray, like: pd.Series | None = None) -> pd.Series:
        """The values as cells, of the type and spelling of `like`, or else of the training cells."""
        return pd.Series(values)

    def contrary_decimal(self, cells: pd.Series) -> str | None:
        """A decimal mark that these cells prove, and that the column does not expect."""
        return None

    def describe(self) -> str:
        return self.kind

    def value_meaning(self) -> str:
        """How a cell becomes its value, for those who feed an exported model."""
        return "the number"
