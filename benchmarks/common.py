"""What the benchmarks share: data, timing and tables. docs/benchmarks.md says how to run them."""

import argparse
import os
import statistics
import time
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split

from deepbelief.data.loading import load_dataset

warnings.simplefilter("ignore", ConvergenceWarning)
_parser = argparse.ArgumentParser()
_parser.add_argument("parts", nargs="*")
_parser.add_argument("--device", default="cpu")
ARGUMENTS = _parser.parse_args()
DEVICE = ARGUMENTS.device
REGRESSIONS = ("ames", "concrete", "hotel")
CLASSIFICATIONS = (
    "attrition",
    "caravan",
    "cells",
    "churn",
    "credit",
    "hpc",
    "letter",
    "satellite",
    "shuttle",
    "sonar",
    "vehicle",
    "votes",
)
TABLES = tuple(sorted(REGRESSIONS + CLASSIFICATIONS))
SEEDS = tuple(range(int(os.environ.get("SPLITS", 3))))


@cache
def images(name):
    """A named data set, from the folder in $MNIST or $FASHION_MNIST if that is set."""
    return load_dataset(os.environ.get(name.upper().replace("-", "_"), name))


def table(name, seed):
    """X_train, X_test, y_train and y_test of $TABLES/NAME.csv.gz, whose label is the column `target`."""
    X = pd.read_csv(Path(os.environ["TABLES"]) / f"{name}.csv.gz")
    y = X.pop("target").to_numpy(float if name in REGRESSIONS else None)
    return train_test_split(X, y, test_size=0.25, random_state=seed, stratify=None if y.dtype.kind == "f" else y)


def timed(work):
    start = time.perf_counter()
    result = work()
    if DEVICE != "cpu":
        torch.accelerator.synchronize()
    return result, time.perf_counter() - start


def median_seconds(works, repeats=3):
    """The contenders take turns, so that a slow spell hits them all."""
    times = {name: [] for name in works}
    for _ in range(repeats):
        for name, work in works.items():
            times[name].append(timed(work)[1])
    return {name: statistics.median(values) for name, values in times.items()}


def error(model, X, y):
    """Test error in %, or RMSE."""
    predictions = model.predict(X)
    return np.sqrt(np.mean((predictions - y) ** 2)) if y.dtype.kind == "f" else 100 * np.mean(predictions != y)


def spread(values):
    return f"{np.mean(values):.3g} ± {np.std(values, ddof=1):.2g}" if len(values) > 1 else f"{values[0]:.3g}"


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def row(*cells):
    print(
        "| " + " | ".join(f"{c:.3g}" if isinstance(c, float | np.floating) else str(c) for c in cells) + " |",
        flush=True,
    )


def main(*parts):
    """Run the parts named on the command line, or all of them."""
    by_name = {part.__name__: part for part in parts}
    for name in ARGUMENTS.parts or by_name:
        print(f"\n## {name}", flush=True)
        by_name[name]()
