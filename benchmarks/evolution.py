"""Evolution against contrastive divergence: mean-field squared error per test image, and use for classification."""

import resource
import subprocess
import sys
from functools import partial

import numpy as np
from common import SEEDS, error, images, main, row, spread, timed
from sklearn.linear_model import LogisticRegression

from deepbelief import DBN, RBM, DBNClassifier
from deepbelief.trainers import CD, CMAES, ES, Gradient

HINTON = {"trainer": CD(init_std=0.1), "n_iter": 50}
STANDARD = {"CD": HINTON, "ES": {"trainer": "es"}, "Gradient": {"trainer": "gradient"}}


def contest(work, n_hidden, train, test, contenders, hard=False):
    for name, settings in contenders.items():
        errors, times = [], []
        for seed in SEEDS:
            model, seconds = timed(
                partial(
                    RBM(n_hidden, visible_units="bernoulli", batch_size=100, random_state=seed, **settings).fit, train
                )
            )
            codes = model.transform(test)
            errors.append(((model.inverse_transform(codes > 0.5 if hard else codes) - test) ** 2).sum(1).mean())
            times.append(seconds)
        row(work, name, model.n_iter, spread(errors), np.median(times))


def full_size():
    for name in "mnist", "fashion-mnist":
        contest(f"{name}, 784 x 500", 500, images(name).X, images(name).test.X, STANDARD)


def paper_size():
    data = images("mnist").shrunk(7)
    paper = {"trainer": CMAES(covariance="full", sigma=0.5, init_std=0.5), "n_iter": 50}
    contest("49 x 30", 30, data.X, data.test.X, STANDARD | {"the paper's CMA-ES": paper})
    below = DBN((30, 30), trainer=HINTON["trainer"], pretrain_epochs=50, random_state=0).fit(data.X)
    contest("30 x 120", 120, below.transform(data.X), below.transform(data.test.X), STANDARD)


def million():
    data = images("mnist")
    below = RBM(500, trainer=HINTON["trainer"], random_state=0).fit(data.X)
    short = {name: STANDARD[name] | {"n_iter": 3} for name in ("ES", "Gradient")}
    contest("500 x 2000", 2000, below.transform(data.X), below.transform(data.test.X), STANDARD | short)


def million_memory():
    model = "deepbelief.RBM(2000, trainer='es', visible_units='bernoulli', n_iter=1)"
    fit = f"import numpy, deepbelief; {model}.fit(numpy.random.rand(60000, 500))"
    subprocess.run([sys.executable, "-c", fit], check=True)
    row("peak GB of ES at 500 x 2000", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6)


def hard_codes():
    binary = {"ES": ES(fitness="binary"), "Gradient": Gradient(), "straight-through": Gradient(fitness="binary")}
    contenders = {"CD": HINTON} | {name: {"trainer": trainer, "n_iter": 20} for name, trainer in binary.items()}
    contest("hard codes, 784 x 64", 64, images("mnist").X, images("mnist").test.X, contenders, hard=True)


def read_out():
    """Test error in % of a logistic regression on 256 features, after three passes over all images."""
    data = images("mnist")
    trainers = {"CD": CD(), "sparse CD": CD(sparsity_target=0.1), "sparse ES": ES(fitness="sparse")}
    for name, trainer in trainers.items():
        errors, times = [], []
        for seed in SEEDS:
            model, seconds = timed(partial(RBM(256, trainer=trainer, n_iter=3, random_state=seed).fit, data.X))
            order, test = np.random.default_rng(seed).permutation(len(data)), model.transform(data.test.X)
            readers = (
                LogisticRegression().fit(model.transform(data.X[order[:n]]), data.y[order[:n]]) for n in (1000, 10_000)
            )
            errors.append([error(reader, test, data.test.y) for reader in readers])
            times.append(seconds)
        row(name, *map(spread, np.transpose(errors)), np.median(times))


def _fine_tuned(name, lengths, **settings):
    """Test error in % of one 784-256-128-10 network, after three passes a layer over all 60,000 images."""
    data, cells = images("mnist"), []
    settings = {"cv": None, "finetune_unlabeled": False, "pretrain_epochs": 3} | settings
    for n_labels, epochs in lengths:
        errors = []
        for seed in SEEDS:
            known, rest = np.split(np.random.default_rng(seed).permutation(len(data)), [n_labels])
            model = DBNClassifier((256, 128), finetune_epochs=epochs, random_state=seed, **settings)
            model.fit(data.X[known], data.y[known], X_unlabeled=data.X[rest] if len(rest) else None)
            errors.append(error(model, data.test.X, data.test.y))
        cells.append(spread(errors))
    row(name, *cells)


def classification():
    """With binary units and plain fine-tuning."""
    plain = {"adversarial_radius": 0.0, "weight_decay": 0.01, "dropout": 0.0, "input_dropout": 0.0}
    methods = {"none": {"pretrain_epochs": 0}, "CD": {"trainer": "cd"}, "Gradient": {"trainer": "gradient"}}
    methods |= {name: {"trainer": ES(fitness=name)} for name in ("reconstruction", "denoising", "sparse")}
    for name, method in methods.items():
        _fine_tuned(name, ((100, 100), (1000, 50), (60_000, 8)), hidden_units="bernoulli", **plain, **method)


def default_classification():
    """With the default units and fine-tuning."""
    for trainer in "cd", "es":
        _fine_tuned(trainer, ((1000, 50), (60_000, 8)), trainer=trainer)


if __name__ == "__main__":
    main(full_size, paper_size, million, million_memory, hard_codes, read_out, classification, default_classification)
