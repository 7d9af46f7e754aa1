"""Class labels of any type."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

MAX_CLASSES = 10_000


def read_labels(y: Any) -> np.ndarray:
    labels = np.asarray(y)
    if isinstance(y, list) and labels.dtype.kind == "U" and not all(isinstance(label, str | list) for label in y):
        labels = np.array(y, dtype=object)  # NumPy would turn the numbers and NaNs among them into text
    labels = column_or_1d(labels, warn=True)
    if pd.isna(labels).any():
        raise ValueError("Input y contains NaN or a missing label. Pass rows without a label as X_unlabeled.")
    return labels


def find_classes(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind == "f":
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
    try:
        classes = np.sort(pd.unique(labels) if labels.dtype == object else np.unique(labels))
    except TypeError:  # numbers beside text have no order
        classes = np.array(sorted(set(labels), key=str), dtype=object)
    if len(classes) < 2:
        raise ValueError("At least two classes are needed, but y has only one class.")
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. Is it a regression?")
    return classes


def class_numbers(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    numbers = pd.Index(classes).get_indexer(labels)
    if (numbers < 0).any():
        raise ValueError(f"The label {labels[numbers < 0].tolist()[0]!r} is not among the model's classes.")
    return numbers
