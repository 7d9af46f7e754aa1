from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss

from deepbelief import DBNClassifier
from deepbelief.engine.loop import Run
from deepbelief.engine.rows import Rows
from deepbelief.finetuning.examples import Examples
from deepbelief.finetuning.members import Members
from deepbelief.finetuning.recipe import Setting
from deepbelief.finetuning.regularisers import Regularisers
from deepbelief.finetuning.tuners import Tuning, finetune
from deepbelief.kernels.noise import Noise
from deepbelief.models.losses import SQUARED
from deepbelief.models.network import Network
from deepbelief.models.units import LINEAR


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_early_stopping_keeps_the_best_epoch(rng):
    X, y, seen = rng.normal(size=(300, 10)), rng.integers(2, size=300), []
    model = DBNClassifier(early_stopping=True, finetune_epochs=200, pretrain_epochs=0, weight_decay=0.0, random_state=0)
    model.fit(X, y, monitor=lambda stage, current: seen.append(current.predict_proba(X)) or {})
    best = pd.DataFrame(model.history_)["validation_loss"].argmin()
    assert len(seen) == best + 11
    np.testing.assert_array_equal(model.predict_proba(X), seen[best])


def test_conjugate_gradient_wastes_no_evaluations_on_rows_that_are_learnt():
    X = np.random.default_rng(0).normal(size=(40, 3))
    model = DBNClassifier((8,), solver="cg", pretrain_epochs=0, finetune_epochs=200, random_state=0).fit(X, X[:, 0] > 0)
    before, last = model.history_[-2:]
    assert last["loss"] < 1e-14
    assert last["evaluations"] - before["evaluations"] == 1


def test_conjugate_gradient_with_head_epochs(digits):
    X, y = digits
    model = DBNClassifier((40, 40), solver="cg", head_epochs=2, finetune_epochs=15, pretrain_epochs=20, random_state=0)
    stages = pd.DataFrame(model.fit(X[::2], y[::2]).history_).groupby("stage", sort=False).size()
    assert stages.to_dict() == {"pretrain": 40, "head": 2, "finetune": 15}
    assert model.score(X[1::2], y[1::2]) > 0.9


def test_conjugate_gradient_with_weight_decay_finds_the_penalised_optimum():
    noise = Noise(0)
    X, y = noise.normal((60, 3)), noise.normal((60, 1))
    network = Network([torch.zeros(3, 1)], [torch.zeros(1)], [LINEAR])
    examples = Examples(Rows.of(X), Rows.of(y), Rows.of(torch.ones(60, 1)))
    finetune(Members.of(network), examples, Tuning(SQUARED, 10, 60, (Setting(weight_decay=40.0),), "cg"), Run(0))
    np.testing.assert_allclose(network.weights[0][:, 0], Ridge(40.0).fit(X, y[:, 0]).coef_, atol=1e-3)


@pytest.mark.parametrize("solver", ["adamw", "cg"])
@pytest.mark.parametrize(
    "setting",
    [
        {"weight_decay": 20.0},
        {"adversarial_radius": 1.0},
        {"input_noise": 1.0},
        {"input_dropout": 0.6},
        {"dropout": 0.8},
    ],
    ids=str,
)
def test_each_regulariser_makes_a_fit_to_noise_less_sure(rng, solver, setting):
    X, y = rng.normal(size=(80, 8)), rng.integers(2, size=80)
    none = dict.fromkeys(["weight_decay", "adversarial_radius", "input_noise", "input_dropout", "dropout"], 0.0)
    shared = {
        "cv": None,
        "solver": solver,
        "finetune_epochs": 100,
        "learning_rate": 0.02,
        "pretrain_epochs": 0,
        "random_state": 0,
    }
    plain, held_back = (DBNClassifier((32,), **shared, **options).fit(X, y) for options in (none, none | setting))
    assert log_loss(y, held_back.predict_proba(X)) > log_loss(y, plain.predict_proba(X)) + 0.05


@pytest.mark.parametrize(("is_large", "n_pushes"), [(False, 6), (True, 3)])
def test_many_labelled_pictures_are_pushed_at_every_second_step(digits, monkeypatch, is_large, n_pushes):
    monkeypatch.setattr("deepbelief.finetuning.recipe.is_large", lambda *_: is_large)
    settings = {"pretrain_epochs": 0, "finetune_epochs": 1, "batch_size": 100, "adversarial_radius": 0.5}
    with patch.object(Regularisers, "push", autospec=True, side_effect=Regularisers.push) as push:
        DBNClassifier((8,), cv=None, **settings).fit(digits[0][:600], digits[1][:600])
    assert push.call_count == n_pushes
