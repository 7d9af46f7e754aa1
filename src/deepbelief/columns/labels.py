"""Class labels of any type."""

import re
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from deepbelief.columns.cells import factorize
from deepbelief.columns.words import Vocabulary, count_words

MAX_CLASSES = 10_000


def label_sets(y: Any) -> np.ndarray | None:
    """A multilabel target as a matrix of 0 and 1, or None if y is not one."""
    labels = y.toarray() if scipy.sparse.issparse(y) else np.asarray(y)
    if labels.ndim != 2 or labels.shape[1] < 2:
        return None
    if not np.isin(labels, (0, 1)).all():
        raise ValueError("A y with several columns is multilabel, so it must hold only 0 and 1.")
    return labels.astype(np.int8)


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


def labels_of(cells: pd.Series) -> np.ndarray:
    """A file's labels as they were typed, in one spelling each, and with None for a blank cell."""
    codes, distinct = factorize(cells)
    words = count_words(distinct.tolist(), np.bincount(codes + 1, minlength=len(distinct) + 1)[1:], cells.name)[1]
    spelled = {word: cell.strip() for word, cell in zip(words, distinct, strict=True) if isinstance(cell, str)}
    words = [spelled[word] if word and spelled.get(word) == f"{word}.0" else word for word in words]  # 1.0 stays so
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", str(word)) for word in words if word is not None):
        words = [None if word is None else int(word) for word in words]
    elif any(isinstance(word, float) for word in words):  # scikit-learn takes no fractions as classes
        words = [None if word is None else str(word) for word in words]
    labels = np.array([*words, None], object)[codes]
    return labels if pd.isna(labels).any() else pd.Series(labels, dtype=object).infer_objects().to_numpy()


def match_labels(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each cell as the class that is spelled like it, such as 1 for "1.0", or None if blank. Others stay."""
    known, (codes, distinct) = classes.astype(object), pd.factorize(np.ravel(labels))
    vocabulary, cells = Vocabulary(classes if classes.dtype.kind not in "mM" else pd.Series(classes)), distinct.tolist()
    places = [vocabulary.find(cell) for cell in cells]
    matched = [known[int(n)] if n >= 0 else cell if n < 0 else None for n, cell in zip(places, cells, strict=True)]
    return np.array([*matched, None], object)[codes]
