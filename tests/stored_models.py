"""Small models of every kind. Run this file once for each new format version; it never replaces an old one."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from deepbelief import (
    DBM,
    DBN,
    RBM,
    BoostedDBNClassifier,
    BoostedDBNRegressor,
    Conv,
    DBNAutoencoder,
    DBNClassifier,
    DBNRegressor,
    save,
)
from deepbelief.storage.model_file import FORMAT_VERSION
from deepbelief.trainers import CMAES, ES, GA, PCD, Fitness, Gradient


def table_and_targets():
    n = np.arange(150)
    table = pd.DataFrame(
        {"x": np.sin(n) * 100, "gappy": np.where(n % 7, np.cos(n * 3), np.nan), "kind": list("abc") * 50}
    )
    return table, np.where(table["x"] > 0, "up", "down"), np.column_stack([table["x"] ** 3, n])


def every_kind_of_column():
    n = np.arange(150)
    moments = pd.Series(pd.date_range("2020-01-01", periods=150, freq="101h", tz="Europe/Oslo"))
    return table_and_targets()[0].assign(
        order_id=n * 7,
        price=[f"{value:.2f}".replace(".", ",") for value in n % 17 * 1.25],
        paid=["yes", "no", None] * 50,
        moment=moments.mask(n == 3),
        until=moments.dt.strftime("%d/%m/%Y").mask(n % 4 == 0, "31/12/9999"),
        wait=pd.to_timedelta(n % 11, "h"),
        remark=[f"part {k % 13} of lot {k} was late" for k in n],
    )


def waves(*shape):
    return np.sin(np.arange(150 * np.prod(shape)) ** 1.1).reshape(150, *shape)


def rows_for(model):
    return table_and_targets()[0] if model.n_features_in_ == 3 else waves(model.n_features_in_)


def outputs(model, table=None):
    method = next(name for name in ("predict_proba", "predict", "transform") if hasattr(model, name))
    return getattr(model, method)((rows_for(model) if table is None else table)[:12])


X, LABELS, VALUES = table_and_targets()
SHORT = {"hidden_layer_sizes": (5, 3), "pretrain_epochs": 1, "random_state": 0}
TUNED = SHORT | {"finetune_epochs": 5}
MODELS = {
    "rbm": lambda: RBM(3, n_iter=2, trainer=ES(fitness=Fitness(corruption=0.1)), random_state=0).fit(X),
    "dbn": lambda: DBN(trainer=[PCD(), "cd"], updown_epochs=1, use_labels=True, **SHORT).fit(X, LABELS),
    "unrolled": lambda: RBM(4, n_iter=2, unroll_steps=20, random_state=0).fit(X),
    "dbm": lambda: DBM((5, 3, 2), pretrain_epochs=1, joint_epochs=1, random_state=0).fit(X),
    "autoencoder": lambda: DBNAutoencoder(trainer=Gradient(), **TUNED).fit(X),
    "classifier": lambda: DBNClassifier(class_weight={"up": 2.0}, **TUNED).fit(X, LABELS),
    "regressor": lambda: DBNRegressor(trainer=[CMAES(), GA()], **TUNED).fit(X, VALUES),
    "boosted-regressor": lambda: BoostedDBNRegressor(n_estimators=2, cv=2, **TUNED).fit(X, np.exp(X["x"] / 30)),
    "multilabel": lambda: DBNClassifier(cv=2, **TUNED).fit(X, VALUES > 70),
    "filters": lambda: DBN((Conv(2, 3), 3), pretrain_epochs=1, random_state=0).fit(waves(2, 9)),
    "pictures": lambda: DBNClassifier((Conv(2, 3), 3), cv=2, pretrain_epochs=1, finetune_epochs=2, random_state=0).fit(
        waves(1, 5, 6), LABELS
    ),
    "signals": lambda: DBNRegressor(cv=2, preset="fast", **TUNED).fit(waves(1, 12)[:12], VALUES[:12]),
    "boosted": lambda: BoostedDBNClassifier(n_estimators=2, sharing="frozen", algorithm="paper", **TUNED).fit(
        X, LABELS
    ),
}

if __name__ == "__main__":
    folder = Path(__file__).parent / "stored" / f"v{FORMAT_VERSION}"
    folder.mkdir(parents=True)
    models = {name: fit() for name, fit in MODELS.items()}
    for name, model in models.items():
        save(model, folder / f"{name}.safetensors")
    (folder / "outputs.json").write_text(json.dumps({name: outputs(model).tolist() for name, model in models.items()}))
