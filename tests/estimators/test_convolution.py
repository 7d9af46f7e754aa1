import json

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from sklearn.linear_model import RidgeCV

from deepbelief import DBN, RBM, BoostedDBNClassifier, Conv, DBNClassifier, DBNRegressor, load, plots, save
from deepbelief.storage.onnx_file import export_onnx
from deepbelief.trainers import CD, CMAES, ES, GA, PCD, Gradient

SHORT = {"pretrain_epochs": 1, "finetune_epochs": 3, "cv": 2, "preset": "fast", "random_state": 0}


def tones(n_rows, seed):
    """The class is the pitch. The phase is random, so no single value says anything about it."""
    rng = np.random.default_rng(seed)
    classes = np.arange(n_rows) % 3
    waves = np.sin(np.arange(64) * (0.5 + 0.3 * classes[:, None]) + rng.uniform(0, 7, (n_rows, 1)))
    return np.stack([waves, 0 * waves], 1) + rng.normal(0, 0.5, (n_rows, 2, 64)), classes


def bars(n_rows, seed):
    """A short upright or level bar, anywhere."""
    rng, pictures = np.random.default_rng(seed), np.zeros((n_rows, 1, 12, 12), np.uint8)
    for row, (top, left) in enumerate(rng.integers(8, size=(n_rows, 2))):
        is_level = row % 2
        pictures[row, 0, top : top + 4 - 3 * is_level, left : left + 1 + 3 * is_level] = 255
    return pictures, np.arange(n_rows) % 2


@pytest.mark.parametrize(("make", "n_rows"), [(tones, 24), (bars, 60)])
def test_filters_learn_what_flat_rows_hide(make, n_rows):
    (X, y), (X_new, y_new) = make(n_rows, 0), make(200, 1)
    model = DBNClassifier(preset="fast", random_state=0)
    flat_error = 1 - model.fit(X.reshape(n_rows, -1), y).score(X_new.reshape(200, -1), y_new)
    assert 1 - model.fit(X, y).score(X_new, y_new) < min(flat_error / 2, 0.03)
    assert model.input_shape_ == X.shape[1:]
    np.testing.assert_array_equal(model.predict(X_new.reshape(200, -1)), model.predict(X_new))


def test_a_target_that_depends_on_the_position_is_learnt_about_as_well_as_by_a_linear_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 1, 40))
    y = X[:, 0, -1] - X[:, 0, 7] + rng.normal(0, 0.3, 500)
    model = DBNRegressor(preset="fast", random_state=0).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > RidgeCV().fit(X[:300, 0], y[:300]).score(X[300:, 0], y[300:]) - 0.02
    low, high = model.predict_interval(X[300:]).T
    assert 0.8 < ((low < y[300:]) & (y[300:] < high)).mean() < 0.98


@pytest.mark.parametrize("trainer", [CD(), ES(), Gradient(), CMAES(), GA(population_size=16)], ids=repr)
def test_every_trainer_improves_filters(trainer):
    X = bars(100, 0)[0]
    before, after = (
        RBM(Conv(4, 3), trainer=trainer, n_iter=n, random_state=0).fit(X).reconstruction_error(X).mean()
        for n in (0, 12)
    )
    assert after < 0.9 * before


@pytest.mark.parametrize("n_temperatures", [1, 2])
def test_persistent_chains_teach_filters_which_pictures_are_likely(n_temperatures):
    X = bars(100, 0)[0]
    model, scattered = (
        RBM(Conv(4, 3), trainer=PCD(n_temperatures=n_temperatures), n_iter=30, random_state=0).fit(X),
        X.reshape(100, -1),
    )
    scattered = np.random.default_rng(0).permuted(scattered, axis=1)
    assert (model.score_samples(X) > model.score_samples(scattered) + 1).mean() > 0.95


@pytest.mark.parametrize("shape", [(2, 2), (1, 13), (1, 5, 7), (3, 6, 9)])
def test_many_filters_stay_stable_on_rows_of_any_shape(shape):
    X = np.random.default_rng(0).normal(size=(20, *shape)).cumsum(-1)
    for rows in X, 0 * X:
        assert np.square(RBM(n_iter=10, random_state=0).fit(rows).reconstruct(rows) - rows).mean() < 0.7 * X.var()


def test_a_stack_reconstructs_fills_samples_and_finds_anomalies():
    X, X_new = tones(200, 0)[0], tones(50, 1)[0]
    model = DBN((Conv(8, 9), Conv(8, 3), 16), pretrain_epochs=10, random_state=0).fit(X)
    assert model.transform(X_new).shape == (50, 16)
    assert np.square(model.reconstruct(X_new) - X_new).mean() < 0.6 * X_new.var()
    assert model.inverse_transform(model.transform(X_new)).shape == model.sample(50, 3).shape == X_new.shape
    assert np.isfinite(model.layer_errors(X_new)).all()
    shuffled = np.random.default_rng(0).permuted(X_new, axis=2)
    assert (model.anomaly_score(shuffled) > np.quantile(model.anomaly_score(X_new), 0.9)).mean() > 0.9
    gappy = X_new.copy()
    gappy[:, 0, 30] = np.nan
    assert np.square(model.impute(gappy) - X_new)[:, 0, 30].mean() < X_new[:, 0, 30].var()


@pytest.mark.parametrize(
    ("model", "make"),
    [
        (DBNClassifier(**SHORT), tones),
        (DBNRegressor(**SHORT), tones),
        (DBNClassifier((Conv(4, 5, 2), Conv(4, 3, "mean", (1, 2)), 8), **SHORT), tones),
        (DBNClassifier(**SHORT | {"cv": None, "solver": "cg"}), bars),
        (DBNRegressor(**SHORT), bars),
        (BoostedDBNClassifier(n_estimators=2, **SHORT), bars),
        (DBN(8, pretrain_epochs=1, random_state=0), bars),
    ],
)
def test_files_onnx_and_torch_give_the_same_results(model, make, tmp_path):
    X, y = make(30, 0)
    model.fit(X, y, **({} if isinstance(model, DBN) else {"X_unlabeled": make(20, 1)[0]}))
    method = next(name for name in ("predict_proba", "predict", "transform") if hasattr(model, name))
    expected = getattr(model, method)(X)
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(getattr(load(tmp_path / "model"), method)(X), expected)
    export_onnx(model, tmp_path / "graph")
    (found,) = onnxruntime.InferenceSession(tmp_path / "graph").run(None, {"X": model.parsed_inputs(X)})
    np.testing.assert_allclose(found.reshape(expected.shape), expected, atol=2e-3)
    if method == "predict_proba":
        logits = model.to_torch()(model.scaled_inputs(X))
        np.testing.assert_allclose(logits.softmax(1).detach(), expected, atol=2e-3)
    assert len(model.transform(X)) == 30
    assert plots.plot_filters(model).has_data()


@pytest.mark.parametrize("make", [tones, bars])
def test_streams_take_shaped_rows(make):
    (X, y), model = make(200, 0), DBNClassifier(preset="fast", pretrain_epochs=0, random_state=0)
    for _ in range(5):
        model.partial_fit(torch.from_numpy(X), y)
    assert model.score(*make(100, 1)) > 0.9


@pytest.mark.parametrize(
    ("sizes", "X", "cause"),
    [
        ("auto", np.zeros((6, 8, 8, 3)), "channels come last"),
        ("auto", np.zeros((6, 1, 4, 4, 8)), "rows x channels x length"),
        ("auto", [np.zeros((1, 8 + n % 2)) for n in range(6)], "differ in shape"),
        ((Conv(2), 4), np.eye(6), "Conv needs X as an array"),
        ((4, Conv(2)), np.zeros((6, 1, 9)), "before all dense"),
        ((Conv(2, 5, 4), Conv(2, 5)), np.zeros((6, 1, 12)), "layer 2 span 5 values, but its input is only 3"),
    ],
)
def test_wrong_shapes_are_named(sizes, X, cause):
    with pytest.raises(ValueError, match=cause):
        DBNClassifier(sizes).fit(X, np.arange(6) % 2)


def test_new_rows_of_another_shape_are_refused():
    model = RBM(2, n_iter=1).fit(tones(6, 0)[0])
    with pytest.raises(ValueError, match=r"\(1, 128\), but the model was fitted on \(2, 64\)"):
        model.transform(np.zeros((3, 1, 128)))


def test_the_commands_take_a_folder_of_pictures(cli, tmp_path):
    for number, (picture, is_level) in enumerate(zip(*bars(80, 0), strict=True)):
        (folder := tmp_path / "bars" / ("upright", "level")[is_level]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture[0]).save(folder / f"{number}.png")
    cli(
        "train",
        tmp_path / "bars",
        "--preset",
        "fast",
        "--no-refit",
        "-o",
        tmp_path / "m",
        "--report",
        tmp_path / "r.html",
    )
    assert load(tmp_path / "m").input_shape_ == (1, 12, 12)
    assert json.loads(cli("evaluate", tmp_path / "m", tmp_path / "bars", "--json").stdout)["error"] < 0.05
    assert "relu filters" in cli("inspect", tmp_path / "m", "-o", tmp_path / "m.png").stdout


@pytest.mark.parametrize("make", [tones, bars])
def test_a_stopped_fit_resumes_to_the_same_model(make, tmp_path):
    (X, y), extra, calls = make(30, 0), make(30, 1)[0], iter(range(99))

    def stop(stage, model):
        if stage == "finetune" and next(calls) == 1:
            raise KeyboardInterrupt
        return {}

    model = DBNClassifier(checkpoint=tmp_path, **SHORT)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y, X_unlabeled=extra, monitor=stop)
    whole = DBNClassifier(**SHORT).fit(X, y, X_unlabeled=extra)
    np.testing.assert_array_equal(model.fit(X, y, X_unlabeled=extra).predict_proba(X), whole.predict_proba(X))
