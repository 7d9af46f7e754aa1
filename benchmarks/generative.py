"""Likelihood, up-down, the autoencoder, imputation and anomalies. Pictures go to the folder in $PICTURES, if set."""

import os
from functools import partial
from pathlib import Path

import numpy as np
from common import SEEDS, images, main, row, spread, table, timed
from sklearn.ensemble import IsolationForest
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.metrics import roc_auc_score

from deepbelief import DBN, RBM, DBNAutoencoder, plots
from deepbelief.trainers import PCD


def keep(ax, name):
    if "PICTURES" in os.environ:
        os.makedirs(os.environ["PICTURES"], exist_ok=True)
        plots.save_figure(ax.figure, Path(os.environ["PICTURES"]) / f"{name}.png")


def binarised(X, seed, copies=1):
    """Each pixel is on with the probability of its intensity, drawn anew in each copy."""
    rng = np.random.default_rng(seed)
    return np.concatenate([rng.random(X.shape, np.float32) < X for _ in range(copies)]).view(np.uint8)


def partition():
    model = RBM(20, trainer="pcd", n_iter=5, random_state=0).fit(binarised(images("mnist").X, 0))
    for method in "exact", "ais":
        (value, standard_error), seconds = timed(partial(model.log_partition, method=method))
        row(method, f"{value:.3f}", standard_error, seconds)


def likelihood():
    data = images("mnist")
    model = RBM(500, trainer=PCD(learning_rate=0.001), n_iter=35, random_state=0)
    seconds, test = timed(partial(model.fit, binarised(data.X, 0, copies=10)))[1], binarised(data.test.X, 1)
    for method in "ais", "reverse_ais":
        row(method, f"{model.log_likelihood(test, method, n_steps=20_000).mean():.2f}", seconds)


def up_down():
    data = images("mnist")
    X, test = binarised(data.X, 0, copies=2), binarised(data.test.X, 1)
    for name, greedy, tuned in ("greedy", 5, 0), ("greedy, longer", 12, 0), ("up-down", 5, 5):
        model = DBN((256, 256), trainer="pcd", pretrain_epochs=greedy, updown_epochs=tuned, random_state=0)
        seconds = timed(partial(model.fit, X))[1]
        row(name, f"{model.log_likelihood(test).mean():.1f}", seconds)


def samples():
    data = images("mnist")
    model = DBN((500, 500), trainer="pcd", pretrain_epochs=10, updown_epochs=8, use_labels=True, random_state=0)
    drawn = model.fit(data.X, data.y).sample(120, as_means=True, y=np.repeat(np.arange(10), 12))
    keep(plots.plot_images(drawn, data.image_shape, n_columns=12), "samples")


def autoencoder():
    data = images("mnist")
    model = DBNAutoencoder((1000, 500, 250, 30), random_state=0)
    seconds = timed(partial(model.fit, data.X))[1]
    row("squared error per test image", model.reconstruction_error(data.test.X).mean(), seconds)
    keep(plots.plot_reconstructions(model, data.test.X), "reconstructions")


def _hidden(X, seed):
    return np.where(np.random.default_rng(seed).random(X.shape) < 0.2, np.nan, X)


def _rmse(filled, X, gappy):
    return np.sqrt(np.mean((filled - X)[np.isnan(gappy)] ** 2))


def imputation():
    """RMSE on the 20% of cells that are hidden, in standard deviations. Every method is fitted on the gappy rows."""
    for name in "satellite", "vehicle":
        errors = {}
        for seed in SEEDS:
            X = np.concatenate(table(name, seed)[:2]).astype(float)
            X = (X - X.mean(0)) / X.std(0)
            gappy = _hidden(X, seed)
            filled = {"RBM": RBM(random_state=seed).fit(gappy).impute(gappy)}
            filled |= {
                peer.__name__: peer().fit_transform(gappy) for peer in (KNNImputer, IterativeImputer, SimpleImputer)
            }
            for method, values in filled.items():
                errors.setdefault(method, []).append(_rmse(values, X, gappy))
        row(name, *(f"{method} {spread(values)}" for method, values in errors.items()))


def image_imputation():
    """50,000 images. KNNImputer's time is linear in the rows that it fills, so it fills 1,000 and is scaled up."""
    X = images("mnist").X[:50_000]
    gappy, few = _hidden(X, 0), slice(1000)
    filled, seconds = timed(lambda: RBM(random_state=0).fit(gappy).impute(gappy))
    row("RBM", _rmse(filled[few], X[few], gappy[few]), seconds)
    for peer in KNNImputer(), SimpleImputer():
        filled, seconds = timed(partial(peer.fit(gappy).transform, gappy[few]))
        row(type(peer).__name__, _rmse(filled, X[few], gappy[few]), 50 * seconds)


def anomalies():
    """ROC AUC on held-out rows of shuttle. The five rare classes are the anomalies."""
    for with_high in False, True:
        for is_clean in True, False:
            ours, forest = [], []
            for seed in SEEDS:
                X, X_test, y, y_test = table("shuttle", seed)
                is_rare, is_rare_test = (~np.isin(labels, ["Rad.Flow", "High"]) for labels in (y, y_test))
                X, kept = X[(with_high | (y != "High")) & ~(is_clean & is_rare)], with_high | (y_test != "High")
                auc = partial(roc_auc_score, is_rare_test[kept])
                ours.append(auc(RBM(random_state=seed).fit(X).anomaly_score(X_test[kept])))
                forest.append(auc(-IsolationForest(random_state=seed).fit(X).score_samples(X_test[kept])))
            normal = "Rad.Flow and High" if with_high else "Rad.Flow"
            row(normal, "normal rows" if is_clean else "all rows", f"{np.mean(ours):.4f}", f"{np.mean(forest):.4f}")


if __name__ == "__main__":
    main(partition, likelihood, up_down, samples, autoencoder, imputation, image_imputation, anomalies)
