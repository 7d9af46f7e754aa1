"""A DBN with a softmax head."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_consistent_length

from deepbelief.columns.labels import class_numbers, find_classes, read_labels
from deepbelief.engine.rows import Index, Matrix, Rows
from deepbelief.estimators.supervised import SingleNetwork, Supervised
from deepbelief.models.losses import SOFTMAX
from deepbelief.models.network import Network
from deepbelief.models.predictor import Classes, Predictor


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(ClassifierMixin, Supervised):
    """Labels of any type, and class weights."""

    class_weight: dict[Any, float] | str | None = None

    _loss = SOFTMAX
    _parameter_constraints = Supervised._parameter_constraints | {
        "class_weight": [dict, StrOptions({"balanced"}), None]
    }

    def _read_targets(self, y: Any, reset: bool) -> np.ndarray:
        labels = read_labels(y)
        if reset:
            self.classes_ = find_classes(labels)
        return class_numbers(labels, self.classes_)

    def _weigh(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self.class_weight is None:
            return weights
        if self.class_weight == "balanced":
            totals = np.bincount(targets, weights)
            return weights * totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1)[targets]
        return weights * compute_class_weight(self.class_weight, classes=self.classes_, y=self.classes_)[targets]

    def _target_rows(self, targets: np.ndarray, inputs: Rows, device: torch.device) -> Rows:
        numbers, n_classes = Rows.of(torch.tensor(targets, device=device).unsqueeze(1)), len(self.classes_)

        def one_hot(index: Index) -> torch.Tensor:
            chosen = numbers.take(index)
            return chosen.new_zeros((len(chosen), n_classes), dtype=torch.float32).scatter_(1, chosen, 1.0)

        return Rows(len(targets), n_classes, one_hot)

    def _blank_predictor(self, matrix: Matrix, targets: np.ndarray, weights: np.ndarray) -> Predictor:
        return Predictor(Classes(), Network([], [], []))

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, in the order of `classes_`."""
        return self._predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose class is predicted, also where labels mix numbers and text."""
        predicted, labels = self.predict(X), read_labels(y)
        check_consistent_length(predicted, labels, sample_weight)
        if self.classes_.dtype == object:
            return float(np.average(predicted == labels, weights=sample_weight))
        return accuracy_score(labels, predicted, sample_weight=sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row."""
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(1)]


@dataclass(eq=False, repr=False, kw_only=True)
class DBNClassifier(Classifier, SingleNetwork):
    """A stack of RBMs under a softmax head, pre-trained layer by layer and then fine-tuned.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int or "auto"
    trainer : str, Trainer or list of them
    preset : {"fast", "balanced", "best"}
    class_weight : dict, "balanced" or None

    `Supervised` and `Estimator` describe these and the rest, as does docs/reference.md.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> DBNClassifier(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass over a chunk. The first call needs `classes`, unless its chunk shows them all."""
        with self._fitting():
            if self.class_weight == "balanced":
                raise ValueError("class_weight='balanced' needs all labels at once; give partial_fit a dict.")
            if not hasattr(self, "predictor_"):
                self.classes_ = find_classes(read_labels(y if classes is None else classes))
            elif classes is not None and set(classes) != set(self.classes_):
                raise ValueError(f"classes={classes!r} is not the same as on the first call: {self.classes_!r}.")
            return self._partial_fit(X, *self._stream_labels(y, sample_weight, reset=False))
