"""The options for reading a table."""

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    target: str | None = None
    needs_target: bool = True  # if not, the table may lack it
    guess_target: bool = False  # take a column named like one
    task: str = "auto"
    columns: tuple[str, ...] | None = None  # the features, in order; None is all but the target and the IDs
    n_features: int | None = None  # how many a model expects
    categorical: Collection[str] = ()
    drop: Collection[str] = ()
    decimal: str | None = None
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"The decimal mark is '.' or ',', not {self.decimal!r}.")
