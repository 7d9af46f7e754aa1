"""The options for reading DATA."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ReadOptions:
    target: str | None = None
    guess_target: bool = False  # take a column named like one
    task: str = "auto"
    kinds: Mapping[str, str] = field(default_factory=dict)  # the user's word on some columns
    drop: Collection[str] = ()
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    model: Any = None  # a fitted estimator, whose columns parse the table
    needs_target: bool = True  # if not, the table may lack it
    time: str | None = None  # the column that orders the rows
    group: str | None = None  # the column whose rows belong together; it is no feature
    finds_time: bool = False  # without either, take a date column that the rows are in order of
