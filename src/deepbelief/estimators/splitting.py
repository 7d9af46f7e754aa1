"""Dividing the labelled rows into folds."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv

from deepbelief.finetuning.examples import Split

MOST_FOLDS = 100


def unsplit(n_rows: int) -> list[Split]:
    return [Split(np.arange(n_rows), np.arange(0))]


def dealt(n_folds: int, strata: np.ndarray, are_classes: bool, groups: np.ndarray | None, seed: int) -> list[Split]:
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
        is_balanced = are_classes and groups.max() < 1000 and np.bincount(strata)[strata].min() >= n_folds
        splitter = (StratifiedGroupKFold if is_balanced else GroupKFold)(n_folds, shuffle=True, random_state=seed)
        return [Split(*pair) for pair in splitter.split(rows, strata, groups) if all(map(len, pair))]
    order = np.random.default_rng(seed).permutation(rows)
    order = order[np.argsort(strata[order], kind="stable")]
    order = order[np.bincount(strata)[strata[order]] > 1] if are_classes else order
    if len(order) < 2:
        return unsplit(len(rows))
    folds = np.full(len(rows), -1)
    folds[order] = np.arange(len(order)) % n_folds
    return [Split(rows[folds != fold], rows[folds.clip(0) == fold]) for fold in range(min(n_folds, len(order)))]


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
