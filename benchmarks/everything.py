"""Every public method and command, small and large, against its floor; and growth at ten times the rows."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import images, main, median_seconds, row, table, timed
from torch.overrides import TorchFunctionMode

from deepbelief import (
    DBM,
    DBN,
    RBM,
    BoostedDBNClassifier,
    BoostedDBNRegressor,
    DBNAutoencoder,
    DBNClassifier,
    DBNRegressor,
    load,
    save,
)
from deepbelief.kernels.products import product

CALL_SECONDS = 1e-4  # about what scikit-learn's input checks take


def peak_flops():
    square = torch.rand(2048, 2048)
    return 2 * 2048**3 / min(timed(partial(product, square, square))[1] for _ in range(30))


class Flops(TorchFunctionMode):
    """Of dense products. PyTorch's own counter takes minutes over a fit of many small steps."""

    def __init__(self, work):
        self.total = 0
        with self:
            work()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result, name = function(*args, **kwargs or {}), getattr(function, "__name__", "")
        if name in ("mm", "bmm", "matmul", "addmm", "baddbmm") or name.startswith("_linear_pointwise"):
            self.total += 2 * result.numel() * args["add" in name].shape[-1]
        return result


def calls(X, y, width):
    """Each model's fit comes before its other methods."""
    sizes, short = (width, width // 2), {"pretrain_epochs": 1, "random_state": 0}
    tuned = short | {"finetune_epochs": 1}
    fixed, numbers = tuned | {"weight_decay": 0.01, "cv": None}, pd.factorize(y)[0]
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    for trainer in "pcd", "es", "gradient", "cmaes", "ga":
        rows = X[:500] if trainer in ("cmaes", "ga") else X
        yield f"RBM.fit, {trainer}", partial(RBM(width, trainer=trainer, n_iter=1, batch_size=100).fit, rows)
    models = RBM(width, n_iter=1), DBN(sizes, **short), DBNAutoencoder(sizes, **tuned), DBNRegressor(sizes, **fixed)
    for model in *models, DBNClassifier(sizes, **fixed), BoostedDBNClassifier(sizes, **fixed):
        arguments = {"fit": (X, numbers), "partial_fit": (X, numbers), "impute": (gappy[:2000],), "sample": (100,)}
        by_row = "predict predict_proba transform reconstruct reconstruction_error anomaly_score score_samples gibbs"
        for method, given in (arguments | dict.fromkeys(by_row.split(), (X,))).items():
            if hasattr(model, method):
                yield f"{type(model).__name__}.{method}", partial(getattr(model, method), *given)
        if hasattr(model, "inverse_transform"):
            yield f"{type(model).__name__}.inverse_transform", partial(model.inverse_transform, model.transform(X))
        if hasattr(model, "log_likelihood"):
            yield f"{type(model).__name__}.log_likelihood", partial(model.log_likelihood, X, n_steps=100)


def resampled(name, n_rows, amounts_type="number"):
    """A real table's rows, drawn with replacement and with 3% of noise on the amounts, and their labels as `target`."""
    X, _, y, _ = table(name, 0)
    rows = X.assign(target=y).sample(n_rows, replace=True, random_state=0).reset_index(drop=True)
    amounts = X.select_dtypes(amounts_type).columns
    rows[amounts] = (rows[amounts] * np.random.default_rng(0).normal(1, 0.03, rows[amounts].shape)).round(2)
    return rows


def table_calls(n_rows):
    """On a DataFrame of numbers, categories and gaps, with default layers and one pass."""
    X = resampled("credit", n_rows).drop(columns="target")
    y, tuned = X.pop("Price"), {"pretrain_epochs": 1, "finetune_epochs": 1, "random_state": 0}
    given = X.iloc[0, :2].dropna().to_dict()
    for model, methods in [
        (
            RBM(n_iter=1, unroll_steps=300),
            "transform reconstruct impute anomaly_score anomaly_shares flag_anomalies score_samples",
        ),
        (DBN(pretrain_epochs=1, unroll_steps=300), "transform impute anomaly_score"),
        (DBM(pretrain_epochs=1, joint_epochs=1), "transform impute anomaly_score"),
        (DBNRegressor(**tuned), "predict predict_interval transform"),
        (BoostedDBNRegressor(**tuned), "predict"),
    ]:
        name = type(model).__name__
        yield f"{name}.fit", partial(model.fit, X, y)
        yield from ((f"{name}.{method}", partial(getattr(model, method), X)) for method in methods.split())
        if hasattr(model, "sample"):
            yield f"{name}.sample, given", partial(model.sample, n_rows // 100, given=given)


def _beside_floors(inputs):
    """The floor is a method's matrix products at the machine's peak, plus 0.1 ms. Counting them is the warm-up."""
    peak, results = peak_flops(), []
    for size, works in inputs.items():
        for name, work in works:
            floor, seconds = Flops(work).total / peak + CALL_SECONDS, timed(work)[1]
            results.append((seconds / floor, name, size, 1000 * seconds, 1000 * floor))
    row("times the floor", "method", "input", "ms", f"floor at {peak / 1e9:.0f} GFLOP/s")
    for result in sorted(results, reverse=True):
        row(*result)


def methods():
    (X, _, y, _), large = table("vehicle", 0), images("mnist").rows(slice(10_000))
    _beside_floors({"small": calls(X.to_numpy(float), y, 128), "large": calls(large.X, large.y, 500)})


def table_methods():
    _beside_floors({f"{n_rows:,} rows": table_calls(n_rows) for n_rows in (5000, 50_000)})


def _python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True, text=True).stdout


def _command_seconds(n_rows, folder):
    """Each command's seconds on a mixed table with gaps, and those of a program that only reads it."""
    data, model, regressor, rbm, out = (folder / name for name in ("data.csv", "model", "regressor", "rbm", "out.csv"))
    resampled("credit", n_rows).to_csv(data, index=False)
    commands = {
        "train": (data, "--preset", "fast", "-o", model),
        "train, numbers": (data, "--preset", "fast", "--target", "Price", "-o", regressor),
        "train, rbm": (data, "--model", "rbm", "-o", rbm),
        "predict": (model, data, "--probabilities", "-o", out),
        "predict, intervals": (regressor, data, "--interval", 0.9, "-o", out),
        "evaluate": (model, data),
        "evaluate, report": (model, data, "--report", out.with_suffix(".html")),
        "transform": (rbm, data, "-o", out),
        "score": (rbm, data, "-o", out),
        "score, alarms": (rbm, data, "--shares", "--false-alarms", 0.01, "-o", out),
        "impute": (rbm, data, "-o", out),
        "impute, draws": (rbm, data, "--draws", 3, "-o", out),
        "sample": (rbm, "-n", n_rows // 100, "-o", out),
        "sample, given": (rbm, "-n", n_rows // 100, "--given", "Age=30", "-o", out),
        "inspect": (model,),
        "export": (model, "-o", out.with_suffix(".onnx")),
    }
    programs = {"floor": ("-c", "import sys, torch, sklearn.base, pandas; pandas.read_csv(sys.argv[1])", data)}
    programs |= {name: ("-m", "deepbelief", name.split(",")[0], *rest) for name, rest in commands.items()}
    return {name: timed(partial(_python, *program))[1] for name, program in programs.items()}


def commands(sizes=(3000, 30_000, 300_000)):
    """The floor is importing PyTorch, scikit-learn and pandas, and reading the file."""
    row("--help", *median_seconds({"help": partial(_python, "-m", "deepbelief", "--help")}).values())
    with tempfile.TemporaryDirectory() as folder:
        seconds, model = [_command_seconds(n_rows, Path(folder)) for n_rows in sizes], Path(folder) / "model"
        row("save, load", *median_seconds({1: partial(save, load(model), model), 2: partial(load, model)}).values())
    row("seconds", *(f"{n_rows:,} rows" for n_rows in sizes))
    for name in seconds[0]:
        row(name, *(own[name] for own in seconds))


_GROWTH = """
import sys, time, numpy as np
from deepbelief import DBNClassifier
X, y, start = np.load(sys.argv[1]), np.load(sys.argv[2]), time.perf_counter()
DBNClassifier((256, 128), pretrain_epochs=1, finetune_epochs=1, batch_size=256).fit(X, y).predict(X)
print(time.perf_counter() - start, peak() - X.nbytes / 1e6)
"""


def growth():
    """Fit and predict on uint8 images: seconds, and peak MB beyond the input. Linux only."""
    data = images("mnist")
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder) / "X.npy", Path(folder) / "y.npy"
        for copies in 1, 10:
            np.save(files[0], np.tile((data.X * 255).round().astype(np.uint8), (copies, 1)))
            np.save(files[1], np.tile(data.y, copies))
            runs = [list(map(float, _python("-c", _PEAK + _GROWTH, *files).split())) for _ in range(3)]
            row(copies * len(data), *np.median(runs, axis=0))


_PEAK = """
def peak():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line) * 1024 / 1e6
"""
_MANY_CLASSES = """
import sys, numpy as np
from deepbelief import load
model, X = load(sys.argv[1]), np.random.default_rng(1).standard_normal((200_000, 20), np.float32)
before = peak()
model.predict(X)
print(peak() - before)
"""
_TRAIN = """
import atexit
from deepbelief.cli import main
atexit.register(lambda: print(peak()))
main()
"""


def large():
    """MB to predict 200,000 labels of 1,000 classes; seconds and MB to train on a million rows. Linux only."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        data, model = Path(folder) / "data.csv", Path(folder) / "model"
        save(DBNClassifier(preset="fast").fit(rng.normal(size=(4000, 20)), np.arange(4000) % 1000), model)
        row("predict", float(_python("-c", _PEAK + _MANY_CLASSES, model)))
        resampled("churn", 1_000_000, float).to_csv(data, index=False)
        command = "train", data, "--preset", "fast", "--no-refit", "-o", model
        output, seconds = timed(partial(_python, "-c", _PEAK + _TRAIN, *command))
        row("train", seconds, float(output.split()[-1]))


if __name__ == "__main__":
    main(methods, table_methods, commands, growth, large)
