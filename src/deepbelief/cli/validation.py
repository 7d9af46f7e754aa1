"""How `train` keeps the rows that it is judged on apart from those it learns from, in its test and in its folds."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from deepbelief.columns.cells import note
from deepbelief.data.dataset import Dataset
from deepbelief.data.duplicates import copy_groups, row_hashes
from deepbelief.estimators.splitting import ForwardFolds, large_data_share
from deepbelief.finetuning.recipe import PRESETS, is_large


def with_copies_grouped(data: Dataset) -> Dataset:
    """Rows that differ in their time or group are no copies, so those rules need nothing more."""
    return data if data.split_column is not None else replace(data, groups=copy_groups(data.X))


def describe_rule(data: Dataset, is_asked_for: bool, has_test: bool) -> str | None:
    """If the data `has_test` rows already or needs none, the rule is for the folds alone."""
    if data.times is not None:
        action = "the folds hold out the latest rows" if has_test else "the test is on the latest rows"
        if is_asked_for:
            return f"In time order of {data.split_column!r}, {action}."
        return f"The table is in order of {data.split_column!r}, so {action} (--shuffle overrides)."
    if data.groups is None:
        return None
    n_groups = len(np.unique(data.groups))
    if data.split_column is not None:
        return f"Each of the {n_groups:,} groups in {data.split_column!r} is held out whole. The column is no feature."
    return f"{len(data) - n_groups:,} rows are duplicates. Each stays on one side with the row that it copies."


def note_copies_in_test(data: Dataset, test: Dataset) -> None:
    if n_copies := np.isin(row_hashes(test.X), row_hashes(data.X)).sum():
        note(f"{n_copies:,} of the {len(test):,} test rows are also training rows, which can flatter the score.")


def check_classes(split: Dataset) -> None:
    """A split by time or group can take a whole class away from training."""
    if split.split_column is None or split.test is None or split.y is None or split.is_regression:
        return
    known = pd.unique(split.labelled().y)
    unseen = ", ".join(map(str, pd.Index(split.test.labelled().y).difference(known, sort=False)[:5]))
    message = f"Held out by {split.split_column!r}, the test rows have classes that no training row has: {unseen}."
    if unseen and len(known) == 1:
        raise ValueError(f"{message} Only one is left to learn. Change --holdout, or split another way (--shuffle).")
    if unseen:
        note(message)


def fold_arguments(model: Any, data: Dataset, n_unlabelled: int) -> tuple[Any, dict[str, Any]]:
    """The `cv` and the arguments of `fit` under which the model's own held-out rows follow the data's rule."""
    keys = data.groups if data.times is None else data.times
    if keys is not None and len(np.unique(keys)) == 1:
        note(f"The training rows all have the same {data.split_column or 'features'!r}, so their folds are random.")
        keys = None
    arguments = {"X": data.X, "y": data.y, "groups": keys}
    if keys is None or data.times is None:
        return model.cv, arguments
    if model._is_one_network():
        if not model.early_stopping:
            return model.cv, arguments
        earlier, later = map(data.rows, next(ForwardFolds(1, model.validation_fraction).split(data.X, groups=keys)))
        return model.cv, {"X": earlier.X, "y": earlier.y, "X_val": later.X, "y_val": later.y}
    if model.cv != "auto":
        return (ForwardFolds(model.cv) if isinstance(model.cv, int) else model.cv), arguments
    if is_large(len(data) + n_unlabelled, data.X.shape[1:] if data.is_shaped else (data.n_features,)):
        return ForwardFolds(1, large_data_share(len(data))), arguments
    return ForwardFolds(PRESETS[model.preset].n_folds), arguments
