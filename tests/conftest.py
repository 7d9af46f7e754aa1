import gc
import gzip
import os
import struct
import subprocess
import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import settings
from sklearn.datasets import load_digits
from threadpoolctl import threadpool_limits

from deepbelief.estimators.base import Estimator
from deepbelief.finetuning.recipe import PRESETS
from deepbelief.models.layer import Layer
from deepbelief.models.units import UNITS
from deepbelief.trainers.unrolling import unroll

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers have a core each, for themselves and their subprocesses
    os.environ["OMP_NUM_THREADS"] = "1"
    threadpool_limits(1)
    torch.set_num_threads(1)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the estimators run that ask for the CPU")


def pytest_configure(config):
    if (device := config.getoption("--device")) != "cpu":
        torch.zeros(1, device=device)  # fails at once if there is none
        own = Estimator._device
        Estimator._device = lambda model: torch.device(device) if model.device == "cpu" else own(model)


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that the libraries made on import


@pytest.fixture
def brief_training(monkeypatch):
    """Short automatic lengths, for tests of what goes in and out and not of how well the defaults learn."""
    for name, preset in PRESETS.items():
        monkeypatch.setitem(PRESETS, name, replace(preset, steps=preset.steps // 10))
    monkeypatch.setattr(
        "deepbelief.estimators.unrolled.unroll",
        lambda start, sources, is_held_out, steps, run: unroll(start, sources, is_held_out, steps or 60, run),
    )


@pytest.fixture(scope="session")
def digits():
    X, y = load_digits(return_X_y=True)
    return (X / 16).astype(np.float32), y


@pytest.fixture(scope="session")
def people():
    """A mixed table whose label follows from `age` and `job`."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": rng.uniform(20, 70, 400).round(2),
            "income": rng.lognormal(10, 1, 400).round(2),
            "job": rng.choice(["nurse", "smith", "pilot"], 400),
        }
    )
    return table, np.where((table["age"] > 45) ^ (table["job"] == "pilot"), "yes", "no")


def tiny_layer(n_visible=4, n_hidden=3, seed=0, scale=1.0, **kinds):
    generator = torch.Generator().manual_seed(seed)
    shapes = (n_visible, n_hidden), (n_visible,), (n_hidden,)
    return Layer(
        *(scale * torch.randn(shape, generator=generator) for shape in shapes),
        **{side: UNITS[name] for side, name in kinds.items()},
    )


def all_states(n_units):
    return np.array(list(product([0.0, 1.0], repeat=n_units)))


def joint_table(layer):
    """The unnormalised probability of every (visible, hidden) pair of a binary RBM, from the energy alone."""
    weights, visible_bias, hidden_bias = (parameter.double().numpy() for parameter in layer.parameters)
    v, h = all_states(layer.n_visible), all_states(layer.n_hidden)
    return np.exp(v @ weights @ h.T + (v @ visible_bias)[:, None] + h @ hidden_bias)


def frequencies(binary_rows):
    """How often each row of `all_states` occurs."""
    rows = np.asarray(binary_rows).round().astype(int)
    return np.bincount(rows @ 2 ** np.arange(rows.shape[1])[::-1], minlength=2 ** rows.shape[1]) / len(rows)


def idx_bytes(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def write_idx_folder(folder, digits, n_training):
    images, labels = (digits[0] * 255).reshape(-1, 8, 8), digits[1]
    for prefix, rows in ("train", slice(n_training)), ("t10k", slice(900, 1200)):
        (folder / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx_bytes(images[rows])))
        (folder / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx_bytes(labels[rows])))
    return folder


@pytest.fixture(scope="session")
def idx_folder(tmp_path_factory, digits):
    return write_idx_folder(tmp_path_factory.mktemp("idx"), digits, 900)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command line in this process, and return what a subprocess would."""
    from deepbelief.cli import main

    def run(*arguments, ok=True):
        monkeypatch.setattr(sys, "argv", ["deepbelief", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        result = subprocess.CompletedProcess(arguments, stop.value.code or 0, *capsys.readouterr())
        assert (result.returncode == 0) == ok, result.stderr
        return result

    return run
