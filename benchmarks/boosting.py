"""The default committee against one DBN with as many fine-tuning epochs as all six members, and against itself
without reweighting. Three seeds; error in % and log loss.
"""

from functools import partial

import numpy as np
import pandas as pd
from common import SEEDS, TABLES, error, geometric_mean, images, main, row, table, timed
from sklearn.metrics import log_loss

from deepbelief import BoostedDBNClassifier, DBNClassifier

IMAGE_SETTINGS = {"preset": "fast", "finetune_epochs": 3}


def split(name, seed):
    if name in TABLES:
        return table(name, seed)
    data = images(name)
    return data.X, data.test.X, data.y, data.test.y


def with_wrong_labels(y, share, seed):
    rng, (classes, numbers) = np.random.default_rng(seed), np.unique(y, return_inverse=True)
    return classes[(numbers + (rng.random(len(y)) < share) * rng.integers(1, len(classes), len(y))) % len(classes)]


def contest(wrong_share, with_uniform):
    records = []
    for name in "mnist", "fashion-mnist", *(name for name in TABLES if name != "concrete"):
        for seed in SEEDS:
            X, X_test, y, y_test = split(name, seed)
            y = with_wrong_labels(y, wrong_share, seed)
            settings = {"random_state": seed} | ({"preset": "fast"} if name in TABLES else IMAGE_SETTINGS)
            committee, single = BoostedDBNClassifier(**settings), DBNClassifier(**settings)
            models = {"committee": committee, "single": single}
            if with_uniform:
                models["unweighted"] = BoostedDBNClassifier(algorithm="uniform", **settings)
            for method, model in models.items():
                if model is single:  # the same weight decay, so that the pilot run is not lengthened too
                    recipe = committee.recipe_
                    single.set_params(finetune_epochs=6 * recipe.finetune_epochs, weight_decay=recipe.weight_decay)
                seconds = timed(partial(model.fit, X, y))[1]
                loss = log_loss(y_test, model.predict_proba(X_test), labels=model.classes_)
                figures = {"error": error(model, X_test, y_test), "log loss": loss, "seconds": seconds}
                records.append({"data": name, "method": method} | figures)
    means = pd.DataFrame(records).pivot_table(index="data", columns="method", sort=False)
    row("data", *map(": ".join, means.columns))
    for name, values in means.iterrows():
        row(name, *values)
    row("geometric mean against single", *(geometric_mean(means[key] / means[key[0], "single"]) for key in means))


def clean():
    contest(0.0, with_uniform=True)


def wrong_labels():
    contest(0.1, with_uniform=False)


if __name__ == "__main__":
    main(clean, wrong_labels)
