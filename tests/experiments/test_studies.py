import os
import signal
import threading
import time
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from conftest import write_idx_folder
from distributed import Client, LocalCluster
from matplotlib.figure import Figure
from scipy import stats

from deepbelief import RBM, BoostedDBNClassifier, DBNClassifier, compare, plots
from deepbelief.cli import studies
from deepbelief.data.dataset import Dataset
from deepbelief.data.loading import load_dataset
from deepbelief.experiments import pseudo_boost, trial
from deepbelief.experiments.study import Study
from deepbelief.experiments.trial import few_labels
from deepbelief.experiments.workers import Workers
from deepbelief.trainers import CD

SMALL = {"hidden_layer_sizes": (8, 6), "epochs": 2, "finetune_epochs": 2, "n_trials": 3, "n_jobs": 1}


@pytest.fixture
def no_reconstruction_plots(monkeypatch):
    """These five take most of a report's time, and one test draws them."""
    monkeypatch.setattr("deepbelief.experiments.figures._RECONSTRUCTION", {})


def repeatable(results):
    return results.trials.drop(columns=results.trials.filter(regex="seconds|mb").columns)


def test_statistics_controls_and_report(digits, tmp_path):
    results = compare(*digits, {"cd": "cd", "<b>$x^": CD(k=2)}, folder=tmp_path, **SMALL)
    assert results.methods == ["cd", "<b>$x^", "gradient", "no pre-training"]
    errors = results.trials.pivot(index="seed", columns="method", values="stack_test")
    row = pd.read_csv(tmp_path / "summary.csv").set_index(["method", "metric"]).loc["gradient", "stack_test"]
    test = stats.ttest_1samp(errors["gradient"] - errors["cd"], 0)
    assert row["p_value"] == pytest.approx(test.pvalue)
    assert row["mean"] + row["ci95"] == pytest.approx(
        stats.ttest_1samp(errors["gradient"], 0).confidence_interval().high
    )
    assert (results.curves["sampled_test"].dropna() > results.curves["mean_field_test"].dropna()).all()
    page = (tmp_path / "report.html").read_text()
    assert "<b>" not in page
    assert page.count('src="data:image/png') == page.count("src=") == 6


@pytest.mark.usefixtures("no_reconstruction_plots")
def test_a_study_goes_on_and_refuses_other_settings(people, tmp_path):
    first = compare(people[0], folder=tmp_path, **SMALL)
    lost, *kept = sorted((tmp_path / "trials").iterdir())
    stamps = [path.stat().st_mtime_ns for path in kept]
    lost.unlink()
    pd.testing.assert_frame_equal(repeatable(compare(people[0], folder=tmp_path, **SMALL)), repeatable(first))
    assert stamps == [path.stat().st_mtime_ns for path in kept]
    for X, settings in (people[0], SMALL | {"epochs": 3}), (people[0][1:], SMALL):
        with pytest.raises(ValueError, match="other settings"):
            compare(X, folder=tmp_path, **settings)


def test_equal_evaluations(digits):
    curves = compare(
        digits[0][:, 18:30], None, ["cd", "es", "cmaes"], **SMALL | {"epochs": None, "evaluations": 300, "n_trials": 1}
    ).curves
    assert curves.groupby(["method", "layer"])["evaluations"].max().between(300, 320).all()


@pytest.mark.usefixtures("no_reconstruction_plots")
def test_joblib_and_a_dask_cluster_that_loses_a_worker_give_the_same_results(digits, tmp_path):
    settings = SMALL | {"epochs": 6}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        victim, done_at_kill = min(client.run(os.getpid).values()), []

        def kill_in_mid_study():
            while not (done := list(tmp_path.glob("trials/*.json"))):
                time.sleep(0.005)
            os.kill(victim, signal.SIGKILL)
            done_at_kill.append(len(done))

        threading.Thread(target=kill_in_mid_study, daemon=True).start()
        remote = compare(*digits, folder=tmp_path, scheduler=cluster.scheduler_address, **settings)
    assert done_at_kill[0] < 11
    pd.testing.assert_frame_equal(
        repeatable(remote), repeatable(compare(*digits, **settings | {"n_jobs": 2})), check_exact=True
    )


@pytest.mark.parametrize(("paper", "n_methods"), [("evolutionary", 6), ("hinton", 1)])
@pytest.mark.usefixtures("no_reconstruction_plots")
def test_reproduce(cli, idx_folder, tmp_path, paper, n_methods):
    cli(
        "reproduce",
        paper,
        "--data",
        idx_folder,
        "--quick",
        "--trials",
        1,
        "--max-epochs",
        1,
        "--jobs",
        1,
        "-o",
        tmp_path,
    )
    trials = pd.read_csv(tmp_path / "trials.csv")
    assert len(trials) == n_methods
    assert trials["test_error"].between(0, 1).all()
    assert (tmp_path / "filters.png").exists()


@pytest.mark.usefixtures("no_reconstruction_plots")
def test_the_pseudo_boost_tables_are_those_of_the_models(cli, digits, tmp_path, tmp_path_factory):
    idx_folder = write_idx_folder(tmp_path_factory.mktemp("few"), digits, 200)
    data = load_dataset(idx_folder)
    with patch.object(studies, "_show", wraps=studies._show) as show:
        shown = cli("reproduce", "pseudo-boost", "--data", idx_folder, "--max-epochs", 1, "--jobs", 1, "-o", tmp_path)
    results = show.call_args.args[0]
    assert "Table 2" in shown.stdout
    errors, by_size, times = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("table_1", "table_2", "times"))
    settings = {
        "trainer": CD(init_std=0.1, momentum=0.2, initial_momentum=0.2),
        "pretrain_epochs": 1,
        "solver": "cg",
        "visible_units": "bernoulli",
        "random_state": 0,
    }
    models = {
        "DBN": DBNClassifier((784, 256), finetune_epochs=1, **settings),
        "PB-DBN": BoostedDBNClassifier((784, 256), finetune_epochs=1, algorithm="paper", **settings),
        "control": DBNClassifier((784, 256), finetune_epochs=6, **settings),
    }
    for name, model in models.items():
        error = 100 * (1 - model.fit(data.X, data.y).score(data.test.X, data.test.y))
        assert errors.at[0, f"{name}, test"] == pytest.approx(error, abs=0.7)  # threads change the rounding
    assert by_size.loc[1, ["1", "6"]].tolist() == errors.loc[0, ["DBN, test", "PB-DBN, test"]].tolist()
    np.testing.assert_allclose(times["Eq. 10"] - times["Eq. 9"], 5 * times["t_rbm"])
    assert (tmp_path / "member_filters.png").exists()
    ours = pd.read_csv(tmp_path / "equal_time.csv", index_col="method").loc[pseudo_boost.OURS]
    assert ours["test"] == pytest.approx(100 * results.trials["test_error"].iloc[-1])
    kept = [one for one in results.raw_trials if one["method"] != results.methods[3]]
    table_1 = pseudo_boost.exhibits(replace(results, raw_trials=kept))[0].content
    assert table_1["control, test"].isna().tolist() == [False, True]


def test_a_method_gets_the_epochs_that_fill_its_rivals_time(digits, monkeypatch):
    def by_a_steady_clock(records):
        stages = [record["stage"] for record in records]
        return {f"{stage}_seconds": float(stages.count(stage)) for stage in ("pretrain", "finetune")}

    monkeypatch.setattr(trial, "_seconds", by_a_steady_clock)
    methods = {
        "timed": BoostedDBNClassifier((4,), n_estimators=2, pretrain_epochs=1, cv=None),
        "rival": DBNClassifier((4,), pretrain_epochs=2, finetune_epochs=5, cv=None),
    }
    study = Study("", methods, Dataset(*digits).rows(slice(200)).split(0.2, 0), range(1), timed_by={"timed": "rival"})
    seconds = study.run(None, Workers(n_jobs=1)).trials[["pretrain_seconds", "finetune_seconds"]]
    assert seconds.to_numpy().tolist() == [[1, 6], [2, 5]]


@pytest.mark.usefixtures("no_reconstruction_plots")
def test_the_compare_command(cli, tmp_path):
    result = cli(
        "compare",
        "digits",
        "--trainers",
        "cd,ga",
        "--trials",
        2,
        "--layers",
        6,
        "--epochs",
        1,
        "--finetune-epochs",
        1,
        "--jobs",
        1,
        "-o",
        tmp_path,
    )
    assert "no pre-training" in result.stdout
    assert len(pd.read_csv(tmp_path / "trials.csv")) == 8


def test_plots_draw_the_model_on_the_given_axis(digits):
    X, y = digits
    model, axes = RBM(4, n_iter=3).fit(X), Figure().subplots(5)
    first_tile = plots.plot_filters(model, axes[0]).images[0].get_array()[:8, :8]
    np.testing.assert_allclose(first_tile.ravel() * np.abs(model.components_[0]).max(), model.components_[0], atol=1e-6)
    assert list(plots.plot_history(model, axes[1]).lines[0].get_ydata()) == [
        r["reconstruction_error"] for r in model.history_
    ]
    plots.plot_reconstructions(model, X, axes[2])
    plots.plot_samples(model, axes[3])
    plots.plot_row_weights(BoostedDBNClassifier((4,), n_estimators=2, finetune_epochs=1).fit(X, y), axes[4])
    assert all(ax.has_data() for ax in axes)


@pytest.mark.usefixtures("no_reconstruction_plots")
def test_a_study_over_the_number_of_labels(cli, digits, tmp_path, monkeypatch):
    monkeypatch.setattr("deepbelief.finetuning.unlabelled.Pool.of", lambda *_: pytest.fail("more than pre-training"))
    options = {"n_trials": 2, "hidden_layer_sizes": (16,), "epochs": 1, "finetune_epochs": 10, "n_jobs": 1}
    results = compare(*digits, ["cd"], n_labels=[600, 20], folder=tmp_path, **options)
    errors = results.by_labels.pivot(index="trainer", columns="labels", values="mean")
    assert (errors.index.tolist(), errors.columns.tolist()) == (["cd", "gradient", "no pre-training"], [20, 600])
    assert (errors[600] < errors[20] - 0.1).all()
    assert results.by_labels["p_value"].isna().tolist() == [True, False, False] * 2
    assert (tmp_path / "labels.png").exists()
    assert "from 10 to the 1,438" in cli("compare", "digits", "--labels", "5,50", "-o", tmp_path, ok=False).stderr


def test_few_labels_cover_every_class_and_are_among_more():
    data = Dataset(np.arange(200)[:, None], np.repeat([0, 1, 2], [150, 48, 2]))
    (few, rest), (more, _) = (few_labels(data, n, 0) for n in (3, 40))
    assert (sorted(few.y), len(rest), np.bincount(more.y).tolist()) == ([0, 1, 2], 197, [29, 10, 1])
    assert np.isin(few.X, more.X).all()
