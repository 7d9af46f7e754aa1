from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression

from deepbelief import DBM, DBN, RBM, DBNAutoencoder, DBNClassifier, load, save
from deepbelief.trainers import TRAINERS

SMALL = {"n_components": 32, "random_state": 0}


def customers(n_rows, seed):
    """The plan decides the fee and whether there is a debt. `bend` follows from `x`, but is not correlated with it."""
    rng = np.random.default_rng(seed)
    plan, x = rng.choice(3, n_rows, p=[0.6, 0.3, 0.1]), rng.normal(size=n_rows)
    return pd.DataFrame(
        {
            "plan": pd.Categorical.from_codes(plan, ["small", "medium", "large"], ordered=True),
            "fee": (np.exp(plan + rng.normal(0, 0.1, n_rows)) * 100).round(2),
            "debt": np.where(plan > 0, rng.exponential(900, n_rows), 0).astype(np.float32),
            "visits": rng.poisson(1 + 3 * plan),
            "x": x,
            "twin": 3 * x + rng.normal(0, 0.1, n_rows),
            "bend": abs(x) + rng.normal(0, 0.05, n_rows),
            "is_new": rng.random(n_rows) < 0.2,
            "town": rng.choice(["Oslo", "Lima", "Pune"], n_rows),
            "since": pd.bdate_range("2015-01-01", "2020-12-31")[rng.integers(1500, size=n_rows)],
        }
    )


TRAIN, TEST = customers(1500, 0), customers(1000, 1)


@pytest.fixture(scope="module")
def model():
    return RBM(128, random_state=0).fit(TRAIN)


def test_samples_are_possible_rows_in_the_tables_own_types(model):
    rows = model.sample(3000)
    pd.testing.assert_series_equal(rows.dtypes, TRAIN.dtypes)
    for name in "fee", "debt", "visits", "since":
        assert rows[name].between(TRAIN[name].min(), TRAIN[name].max()).all()
    assert rows["fee"].equals(rows["fee"].round(2))
    assert (rows["since"].dt.day_of_week < 5).mean() > 0.98
    assert ((rows["debt"] == 0) == (rows["plan"] == "small")).mean() > 0.97
    np.testing.assert_allclose(rows["plan"].value_counts(normalize=True), [0.6, 0.3, 0.1], atol=0.04)
    assert (rows["bend"] - rows["x"].abs()).abs().median() < 0.2  # 0.55 if they were unrelated
    assert rows["x"].isin(TRAIN["x"]).mean() < 0.01


def test_samples_given_some_columns(model):
    rows = model.sample(400, given={"plan": "large", "x": np.linspace(-1, 1, 400)})
    assert (rows["plan"] == "large").all()
    np.testing.assert_array_equal(rows["x"], np.linspace(-1, 1, 400))
    assert rows["fee"].median() == pytest.approx(740, rel=0.1)
    assert rows["x"].corr(rows["twin"]) > 0.9
    for given, cause in ({"plan": "huge"}, "'huge'"), ({"cost": 1}, "no such"), ({"x": [1, 2]}, "one value or 5"):
        with pytest.raises(ValueError, match=cause):
            model.sample(5, given=given)


def test_filling_needs_the_network_for_a_bend_and_the_relations_for_a_line(model, monkeypatch):
    def errors():
        filled = {name: model.impute(TEST.assign(**{name: np.nan}))[name] for name in ("bend", "twin")}
        return np.array([(cells - TEST[name]).std() / TEST[name].std() for name, cells in filled.items()])

    blended, alone = errors(), []
    for weights in torch.eye(2):
        monkeypatch.setattr(model.unrolled_, "blend", weights.unsqueeze(1))
        alone.append(errors())
    assert (blended < [0.25, 0.05]).all()
    assert (blended < 0.9 * np.array([alone[1][0], alone[0][1]])).all()


def test_draws_of_missing_cells_spread_as_the_truth_does(model):
    gappy = TEST.assign(visits=TEST["visits"].astype("Int64").mask(TEST["plan"] == "medium"))
    draws, is_gap = model.impute(gappy, n_draws=3, random_state=0), gappy["visits"].isna()
    for table in draws:
        pd.testing.assert_frame_equal(table[~is_gap], gappy[~is_gap])
        assert table["visits"][is_gap].agg(["mean", "std"]).tolist() == pytest.approx([4, 2], rel=0.2)
    assert (draws[0]["visits"] != draws[1]["visits"])[is_gap].mean() > 0.6
    with pytest.raises(ValueError, match="no distribution"):
        DBNAutoencoder((4, 2), pretrain_epochs=1, finetune_epochs=1).fit(TRAIN).impute(gappy, n_draws=2)


def test_a_broken_relation_is_flagged_and_named(model):
    assert 0.02 < model.flag_anomalies(TEST, 0.05).mean() < 0.08
    assert model.flag_anomalies(TEST, 1e-4).mean() < 0.004
    assert model.flag_anomalies(TEST, 0.05, normal=TEST).mean() == pytest.approx(0.05, abs=0.002)
    usual = TEST[TEST["x"].abs().between(0, 0.3)]
    for broken, blamed in (
        (usual.assign(twin=usual["twin"] + 1.5), {"x", "twin"}),
        (usual.assign(bend=1.3), {"x", "twin", "bend"}),
    ):
        shares = model.anomaly_shares(broken)
        assert model.flag_anomalies(broken, 0.1).mean() > 0.8
        assert shares.idxmax(axis=1).isin(blamed).mean() > 0.85
        np.testing.assert_allclose(shares.sum(axis=1), 1, rtol=1e-5)
    gappy = TEST.mask(np.random.default_rng(0).random(TEST.shape) < 0.3)
    assert model.flag_anomalies(gappy, 0.05).mean() < 0.08


@pytest.mark.parametrize("units", ["auto", "gaussian", "bernoulli"])
@pytest.mark.parametrize("wild", [1e4, -1e30, 1e99])
def test_a_wild_cell_scores_high_and_takes_the_blame(units, wild):
    X = np.random.default_rng(0).random((300, 5)).round(2) * [1, 1, 1, 1, 0]
    model = RBM(8, visible_units=units, n_iter=3, trainer="cd", random_state=0).fit(X)
    rows = np.where(np.eye(5), wild, X[:5])
    assert model.anomaly_score(rows).min() > max(3, model.anomaly_score(X).max())
    assert model.anomaly_shares(rows).argmax(1).tolist() == [0, 1, 2, 3, 4]
    assert (np.isfinite(errors := model.reconstruction_error(rows)) & (errors > 1e7)).all()
    assert np.isfinite(model.transform(rows)).all()


def test_probabilities_sum_to_one_also_over_a_missing_cell():
    rng = np.random.default_rng(0)
    word = rng.integers(3, size=900)
    X = pd.DataFrame(
        {
            "word": np.array(list("xyz"))[word],
            "count": rng.binomial(4, 0.3 + 0.2 * word),
            "flag": rng.random(900) < 0.2 + 0.3 * word,
        }
    )
    every = pd.DataFrame(product("xyz", range(5), [False, True]), columns=X.columns)
    model = RBM(8, trainer="pcd", random_state=0).fit(X)
    chances = np.exp(model.log_likelihood(every)).reshape(3, -1)
    assert chances.sum() == pytest.approx(1, abs=1e-3)
    marginal = np.exp(model.log_likelihood(pd.concat([every[:10].assign(word=None)] * 100))).reshape(100, -1).mean(0)
    np.testing.assert_allclose(marginal, chances.sum(0), atol=0.01)
    counts = model.sample(20_000, random_state=0).value_counts().reindex(pd.MultiIndex.from_frame(every), fill_value=0)
    np.testing.assert_allclose(counts / 20_000, chances.ravel(), atol=0.015)


@pytest.mark.parametrize("scale", [1.0, 1e-3])
def test_a_density_integrates_to_one_in_the_users_units(scale):
    X, grid = np.random.default_rng(0).lognormal(3, 0.5, (800, 1)) * scale, np.arange(-300, 400, 0.01) * scale
    densities = np.exp(RBM(6, trainer="pcd", random_state=0).fit(X).log_likelihood(grid[:, None]))
    assert np.trapezoid(densities, grid) == pytest.approx(1, abs=3e-3)


def test_the_unit_of_measure_changes_nothing():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 5)) + rng.normal(0, 0.3, (300, 5))
    gappy, scale = np.where(rng.random(X.shape) < 0.2, np.nan, X), np.array([2.0**-40, 1, 2**30, 4, 2**-7])
    first, second = (RBM(n_iter=5, unroll_steps=30, **SMALL).fit(rows) for rows in (gappy, gappy * scale))
    np.testing.assert_allclose(second.transform(X * scale), first.transform(X), atol=0.02)
    np.testing.assert_allclose(second.impute(gappy * scale) / scale, first.impute(gappy), atol=0.05)
    np.testing.assert_allclose(second.anomaly_score(X * scale), first.anomaly_score(X), atol=0.1)


def test_values_within_0_and_1_are_drawn_with_their_whole_spread(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.beta(2, 5, (600, 3))
    X[:, 2] = abs(X[:, 0] - 0.3)
    save(model := RBM(**SMALL).fit(X), tmp_path / "m")
    rows, encoding = load(tmp_path / "m").sample(3000), model.encoding_
    np.testing.assert_allclose(rows.std(0), X.std(0), rtol=0.1)
    assert np.median(abs(rows[:, 2] - abs(rows[:, 0] - 0.3))) < 0.03
    codes = encoding.curved_layer(model.layers_[0]).up(encoding.curved.encode(X))
    assert abs(codes.numpy() - model.transform(X)).mean() < 0.02


@pytest.mark.parametrize("units", ["auto", "gaussian"])
def test_small_values_give_good_codes_by_bernoulli_rbms_formula(units, digits):
    for X, y in (load_wine().data * 5e-4, load_wine().target), (digits[0][:600] / 1000, digits[1][:600]):
        model = RBM(64, visible_units=units, unroll_steps=0, random_state=0).fit(X)
        codes = model.transform(X)
        np.testing.assert_allclose(codes, expit(X @ model.components_.T + model.intercept_hidden_), atol=1e-4)
        assert LogisticRegression(max_iter=500).fit(codes[::2], y[::2]).score(codes[1::2], y[1::2]) > 0.88
    model.components_, model.intercept_hidden_ = model.components_ / 2, np.ones(64)
    np.testing.assert_allclose(model.transform(X), expit(X @ model.components_.T + 1), atol=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        *(RBM(6, trainer=name, n_iter=60) for name in TRAINERS),
        DBN((16, 8), pretrain_epochs=30),
        DBN((16, 8), pretrain_epochs=30, updown_epochs=2),
        DBM((16, 8), pretrain_epochs=30, joint_epochs=10),
        *(DBNAutoencoder((16, 2), finetune_epochs=20, solver=solver) for solver in ("whitened", "cg")),
    ],
    ids=repr,
)
def test_every_trainer_and_model_learns_mixed_units(model):
    table = TRAIN[["plan", "fee", "visits", "debt"]][:500]
    model.set_params(random_state=0).fit(table.mask(np.random.default_rng(0).random(table.shape) < 0.05))
    assert model.visible_units_ == "mixed"
    rebuilt = model.reconstruct(shifted := table.set_axis(table.index + 7))
    assert (rebuilt["plan"] == shifted["plan"]).mean() > 0.85  # the commonest has 0.6
    assert (model.impute(table.assign(plan=None))["plan"] == table["plan"].astype(str)).mean() > 0.8


def test_supervised_models_refuse_mixed_units():
    with pytest.raises(ValueError, match="visible_units"):
        DBNClassifier(visible_units="mixed").fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("weights", [(3, 1, 0), (0.075, 0.025, 0)])
def test_weights_shift_the_samples(weights):
    table = pd.DataFrame({"kind": list("abc") * 100, "size": np.tile([1.5, 2.5, 99], 100)})
    rows = RBM(**SMALL).fit(table, sample_weight=np.tile(weights, 100)).sample(2000)
    assert rows["size"].max() == 2.5
    assert (rows["kind"] == "a").mean() == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_words_are_drawn_as_the_table_spells_them(dtype, tmp_path):
    table = pd.DataFrame(
        {"sale": ["WD ", " New"] * 30, "code": ["01", "x", "7"] * 20, "paid": ["Yes ", "NO"] * 30}, dtype=dtype
    )
    save(RBM(4, trainer="cd", n_iter=1, random_state=0).fit(table), tmp_path / "m")
    rows = load(tmp_path / "m").sample(200, 3)
    assert [set(cells) for _, cells in rows.items()] == [set(cells) for _, cells in table.items()]
    assert rows.dtypes.equals(table.dtypes)


@pytest.mark.usefixtures("brief_training")
def test_rare_levels_and_free_text_do_not_spoil_samples():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"code": [f"c{n}" for n in rng.zipf(1.6, 400)], "empty": np.nan, "same": 2.5})
    table["remark"] = [f"part {n % 13} of lot {n} was late" for n in range(400)]
    for trainer in "auto", "pcd":
        rows = RBM(trainer=trainer, n_iter=3, **SMALL).fit(table).sample(300, 10)
        assert rows["code"].isin(table["code"]).all()
        assert (rows["same"] == 2.5).all()


@pytest.fixture(scope="module")
def ratings():
    rng = np.random.default_rng(0)
    offsets = 3 + rng.normal(0, 0.4, (500, 1)) + rng.normal(0, 0.4, 300)
    truth = offsets + rng.normal(size=(500, 2)) @ rng.normal(0, 0.5, (2, 300))
    noisy = (truth + rng.normal(0, 0.3, truth.shape)).round().clip(1, 5)
    return np.where(rng.random(truth.shape) < 0.12, noisy, np.nan), truth.clip(1, 5), offsets


@pytest.mark.parametrize("scale", [1.0, np.logspace(-3, 3, 300)])
def test_a_mostly_empty_table_is_filled_better_than_by_offsets(ratings, scale, tmp_path):
    table, truth, offsets = ratings
    save(RBM(**SMALL).fit(table * scale), tmp_path / "m")
    filled = (model := load(tmp_path / "m")).impute(table * scale) / scale
    assert (filled - truth).std() < 0.75 * (offsets - truth).std()
    assert 1 - 1e-9 <= filled.min() <= filled.max() <= 5 + 1e-9
    assert np.isfinite(model.anomaly_score(table * scale)).all()
    for refused in lambda: model.sample(2), lambda: model.log_likelihood(table), lambda: model.partial_fit(table):
        with pytest.raises(ValueError, match="mostly empty"):
            refused()


def test_the_commands_for_tables(cli, ratings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRAIN[:600].to_csv("train.csv", index=False)
    TEST[:50].assign(fee=TEST["fee"].mask(TEST.index < 5), twin=TEST["twin"].mask(TEST.index == 9, 50)).to_csv(
        "new.csv", index=False
    )
    cli("train", "train.csv", "--model", "rbm", "--layers", 32, "-o", "m")
    cli("sample", "m", "--given", "plan=large", "--given", "since=2016-03-04", "-o", "drawn.csv")
    drawn = pd.read_csv("drawn.csv")
    assert (set(drawn["plan"]), set(drawn["since"]), drawn["visits"].dtype.kind) == ({"large"}, {"2016-03-04"}, "i")
    assert "COLUMN=VALUE" in cli("sample", "m", "--given", "plan", ok=False).stderr
    cli("impute", "m", "new.csv", "--draws", 3, "-o", "filled.csv")
    filled = pd.read_csv("filled.csv")
    assert (filled["draw"].tolist(), filled["fee"][::50].nunique()) == (np.repeat([1, 2, 3], 50).tolist(), 3)
    cli("score", "m", "new.csv", "--false-alarms", 0.005, "--normal", "train.csv", "--shares", "-o", "scores.csv")
    scores = pd.read_csv("scores.csv")
    assert (scores["is_anomaly"][9], scores["main_column"][9], scores["share_twin"][9] > 0.4) == (True, "twin", True)
    assert scores["is_anomaly"].sum() < 4

    pd.DataFrame(ratings[0]).add_prefix("film ").to_csv("ratings.csv", index=False)
    cli("train", "ratings.csv", "--layers", "16,4", "-o", "m")
    cli("impute", "m", "ratings.csv", "-o", "filled.csv")
    assert (pd.read_csv("filled.csv").to_numpy() - ratings[1]).std() < 0.6
