import io
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from deepbelief import load
from deepbelief.data.loading import load_dataset
from deepbelief.data.options import ReadOptions

LABELS = "宽", "\x1b[2J"
FAST = ["--preset", "fast", "-q"]


@pytest.fixture
def csv(people, tmp_path):
    people[0].assign(answer=people[1]).to_csv(tmp_path / "people.csv", index=False)
    return tmp_path / "people.csv"


def table_from(result):
    return pd.read_csv(io.StringIO(result.stdout), dtype={"prediction": str})


def test_help_imports_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "deepbelief", "train", "--help"], capture_output=True, text=True
    )
    assert "--trainer" in result.stdout
    assert not {"torch", "numpy", "pandas", "sklearn"} & set(result.stderr.split())


def test_the_main_job_on_digits(cli, tmp_path):
    model = tmp_path / "m.safetensors"
    trained = cli("train", "digits", "--boost", 2, "--preset", "fast", "-o", model)
    figures = json.loads(cli("evaluate", model, "digits", "--json").stdout)
    assert figures["error"] < 0.04
    assert f"Test error {figures['error']:.2%}" in trained.stdout
    assert "finetune member 2" in trained.stderr
    assert len(table_from(cli("predict", model, "digits"))) == figures["rows"] == np.sum(figures["confusion_matrix"])
    assert list(tmp_path.iterdir()) == [model]
    assert "BoostedDBNClassifier 64-" in cli("inspect", model, "-o", tmp_path / "m.png").stdout
    assert imread(tmp_path / "m.png").std() > 0.05
    cli("export", model, "-o", tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_size > 10_000


def test_shrunk_images_are_shrunk_again_for_prediction(cli, idx_folder, tmp_path):
    cli(
        "train",
        idx_folder,
        "--shrink",
        4,
        "--layers",
        "9,30",
        "--trainer",
        "cmaes,ga",
        "--pretrain-epochs",
        1,
        "-o",
        tmp_path / "m",
        "-q",
    )
    assert load(tmp_path / "m").n_features_in_ == 16
    assert json.loads(cli("evaluate", tmp_path / "m", idx_folder, "--json").stdout)["error"] < 0.3


def test_a_table_is_matched_by_name_and_keeps_its_order(cli, csv, people, tmp_path):
    trained = cli("train", csv, "--target", "answer", "-o", tmp_path / "m", *FAST)
    assert "classification of 'answer'" in trained.stdout
    assert "commonest class" in trained.stdout
    shuffled = people[0][["job", "income", "age"]].assign(extra=1).rename(columns=str.upper)
    shuffled.to_csv(tmp_path / "new.csv", sep=";", decimal=",", index=False)
    result = table_from(cli("predict", tmp_path / "m", tmp_path / "new.csv", "--probabilities"))
    assert list(result.columns) == ["prediction", "probability_no", "probability_yes"]
    np.testing.assert_allclose(result.iloc[:, 1:], load(tmp_path / "m").predict_proba(people[0]), atol=1e-6)
    assert (result["prediction"] == people[1]).mean() > 0.95


def test_labels_as_typed_and_unlabelled_rows(cli, tmp_path):
    rows = "".join(f"{n % 2 * 10 + n / 100},{['01', '[b]1.50'][n % 2] if n % 5 else ''}\n" for n in range(60))
    (tmp_path / "t.csv").write_text("x,label\n" + rows)
    assert "[b]1.50" in cli("train", tmp_path / "t.csv", "-o", tmp_path / "m", *FAST).stdout
    assert (
        table_from(cli("predict", tmp_path / "m", tmp_path / "t.csv"))["prediction"].tolist() == ["01", "[b]1.50"] * 30
    )


def test_regression(cli, csv, tmp_path):
    assert "regression of 'age'" in cli("train", csv, "--target", "age", "-o", tmp_path / "m", *FAST).stdout
    figures = json.loads(cli("evaluate", tmp_path / "m", csv, "--json").stdout)
    assert figures["rmse"] < 0.65 * figures["baseline_rmse"]
    cli("train", csv, "--target", "age", "--boost", 2, "-o", tmp_path / "m", *FAST)
    table, ages = table_from(cli("predict", tmp_path / "m", csv, "--interval", 0.8)), pd.read_csv(csv)["age"]
    assert list(table.columns) == ["prediction", "lower", "upper"]
    assert 0.75 < ages.between(table["lower"], table["upper"]).mean() < 0.9


@pytest.mark.usefixtures("brief_training")
def test_unsupervised_commands(cli, csv, tmp_path):
    model, table = tmp_path / "m", pd.read_csv(csv, dtype=str)
    assert "unsupervised" in cli("train", csv, "--layers", "12,3", "--pretrain-epochs", 5, "-o", model, "-q").stdout
    assert table_from(cli("transform", model, csv)).shape == (400, 3)
    assert np.isfinite(table_from(cli("score", model, csv, "--likelihood"))).all(axis=None)
    assert set(table_from(cli("sample", model, "-n", 50))["job"]) == {"nurse", "smith", "pilot"}
    gappy = table.assign(
        note="kept", age=table["age"].mask(table.index == 1, "?"), job=table["job"].mask(table.index == 2)
    )
    gappy.to_csv(tmp_path / "gappy.csv", index=False)
    filled = pd.read_csv(io.StringIO(cli("impute", model, tmp_path / "gappy.csv").stdout), dtype=str)
    assert (filled != gappy).to_numpy().sum() == 2
    assert 20 < float(filled["age"][1]) < 70
    assert filled["job"][2] in set(table["job"])


def test_a_grid_of_samples_of_one_class(cli, tmp_path):
    cli(
        "train",
        "digits",
        "--model",
        "dbn",
        "--set",
        "use_labels=true",
        "--pretrain-epochs",
        2,
        "-o",
        tmp_path / "m",
        "-q",
    )
    cli("sample", tmp_path / "m", "--label", 3, "-n", 9, "-o", tmp_path / "s.png")
    assert imread(tmp_path / "s.png").std() > 0.05


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train absent.csv -o m", "no file or folder absent.csv"),
        ("train digits -o absent/m", "Cannot write absent/m"),
        ("train people.csv -o people.csv", "also an input"),
        ("train people.csv --target nope -o m", "no column 'nope'"),
        ("train people.csv --model rbm --boost 3 -o m", "--boost"),
        ("train people.csv --target job --task regression -o m", "holds text"),
        ("train digits --layers 5,x -o m", "--layers"),
        ("train digits --trainer sgd -o m", "Unknown trainer"),
        ("train digits --trainer cmaes --set trainer__covariance=full --layers 5000 -o m", "GB"),
        ("train digits --set learning_rate=1e9 --set weight_decay=0 -o m", "diverged"),
        ("train people.csv --kind age=weight -o m", "one of number, category"),
        ("predict absent people.csv -o out.json", "suffix must be one of .csv"),
        ("impute absent people.csv -o out.xlsx.gz", "suffix"),
        ("inspect absent -o out.csv", "suffix must be one of .png"),
        ("export absent -o out.pt", "suffix must be one of .onnx"),
        ("predict people.csv people.csv", "not a safetensors"),
    ],
)
def test_errors_take_one_line_and_leave_nothing(cli, csv, monkeypatch, arguments, cause):
    monkeypatch.chdir(csv.parent)
    (line,) = cli(*arguments.split(), *["-q"] * arguments.startswith("train"), ok=False).stderr.splitlines()
    assert line.startswith("error: ")
    assert cause in line
    assert list(csv.parent.iterdir()) == [csv]


@pytest.mark.usefixtures("brief_training")
def test_train_and_inspect_show_what_each_column_was_taken_for(cli, people, tmp_path):
    days = pd.date_range("2020-01-01", periods=400).strftime("%d/%m/%Y")
    people[0].assign(day=days, zip=[10115, 80331] * 200, label=people[1]).to_csv(tmp_path / "t.csv")
    trained = cli("train", tmp_path / "t.csv", "--kind", "zip=category", "-o", tmp_path / "m", *FAST)
    for shown in trained.stdout, cli("inspect", tmp_path / "m").stdout:
        assert "amount: age, income" in shown
        assert "category, 2 levels: zip" in shown
        assert "date, day first (trend, weekday, season): day" in shown
        assert "identifier, left out: Unnamed: 0" in shown


@pytest.mark.usefixtures("brief_training")
def test_predict_reads_what_impute_wrote(cli, tmp_path):
    n, words = np.arange(120), np.array(["-A1", "=b", "#REF!"])
    table = pd.DataFrame(
        {
            "+size": (n % 37 * 0.125 - 1),
            "day": pd.date_range("2021-01-01", periods=120).strftime("%d/%m/%Y"),
            "word": words[n % 3],
        }
    )
    table.assign(label=n % 3).to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    table.mask(np.arange(360).reshape(120, 3) % 31 == 0).to_csv(
        tmp_path / "gappy.csv", sep=";", decimal=",", index=False
    )
    cli("train", tmp_path / "t.csv", "-o", tmp_path / "m", *FAST)
    cli("train", tmp_path / "t.csv", "--model", "rbm", "--layers", 8, "-o", tmp_path / "rbm", "-q")
    clean = table_from(cli("predict", tmp_path / "m", tmp_path / "t.csv", "--proba"))
    for output in tmp_path / "f.csv", tmp_path / "f.xlsx", tmp_path / "f.parquet":
        cli("impute", tmp_path / "rbm", tmp_path / "gappy.csv", "-o", output)
        filled = table_from(cli("predict", tmp_path / "m", output, "--proba"))
        assert (filled != clean).any(axis=1).sum() <= 12, output
        values = load_dataset(output, ReadOptions(model=load(tmp_path / "m"))).X.values
        assert (abs(values - [1, 18688, 1]) <= [4, 90, 1]).all(), output


def test_a_poor_console_and_a_device_for_the_output(tmp_path):
    rows = "".join(f"{n % 2 + n / 1000},{LABELS[n % 2]}\n" for n in range(40))
    (tmp_path / "t.csv").write_text("质量,label\n" + rows, "utf-8")

    def run(*arguments):
        command, environment = (
            [sys.executable, "-m", "deepbelief", *arguments],
            os.environ | {"PYTHONIOENCODING": "ascii"},
        )
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True).stdout

    assert b"\x1b" not in run("train", "t.csv", "-o", "m", *FAST)
    if sys.platform != "win32":
        assert run("predict", "m", "t.csv", "-o", "/dev/stdout").decode() == "prediction\n" + "宽\n␛[2J\n" * 20
