"""The cross-validated committee. Each of its methods has a test that fails without it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss
from sklearn.model_selection import LeaveOneOut, TimeSeriesSplit
from torch.testing import assert_close

from deepbelief import RBM, DBNAutoencoder, DBNClassifier, DBNRegressor, DivergenceError, load, save
from deepbelief.engine.loop import Clock, Run
from deepbelief.engine.rows import Rows
from deepbelief.finetuning import recipe
from deepbelief.finetuning.examples import Examples, InputLayout
from deepbelief.finetuning.members import new_members
from deepbelief.finetuning.recipe import PRESETS, Setting
from deepbelief.finetuning.search import SettingSearch
from deepbelief.finetuning.tuners import AdamTuner, Tuning, finetune
from deepbelief.finetuning.voting import Candidate, Judge
from deepbelief.kernels import products
from deepbelief.kernels.noise import Noise
from deepbelief.models.losses import SOFTMAX, SQUARED
from deepbelief.models.network import Network
from deepbelief.models.units import LINEAR, RELU
from deepbelief.trainers import CD

QUICK = {"preset": "fast", "random_state": 0}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def small_stack(settings, n_folds=2):
    noise = Noise(0)
    rows, targets = noise.normal((40, 5)), noise.normal((40, 3)).softmax(1)
    features = Network([noise.normal((5, 6))], [noise.normal((6,))], [RELU])
    layout = InputLayout(torch.tensor([0, 1, 1, 2, 0]), 4)
    members = new_members(features, settings, n_folds, noise.normal((3,)), rows, layout, noise)
    weights = torch.stack([torch.arange(40) % n_folds != fold for fold in range(n_folds)], 1).float()
    return members, Examples(Rows.of(rows), Rows.of(targets), Rows.of(weights)), features


def test_a_stack_trains_each_member_as_it_would_alone():
    settings = (
        Setting(learning_rate=0.02, weight_decay=0.5, gate_rate=0.1, gate_penalty=0.01, ramp_gain=0.5),
        Setting(learning_rate=0.01, adversarial_radius=0.3, gate_rate=0.05, is_pretrained=False),
    )
    members, examples, _ = small_stack(settings)
    alone = [members.copy([place]) for place in range(4)]
    (together,) = finetune(members, examples, Tuning(SOFTMAX, 5, 10, settings), Run(0))
    for place, member in enumerate(alone):
        own = replace(examples, weights=Rows.of(examples.weights.collect()[:, [place % 2]]))
        (result,) = finetune(member, own, Tuning(SOFTMAX, 5, 10, (settings[place // 2],)), Run(0))
        assert_close(result.parameters, together.take([place]).parameters, atol=1e-4, rtol=1e-3)


def test_gates_start_from_the_pretrained_features_and_follow_autograds_gradient(monkeypatch):
    settings = (Setting(gate_rate=0.1, gate_penalty=0.01, ramp_gain=0.5),)
    members, examples, features = small_stack(settings)
    rows, targets, weights = examples.sample(40)
    assert_close(members.plain()[:1](rows)[1], features(rows), atol=1e-5, rtol=1e-5)
    gates, network = members.gates, members.network
    leaf = gates.values.uniform_(0.5, 2, generator=torch.Generator().manual_seed(0)).clone().requires_grad_()
    inputs = (rows - gates.centre) * (leaf * gates.gains)[:, None]
    hidden = (inputs @ network.weights[0] + network.biases[0][:, None]).relu()
    logits = hidden @ network.weights[1] + members.offset
    assert_close(members.plain()(rows), logits.detach(), atol=1e-5, rtol=1e-5)
    (-(logits.log_softmax(-1) * targets * weights.T[..., None]).sum() / 40 + 0.01 * leaf.sum()).backward()
    tuner, seen = AdamTuner(members, examples, Tuning(SOFTMAX, 1, 40, settings), Run(0)), []
    monkeypatch.setattr(tuner.gate_optimizer, "step", lambda gradients, *_, **__: seen.extend(gradients))
    for _ in range(3):
        tuner.step((rows, targets, weights), Clock())
    assert_close(seen, [leaf.grad], atol=1e-6, rtol=1e-4)


def test_the_vote_mixes_members_whose_errors_cancel_and_skips_one_that_diverged():
    ones = Rows.of(torch.ones(100, 1))
    judge, error = Judge([Examples(ones, ones, ones)], SQUARED), Noise(0).normal((100, 1))
    pool = [
        Candidate(None, Setting(), opinions, 0.0) for opinions in (error * np.nan, 0.8 + 0 * error, error, -0.5 * error)
    ]
    assert judge.vote(pool, 8) == pytest.approx({pool[3]: 2 / 3, pool[2]: 1 / 3})
    assert judge.vote(pool, 1) == {pool[3]: 1}


def test_the_temperature_undoes_overconfidence(rng):
    logits, ones = torch.tensor(rng.normal(size=(4000, 3))), Rows.of(torch.ones(4000, 1))
    classes = (logits + torch.tensor(rng.gumbel(size=(4000, 3)))).argmax(1)
    temperature = Judge([Examples(ones, ones, ones)], SOFTMAX).temperature((2 * logits).softmax(1), classes)
    assert temperature == pytest.approx(2, rel=0.1)


def test_a_rare_class_in_noise_is_not_memorised(rng):
    X, y = rng.normal(size=(6000, 20)), rng.random(6000) < 0.02
    model = DBNClassifier(**QUICK).fit(X[:2000], y[:2000])
    assert log_loss(y[2000:], model.predict_proba(X[2000:])) < 1.05 * log_loss(y[2000:], np.full(4000, y[:2000].mean()))


def test_gates_shut_out_useless_columns_and_importances_show_it(rng, monkeypatch):
    X = pd.DataFrame(rng.normal(size=(3000, 30))).add_prefix("x").assign(x1=rng.choice(list("abc"), 3000))
    y = (X["x0"] > 0.3) ^ (X["x1"] == "a")
    gated = DBNClassifier(**QUICK).fit(X[:500], y[:500])
    assert gated.feature_importances_.sum() == pytest.approx(1)
    assert gated.feature_importances_[:2].min() > 5 * gated.feature_importances_[2:].max()
    monkeypatch.setattr(AdamTuner, "_move_gates", lambda *_: None)
    ungated = DBNClassifier(**QUICK).fit(X[:500], y[:500])
    assert log_loss(y[500:], gated.predict_proba(X[500:])) < 0.7 * log_loss(y[500:], ungated.predict_proba(X[500:]))


def test_groups_keep_the_out_of_fold_score_honest(rng):
    groups = np.repeat(np.arange(60), 8)
    X, y = rng.normal(size=(60, 6))[groups] + 0.01 * rng.normal(size=(480, 6)), rng.integers(2, size=60)[groups]
    assert DBNClassifier(**QUICK).fit(X, y).oof_score_ > 0.95
    assert DBNClassifier(**QUICK).fit(X, y, groups=[f"patient {n}" for n in groups]).oof_score_ < 0.75


def test_a_splitter_and_validation_rows(people, tmp_path):
    table, y = people
    model = DBNClassifier(cv=TimeSeriesSplit(2), **QUICK).fit(table, y, sample_weight=np.arange(400) % 7)
    assert len(model.predictor_.votes) % 2 == 0
    assert model.oof_score_ > 0.85
    save(model, tmp_path / "m")
    with pytest.raises(ValueError, match="TimeSeriesSplit is code"):
        load(tmp_path / "m").fit(table, y)
    for cv in "auto", None:
        model = DBNClassifier(cv=cv, **QUICK).fit(table[:300], y[:300], X_val=table[300:], y_val=y[300:])
        assert model.oof_score_ == model.score(table[300:], y[300:]) > 0.85
        flipped = np.where(y[300:] == "yes", "no", "yes")
        assert model.fit(table[:300], y[:300], X_val=table[300:], y_val=flipped).oof_score_ < 0.6


@pytest.mark.parametrize(
    ("settings", "arguments", "cause"),
    [
        ({"cv": 1}, {}, "'cv' parameter"),
        ({"cv": LeaveOneOut()}, {}, "limit of 100"),
        ({"cv": [([0, 1, 2], [2, 3])]}, {}, "also trains on"),
        ({"cv": 3, "solver": "cg"}, {}, "solver='cg' trains without folds"),
        ({}, {"groups": np.zeros(400)}, "only one group"),
        ({}, {"groups": np.zeros(3)}, "inconsistent"),
        ({}, {"y_val": ["yes"]}, "both X_val and y_val"),
    ],
)
def test_bad_folds_are_named(people, settings, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        DBNClassifier(**settings).fit(*people, **arguments)


def test_without_folds_there_is_one_network_and_given_settings_hold_for_all(people):
    single = DBNClassifier(cv=None, **QUICK).fit(*people)
    assert isinstance(single.to_torch(), torch.nn.Sequential)
    assert not hasattr(single, "oof_score_")
    model = DBNClassifier((9, 7), cv=4, dropout=0.3, finetune_epochs=3, trainer="pcd", **QUICK).fit(*people)
    assert (model.recipe_.dropout, model.recipe_.is_pretrained, len(model.predictor_.votes) % 4) == (0.3, True, 0)
    assert sum(record["stage"] == "finetune" for record in model.history_) == 3
    assert model.transform(people[0]).shape == (400, 7)
    np.testing.assert_allclose(np.exp(model.predict_log_proba(people[0])), model.predict_proba(people[0]))


def test_members_start_from_the_pretrained_layers(digits):
    def score(epochs):
        settings = {"learning_rate": 1e-9, "finetune_epochs": 1, "pretrain_epochs": epochs}
        codes = DBNClassifier((6,), trainer="gradient", **settings, **QUICK).fit(*digits).transform(digits[0])
        return np.linalg.lstsq(np.column_stack([codes, np.ones(len(codes))]), digits[0])[1].sum()

    assert score(20) < 0.8 * score(0)


def test_large_data_takes_one_split_and_trains_on_with_the_better_setting(digits, monkeypatch):
    monkeypatch.setattr("deepbelief.estimators.supervised.is_large", lambda *_: True)
    model = DBNClassifier((64,), **QUICK).fit(digits[0][::2], digits[1][::2])
    rounds = pd.DataFrame(model.history_).groupby("round")["epoch"].max()
    assert rounds[2] > 5 * rounds[1]
    assert model.score(digits[0][1::2], digits[1][1::2]) > 0.93


def test_bfloat16_products_learn_as_float32_ones_do(people, monkeypatch):
    scores = []
    for has_it in False, True:
        monkeypatch.setattr(products, "HAS_BFLOAT16", has_it)
        scores.append(
            DBNRegressor(batch_size=200, finetune_epochs=60, **QUICK).fit(people[0], people[1] == "yes").oof_score_
        )
    assert scores[0] != scores[1] == pytest.approx(scores[0], abs=0.03)


def test_evolution_moves_the_settings_towards_lower_loss(people, monkeypatch):
    search = SettingSearch(
        Setting(learning_rate=0.002, dropout=0.3, weight_decay=7.0), frozenset({"weight_decay"}), 6, 0
    )
    for _ in range(25):
        settings = search.ask()
        search.tell([abs(np.log(one.learning_rate / 0.02)) + 5 * one.dropout for one in settings])
    assert np.median([one.learning_rate for one in settings]) == pytest.approx(0.02, rel=0.4)
    assert (np.median([one.dropout for one in settings]) < 0.05, {one.weight_decay for one in settings}) == (True, {7})

    monkeypatch.setattr(recipe, "_TABLE_SETTINGS", (Setting(learning_rate=1e-3, weight_decay=5.0, input_dropout=0.2),))
    monkeypatch.setitem(recipe.PRESETS, "best", replace(recipe.PRESETS["fast"], n_generations=2, steps=100))
    evolved = DBNClassifier((32,), preset="best", random_state=0).fit(*people)
    assert evolved.recipe_.learning_rate > 1e-3
    assert evolved.oof_score_ > 0.85


def test_multilabel_targets(rng):
    X = rng.normal(size=(900, 3))
    labels = pd.DataFrame({"hot": X[:, 0] > 0, "odd": X[:, 1] * X[:, 2] > 0, "never": False})
    model = DBNClassifier(**QUICK).fit(X[:600], labels[:600])
    assert (list(model.classes_), model.predict_proba(X).shape) == (["hot", "odd", "never"], (900, 3))
    assert model.score(X[600:], labels[600:]) == pytest.approx(model.oof_score_, abs=0.05)
    assert model.partial_fit(X[:50], labels[:50]).score(X[600:], labels[600:]) > 0.88


@pytest.mark.parametrize("n_rows", [2, 3, 6])
def test_tiny_tables(n_rows):
    X = np.arange(n_rows)[:, None] * 1.5
    assert DBNClassifier(**QUICK).fit(X, X[:, 0] > X.mean()).predict([[0], [X.max()]]).tolist() == [False, True]
    low, high = DBNRegressor(**QUICK).fit(X, X[:, 0]).predict([[0], [X.max()]])
    assert low < high


def test_partial_fit_goes_on_with_a_fitted_committee(rng):
    X = rng.normal(size=(900, 2))
    model = DBNRegressor(**QUICK).fit(X[:300], X[:300, 0] ** 2)
    for _ in range(15):
        model.partial_fit(X[300:], X[300:, 0] ** 2 + 2 * X[300:, 1])
    assert model.score(X[:300], X[:300, 0] ** 2 + 2 * X[:300, 1]) > 0.9


@pytest.mark.parametrize("kind", [DBNClassifier, DBNRegressor])
def test_a_collapse_to_a_constant_is_an_error_only_where_a_linear_model_learns(rng, kind):
    X = rng.normal(size=(400, 6))
    if kind is DBNClassifier:
        with pytest.raises(DivergenceError, match="collapsed"):
            kind(cv=None, input_noise=1e4, **QUICK).fit(X, X[:, 0] > 0)
    noise = rng.integers(2, size=400)
    assert kind(cv=None, input_noise=1e4, **QUICK).fit(X, noise).score(X, noise) < 0.6


FEW_STEPS = {"finetune_epochs": 1, "batch_size": 600}  # after many wild ones, rounding decides where a fit ends


@pytest.mark.parametrize(
    "model",
    [
        RBM(16, trainer=CD(learning_rate=3.0, solver="adam"), n_iter=1, visible_units="gaussian", hidden_units="relu"),
        DBNAutoencoder((8, 2), learning_rate=20.0, solver="adamw", visible_units="gaussian", **FEW_STEPS),
        DBNClassifier(cv=None, learning_rate=3.0, weight_decay=0.0, **FEW_STEPS),
        DBNRegressor(cv=None, learning_rate=3.0, weight_decay=0.0, **FEW_STEPS),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_fit_that_ends_far_worse_than_it_began_is_an_error(model, digits):
    with pytest.raises(DivergenceError, match="times that at the start"):
        model.set_params(random_state=0).fit(*digits)


def test_a_rival_must_be_clearly_better_at_its_best_confidence():
    noise = Noise(0)
    X = noise.normal((2000, 2))
    y = torch.nn.functional.one_hot((X.sum(1) + noise.normal((2000,)) > 0).long()).float()
    judge = Judge([Examples(Rows.of(X), Rows.of(y), Rows.of(torch.ones(2000, 1)))], SOFTMAX)

    def candidate(*slopes):
        network = Network([torch.tensor([[[0.0, slope] for slope in slopes]])], [torch.zeros(1, 2)], [LINEAR])
        return judge.candidates(network, (Setting(),))[0]

    right, timid, blind = candidate(1.7, 1.7), candidate(0.7, 0.7), candidate(1.2, 0.0)
    assert right.loss < timid.loss
    assert not judge.is_clearly_better(right, timid)
    assert judge.is_clearly_better(timid, blind)


def test_the_fast_preset_takes_one_split_of_very_many_rows(digits, monkeypatch):
    def n_networks():
        model = DBNClassifier((8,), preset="fast", finetune_epochs=1, random_state=0).fit(*digits)
        return len(model.predictor_.networks)

    assert n_networks() % 3 == 0
    monkeypatch.setitem(PRESETS, "fast", replace(PRESETS["fast"], most_folded_rows=1000))
    monkeypatch.setattr("deepbelief.finetuning.committee._MOST_VOTERS", 1)
    assert n_networks() == 1
