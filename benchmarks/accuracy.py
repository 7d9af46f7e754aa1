"""Test error of the presets on MNIST and Fashion-MNIST: the mean and standard deviation of three seeds."""

from functools import partial

import numpy as np
from common import SEEDS, error, images, main, row, spread, timed
from sklearn.neural_network import MLPClassifier

from deepbelief import DBNClassifier


def measure(label, name, make, n_labels=None, seeds=SEEDS):
    data, errors, times = images(name), [], []
    for seed in seeds:
        fit = partial(make(random_state=seed).fit, data.X, data.y)
        if n_labels:
            known, rest = np.split(np.random.default_rng(seed).permutation(len(data)), [n_labels])
            fit = partial(fit.func, data.X[known], data.y[known], X_unlabeled=data.X[rest])
        model, seconds = timed(fit)
        errors.append(error(model, data.test.X, data.test.y))
        times.append(seconds)
    row(name, label, spread(errors), np.median(times))


def quick():
    measure(
        "MLPClassifier((500, 500), max_iter=20)", "mnist", partial(MLPClassifier, (500, 500), max_iter=20), seeds=[0]
    )
    measure("fast", "mnist", partial(DBNClassifier, preset="fast"))
    measure("fast, no pre-training", "mnist", partial(DBNClassifier, preset="fast", pretrain_epochs=0))
    for name in "mnist", "fashion-mnist":
        measure("balanced", name, DBNClassifier)


def best():
    for name in "mnist", "fashion-mnist":
        measure("best", name, partial(DBNClassifier, preset="best"))


def few_labels():
    for n_labels in 100, 1000:
        measure(f"balanced, {n_labels:,} labels", "mnist", DBNClassifier, n_labels=n_labels)


if __name__ == "__main__":
    main(quick, best, few_labels)
