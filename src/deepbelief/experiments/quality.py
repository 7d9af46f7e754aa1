"""How good a model is on some rows, beside a trivial baseline."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

from deepbelief.columns.labels import match_labels
from deepbelief.data.dataset import Dataset


def baseline_guess(data: Dataset) -> Any:
    """The mean target, or the commonest class."""
    if data.is_regression:
        return np.asarray(data.y, float).mean(0).tolist()
    return pd.Series(np.asarray(data.y).ravel()).value_counts().index.tolist()[0]


def quality(model: Any, data: Dataset, guess: Any = None) -> dict[str, Any]:
    """Plain JSON data. `guess` is the baseline's prediction; None takes the best constant for these rows."""
    if not hasattr(model, "predict"):
        return {"rows": len(data), "reconstruction_error": float(model.reconstruction_error(data.X).mean())}
    data = data.labelled()
    truth, guess = np.asarray(data.y), baseline_guess(data) if guess is None else guess
    if not hasattr(model, "classes_"):
        predicted = model.predict(data.X).reshape(truth.shape)
        return {
            "rows": len(data),
            "rmse": float(np.sqrt(np.mean((predicted - truth) ** 2))),
            "mae": float(np.mean(np.abs(predicted - truth))),
            "r2": float(metrics.r2_score(truth, predicted)) if len(data) > 1 else 0.0,
            "baseline_rmse": float(np.sqrt(np.mean((truth - guess) ** 2))),
        }
    truth, probabilities = match_labels(truth, model.classes_), model.predict_proba(data.X)
    classes = pd.Index(pd.unique(np.concatenate([model.classes_.astype(object), truth])), dtype=object)
    actual, predicted, n_classes = classes.get_indexer(truth), probabilities.argmax(1), len(classes)
    confusion = np.bincount(actual * n_classes + predicted, minlength=n_classes**2).reshape(n_classes, -1)
    belief = np.pad(probabilities, ((0, 0), (0, n_classes - len(model.classes_))))[np.arange(len(data)), actual]
    counts = zip(
        classes, confusion.diagonal().tolist(), confusion.sum(1).tolist(), confusion.sum(0).tolist(), strict=True
    )
    return {
        "rows": len(data),
        "error": float(np.mean(actual != predicted)),
        "accuracy": float(np.mean(actual == predicted)),
        "log_loss": float(-np.log(belief.clip(1e-15)).mean()),
        "baseline_error": float(np.mean(truth != guess)),
        "per_class": [
            {"class": name, "rows": n_true, "precision": n_right / max(n_called, 1), "recall": n_right / max(n_true, 1)}
            for name, n_right, n_true, n_called in counts
        ],
        "confusion_matrix": confusion.tolist(),
    }
