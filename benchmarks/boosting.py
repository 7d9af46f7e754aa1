"""The boosted committee against one network that is given the same time."""

from functools import partial

import numpy as np
import pandas as pd
from common import CLASSIFICATIONS, SEEDS, error, geometric_mean, main, row, table, timed
from sklearn.metrics import log_loss

from deepbelief import BoostedDBNClassifier, DBNClassifier


def with_wrong_labels(y, share, seed):
    rng, (classes, numbers) = np.random.default_rng(seed), np.unique(y, return_inverse=True)
    return classes[(numbers + (rng.random(len(y)) < share) * rng.integers(1, len(classes), len(y))) % len(classes)]


def contest(wrong_share):
    records = []
    for name in CLASSIFICATIONS:
        for seed in SEEDS:
            X, X_test, y, y_test = table(name, seed)
            y = with_wrong_labels(y, wrong_share, seed)

            def measure(method, model, X=X, X_test=X_test, y=y, y_test=y_test, name=name):
                seconds = timed(partial(model.fit, X, y))[1]
                loss = log_loss(y_test, model.predict_proba(X_test), labels=model.classes_)
                figures = {"error": error(model, X_test, y_test), "log loss": loss + 0.02, "seconds": seconds}
                records.append({"data": name, "method": method} | figures)
                return seconds

            seconds = measure("boosted", BoostedDBNClassifier(random_state=seed))
            measure("one, its own length", single := DBNClassifier(cv=None, random_state=seed))
            epochs = round(seconds / single.history_[-1]["seconds"] * single.recipe_.finetune_epochs)
            measure("one, as long", single.set_params(finetune_epochs=epochs))
    means = pd.DataFrame(records).pivot_table(index="data", columns="method", sort=False)
    row("data", *map(": ".join, means.columns))
    for name, values in means.iterrows():
        row(name, *values)
    row(
        "geometric mean against one as long",
        *(geometric_mean(means[key] / means[key[0], "one, as long"]) for key in means),
    )


def clean():
    contest(0.0)


def wrong_labels():
    contest(0.1)


if __name__ == "__main__":
    main(clean, wrong_labels)
