"""Default settings on fifteen tables beside CatBoost and RealMLP, and what each part of the committee adds."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import REGRESSIONS, SEEDS, TABLES, geometric_mean, main, median_seconds, row, table, timed
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from deepbelief import BoostedDBNClassifier, BoostedDBNRegressor, DBNClassifier, DBNRegressor
from deepbelief.finetuning import boosting, recipe, search, voting


def ours(X, is_regression, seed, is_boosted=False, **settings):
    kinds = (BoostedDBNClassifier, BoostedDBNRegressor) if is_boosted else (DBNClassifier, DBNRegressor)
    return kinds[is_regression](random_state=seed, **settings)


def text_columns(X):
    return [name for name in X if X[name].dtype.kind not in "biuf"]


def named_gaps(X):
    return X.fillna(dict.fromkeys(text_columns(X), "missing"))


def catboost(X, is_regression, seed):
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostRegressor if is_regression else CatBoostClassifier
    model = kind(cat_features=text_columns(X), random_seed=seed, verbose=0, allow_writing_files=False)
    return make_pipeline(FunctionTransformer(named_gaps), model)


def realmlp(X, is_regression, seed):
    """Its docs ask for filled numbers, and for cross-entropy without label smoothing where log loss counts."""
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    kind = (
        RealMLP_TD_Regressor
        if is_regression
        else partial(RealMLP_TD_Classifier, val_metric_name="cross_entropy", use_ls=False)
    )
    medians, categories = X.median(numeric_only=True), dict.fromkeys(text_columns(X), "category")
    prepare = FunctionTransformer(lambda rows: named_gaps(rows).fillna(medians).astype(categories))
    return make_pipeline(prepare, kind(device="cpu", random_state=seed))


def loss_of(model, X, y, is_regression):
    """The addition keeps a table that is nearly solved from ruling the mean."""
    if is_regression:
        return root_mean_squared_error(y, model.predict(X))
    return log_loss(y, model.predict_proba(X), labels=model.classes_) + 0.02


def contest(contenders, names=TABLES):
    """Each is a maker of models, or one with a patch to fit under. The figures are relative to the first's."""
    records = []
    for name in names:
        for seed in SEEDS:
            X, X_test, y, y_test = table(name, seed)
            for method, entry in contenders.items():
                make, change = entry if isinstance(entry, tuple) else (entry, nullcontext())
                with change:
                    model, seconds = timed(partial(make(X, name in REGRESSIONS, seed).fit, X, y))
                loss = loss_of(model, X_test, y_test, name in REGRESSIONS)
                records.append({"table": name, "method": method, "loss": loss, "seconds": seconds})
    means = pd.DataFrame(records).pivot_table(index="table", columns="method", sort=False)
    first = next(iter(contenders))
    ratios = pd.DataFrame({key: means[key] / means[key[0], first] for key in means if key[1] != first})
    row("table", f"{first}: loss", f"{first}: seconds", *map(": ".join, ratios.columns))
    for name in names:
        row(name, means.at[name, ("loss", first)], means.at[name, ("seconds", first)], *ratios.loc[name])
    row("geometric mean", "", "", *ratios.apply(geometric_mean))
    row("total seconds", *(f"{method} {seconds:.0f}" for method, seconds in means["seconds"].sum().items()))


def presets():
    contest({"CatBoost": catboost} | {name: partial(ours, preset=name) for name in recipe.PRESETS})


def neural_peer():
    contest({"balanced": ours, "RealMLP": realmlp})


def with_preset(**changes):
    return ours, patch.dict(recipe.PRESETS, balanced=replace(recipe.PRESETS["balanced"], **changes))


def ablations():
    contest(
        {
            "balanced": ours,
            "no pre-training": partial(ours, pretrain_epochs=0),
            "no vote": (ours, patch.object(voting, "_BALLOTS", 1)),
            "no reweighting": (
                ours,
                patch.object(
                    boosting, "_stressed", lambda committee, _: committee.given_weights / committee.given_weights.sum()
                ),
            ),
            "one network": partial(ours, cv=None),
            "boosted": partial(ours, is_boosted=True),
        }
    )


def evolution():
    """`best`'s search on `balanced`'s networks. The control draws as many settings, evenly from the same ranges."""

    def at_random(self):
        draws = self.optimizer.noise.uniform((self.optimizer.population_size, len(self.genes)))
        return tuple(map(self._setting, draws))

    generations = recipe.PRESETS["best"].n_generations
    with patch.dict(recipe.PRESETS, best=replace(recipe.PRESETS["balanced"], n_generations=generations)):
        best, control = (
            partial(ours, preset="best"),
            patch.multiple(search.SettingSearch, ask=at_random, tell=lambda *_: None),
        )
        contest({"no search": ours, "evolution": best, "random search": (best, control)})


def intervals():
    row("table", "cover, %", "mean width over that of the constant width with the same cover")
    for name in REGRESSIONS:
        covers, widths = [], []
        for seed in SEEDS:
            X, X_test, y, y_test = table(name, seed)
            model = DBNRegressor(random_state=seed).fit(X, y)
            lower, upper = model.predict_interval(X_test).T
            covers.append(np.mean((lower <= y_test) & (y_test <= upper)))
            widths.append(np.mean(upper - lower) / (2 * np.quantile(abs(model.predict(X_test) - y_test), covers[-1])))
        row(name, 100 * np.mean(covers), np.mean(widths))


def few_labels():
    """With 200 labels: our loss with the other rows unlabelled, relative to our own without them, and to CatBoost's."""
    ratios = []
    for name in (name for name in TABLES if len(table(name, 0)[0]) >= 1500):
        losses, is_regression = [], name in REGRESSIONS
        for seed in SEEDS:
            X, X_test, y, y_test = table(name, seed)
            is_seen = is_regression | np.isin(y_test, y[:200])
            models = [
                ours(X, is_regression, seed).fit(X[:200], y[:200], X_unlabeled=X[200:]),
                ours(X, is_regression, seed, pretrain_epochs=0).fit(X[:200], y[:200]),
                catboost(X[:200], is_regression, seed).fit(X[:200], y[:200]),
            ]
            losses.append([loss_of(model, X_test[is_seen], y_test[is_seen], is_regression) for model in models])
        ratios.append([geometric_mean([own[0] / own[place] for own in losses]) for place in (1, 2)])
        row(name, *ratios[-1])
    row("geometric mean", *map(geometric_mean, zip(*ratios, strict=True)))


def one_row():
    """Microseconds to predict one DataFrame row, beside scikit-learn's pipeline of encoder, scaler and MLP."""
    for name in "vehicle", "credit":
        X, _, y, _ = table(name, 0)
        numbers = make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")
        peer = make_pipeline(make_column_transformer(numbers, remainder=OneHotEncoder()), MLPClassifier(max_iter=5))
        fitted = [model.fit(X, y) for model in (DBNClassifier(), DBNClassifier(cv=None), peer)]
        works = {model: lambda model=model, X=X[:1]: [model.predict_proba(X) for _ in range(200)] for model in fitted}
        row(name, *(5000 * seconds for seconds in median_seconds(works, 5).values()))


if __name__ == "__main__":
    main(presets, neural_peer, ablations, evolution, intervals, few_labels, one_row)
