"""Likelihood, up-down, the DBM, the autoencoder and filled images. Pictures go to the folder in $PICTURES, if set."""

import os
from functools import partial
from pathlib import Path

import numpy as np
from common import images, main, row, timed
from sklearn.impute import KNNImputer, SimpleImputer

from deepbelief import DBM, DBN, RBM, DBNAutoencoder, plots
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


def boltzmann():
    data, trainers = images("mnist"), [PCD(learning_rate=0.002), PCD(max_evaluations=4000)]
    model = DBM((500, 1000), trainer=trainers, pretrain_epochs=10, joint_epochs=3, learning_rate=0.001, random_state=0)
    seconds, test = timed(partial(model.fit, binarised(data.X, 0, copies=10)))[1], binarised(data.test.X, 1)
    for method in "ais", "reverse_ais":
        row(method, f"{model.log_likelihood(test, method, n_steps=10_000).mean():.2f}", seconds)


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


def image_imputation():
    """50,000 images. KNNImputer's time is linear in the rows that it fills, so it fills 1,000 and is scaled up."""
    X = images("mnist").X[:50_000]
    gappy, few = _hidden(X, 0), slice(1000)
    filled, seconds = timed(lambda: RBM(random_state=0).fit(gappy).impute(gappy))
    row("RBM", _rmse(filled[few], X[few], gappy[few]), seconds)
    for peer in KNNImputer(), SimpleImputer():
        filled, seconds = timed(partial(peer.fit(gappy).transform, gappy[few]))
        row(type(peer).__name__, _rmse(filled, X[few], gappy[few]), 50 * seconds)


if __name__ == "__main__":
    main(partition, likelihood, up_down, samples, autoencoder, boltzmann, image_imputation)
