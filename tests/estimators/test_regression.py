import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_friedman1
from sklearn.linear_model import RidgeCV

from deepbelief import BoostedDBNRegressor, DBNRegressor
from deepbelief.kernels.noise import Noise
from deepbelief.models.ridge import Ridge

QUICK = {"preset": "fast", "random_state": 0}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@given(st.sampled_from([(60, 5), (12, 30)]), st.integers(0, 50))
def test_ridge_matches_scikit_learns(shape, seed):
    noise = Noise(seed)
    X, weights = noise.normal(shape), noise.uniform(shape[:1]) + 0.5
    y = X[:, :2] + noise.normal((shape[0], 2))
    peer = RidgeCV(np.logspace(-2, 6, 17), alpha_per_target=True).fit(X.double(), y.double(), weights / weights.mean())
    np.testing.assert_allclose(Ridge(X, weights).fit(y).network(X), peer.predict(X), atol=1e-3)


def test_a_trend_goes_on_and_a_plateau_stays(rng):
    X = rng.uniform(0, 10, (600, 3))
    model = DBNRegressor(**QUICK).fit(X, 3 * X[:, 0] + np.minimum(X[:, 1], 5) * 4 + rng.normal(0, 0.3, 600))
    far = [[20, 7, 5], [50, 7, 5], [-30, 7, 5], [5, 40, 5], [5, 7, 1e9]]
    np.testing.assert_allclose(model.predict(far), [80, 170, -70, 35, 35], rtol=0.08)


def test_a_skewed_target_is_right_at_both_ends_and_on_average(rng):
    X = rng.normal(size=(4000, 3))
    mean = np.exp(1.5 * X[:, 0] + 0.5 * X[:, 1])
    predictions = DBNRegressor(**QUICK).fit(X, mean * rng.lognormal(-0.32, 0.8, 4000)).predict(X)
    assert np.quantile(abs(np.log(predictions / mean)), 0.9) < 0.2
    assert np.median(predictions / mean) == pytest.approx(1, abs=0.07)


def test_large_inputs_that_never_met_do_not_multiply_past_the_largest_target(rng):
    X = np.eye(4)[rng.integers(4, size=1000)] * rng.uniform(0, 4, (1000, 1))
    y = np.exp(X.sum(1) + rng.normal(0, 0.1, 1000))
    assert DBNRegressor(**QUICK).fit(X, y).predict([[3.5] * 4])[0] < 1.5 * y.max()


def test_rare_large_claims_keep_their_mean(rng):
    X = rng.normal(size=(5000, 3))
    y = (rng.random(5000) < 0.015 * (1 + np.sign(X[:, 0]))) * rng.uniform(500, 1500, 5000)
    assert DBNRegressor(**QUICK).fit(X, y).predict(X).mean() == pytest.approx(y.mean(), rel=0.12)


def test_wild_targets_cost_little_however_many_but_a_regime_of_its_own_is_learnt():
    X, y = make_friedman1(1200, noise=0.5, random_state=0)

    def error(targets, rows=slice(600, None)):
        return np.median(abs(DBNRegressor(**QUICK).fit(X[:600], targets[:600]).predict(X[rows]) - y[rows]))

    clean = error(y)
    for n_wild, most in (1, 1.3), (10, 1.4), (120, 2):
        assert error(np.where(np.arange(1200) < n_wild, 999_999, y)) < most * clean
    model = DBNRegressor(**QUICK).fit(X, np.where(X[:, 9] > 0.8, 5000 + y, y))
    assert np.median(model.predict(X[X[:, 9] > 0.85])) == pytest.approx(5015, rel=0.1)


def test_intervals_cover_and_follow_the_noise(rng):
    X = rng.uniform(-2, 2, (6000, 3))
    y = np.sin(2 * X[:, 0]) + rng.normal(size=6000) * (0.05 + 0.5 * abs(X[:, 1]))
    model = DBNRegressor(**QUICK).fit(X[:2000], y[:2000])
    X, y = X[2000:], y[2000:]
    for coverage in 0.5, 0.9:
        lower, upper = model.predict_interval(X, coverage).T
        cover = np.mean((lower <= y) & (y <= upper))
        assert cover == pytest.approx(coverage, abs=0.03)
    assert np.mean(upper - lower) < 0.93 * 2 * np.quantile(abs(model.predict(X) - y), cover)
    assert model.fit(X[:99], np.column_stack([y, y])[:99]).predict_interval(X).shape == (4000, 2, 2)
    for coverage, cause in (0.999, "too few"), (90, "coverage"):
        with pytest.raises(ValueError, match=cause):
            model.predict_interval(X, coverage)
    with pytest.raises(ValueError, match="held-out errors"):
        model.set_params(cv=None).fit(X[:99], y[:99]).predict_interval(X)


@pytest.mark.parametrize("cv", ["auto", None])
def test_boosting_on_residuals_mends_a_short_fit(cv):
    X, y = make_friedman1(1500, noise=0.1, random_state=0)
    model = BoostedDBNRegressor((16,), n_estimators=4, cv=cv, finetune_epochs=8, **QUICK).fit(X[:1000], y[:1000])
    stages = list(model.staged_predict(X[1000:]))
    errors = [np.std(predictions - y[1000:]) for predictions in stages]
    assert errors[-1] < 0.9 * errors[0]
    assert (np.diff(model.estimator_errors_) <= 1e-4).all()
    np.testing.assert_array_equal(stages[-1], model.predict(X[1000:]))
