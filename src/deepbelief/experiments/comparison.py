"""A fair comparison of trainers on any data."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from deepbelief.columns.targets import looks_continuous
from deepbelief.data.dataset import Dataset
from deepbelief.estimators.classifier import DBNClassifier
from deepbelief.estimators.dbn import DBN
from deepbelief.estimators.regressor import DBNRegressor
from deepbelief.experiments.results import Results
from deepbelief.experiments.study import Study
from deepbelief.experiments.workers import Workers
from deepbelief.files import PathLike
from deepbelief.trainers import Gradient, Trainer


def compare(
    X: Any,
    y: Any = None,
    trainers: Sequence[str | Trainer] | Mapping[str, str | Trainer] = ("cd", "es"),
    *,
    folder: PathLike | None = None,
    n_trials: int = 5,
    hidden_layer_sizes: Sequence[int] = (64, 32),
    epochs: int | None = None,
    evaluations: int | None = None,
    seconds: float | None = None,
    finetune_epochs: int | None = None,
    n_labels: Sequence[int] = (),
    random_state: int = 0,
    n_jobs: int = -1,
    scheduler: str | None = None,
    verbose: bool = False,
) -> Results:
    """Train the same stack of binary units with each trainer, over seeded trials, at an equal budget.

    A fifth of the rows is held out. With `y`, every stack is fine-tuned alike, as one network. The controls
    `Gradient` and, with `y`, no pre-training are always added.

    Parameters
    ----------
    X, y : the rows and any targets, or as X a `Dataset` with its own test split
    trainers : names or trainer objects, or a dict of them by the names to show
    folder : path or None
        Receives each trial as it ends, and then the tables, plots and report. A study found there goes on,
        unless another process is running it.
    epochs, evaluations, seconds : number or None
        The budget for each layer: one of them, or else 10 epochs.
    n_labels : sequence of int
        Run every method with each of these numbers of labels. Pre-training still sees all rows, and nothing else
        uses the unlabelled ones, so the comparison shows what pre-training is worth.
    n_jobs, scheduler
        Trials run through joblib, or on the Dask scheduler at this address, with the same results.

    Returns
    -------
    Results
        With the DataFrames `summary`, `trials` and `curves`.
    """
    if sum(limit is not None for limit in (epochs, evaluations, seconds)) > 1:
        raise ValueError("Give one budget: epochs, evaluations or seconds.")
    if n_trials < 1:
        raise ValueError(f"n_trials must be at least 1, not {n_trials}.")
    data = _dataset(X, y)
    data = data if data.test else data.split(0.2, random_state)
    passes = "auto" if evaluations or seconds is not None else epochs or 10
    template: Any = DBN(tuple(hidden_layer_sizes), pretrain_epochs=passes)
    if data.y is not None:
        kind = DBNRegressor if data.is_regression else DBNClassifier
        tuning = "auto" if finetune_epochs is None else finetune_epochs
        template = kind(
            tuple(hidden_layer_sizes), hidden_units="bernoulli", cv=None, pretrain_epochs=passes, finetune_epochs=tuning
        )

    methods = {}
    for name, trainer in _named(trainers, template._as_trainer).items():
        budgeted = clone(trainer).set_params(max_evaluations=evaluations, max_seconds=seconds)
        budgeted.check(1, 1)
        methods[name] = clone(template).set_params(trainer=budgeted)
    if data.y is not None:
        methods["no pre-training"] = clone(template).set_params(pretrain_epochs=0)
    counts = {f"{name}, {n:,} labels": (name, n) for n in _checked_counts(n_labels, data) for name in methods}
    if counts:  # the plainest fine-tuning, so that only pre-training differs
        plain = {"adversarial_radius": 0.0, "finetune_unlabeled": False}
        methods = {key: clone(methods[name]).set_params(**plain) for key, (name, _) in counts.items()}
    study = Study(
        "Comparison of trainers", methods, data, range(random_state, random_state + n_trials), label_counts=counts
    )
    return study.run(folder, Workers(n_jobs, scheduler, verbose))


def _checked_counts(n_labels: Sequence[int], data: Dataset) -> list[int]:
    if len(n_labels) and data.y is None:
        raise ValueError("Numbers of labels need a target.")
    for count in n_labels:
        fewest = 2 if data.is_regression else pd.Series(np.asarray(data.y).ravel()).nunique()
        if not (isinstance(count, int | np.integer) and fewest <= count <= len(data)):
            raise ValueError(
                f"A number of labels must be from {fewest} to the {len(data):,} training rows, not {count}."
            )
    return sorted(map(int, set(n_labels)))


def _dataset(X: Any, y: Any) -> Dataset:
    if isinstance(X, Dataset):
        return replace(X.labelled(), test=X.test)
    X = X if hasattr(X, "shape") else np.asarray(X)
    if y is None:
        return Dataset(X)
    targets = y.to_numpy() if isinstance(y, pd.Series) else np.asarray(y)
    if len(targets) != X.shape[0]:
        raise ValueError(f"X has {X.shape[0]} rows, but y has {len(targets)}.")
    return Dataset(X, targets, is_regression=looks_continuous(targets))


def _named(
    trainers: Sequence[str | Trainer] | Mapping[str, str | Trainer], as_trainer: Callable[[Any], Trainer]
) -> dict[str, Trainer]:
    if isinstance(trainers, Mapping):
        named = {name: as_trainer(trainer) for name, trainer in trainers.items()}
    else:
        objects = [as_trainer(trainer.strip() if isinstance(trainer, str) else trainer) for trainer in trainers]
        kinds = Counter(map(type, objects))
        named = {type(t).__name__.lower() if kinds[type(t)] == 1 else repr(t): t for t in objects}
    has_control = any(isinstance(trainer, Gradient) for trainer in named.values())
    return named if has_control else named | {"gradient": Gradient()}
