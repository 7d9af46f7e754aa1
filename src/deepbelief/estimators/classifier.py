"""A DBN with a softmax head."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_consistent_length, check_is_fitted
from torch import Tensor

from deepbelief.columns.labels import class_numbers, find_classes, label_sets, read_labels
from deepbelief.docstrings import documented
from deepbelief.engine.rows import Index, Matrix, Rows
from deepbelief.estimators.inputs import on_host
from deepbelief.estimators.supervised import Supervised
from deepbelief.estimators.supervised_streaming import SupervisedStreaming
from deepbelief.finetuning.committee import Committee
from deepbelief.models.losses import LOGISTIC, SOFTMAX, Loss
from deepbelief.models.network import Network
from deepbelief.models.predictor import Classes, Labels, Predictor


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(ClassifierMixin, Supervised):
    """Labels of any type, or several for each row as a matrix of 0 and 1.

    Parameters
    ----------
    class_weight : dict, "balanced" or None
        A factor for each class's rows. "balanced" gives every class the same total.
    """

    class_weight: dict[Any, float] | str | None = None

    _parameter_constraints = Supervised._parameter_constraints | {
        "class_weight": [dict, StrOptions({"balanced"}), None]
    }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _loss(self) -> Loss:
        return LOGISTIC if self._is_multilabel else SOFTMAX

    @property
    def _is_multilabel(self) -> bool:
        return isinstance(self.predictor_.output, Labels)

    def _learn_classes(self, y: Any, classes: Any = None) -> None:
        sets = label_sets(y)
        if sets is None:
            self.classes_ = find_classes(read_labels(y if classes is None else classes))
        else:
            self.classes_ = np.array(y.columns) if hasattr(y, "columns") else np.arange(sets.shape[1])
        self.predictor_ = Predictor(Classes() if sets is None else Labels(), Network([], [], []))

    def _read_targets(self, y: Any, reset: bool) -> np.ndarray:
        if reset:
            self._learn_classes(y)
        if not self._is_multilabel:
            return class_numbers(read_labels(y), self.classes_)
        sets = label_sets(y)
        if sets is None or sets.shape[1] != len(self.classes_):
            raise ValueError(f"The model is multilabel, so y must have {len(self.classes_)} columns.")
        return sets

    def _weigh(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self.class_weight is None:
            return weights
        if self._is_multilabel:
            raise ValueError("class_weight does not apply to a multilabel y; use sample_weight.")
        if self.class_weight == "balanced":
            totals = np.bincount(targets, weights)
            return weights * totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1)[targets]
        return weights * compute_class_weight(self.class_weight, classes=self.classes_, y=self.classes_)[targets]

    def _target_rows(self, targets: np.ndarray, device: torch.device) -> Rows:
        if self._is_multilabel:
            return Rows.of(torch.tensor(targets, dtype=torch.float32, device=device))
        numbers, n_classes = Rows.of(torch.tensor(targets, device=device).unsqueeze(1)), len(self.classes_)

        def one_hot(index: Index) -> torch.Tensor:
            chosen = numbers.take(index)
            return chosen.new_zeros((len(chosen), n_classes), dtype=torch.float32).scatter_(1, chosen, 1.0)

        return Rows(len(targets), n_classes, one_hot)

    def _prepare(self, matrix: Matrix, targets: np.ndarray, weights: np.ndarray, streams: bool) -> np.ndarray:
        self.predictor_ = Predictor(self.predictor_.output, Network([], [], []))
        return weights

    def _use_held_out(self, committee: Committee, vote: Tensor, targets: np.ndarray, weights: np.ndarray) -> None:
        is_right = (
            ((vote.numpy() > 0.5) == targets).all(1) if self._is_multilabel else vote.numpy().argmax(1) == targets
        )
        is_unseen = np.concatenate([~np.isin(split.held_out, split.train) for split in committee.problem.splits])
        self.oof_score_ = float(np.average(is_right, weights=weights * is_unseen))
        if committee.judge and not (self._is_multilabel or committee.plan.is_single):
            temperature = committee.judge.temperature(vote, torch.from_numpy(targets))
            self.predictor_ = replace(self.predictor_, output=Classes(temperature=temperature))

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, in the order of `classes_`."""
        return self._predict(X)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The log of `predict_proba`, which stays finite."""
        return np.log(self.predict_proba(X).clip(np.finfo(float).tiny))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose class is predicted, also where labels mix numbers and text."""
        predicted, y = self.predict(X), on_host(y)
        labels = label_sets(y) if self._is_multilabel else read_labels(y)
        check_consistent_length(predicted, labels, sample_weight)
        if predicted.dtype == object:
            return float(np.average(predicted == labels, weights=sample_weight))
        return accuracy_score(labels, predicted, sample_weight=sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row, or for a multilabel model 1 for each label that is likelier than not."""
        check_is_fitted(self, "predictor_")
        if self._is_multilabel:
            return self._decide(self.predict_proba(X))
        numbers = self._predict(X, lambda predictor, features: predictor.result(features).argmax(1))
        return self.classes_[numbers]

    def _decide(self, probabilities: np.ndarray) -> np.ndarray:
        return (probabilities > 0.5).astype(int) if self._is_multilabel else self.classes_[probabilities.argmax(1)]


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class DBNClassifier(Classifier, SupervisedStreaming):
    """A stack of RBMs, pre-trained layer by layer and then fine-tuned as a cross-validated committee.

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
                self._learn_classes(on_host(y), on_host(classes))
            elif classes is not None and set(classes) != set(self.classes_):
                raise ValueError(f"classes={classes!r} is not the same as on the first call: {self.classes_!r}.")
            return self._partial_fit(X, *self._labels(y, sample_weight, reset=False))
