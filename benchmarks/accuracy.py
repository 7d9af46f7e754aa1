"""Test error of the presets on MNIST and Fashion-MNIST: the mean and standard deviation of three seeds."""

from functools import partial

import numpy as np
from common import DEVICE, SEEDS, error, images, main, row, spread, timed
from sklearn.linear_model import RidgeClassifierCV
from sklearn.neural_network import MLPClassifier

from deepbelief import RBM, Conv, DBNClassifier
from deepbelief.trainers import CD, CMAES

PICTURE = (1, 28, 28)
DBNClassifier = partial(DBNClassifier, device=DEVICE)


def measure(label, name, make, n_labels=None, seeds=SEEDS, shape=(-1,), uses_rest=True):
    data, errors, times = images(name), [], []
    X, X_test = (rows.reshape(len(rows), *shape) for rows in (data.X, data.test.X))
    for seed in seeds:
        fit = partial(make(random_state=seed).fit, X, data.y)
        if n_labels:
            known, rest = np.split(np.random.default_rng(seed).permutation(len(data)), [n_labels])
            fit = partial(fit.func, X[known], data.y[known], X_unlabeled=X[rest] if uses_rest else None)
        model, seconds = timed(fit)
        errors.append(error(model, X_test, data.test.y))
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
    for name, n_labels in ("mnist", 100), ("mnist", 1000), ("fashion-mnist", 1000):
        measure(f"balanced, {n_labels:,} labels", name, DBNClassifier, n_labels)
        measure(f"balanced, {n_labels:,} labels alone", name, DBNClassifier, n_labels, uses_rest=False)


def best_with_few_labels():
    for n_labels in 100, 1000:
        measure(f"best, {n_labels:,} labels", "mnist", partial(DBNClassifier, preset="best"), n_labels)


def convolution():
    for name in "mnist", "fashion-mnist":
        measure("best, convolutional", name, partial(DBNClassifier, preset="best"), shape=PICTURE)


def pretrained_filters():
    for n_labels in 500, None:
        for trainer in "auto", "cd":
            make, label = (
                partial(DBNClassifier, preset="fast", trainer=trainer),
                f"{n_labels or 'all'} labels, {trainer}",
            )
            measure(f"fast, convolutional, {label}", "mnist", make, n_labels, shape=PICTURE, uses_rest=False)


def evolved_filters():
    """Eight filters for 30 seconds each way: squared error per test image, and a linear read-out's error."""
    data = images("mnist")
    X, X_test = (rows.reshape(-1, *PICTURE) for rows in (data.X, data.test.X[:2000]))
    for trainer in CD(max_seconds=30), CMAES(covariance="full", max_seconds=30, batch_size=8):
        model = RBM(Conv(8, 5), trainer=trainer, n_iter=None, device=DEVICE, random_state=0).fit(X)
        read_out = RidgeClassifierCV(np.logspace(-2, 3)).fit(model.transform(X[:1000]), data.y[:1000])
        wrong = error(read_out, model.transform(X_test), data.test.y[:2000])
        row(type(trainer).__name__, model.reconstruction_error(X_test).mean(), wrong)


if __name__ == "__main__":
    main(quick, best, few_labels, best_with_few_labels, convolution, pretrained_filters, evolved_filters)
