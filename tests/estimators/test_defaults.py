import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn.datasets import load_wine, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score

from deepbelief import DBN, RBM, BoostedDBNClassifier, DBNAutoencoder, DBNClassifier, DBNRegressor, load, save
from deepbelief.trainers import GA, PCD

QUICK = {"preset": "fast", "random_state": 0}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_features_near_100_and_200(rng):
    y = np.arange(200) % 2
    X = 100 + 100 * y[:, None] + rng.normal(size=(200, 3))
    assert DBNClassifier().fit(X, y).predict([[101, 99, 100], [199, 200, 202]]).tolist() == [0, 1]


def test_targets_at_any_scale(rng):
    X = rng.normal(size=(600, 3))
    y = np.column_stack([1e6 + 10 * X[:, 0], 1e-6 * X[:, 1]])
    predictions = DBNRegressor(random_state=0).fit(X[:400], y[:400]).predict(X[400:])
    assert (r2_score(y[400:], predictions, multioutput="raw_values") > 0.98).all()


@pytest.mark.parametrize("tail", ["lognormal", "outlier"])
def test_a_target_with_a_heavy_tail(rng, tail):
    X = rng.normal(size=(800, 3))
    truth = np.exp(2 * X[:, 0]) if tail == "lognormal" else 5 * X[:, 0]
    y = truth + (tail == "outlier") * 1e7 * (np.arange(800) < 3)
    errors = np.abs(DBNRegressor(random_state=0).fit(X[:600], y[:600]).predict(X[600:]) - truth[600:])
    assert np.median(errors) < 0.25 * np.median(np.abs(truth - np.median(truth)))


def test_mixed_scales_are_as_accurate_as_their_standardised_copy():
    X, y = make_classification(900, 6, n_informative=5, n_redundant=0, class_sep=1.5, random_state=0)
    raw = X * [1e-3, 1e6, 1, 1e-3, 50, 1] + [0, -1e7, 1e9, 5, -300, 0]
    scores = [DBNClassifier(random_state=0).fit(Z[:600], y[:600]).score(Z[600:], y[600:]) for Z in (X, raw)]
    assert scores[0] == pytest.approx(scores[1], abs=0.01)
    assert scores[1] > 0.92


def test_a_wide_sparse_matrix_gives_distinct_unsaturated_features(monkeypatch):
    X = scipy.sparse.random(1000, 20_000, 0.005, "csr", np.float32, random_state=0).sign()
    heights, densify = [], type(X).toarray
    monkeypatch.setattr(type(X), "toarray", lambda block: heights.append(block.shape[0]) or densify(block))
    features = RBM(random_state=0, n_iter=3).fit_transform(X)
    assert ((features > 0.01) & (features < 0.99)).mean() > 0.9
    assert features.std(0).mean() > 0.02
    assert len(np.unique(features.round(2), axis=0)) == 1000
    assert max(heights) < 300


def test_gaussian_units_on_raw_pixels(digits):
    X = (digits[0][:900] * 255).astype(np.uint8)
    model = RBM(visible_units="gaussian", random_state=0).fit(X)
    errors = [record["reconstruction_error"] for record in model.history_]
    assert errors[-1] < 0.7 * errors[0]
    assert errors[-1] == pytest.approx(((model.reconstruct(X) - X) ** 2).sum(1).mean(), rel=1e-4)
    assert errors[-1] == pytest.approx(model.reconstruction_error(X).mean(), rel=1e-4)


@pytest.mark.parametrize("n_rows", [5, 33, 257])
def test_one_feature_few_rows_and_a_class_with_one_row(n_rows):
    x = np.append(np.linspace(-1, 1, n_rows - 1), 10)
    y = np.digitize(x, [0, 5])
    assert DBNClassifier(random_state=0).fit(x[:, None], y).predict([[-1], [1], [10]]).tolist() == [0, 1, 2]


@pytest.mark.parametrize("kind", [DBNClassifier, BoostedDBNClassifier])
def test_rows_are_independent_and_columns_follow_classes(kind):
    X, numbers = load_wine(return_X_y=True)
    y = np.array(["zebra", "ant", "moth"])[numbers]
    model = kind(**QUICK).fit(X, y)
    together = model.predict_proba(X)
    np.testing.assert_allclose(np.vstack([model.predict_proba(row[None]) for row in X]), together, atol=1e-5)
    assert model.classes_.tolist() == ["ant", "moth", "zebra"]
    assert (model.classes_[together.argmax(1)] == y).mean() > 0.98


def test_no_worse_than_a_linear_model_on_a_noisy_linear_problem(rng):
    X = rng.normal(size=(6000, 12))
    y = X @ rng.normal(size=12) / 2 + rng.logistic(size=6000) > 0
    ours, linear = (
        m.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:])
        for m in (DBNClassifier(random_state=0), LogisticRegression())
    )
    assert ours > linear - 0.015


def test_a_messy_data_frame(people, rng):
    table, y = people
    table = table.assign(
        age=table["age"].mask(rng.random(400) < 0.03),
        job=table["job"].astype("category"),
        name=[f"person {n}" for n in range(400)],
        constant=7,
        empty=np.nan,
        flag=pd.array(rng.choice([True, False, None], 400), dtype="boolean"),
        day=pd.date_range("2020-01-01", periods=400)[rng.permutation(400)],
        typed=[str(n) if n % 50 else "?" for n in rng.permutation(400)],
    )
    before = table.copy()
    model = DBNClassifier(random_state=0).fit(table[:300], y[:300])
    assert model.score(table[300:], y[300:]) > 0.88
    kinds = [column.kind for column in model.columns_]
    assert kinds == ["amount", "amount", "category", "identifier", "amount", "number", "flag", "date", "amount"]
    np.testing.assert_array_equal(model.predict_proba(table.assign(constant=9000)), model.predict_proba(table))
    np.testing.assert_array_equal(
        model.predict_proba(table.assign(job="diver")), model.predict_proba(table.assign(job=None))
    )
    pd.testing.assert_frame_equal(table, before)


@pytest.mark.parametrize(
    "labels", [[True, False], [2.0, -1.0], ["b", "a"], [1, "one"], pd.to_datetime(["2020", "2021"])]
)
def test_labels_of_any_type(labels):
    y = pd.Series(list(labels) * 10)
    model = DBNClassifier(**QUICK).fit([[0.0], [5.0]] * 10, y)
    assert list(model.predict([[0.0], [5.0]])) == list(labels)
    assert model.score([[0.0], [5.0]] * 10, y) == 1


def test_weights_shift_the_probabilities():
    X, y = np.zeros((200, 1)), np.arange(200) < 40
    for options, weights, expected in [
        ({}, None, 0.2),
        ({"class_weight": "balanced"}, None, 0.5),
        ({"class_weight": {True: 12}}, None, 0.75),
        ({}, np.where(y, 8.0, 1.0), 2 / 3),
        ({"solver": "cg"}, np.where(y, 8.0, 1.0), 2 / 3),
    ]:
        model = DBNClassifier(weight_decay=0.0, **options, **QUICK).fit(X, y, sample_weight=weights)
        assert model.predict_proba(X[:1])[0, 1] == pytest.approx(expected, abs=0.04)


def test_sparse_dense_and_memory_mapped_input_give_one_model(digits, tmp_path):
    X, y = (digits[0][:300] * 255).astype(np.uint8), digits[1][:300]
    np.save(tmp_path / "X.npy", X)
    forms = X.astype(np.float32), scipy.sparse.csc_array(X), np.load(tmp_path / "X.npy", mmap_mode="r")
    first, *others = (DBNClassifier(finetune_epochs=2, **QUICK).fit(form, y).predict_proba(form) for form in forms)
    np.testing.assert_array_equal(others, [first, first])


def test_unlabelled_rows_help(digits):
    X, y = digits
    order = np.random.default_rng(0).permutation(len(y))
    few, rest = order[:60], order[60:]
    alone, helped = (
        DBNClassifier(preset="fast", random_state=0).fit(X[few], y[few], X_unlabeled=extra) for extra in (None, X[rest])
    )
    assert helped.score(X[rest], y[rest]) > alone.score(X[rest], y[rest]) + 0.02


@pytest.mark.parametrize("kind", [RBM, DBN, DBNClassifier, DBNRegressor])
@pytest.mark.parametrize(
    ("X", "cause"),
    [
        ([[1.0, np.inf], [0, 1]], "infinity"),
        (np.full((2, 2), np.nan), "NaN"),
        (np.zeros((0, 3)), "0 sample"),
        (pd.DataFrame({"a": []}), "empty"),
        ([1.0, 2.0], "2D"),
        (np.zeros((2,) * 5), "rows x channels x length"),
    ],
)
def test_bad_input_is_named(kind, X, cause):
    with pytest.raises(ValueError, match=cause):
        kind().fit(X, [0, 1])


def test_bad_input_after_fitting_and_bad_settings_are_named(people):
    table, y = people
    model = DBNClassifier(finetune_epochs=1, **QUICK).fit(table, y)
    for bad, cause in (
        (table.assign(age=np.inf), "infinity"),
        (table.assign(age="old"), "'age'.*'old'"),
        (table[["age"]], "income"),
    ):
        with pytest.raises(ValueError, match=cause):
            model.predict(bad)
    for settings, cause in [
        ({"trainer": "sgd"}, "Unknown trainer 'sgd'"),
        ({"trainer": ["cd"] * 7}, "7 trainers"),
        ({"hidden_layer_sizes": (5, 0)}, "positive integers"),
        ({"hidden_layer_sizes": (10**5, 10**5)}, "limit"),
        ({"device": "tpu"}, "not available"),
        ({"trainer__k": 0}, "'k' parameter"),
        ({"distributed": True}, "process group"),
    ]:
        with pytest.raises(ValueError, match=cause):
            DBNClassifier().set_params(**settings).fit(table, y)


def test_settings_may_be_numpy_numbers(people, tmp_path):
    n, (table, y) = np.int64, people
    for model in (
        RBM(n(4), batch_size=n(20), n_iter=n(1), trainer=PCD(k=n(2), n_chains=np.int32(5)), random_state=n(0)),
        DBN(np.array([4, 3]), pretrain_epochs=n(1), trainer=GA(population_size=n(8), batch_size=n(50))),
        DBNAutoencoder((n(8), n(1)), pretrain_epochs=n(1), finetune_epochs=n(2), batch_size=n(30)),
        DBNClassifier(n(8), finetune_epochs=n(2), batch_size=n(64), dropout=np.float32(0.1), head_epochs=n(1)),
        BoostedDBNClassifier(n(8), n_estimators=n(2), finetune_epochs=n(1), learning_rate=np.float32(0.01)),
    ):
        save(model.set_params(checkpoint=tmp_path / type(model).__name__).fit(table, y), tmp_path / "m")
        assert len(load(tmp_path / "m").history_) == len(model.history_) > 0


def test_the_default_float_type_of_pytorch_changes_nothing(people):
    table = people[0].assign(day=pd.date_range("2020-01-01", periods=400, freq="31h"))

    def results():
        rbm = RBM(8, n_iter=1, trainer=PCD(n_temperatures=2), random_state=0).fit(table)
        short = {"pretrain_epochs": 1, "finetune_epochs": 2, "random_state": 0}
        return [
            rbm.sample(3)["age"],
            rbm.log_likelihood(table, "ais", n_steps=20),
            rbm.anomaly_score(table),
            *(RBM(3, n_iter=1, trainer=name, random_state=0).fit_transform(table) for name in ("es", "cmaes", "ga")),
            DBNAutoencoder((8, 1), **short).fit_transform(table),
            DBNRegressor(**short).fit(table, table["age"]).predict(table),
            BoostedDBNClassifier(n_estimators=2, **short).fit(table, people[1]).predict_proba(table),
        ]

    expected = results()
    torch.set_default_dtype(torch.float64)
    try:
        for got, wanted in zip(results(), expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)
    finally:
        torch.set_default_dtype(torch.float32)
