import numpy as np
import pytest
from sklearn.base import clone

from deepbelief import DBN, RBM, DBNClassifier, DBNRegressor, DivergenceError
from deepbelief.trainers import CD


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("chunk", [1, 7, 250])
@pytest.mark.parametrize("shift", [0, -500])
def test_partial_fit_learns_as_fit_does(digits, chunk, shift):
    X = digits[0][:750] * (100 if shift else 1) + shift
    whole, streamed = RBM(32, n_iter=3, unroll_steps=0, random_state=0).fit(X), RBM(32, random_state=0)
    for start in list(range(0, len(X), chunk)) * 3:
        streamed.partial_fit(X[start : start + chunk])
    assert streamed.reconstruction_error(X).mean() < 1.2 * whole.reconstruction_error(X).mean()


@pytest.mark.parametrize("chunk", [1, 13, 200])
def test_supervised_partial_fit(rng, chunk):
    X = rng.normal(size=(900, 4)) * 1000 + 5e4
    value, classifier, regressor = X[:, 0] - X[:, 1], DBNClassifier(random_state=0), DBNRegressor(random_state=0)
    for start in list(range(0, 600, chunk)) * (2 if chunk == 1 else 4):
        rows = slice(start, start + chunk)
        classifier.partial_fit(X[rows], value[rows] > 0, classes=[False, True])
        regressor.partial_fit(X[rows], value[rows])
    assert classifier.score(X[600:], value[600:] > 0) > 0.92
    assert regressor.score(X[600:], value[600:]) > 0.92


STREAMS = [RBM(4), DBN((4, 3), trainer="pcd"), DBNClassifier((8,)), DBNRegressor((8,))]


def result(model, X):
    return getattr(model, next(name for name in ("predict_proba", "predict", "transform") if hasattr(model, name)))(X)


@pytest.mark.parametrize("n_before", [20, 300, 600])
@pytest.mark.parametrize("model", STREAMS, ids=lambda model: type(model).__name__)
def test_a_refused_chunk_changes_nothing(model, n_before, rng):
    X = rng.normal(size=(1200, 3))
    y, late_infinity = X[:, 0] > 0, np.vstack([rng.normal(size=(3000, 3)), [[0, np.inf, 0]]])
    clean, troubled = (clone(model).set_params(random_state=0).partial_fit(X[:n_before], y[:n_before]) for _ in "12")
    for bad in np.full((5, 3), np.inf), late_infinity, X[:40, :2], X[:0]:
        with pytest.raises(ValueError, match="infinity|features|0 sample|no rows"):
            troubled.partial_fit(bad, np.resize(y, len(bad)))
    for fitted in clean, troubled:
        fitted.partial_fit(X[600:610], y[600:610]).partial_fit(X[610:], y[610:])
    np.testing.assert_array_equal(result(troubled, X), result(clean, X))
    assert troubled.history_ == clean.history_


def test_a_chunk_that_diverges_changes_nothing(rng):
    X = rng.normal(size=(700, 3))
    clean, troubled = (RBM(4, trainer=CD(solver="momentum"), random_state=0).partial_fit(X[:600]) for _ in "12")
    with pytest.raises(DivergenceError):
        troubled.partial_fit(X * 1e30)
    np.testing.assert_array_equal(*(model.partial_fit(X[600:]).components_ for model in (clean, troubled)))


@pytest.mark.parametrize("model", STREAMS, ids=lambda model: type(model).__name__)
def test_a_new_setting_takes_effect_or_is_refused(model, rng):
    X = rng.normal(size=(700, 3))
    y, model = X[:, 0] > 0, clone(model).set_params(random_state=0)
    rate = "trainer__learning_rate" if isinstance(model, DBN) else "learning_rate"
    before = result(model.partial_fit(X[:600], y[:600]), X)
    np.testing.assert_allclose(result(model.set_params(**{rate: 1e-12}).partial_fit(X, y), X), before, atol=1e-5)
    assert abs(result(model.set_params(**{rate: 0.01}).partial_fit(X, y), X) - before).max() > 1e-3
    size = "n_components" if isinstance(model, RBM) else "hidden_layer_sizes"
    for name, value in (size, 7), ("visible_units", "bernoulli"), ("column_kinds", {0: "category"}):
        old = model.get_params()[name]
        with pytest.raises(ValueError, match=name):
            model.set_params(**{name: value}).partial_fit(X, y)
        model.set_params(**{name: old}).partial_fit(X, y)


def test_a_stream_of_single_rows_learns_its_columns_from_many(people):
    table, y = people
    table = table.assign(job=table["job"].astype(object).mask(table.index == 0, None))
    model = DBNClassifier((8,), random_state=0)
    for row in range(40):
        model.partial_fit(table[row : row + 1], y[row : row + 1], classes=["no", "yes"])
    assert model.columns_[2].levels == ("nurse", "pilot", "smith")
