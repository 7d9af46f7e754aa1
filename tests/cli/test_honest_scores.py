import json
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from deepbelief import load
from deepbelief.cli import validation
from deepbelief.estimators.supervised import Supervised

TINY = ["--layers", 8, "--pretrain-epochs", 0, "--finetune-epochs", 2, "--preset", "fast", "-q"]
N_ROWS = 100


@pytest.fixture
def fits(monkeypatch, tmp_path):
    """For each fit, the first column's values on the two sides of each fold."""
    monkeypatch.chdir(tmp_path)
    seen, fit, train = [], Supervised.fit, Supervised._train

    def spy_on_fit(self, X, y, **arguments):
        parts = [part.values[:, 0] for part in (X, arguments.get("X_val")) if part is not None]
        seen.append(np.concatenate(parts))
        return fit(self, X, y, **arguments)

    def spy_on_train(self, problem, *arguments):
        seen[-1] = [(seen[-1][split.train], seen[-1][split.held_out]) for split in problem.splits]
        return train(self, problem, *arguments)

    monkeypatch.setattr(Supervised, "fit", spy_on_fit)
    monkeypatch.setattr(Supervised, "_train", spy_on_train)
    return seen


def rows_of(folds):
    return np.unique(np.concatenate([side for fold in folds for side in fold]))


def diary():
    """Two rows a day, whose `x` tells the day."""
    days = np.arange(N_ROWS) // 2
    dates = (pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D")).strftime("%d/%m/%Y")
    return pd.DataFrame({"x": days + 0.5, "day": dates, "label": ["a", "b"] * (N_ROWS // 2)})


@pytest.mark.parametrize(
    ("order", "options"),
    [
        (slice(None), []),
        (slice(None, None, -1), ["--drop", "day", "--boost", 2]),
        (np.random.default_rng(0).permutation(N_ROWS), ["--time", "day", "--set", "cv=2"]),
        (slice(None), ["--set", "early_stopping=true"]),
    ],
)
def test_the_test_and_the_folds_of_both_fits_lie_in_the_future(cli, fits, order, options):
    diary().iloc[order].to_csv("t.csv", index=False)
    shown = cli("train", "t.csv", "-o", "m", *options, *TINY).stdout
    assert "order of 'day'" in shown
    assert "test is on the latest rows" in shown
    assert [rows_of(folds).max() for folds in fits] == [39.5, 49.5]
    assert all(train.max() < held_out.min() for folds in fits for train, held_out in folds)
    assert load("m").cv in ("auto", 2)


def test_large_data_has_one_fold_in_time(cli, fits, monkeypatch):
    monkeypatch.setattr(validation, "is_large", lambda *_: True)
    diary().to_csv("t.csv", index=False)
    cli("train", "t.csv", "-o", "m", "--no-refit", *TINY)
    [[(train, held_out)]] = fits
    assert train.max() < held_out.min()


@pytest.mark.parametrize(("order", "options"), [(slice(None), ["--shuffle"]), (np.arange(N_ROWS) * 37 % N_ROWS, [])])
def test_random_rows_on_request_or_without_an_order(cli, fits, order, options):
    diary().iloc[order].to_csv("t.csv", index=False)
    assert "latest" not in cli("train", "t.csv", "-o", "m", "--no-refit", *options, *TINY).stdout
    assert rows_of(fits[0]).max() > 45


@pytest.mark.parametrize("by_column", [True, False])
def test_groups_and_duplicates_stay_on_one_side(cli, fits, by_column):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(40, 3)), columns=["x", "u", "v"]).assign(label=["a", "b"] * 20)
    table = pd.concat([table] * 3).sample(frac=1, random_state=0)
    if by_column:
        table = table.assign(u=rng.normal(size=120), patient=[f"p{n}" for n in table.index])
    table.to_csv("t.csv", index=False)
    shown = cli("train", "t.csv", "-o", "m", *["--group", "patient"] * by_column, *TINY).stdout
    assert ("40 groups in 'patient'" if by_column else "80 rows are duplicates") in shown
    assert "on 24 rows" in shown
    assert [len(rows_of(folds)) for folds in fits] == [32, 40]
    assert not any(np.intersect1d(*fold).size for folds in fits for fold in folds)
    assert list(load("m").feature_names_in_) == ["x", "u", "v"]


def test_the_users_test_file_is_never_trained_on(cli, fits):
    table = diary()
    table[:70].to_csv("t.csv", index=False)
    table[68:].iloc[:, ::-1].to_csv("new.csv", sep=";", decimal=",", index=False)
    trained = cli("train", "t.csv", "--test", "new.csv", "-o", "m", *TINY)
    assert "2 of the 32 test rows are also training rows" in trained.stderr
    assert [rows_of(folds).max() for folds in fits] == [34.5]
    assert cli("evaluate", "m", "new.csv").stdout in trained.stdout


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--time day --group site", "only one of"),
        ("--time nope", "no column 'nope'"),
        ("--time site", "needs dates or numbers"),
        ("--group label", "is the target"),
        ("--group site", "same 'site'"),
        ("--group gappy", "lacks 50"),
        ("--target late", "no training row has: True"),
        ("--test short.csv", "In short.csv: The table has no column 'day'"),
        ("--report r.pdf", "suffix must be one of .html"),
        ("--convolutional", "plain table"),
    ],
)
def test_errors_name_the_cause(cli, fits, options, cause):
    table = diary().assign(site="north", gappy=["p", None] * 50, late=np.arange(N_ROWS) > 90)
    table.to_csv("t.csv", index=False)
    table.drop(columns="day").to_csv("short.csv", index=False)
    assert cause in cli("train", "t.csv", "-o", "m", *options.split(), ok=False).stderr


@pytest.mark.parametrize("n_classes", [2, 3])
def test_scores_agree_with_scikit_learn(cli, fits, n_classes):
    rng = np.random.default_rng(0)
    y = rng.choice(n_classes, 150, p=[0.25, 0.75] if n_classes == 2 else [0.2, 0.5, 0.3])
    X = pd.DataFrame({"x": y + rng.normal(size=150), "u": rng.normal(size=150)})
    X.assign(label=y).to_csv("t.csv", index=False)
    shown = cli("train", "t.csv", "-o", "m", "--no-refit", *TINY, "--finetune-epochs", 10).stdout
    assert all(name in shown for name in ("ROC AUC", "average precision", "F1", "balanced accuracy", "log loss"))
    figures = json.loads(cli("evaluate", "m", "t.csv", "--json").stdout)
    scored = [0] if n_classes == 2 else [0, 1, 2]
    for prefix, beliefs in ("", load("m").predict_proba(X)), ("baseline_", np.tile(np.bincount(y) / 150, (150, 1))):
        expected = {
            "roc_auc": metrics.roc_auc_score(np.eye(n_classes)[y][:, scored], beliefs[:, scored]),
            "average_precision": metrics.average_precision_score(np.eye(n_classes)[y][:, scored], beliefs[:, scored]),
            "f1": metrics.f1_score(y, beliefs.argmax(1), labels=scored, average="macro", zero_division=0),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, beliefs.argmax(1)),
            "log_loss": metrics.log_loss(y, beliefs),
        }
        assert {name: figures[prefix + name] for name in expected} == pytest.approx(expected, abs=1e-5)
    X[:1].assign(label="new").to_csv("one.csv", index=False)
    figures = json.loads(cli("evaluate", "m", "one.csv", "--json", "--report", "r.html").stdout)
    assert (figures["error"], "roc_auc" in figures) == (1, False)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.texts = set(), [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.parametrize(
    ("target", "captions"), [("label", ["ROC curves", "Calibration"]), ("x", ["Residuals against predictions"])]
)
def test_a_report_is_one_page_in_which_text_stays_text(cli, fits, tmp_path, target, captions):
    labels, name = ["<script>alert(1)</script>", r"$\nope{$", "_rows"], "<b>size</b>"
    table = diary().assign(label=np.resize(labels, N_ROWS), **{name: np.arange(N_ROWS) % 7})
    table.to_csv("t.csv", index=False)
    cli("train", "t.csv", "--target", target, "-o", "m", "--no-refit", "--report", "r.html", *TINY)
    page = Page(tmp_path / "r.html")
    assert not page.tags & {"script", "b", "link"}
    assert [source[:22] for source in page.sources] == ["data:image/png;base64,"] * 3
    assert {name, "Importances", "Training history", *captions, *labels * (target == "label")} <= set(page.texts)
