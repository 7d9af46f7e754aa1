"""The default RBM on real tables, beside peers: filling, samples, anomalies and ratings."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import SEEDS, TABLES, geometric_mean, main, row, timed
from scipy import sparse
from sklearn.covariance import EmpiricalCovariance
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    IsolationForest,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score, train_test_split
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler
from tables import text_columns

from deepbelief import RBM


def whole_table(name, seed, most_rows=5000):
    table = pd.read_csv(Path(os.environ["TABLES"]) / f"{name}.csv.gz")
    return table.sample(min(len(table), most_rows), random_state=seed).reset_index(drop=True)


def as_codes(table):
    """A float matrix with categories as numbers, and which columns those are."""
    is_text = np.array([dtype.kind not in "biuf" for dtype in table.dtypes])
    coded = {
        name: pd.Series(pd.factorize(table[name], sort=True)[0]).replace(-1, np.nan) for name in table.columns[is_text]
    }
    return table.reset_index(drop=True).assign(**coded).to_numpy(float), is_text


def with_gaps(name, seed):
    table = whole_table(name, seed)
    return table, table.mask(np.random.default_rng(seed).random(table.shape) < 0.2)


def mean_or_mode(gappy):
    return gappy.fillna({name: c.mean() if c.dtype.kind in "iuf" else c.mode()[0] for name, c in gappy.items()})


def filling_error(filled, table, gappy):
    """The mean over columns of the RMSE or error rate, relative to that of the mean or mode."""
    ratios = []
    for (name, truth), (_, plain) in zip(table.items(), mean_or_mode(gappy).items(), strict=True):
        cells = gappy[name].isna() & truth.notna()
        ours, theirs = (
            np.sqrt(((guess - truth)[cells] ** 2).mean())
            if truth.dtype.kind in "iuf"
            else (guess != truth)[cells].mean()
            for guess in (filled[name], plain)
        )
        ratios += [ours / theirs] if truth[cells].nunique() > 1 else []
    return np.mean(ratios)


def miss_forest(gappy, seed):
    """Stekhoven and Buehlmann (2012) with its defaults: 100 trees, until the change grows, for ten rounds at most."""
    (X, is_text), is_gap = as_codes(mean_or_mode(gappy)), gappy.isna().to_numpy()
    last = np.full(2, np.inf)
    for _ in range(10):
        before = X.copy()
        for column in np.argsort(is_gap.sum(0)):
            kind = RandomForestClassifier if is_text[column] else partial(RandomForestRegressor, min_samples_split=6)
            others, gaps = np.delete(X, column, 1), is_gap[:, column]
            forest = kind(max_features="sqrt", random_state=seed, n_jobs=-1).fit(others[~gaps], X[~gaps, column])
            X[gaps, column] = forest.predict(others[gaps])
        change = np.array([((X - before)[:, ~is_text] ** 2).sum(), (before != X)[:, is_text].sum()])
        if (change >= last).all():
            X = before
            break
        last = change
    filled = pd.DataFrame(X, columns=gappy.columns)
    words = {name: np.sort(gappy[name].dropna().unique()) for name in gappy.columns[is_text]}
    return filled.assign(**{name: own[filled[name].astype(int)] for name, own in words.items()})


def filling():
    row("table", "ours", "MissForest", "our seconds", "its seconds")
    results = []
    for name in TABLES:
        runs = []
        for seed in SEEDS:
            table, gappy = with_gaps(name, seed)
            ours = timed(lambda gappy=gappy, seed=seed: RBM(random_state=seed).fit(gappy).impute(gappy))
            peer = timed(partial(miss_forest, gappy, seed))
            runs.append([*(filling_error(filled, table, gappy) for filled in (ours[0], peer[0])), ours[1], peer[1]])
        results.append(np.mean(runs, 0))
        row(name, *results[-1])
    errors, peer_errors, seconds, peer_seconds = np.transpose(results)
    row("geometric mean of the ratios", geometric_mean(errors / peer_errors), geometric_mean(seconds / peer_seconds))


def detector_auc(real, drawn):
    """How well gradient boosting tells drawn rows from unseen real ones. 0.5 is perfect."""
    X, is_text = as_codes(pd.concat([real, drawn]))
    detector = HistGradientBoostingClassifier(categorical_features=is_text & (np.nanmax(X, 0) < 250), random_state=0)
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    return cross_val_score(detector, X, np.arange(len(X)) < len(real), cv=folds, scoring="roc_auc").mean()


def nearness(train, real, drawn):
    """The median distance from a sample to the nearest training row, over that from an unseen real row."""
    both = pd.get_dummies(pd.concat([train, real, drawn])).astype(float)
    scale = [1 if name not in train else both[name].std() or 1 for name in both]
    train, real, drawn = np.split((both / scale).to_numpy(), np.cumsum([len(train), len(real)]))
    real, drawn = (np.median(NearestNeighbors().fit(train).kneighbors(rows, 1)[0]) for rows in (real, drawn))
    return drawn / real if real else np.inf


def samples():
    row("table", "AUC", "AUC of shuffled columns", "distance", "seconds")
    results = []
    for name in TABLES:
        runs = []
        for seed in SEEDS:
            table = whole_table(name, seed)
            table = table.fillna(dict.fromkeys(text_columns(table), "not given")).dropna()
            train, real = train_test_split(table, test_size=0.25, random_state=seed)
            model, seconds = timed(partial(RBM(random_state=seed).fit, train))
            drawn, rng = model.sample(len(real)), np.random.default_rng(seed)
            shuffled = pd.DataFrame({key: rng.choice(cells.to_numpy(), len(real)) for key, cells in train.items()})
            runs.append(
                [detector_auc(real, drawn), detector_auc(real, shuffled), nearness(train, real, drawn), seconds]
            )
        results.append(np.mean(runs, 0))
        row(name, *results[-1])
    row("median", *np.median(results, 0))


def more(name):
    return Path(os.environ["TABLES"]).parent / "more" / name


def plant():
    """The percentage of each fault's rows that are caught, at 1% false alarms on the normal run."""
    data = np.load(more("plant.npz"))
    faults, scaler = [name for name in data if name.startswith("fault")], StandardScaler().fit(data["train"])
    covariance = EmpiricalCovariance().fit(scaler.transform(data["train"].astype(float)))
    scores = {
        "RBM": RBM(random_state=0).fit(data["train"]).anomaly_score,
        "Mahalanobis": lambda X: covariance.mahalanobis(scaler.transform(X.astype(float))),
        "IsolationForest": lambda X: -IsolationForest(random_state=0).fit(data["train"]).score_samples(X),
    }
    row("method", *faults, "mean")
    for name, score in scores.items():
        caught = [100 * np.mean(score(data[fault]) > np.quantile(score(data["normal"]), 0.99)) for fault in faults]
        row(name, *caught, np.mean(caught))


# The usual conversion of a labelled table: these classes are the anomalies.
ANOMALIES = {
    "cells": ["WS"],
    "churn": ["yes"],
    "hpc": ["L"],
    "letter": ["A", "M", "Z"],
    "satellite": ["cotton crop", "damp grey soil"],
    "shuttle": ["Bypass", "Fpv.Open", "Fpv.Close", "Bpv.Open", "Bpv.Close"],
    "vehicle": ["van"],
}


def anomaly_split(name, seed, is_clean, classes):
    """Training rows, with 5% anomalies unless clean; test rows; and which of those are anomalies."""
    table = whole_table(name, seed)
    is_odd = table.pop("target").isin(classes).to_numpy()
    train, test, is_odd, is_odd_test = train_test_split(
        table, is_odd, test_size=0.4, random_state=seed, stratify=is_odd
    )
    odd = train[is_odd][: 0 if is_clean else (~is_odd).sum() // 19]
    return pd.concat([train[~is_odd], odd]).sample(frac=1, random_state=seed), test, is_odd_test


def peer_scores(train, test, seed):
    both = pd.get_dummies(pd.concat([train, test])).astype(float)
    scale = [1 if name not in train else train[name].std() or 1 for name in both]
    train, test = np.split((both / scale).to_numpy(), [len(train)])
    forest = -IsolationForest(random_state=seed).fit(train).score_samples(test)
    return forest, NearestNeighbors(n_neighbors=5).fit(train).kneighbors(test)[0][:, -1]


def anomalies():
    row("table", *(f"{rows}: {name}" for rows in ("clean", "contaminated") for name in ("RBM", "forest", "kNN")))
    results = []
    for name, classes in ANOMALIES.items():
        runs = []
        for seed in SEEDS:
            for is_clean in True, False:
                train, test, is_odd = anomaly_split(name, seed, is_clean, classes)
                ours = RBM(random_state=seed).fit(train).anomaly_score(test)
                runs += [roc_auc_score(is_odd, scores) for scores in (ours, *peer_scores(train, test, seed))]
        results.append(np.reshape(runs, (len(SEEDS), -1)).mean(0))
        row(name, *results[-1])
    row("mean", *np.mean(results, 0))


def rating_split(seed):
    triples = pd.read_csv(more("ratings.csv.gz")).iloc[:, :3].set_axis(["user", "item", "rating"], axis=1)
    triples = triples.assign(**{name: pd.factorize(triples[name])[0] for name in ("user", "item")})
    return *train_test_split(triples, test_size=0.1, random_state=seed), tuple(triples[["user", "item"]].max() + 1)


def biases(train, shape, penalty):
    def design(triples):
        eyes = (sparse.eye_array(size, format="csr") for size in shape)
        return sparse.hstack([eye[triples[name]] for eye, name in zip(eyes, ("user", "item"), strict=True)])

    model = Ridge(penalty).fit(design(train), train["rating"])
    return lambda triples: model.predict(design(triples))


def factorisation(train, shape, penalty, rank=30):
    """Alternating least squares on users' and items' factors and biases. Biases have a penalty of 4."""
    rng, mean, sides = np.random.default_rng(0), train["rating"].mean(), ("user", "item")
    factors = [np.c_[np.zeros(size), rng.normal(0, 0.1, (size, rank))] for size in shape]
    penalties = np.diag([4.0] + [penalty] * rank)
    groups = [train.groupby(side).indices for side in sides]
    for own in (1, 0) * 10:
        partners = factors[1 - own][train[sides[1 - own]]]
        targets = train["rating"].to_numpy() - mean - partners[:, 0]
        partners[:, 0], factors[own] = 1, np.zeros_like(factors[own])
        for number, rows in groups[own].items():
            block = partners[rows]
            factors[own][number] = np.linalg.solve(block.T @ block + penalties, block.T @ targets[rows])

    def predict(triples):
        users, items = factors[0][triples["user"]], factors[1][triples["item"]]
        return mean + users[:, 0] + items[:, 0] + (users[:, 1:] * items[:, 1:]).sum(1)

    return predict


def as_table(train, shape):
    table = np.full(shape, np.nan)
    table[train["user"], train["item"]] = train["rating"]
    return table


def rating_error(predict, triples):
    return np.sqrt(np.mean((predict(triples).clip(0.5, 5) - triples["rating"]) ** 2))


def ratings():
    """RMSE on a tenth of the ratings. Each peer's penalty is tuned on another tenth."""
    row("seed", "RBM", "seconds", "biases", "matrix factorisation")
    for seed in SEEDS:
        train, test, shape = rating_split(seed)
        table, (inner, validation) = as_table(train, shape), train_test_split(train, test_size=0.11, random_state=0)
        filled, seconds = timed(lambda table=table, seed=seed: RBM(random_state=seed).fit(table).impute(table))
        errors = [rating_error(lambda triples, filled=filled: filled[triples["user"], triples["item"]], test), seconds]
        for peer, penalties in (biases, (2, 4, 8)), (factorisation, (9, 13, 18)):
            tuned = np.argmin([rating_error(peer(inner, shape, penalty), validation) for penalty in penalties])
            errors.append(rating_error(peer(train, shape, penalties[tuned]), test))
        row(seed, *(f"{value:.4f}" for value in errors))


if __name__ == "__main__":
    main(filling, samples, plant, anomalies, ratings)
