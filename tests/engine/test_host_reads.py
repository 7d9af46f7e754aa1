"""A step that reads a tensor's value makes the host wait for a GPU. These count such reads, on any device."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from deepbelief import DBM, DBN, RBM, Conv, DBNAutoencoder, DBNClassifier, DBNRegressor
from deepbelief.engine import loop
from deepbelief.trainers import PCD

READS = {"item", "tolist", "numpy", "cpu", "nonzero", "unique", "__bool__", "__float__", "__int__", "__index__"}
SHORT = {"pretrain_epochs": 1, "finetune_epochs": 2, "preset": "fast"}


class Reads(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        index = arguments[1] if function.__name__ in ("__getitem__", "__setitem__") else None
        if function.__name__ in READS or (isinstance(index, torch.Tensor) and index.dtype is torch.bool):
            self.names.append(function.__name__)
        return function(*arguments, **options or {})


@pytest.fixture
def reads(monkeypatch):
    """Those between the making of a batch and the end of its step."""
    mode, batches = Reads(), loop.batches

    def watched(*arguments):
        for batch in batches(*arguments):
            with mode:
                yield batch

    monkeypatch.setattr(loop, "batches", watched)
    return mode.names


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        *((RBM(8, n_iter=1, trainer=name), "pixels") for name in ("cd", "es", "gradient", "ga")),
        (RBM(8, n_iter=1, trainer=PCD(n_temperatures=3)), "pixels"),
        (RBM(Conv(2, 3), n_iter=1), "pictures"),
        (RBM(8, n_iter=1, unroll_steps=4), "table"),
        (DBN((8, 4), pretrain_epochs=1, updown_epochs=1), "pixels"),
        (DBM((8, 4), pretrain_epochs=1, joint_epochs=1), "pixels"),
        (DBNAutoencoder((8, 2), pretrain_epochs=1, finetune_epochs=1, solver="adamw"), "pixels"),
        *((DBNClassifier(**SHORT), kind) for kind in ("pixels", "pictures", "table")),
        (DBNRegressor(**SHORT), "table"),
    ],
    ids=str,
)
def test_no_step_reads_a_value(model, kind, digits, people, reads):
    X = {"pixels": digits[0], "pictures": digits[0].reshape(-1, 1, 8, 8), "table": people[0]}[kind][:100]
    model.fit(X, np.arange(100) % 2, **({"X_unlabeled": X} if hasattr(model, "predict") else {}))
    assert model.history_
    assert reads == []


def test_the_count_sees_the_reads_of_a_line_search(digits, reads):
    DBNClassifier(4, solver="cg", **SHORT).fit(digits[0][:50], digits[1][:50])
    assert "__float__" in reads


def test_tensors_are_taken_as_input(digits, pytestconfig):
    X, y = (torch.from_numpy(part[:100]).to(pytestconfig.getoption("--device")) for part in digits)
    from_tensors = DBNClassifier(random_state=0, **SHORT).fit(X.requires_grad_(), y)
    from_arrays = DBNClassifier(random_state=0, **SHORT).fit(digits[0][:100], digits[1][:100])
    np.testing.assert_allclose(from_tensors.predict_proba(X), from_arrays.predict_proba(digits[0][:100]), atol=1e-4)
