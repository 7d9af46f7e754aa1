"""How good a model is on some rows, beside a trivial baseline."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import entropy
from sklearn import metrics

from deepbelief.columns.labels import match_labels
from deepbelief.data.dataset import Dataset

_LEAST_BELIEF = 1e-15  # so that a class that the model never saw has a finite log loss


def baseline_guess(data: Dataset) -> Any:
    """The mean target, or the commonest class."""
    if data.is_regression:
        return np.asarray(data.y, float).mean(0).tolist()
    return pd.Series(np.asarray(data.y).ravel()).value_counts().index.tolist()[0]


@dataclass(frozen=True)
class Reconstruction:
    errors: np.ndarray

    def figures(self) -> dict[str, Any]:
        return {"rows": len(self.errors), "reconstruction_error": float(self.errors.mean())}


@dataclass(frozen=True)
class Regression:
    truth: np.ndarray
    predicted: np.ndarray
    guess: Any

    @property
    def error(self) -> float:
        """The RMSE."""
        return float(np.sqrt(np.mean((self.predicted - self.truth) ** 2)))

    def figures(self) -> dict[str, Any]:
        baseline = Regression(self.truth, np.broadcast_to(self.guess, self.truth.shape), self.guess)
        return {"rows": len(self.truth)} | _beside(self._scores(), baseline._scores())

    def _scores(self) -> dict[str, float]:
        return {
            "rmse": self.error,
            "mae": metrics.mean_absolute_error(self.truth, self.predicted),
            "r2": metrics.r2_score(self.truth, self.predicted) if len(self.truth) > 1 else 0.0,
        }


@dataclass(frozen=True)
class Classification:
    classes: pd.Index  # the model's, and then any others among the rows
    actual: np.ndarray  # places among the classes
    probabilities: np.ndarray  # rows x classes
    guess: int

    @property
    def predicted(self) -> np.ndarray:
        return self.probabilities.argmax(1)

    @property
    def error(self) -> float:
        return float(np.mean(self.actual != self.predicted))

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.actual, minlength=len(self.classes))

    @property
    def positives(self) -> list[int]:
        """The classes that are each scored against the rest: of two, the one that was rarer in training."""
        return [int(self.guess == 0)] if len(self.classes) == 2 else np.flatnonzero(self.counts).tolist()

    @property
    def ranked_classes(self) -> list[int]:
        """The positives that have a ROC curve, which takes rows on both sides."""
        return self.positives if np.count_nonzero(self.counts) > 1 else []

    def figures(self) -> dict[str, Any]:
        """The baseline calls every row the commonest class, and gives each class its share of these rows."""
        predicted, n_classes, n_rows = self.predicted, len(self.classes), len(self.actual)
        beliefs = self.probabilities[np.arange(n_rows), self.actual].clip(_LEAST_BELIEF)
        own = self._decision_scores(predicted) | {"log_loss": -np.log(beliefs).mean()}
        baseline = self._decision_scores(np.full(n_rows, self.guess)) | {"log_loss": entropy(self.counts)}
        if ranked := self.ranked_classes:
            for name, score in (
                ("roc_auc", metrics.roc_auc_score),
                ("average_precision", metrics.average_precision_score),
            ):
                own[name] = np.mean([score(self.actual == n, self.probabilities[:, n]) for n in ranked])
            baseline |= {"roc_auc": 0.5, "average_precision": self.counts[ranked].mean() / n_rows}
        precisions, recalls, *_ = metrics.precision_recall_fscore_support(
            self.actual, predicted, labels=range(n_classes), zero_division=0
        )
        by_class = zip(self.classes, self.counts.tolist(), precisions.tolist(), recalls.tolist(), strict=True)
        return {
            "rows": n_rows,
            **_beside(own, baseline),
            "positive_class": self.classes[self.positives[0]] if n_classes == 2 else None,
            "per_class": [dict(zip(("class", "rows", "precision", "recall"), row, strict=True)) for row in by_class],
            "confusion_matrix": metrics.confusion_matrix(self.actual, predicted, labels=range(n_classes)).tolist(),
        }

    def _decision_scores(self, predicted: np.ndarray) -> dict[str, Any]:
        present = np.flatnonzero(self.counts)
        return {
            "error": np.mean(self.actual != predicted),
            "accuracy": np.mean(self.actual == predicted),
            "balanced_accuracy": metrics.recall_score(self.actual, predicted, labels=present, average="macro"),
            "f1": metrics.f1_score(self.actual, predicted, labels=self.positives, average="macro", zero_division=0),
        }


Outcome = Reconstruction | Regression | Classification


def _beside(own: dict[str, Any], baseline: dict[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in (own | {f"baseline_{n}": v for n, v in baseline.items()}).items()}


def prediction_outcome(model: Any, data: Dataset, guess: Any = None) -> Regression | Classification:
    """`guess` is the baseline's prediction; None takes the best constant for these rows."""
    data = data.labelled()
    truth, guess = np.asarray(data.y), baseline_guess(data) if guess is None else guess
    if not hasattr(model, "classes_"):
        return Regression(truth, model.predict(data.X).reshape(truth.shape), guess)
    truth = np.concatenate([match_labels(labels, model.classes_) for labels in (truth, np.array([guess], object))])
    classes = pd.Index(pd.unique(np.concatenate([model.classes_.astype(object), truth])), dtype=object)
    probabilities = np.pad(model.predict_proba(data.X), ((0, 0), (0, len(classes) - len(model.classes_))))
    places = classes.get_indexer(truth)
    return Classification(classes, places[:-1], probabilities, int(places[-1]))


def outcome_of(model: Any, data: Dataset, guess: Any = None) -> Outcome:
    if hasattr(model, "predict"):
        return prediction_outcome(model, data, guess)
    return Reconstruction(model.reconstruction_error(data.X))
