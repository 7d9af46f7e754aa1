import numpy as np
import pandas as pd
import pytest
from conftest import all_states, frequencies, joint_table, tiny_layer
from scipy.special import logsumexp
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from deepbelief import DBN, RBM, DBNAutoencoder
from deepbelief.trainers import PCD


@pytest.fixture(scope="module")
def bits(digits):
    return (digits[0] > 0.5).astype(np.float32)


def test_the_default_rate_of_pcd_suits_a_small_layer(bits):
    def likelihood(trainer):
        return RBM(12, trainer=trainer, random_state=0).fit(bits[::2]).log_likelihood(bits[1::2]).mean()

    assert likelihood("pcd") > max(likelihood(PCD(learning_rate=rate)) for rate in (0.001, 0.003, 0.01, 0.03)) - 1.5


def with_layers(model, *layers):
    model.fit(all_states(layers[0].n_visible))
    model.layers_ = list(layers)
    return model


@pytest.mark.parametrize("shape", [(5, 3), (3, 5)])
def test_likelihood_and_samples_match_enumeration(shape):
    layer = tiny_layer(*shape)
    model, marginal = with_layers(RBM(shape[1], n_iter=0), layer), joint_table(layer).sum(1)
    np.testing.assert_allclose(np.exp(model.log_likelihood(all_states(shape[0]))), marginal / marginal.sum(), rtol=1e-4)
    np.testing.assert_allclose(
        frequencies(model.sample(20_000, 30, random_state=0)), marginal / marginal.sum(), atol=0.012
    )


def test_a_gaussian_density_integrates_to_one_in_the_users_units():
    rng = np.random.default_rng(0)
    X = (rng.normal(size=500) * 8 + rng.choice([100, 150], 500))[:, None]
    model, grid = RBM(6, visible_units="gaussian", random_state=0).fit(X), np.linspace(-100, 350, 4000)
    assert np.trapezoid(np.exp(model.log_likelihood(grid[:, None])), grid) == pytest.approx(1, abs=1e-3)
    assert model.log_partition(method="ais", n_steps=500).value == pytest.approx(model.log_partition().value, abs=0.1)


def test_ais_and_reverse_ais_agree_with_the_exact_sum(bits):
    model = RBM(14, trainer="pcd", n_iter=20, random_state=0).fit(bits)
    exact, estimate = model.log_partition().value, model.log_partition(method="ais", n_steps=2000)
    assert abs(estimate.value - exact) < min(0.1, 4 * estimate.standard_error)
    assert model.log_partition(bits, "reverse_ais", n_steps=2000).value == pytest.approx(exact, abs=0.2)


def test_the_dbn_bound_and_samples_match_enumeration():
    bottom, top = tiny_layer(4, 3, seed=1), tiny_layer(3, 2, seed=2)
    model, joint = with_layers(DBN((3, 2), pretrain_epochs=0), bottom, top), joint_table(bottom)
    prior = joint_table(top).sum(1) / joint_table(top).sum()
    generative, posterior = joint / joint.sum(0) * prior, joint / joint.sum(1, keepdims=True)
    bound = (posterior * np.log(generative / posterior)).sum(1)
    assert (bound < np.log(generative.sum(1))).all()
    np.testing.assert_allclose(
        model.log_likelihood(np.tile(all_states(4), (500, 1))).reshape(500, -1).mean(0), bound, atol=0.06
    )
    np.testing.assert_allclose(frequencies(model.sample(20_000, 30, random_state=0)), generative.sum(1), atol=0.012)


def test_up_down_raises_the_bound_on_held_out_rows(bits):
    greedy, tuned = (DBN((30, 14), pretrain_epochs=10, updown_epochs=n, random_state=0).fit(bits[::2]) for n in (0, 30))
    assert tuned.log_likelihood(bits[1::2]).mean() > greedy.log_likelihood(bits[1::2]).mean() + 0.3


def test_samples_of_a_chosen_class(digits):
    X, names = digits[0], np.array(list("abcdefghij"))[digits[1]]
    model = DBN((100, 100), use_labels=True, pretrain_epochs=30, updown_epochs=2, random_state=0).fit(X, names)
    wanted = np.repeat(model.classes_, 20)
    assert (
        LogisticRegression(max_iter=500).fit(X, names).score(model.sample(200, y=wanted, as_means=True), wanted) > 0.8
    )
    assert model.transform(X).shape == (len(X), 100)


def test_a_bound_with_label_units_stays_below_one_in_total():
    X = np.tile(all_states(4), (5, 1))
    model = DBN((4,), use_labels=True, pretrain_epochs=5, random_state=0).fit(X, X[:, 0])
    assert -3 < logsumexp(model.log_likelihood(all_states(4))) < 0


@pytest.mark.parametrize("kind", [RBM, DBN, DBNAutoencoder])
def test_imputation_from_incomplete_rows(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 2)) @ rng.normal(size=(2, 10)) * 50 + 1e6 + rng.normal(size=(800, 10)) * 5
    is_hidden = rng.random(X.shape) < 0.2
    gappy = np.where(is_hidden, np.nan, X)
    model = kind(random_state=0).set_params(
        **{} if kind is RBM else {"hidden_layer_sizes": (32, 2), "pretrain_epochs": 20}
    )
    filled = model.fit(gappy).impute(gappy)
    np.testing.assert_array_equal(filled[~is_hidden], X[~is_hidden])
    assert np.isnan(gappy[is_hidden]).all()
    assert (filled - X)[is_hidden].std() < 0.35 * (X - X.mean(0))[is_hidden].std()


def test_imputing_a_table_fills_categories():
    size = np.random.default_rng(0).choice([1.0, 9.0], 400)
    table = pd.DataFrame({"size": size, "kind": np.where(size > 5, "big", "small")}, index=np.arange(400) * 2)
    gappy = table.assign(kind=table["kind"].mask(table.index < 40))
    pd.testing.assert_frame_equal(RBM(8, n_iter=30, random_state=0).fit(gappy).impute(gappy), table)


@pytest.mark.parametrize("kind", [RBM, DBN, DBNAutoencoder])
def test_anomalies_score_higher(digits, kind):
    X = digits[0][:600]
    shuffled = np.random.default_rng(0).permuted(X[:100], axis=1)
    scores = kind(random_state=0).fit(X).anomaly_score(np.vstack([digits[0][600:700], shuffled]))
    assert roc_auc_score(np.arange(200) >= 100, scores) > 0.98


def test_the_autoencoder_beats_pca(digits):
    train, test = digits[0][::2], digits[0][1::2]
    model, pca = DBNAutoencoder((100, 4), random_state=0).fit(train), PCA(4).fit(train)
    errors = ((model.inverse_transform(model.transform(test)) - test) ** 2).sum(1)
    np.testing.assert_allclose(model.reconstruction_error(test), errors, rtol=1e-4)
    assert errors.mean() < 0.75 * ((pca.inverse_transform(pca.transform(test)) - test) ** 2).sum(1).mean()


@pytest.mark.parametrize("n_hidden", [64, 256, 2000])
def test_imputation_stays_near_the_data_at_any_width(n_hidden):
    X = load_wine().data
    is_hidden = np.random.default_rng(0).random(X.shape) < 0.2
    gappy = np.where(is_hidden, np.nan, X)
    errors = (RBM(n_hidden, random_state=0).fit(gappy).impute(gappy) - X) / X.std(0)
    assert np.sqrt(np.mean(errors[is_hidden] ** 2)) < 0.9  # the mean scores 1


def test_a_cluster_of_anomalies_in_the_training_rows_is_found():
    rng = np.random.default_rng(0)
    is_anomaly = np.arange(2000) < 120
    X = np.where(is_anomaly[:, None], rng.normal(4, 0.1, (2000, 6)), rng.normal(size=(2000, 6)))
    assert roc_auc_score(is_anomaly, RBM(random_state=0).fit(X).anomaly_score(X)) > 0.98
