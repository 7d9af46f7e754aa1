import numpy as np
import pytest

from deepbelief import BoostedDBNClassifier
from deepbelief.finetuning.boosting import member_weight
from deepbelief.finetuning.committee import Committee
from deepbelief.models.network import Network

WEAK = {
    "hidden_layer_sizes": (16, 12),
    "pretrain_epochs": 1,
    "finetune_epochs": 3,
    "weight_decay": 0.0,
    "random_state": 0,
}


@pytest.mark.parametrize("n_classes", [2, 10])
@pytest.mark.parametrize("resample", [False, True])
@pytest.mark.parametrize("sharing", ["frozen", "warm", "none"])
def test_equations_4_to_7(digits, sharing, resample, n_classes):
    X, y = digits[0], digits[1] % n_classes
    options = {"n_estimators": 3, "sharing": sharing, "resample": resample, "algorithm": "paper", "voting": "hard"}
    model = BoostedDBNClassifier(**options, **WEAK).fit(X, y)
    weights, votes = np.ones(len(y)), np.zeros((len(y), n_classes))
    for index, (member, staged) in enumerate(zip(model.estimators_, model.staged_predict(X), strict=True)):
        decisions = member(model.scaled_inputs(X)).argmax(1).numpy()
        error = weights[decisions != y].sum() / weights.sum()
        alpha = np.log((1 - error) / error) / 2 + np.log(n_classes - 1) / 2
        np.testing.assert_allclose(model.sample_weights_[index], weights / weights.sum())
        assert (model.estimator_errors_[index], model.estimator_weights_[index]) == pytest.approx((error, alpha))
        weights = weights * np.exp(alpha * (decisions != y))
        votes[np.arange(len(y)), decisions] += alpha
        np.testing.assert_array_equal(staged, votes.argmax(1))
    np.testing.assert_array_equal(model.predict(X), votes.argmax(1))
    assert sum(record["stage"] == "pretrain" for record in model.history_) == (6 if sharing == "none" else 2)


def test_frozen_layers_are_stored_and_computed_once(digits, monkeypatch):
    model = BoostedDBNClassifier(n_estimators=4, sharing="frozen", **WEAK).fit(*digits)
    assert len({member.weights[0].data_ptr() for member in model.estimators_}) == 1
    assert len({member.weights[1].data_ptr() for member in model.estimators_}) == 4
    widths, call = [], Network.__call__
    monkeypatch.setattr(Network, "__call__", lambda network, rows: widths.append(rows.shape[1]) or call(network, rows))
    model.predict(digits[0])
    assert widths == [64, 16]


@pytest.mark.parametrize("algorithm", ["paper", "margin", "uniform"])
def test_perfect_and_useless_members(algorithm):
    y = np.arange(60) % 2
    perfect = BoostedDBNClassifier((8,), n_estimators=3, algorithm=algorithm, finetune_epochs=60, random_state=0)
    assert perfect.fit(y[:, None] * 4.0 - 2, y).score(y[:, None] * 4.0 - 2, y) == 1
    assert perfect.estimator_errors_.tolist() == [0, 0, 0]
    assert np.isfinite(perfect.estimator_weights_).all()
    useless = perfect.fit(np.ones((60, 1)), y)
    np.testing.assert_allclose(useless.predict_proba([[1.0]]), 0.5, atol=0.1)
    assert member_weight(0.7, 2, 100) == member_weight(1.0, 10, 100) == 0 < member_weight(0.7, 10, 100)


def test_the_default_committee_improves_on_its_first_member(digits):
    X, y = digits
    errors = [np.mean(p != y[1::2]) for p in BoostedDBNClassifier(**WEAK).fit(X[::2], y[::2]).staged_predict(X[1::2])]
    assert errors[-1] < errors[0]


def test_rows_are_weighted_by_out_of_fold_doubt_and_trained_on_by_weight(monkeypatch):
    rng, seen, train = np.random.default_rng(0), [], Committee.train
    X = rng.normal(size=(600, 2))
    is_near, y = abs(X[:, 0]) < 0.2, X[:, 0] + 0.2 * rng.normal(size=600) > 0

    def spy(committee, members, examples, *rest):
        near = examples.inputs.collect()[:, 0].abs() < 0.2
        seen.append(float(examples.weights.collect()[near].sum() / examples.weights.collect().sum()))
        return train(committee, members, examples, *rest)

    monkeypatch.setattr(Committee, "train", spy)
    for resample in True, False:
        model = BoostedDBNClassifier(n_estimators=2, preset="fast", resample=resample, random_state=0).fit(X, y)
        assert model.sample_weights_[1, is_near].mean() > 4 * model.sample_weights_[1, ~is_near].mean()
        assert seen[-1] > 2.5 * seen[0]
    assert model.estimator_errors_[0] == pytest.approx(1 - model.oof_score_, abs=0.02)
    uniform = model.set_params(algorithm="uniform").fit(X, y)
    assert (np.ptp(uniform.sample_weights_), seen[-1]) == (0, pytest.approx(seen[0]))
