"""Default settings on seven tables, three splits each, beside scikit-learn's defaults."""

from functools import partial

import numpy as np
import pandas as pd
from common import SEEDS, TABLES, error, geometric_mean, main, median_seconds, row, table, timed
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from deepbelief import DBNClassifier, DBNRegressor


def contenders(is_regression, seed):
    ours, *peers = (
        (DBNRegressor, MLPRegressor, HistGradientBoostingRegressor, Ridge)
        if is_regression
        else (DBNClassifier, MLPClassifier, HistGradientBoostingClassifier, LogisticRegression)
    )
    models = {"ours": ours(random_state=seed), "no pre-training": ours(pretrain_epochs=0, random_state=seed)}
    for name, peer in zip(("MLP", "boosted trees", "linear"), peers, strict=True):
        columns = make_column_transformer(
            (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
            remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        )
        models[name] = make_pipeline(columns, peer(random_state=seed))
    return models


def accuracy():
    records = []
    for name in TABLES:
        for seed in SEEDS:
            X, X_test, y, y_test = table(name, seed)
            for method, model in contenders(y.dtype.kind == "f", seed).items():
                seconds = timed(partial(model.fit, X, y))[1]
                records.append(
                    {"table": name, "method": method, "error": error(model, X_test, y_test), "seconds": seconds}
                )
    errors, seconds = (
        pd.DataFrame(records).pivot_table(v, "table", "method", sort=False) for v in ("error", "seconds")
    )
    row("table", *errors.columns, "our seconds", "MLP's seconds")
    for name in TABLES:
        row(name, *errors.loc[name], *seconds.loc[name, ["ours", "MLP"]])
    for reference in "MLP", "boosted trees":
        row(f"geometric mean against {reference}", *errors.div(errors[reference], axis=0).apply(geometric_mean))
        without = errors.drop("shuttle")
        row("the same without shuttle", *without.div(without[reference], axis=0).apply(geometric_mean))


def one_row():
    """Microseconds to predict one NumPy row, against a bare MLP with no scaler."""
    for name in "vehicle", "satellite", "concrete":
        X, _, y, _ = table(name, 0)
        X, models = X.to_numpy(float), contenders(y.dtype.kind == "f", 0)
        fitted = models["ours"].fit(X, y), models["MLP"][-1].set_params(max_iter=5).fit(X, y)
        works = {model: lambda model=model, X=X: [model.predict(X[:1]) for _ in range(1000)] for model in fitted}
        ours, theirs = np.array(list(median_seconds(works, 5).values())) * 1000
        row(name, ours, theirs, ours / theirs)


if __name__ == "__main__":
    main(accuracy, one_row)
