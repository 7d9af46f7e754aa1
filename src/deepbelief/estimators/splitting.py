"""Dividing the labelled rows into folds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold, check_cv

from deepbelief.finetuning.examples import Split

MOST_FOLDS = 100
MOST_JUDGED = 20_000  # held-out rows of a fold: plenty for the vote, intervals and calibration
_SHRINKAGE = (
    4  # from one forward fold's held-out rows to the next's; so five folds leave under 0.1% of the rows unlearnt
)


def unsplit(n_rows: int) -> list[Split]:
    return [Split(np.arange(n_rows), np.arange(0))]


def dealt(n_folds: int, strata: np.ndarray, are_classes: bool, groups: np.ndarray | None, seed: int) -> Iterator[Split]:
    """Shuffled folds that are alike in `strata`, and keep each group whole. With few rows or groups there are fewer.

    Every fold trains on the only row of a class, since it could not know the class otherwise. The first fold is
    judged on that row too, or nothing would reward learning it.
    """
    rows = np.arange(len(strata))
    if groups is not None:
        n_folds = min(n_folds, groups.max() + 1)
        if n_folds < 2:
            raise ValueError("groups has only one group, so no group can be held out.")
        # Balancing the classes takes a pass over the folds for each group, and matters only where they are few.
        if are_classes and groups.max() < 1000 and np.bincount(strata)[strata].min() >= n_folds:
            splitter = StratifiedGroupKFold(n_folds, shuffle=True, random_state=seed)
            return (Split(*pair) for pair in splitter.split(rows, strata, groups) if all(map(len, pair)))
        of_groups = dealt(n_folds, group_strata(strata, groups, are_classes).to_numpy(), False, None, seed)
        return (Split(*(rows[np.isin(groups, side)] for side in (split.train, split.held_out))) for split in of_groups)
    order = np.random.default_rng(seed).permutation(rows)
    order = order[np.argsort(strata[order], kind="stable")]
    order = order[np.bincount(strata)[strata[order]] > 1] if are_classes else order
    if len(order) < 2:
        return iter(unsplit(len(rows)))
    folds = np.full(len(rows), -1)
    folds[order] = np.arange(len(order)) % n_folds
    return (Split(rows[folds != fold], rows[folds.clip(0) == fold]) for fold in range(min(n_folds, len(order))))


def group_strata(strata: np.ndarray, groups: np.ndarray, are_classes: bool) -> pd.Series:
    """By group number, its rarest class or its mean target."""
    if not are_classes:
        return pd.Series(strata).groupby(groups).mean()
    rarest_first = np.lexsort((strata, np.bincount(strata)[strata]))
    return pd.Series(strata[rarest_first]).groupby(groups[rarest_first]).first()


def nearest_cut(times: np.ndarray, share: float) -> Any:
    """The time at which about the latest `share` of the rows starts. It is the first time only if that is the last."""
    distinct, counts = np.unique(times, return_counts=True)
    n_later = len(times) - np.cumsum(counts)[:-1]
    return distinct[1 + np.abs(n_later - share * len(times)).argmin()] if len(n_later) else distinct[0]


@dataclass(frozen=True)
class ForwardFolds:
    """A splitter whose folds hold out only rows that are later than all they train on. `groups` are the rows' times.

    Together they hold out the latest `share` of the rows. Each starts much nearer to the end than the one before, so
    most members train on nearly all rows. With even folds, as in `TimeSeriesSplit`, most never see a recent row.
    """

    n_splits: int = 5
    share: float = 0.2

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Without `groups`, the rows are in order of time."""
        times = np.arange(len(X)) if groups is None else np.asarray(groups)
        starts = [nearest_cut(times, self.share / _SHRINKAGE**fold) for fold in range(self.n_splits)]
        for start in starts:
            is_held = times >= start
            if following := [other for other in starts if other > start]:
                is_held &= times < following[0]
            yield np.flatnonzero(times < start), np.flatnonzero(is_held)


def large_data_share(n_rows: int) -> float:
    """A few hundred rows tell a few settings apart."""
    return float(np.clip(n_rows / 30, min(n_rows / 5, 200), MOST_JUDGED) / n_rows)


def held_out_share(share: float, strata: np.ndarray, are_classes: bool, seed: int) -> list[Split]:
    """The same share of each class, rounded down, so that a rare class stays in training."""
    classes = strata if are_classes else np.zeros(len(strata))
    order = np.random.default_rng(seed).permutation(len(classes))
    by_class = pd.Series(order).groupby(classes[order])
    is_held = (by_class.cumcount() < (share * by_class.transform("size")).astype(int)).to_numpy()
    if not is_held.any():
        raise ValueError(f"{len(classes)} rows are too few to hold any out; use early_stopping=False.")
    return [Split(np.sort(order[~is_held]), np.sort(order[is_held]))]


def by_splitter(cv: Any, X: Any, y: np.ndarray, groups: Any, is_kept: np.ndarray) -> list[Split]:
    """The user's folds of all rows, as numbers among the kept ones."""
    numbers, splits = np.cumsum(is_kept) - 1, list[Split]()
    for pair in check_cv(cv).split(X, y, groups):
        if len(splits) == MOST_FOLDS:
            raise ValueError(f"cv gives more folds than the limit of {MOST_FOLDS}.")
        train, held_out = (np.arange(len(is_kept))[rows] for rows in pair)
        if np.intersect1d(train, held_out).size:
            raise ValueError("A fold of cv holds out rows that it also trains on.")
        splits.append(Split(numbers[train[is_kept[train]]], numbers[held_out[is_kept[held_out]]]))
    if not (splits := [split for split in splits if all(map(len, split))]):
        raise ValueError("cv gives no fold with rows on both sides.")
    return splits
