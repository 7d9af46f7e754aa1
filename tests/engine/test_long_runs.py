import signal
import socket
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import TimeSeriesSplit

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
)
from deepbelief.engine import loop
from deepbelief.engine.checkpoint import Checkpoints
from deepbelief.finetuning import recipe
from deepbelief.trainers import CMAES, ES, PCD, TRAINERS

STACK = {"hidden_layer_sizes": (6, 5), "pretrain_epochs": 2}
MODELS = [
    *(RBM(4, trainer=name, n_iter=3) for name in TRAINERS),
    *(RBM(4, trainer=CMAES(covariance=kind), n_iter=3) for kind in ("diagonal", "limited")),
    RBM(4, trainer=PCD(n_temperatures=3), n_iter=3, visible_units="gaussian"),
    RBM(4, trainer=ES(fitness="sparse"), n_iter=3),
    DBM(joint_epochs=2, **STACK),
    DBN(updown_epochs=2, use_labels=True, **STACK),
    DBNAutoencoder(finetune_epochs=2, **STACK),
    DBNClassifier(finetune_epochs=3, head_epochs=2, early_stopping=True, dropout=0.2, **STACK),
    DBNClassifier(finetune_epochs=3, **STACK),
    BoostedDBNRegressor(n_estimators=2, finetune_epochs=2, cv=2, **STACK),
    DBNClassifier(finetune_epochs=2, solver="cg", **STACK),
    *(
        BoostedDBNClassifier(n_estimators=2, finetune_epochs=2, sharing=s, resample=True, **STACK)
        for s in ("frozen", "none")
    ),
]


def unbroken_and_resumed(model, X, y, tmp_path, monkeypatch, **options):
    unbroken, write = clone(model).set_params(random_state=0).fit(X, y, **options), Checkpoints.write

    def write_and_stop(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "_CHECKPOINT_TIME_SHARE", np.inf)
    monkeypatch.setattr(Checkpoints, "write", write_and_stop)
    for _ in unbroken.history_:
        with pytest.raises(KeyboardInterrupt):
            clone(unbroken).set_params(checkpoint=tmp_path).fit(X, y, **options)
    resumed = clone(unbroken).set_params(checkpoint=tmp_path).fit(X, y, **options)
    assert [r | {"seconds": 0} for r in resumed.history_] == [r | {"seconds": 0} for r in unbroken.history_]
    return unbroken, resumed


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_a_fit_stopped_after_every_epoch_ends_as_an_unbroken_one(model, digits, tmp_path, monkeypatch):
    X, y = digits[0][:300].copy(), digits[1][:300]
    X[::9, 20] = np.nan
    unbroken, resumed = unbroken_and_resumed(model, X, y, tmp_path, monkeypatch)
    method = next(name for name in ("predict_proba", "predict", "transform") if hasattr(model, name))
    np.testing.assert_array_equal(getattr(resumed, method)(X), getattr(unbroken, method)(X))


@pytest.mark.parametrize(
    "case", ["evolved settings", "race", "intervals", "validation rows", "unlabelled rows", "multilabel", "boosted"]
)
def test_a_committee_resumes_in_every_round(case, people, tmp_path, monkeypatch):
    X, y = people[0][:60].assign(age=people[0]["age"].mask(lambda ages: ages > 65)), people[1][:60]
    short = replace(recipe.PRESETS["fast"], steps=6, wide_length=0.008, continuations=((2, 1.0),))
    monkeypatch.setitem(recipe.PRESETS, "fast", replace(short, n_generations=int(case == "evolved settings")))
    monkeypatch.setattr("deepbelief.estimators.supervised.is_large", lambda *_: case == "race")
    settings = {"hidden_layer_sizes": (6,), "preset": "fast"}
    model, y, options = {
        "intervals": (DBNRegressor(cv=TimeSeriesSplit(2), **settings), X["income"], {}),
        "validation rows": (DBNClassifier(**settings), y, {"X_val": people[0][60:90], "y_val": people[1][60:90]}),
        "unlabelled rows": (DBNClassifier(**settings), y, {"X_unlabeled": people[0][60:90]}),
        "multilabel": (DBNClassifier(**settings), np.column_stack([y == "yes", X["job"] == "pilot"]), {}),
        "boosted": (BoostedDBNClassifier(n_estimators=2, **settings), y, {"groups": np.arange(60) // 4}),
    }.get(case, (DBNClassifier(**settings), y, {}))
    X = X.drop(columns="income") if case == "intervals" else X
    unbroken, resumed = unbroken_and_resumed(model, X, y, tmp_path, monkeypatch, **options)
    method = "predict_interval" if case == "intervals" else "predict_proba"
    np.testing.assert_array_equal(getattr(resumed, method)(X), getattr(unbroken, method)(X))
    np.testing.assert_array_equal(resumed.feature_importances_, unbroken.feature_importances_)
    assert resumed.oof_score_ == unbroken.oof_score_


@pytest.mark.parametrize(
    "model",
    [
        RBM(4, n_iter=2),
        DBN(updown_epochs=1, **STACK),
        DBM(joint_epochs=2, **STACK),
        DBNAutoencoder(finetune_epochs=2, **STACK),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.usefixtures("brief_training")
def test_a_model_of_words_numbers_and_gaps_resumes(model, people, tmp_path, monkeypatch):
    X = people[0][:120].mask(np.random.default_rng(0).random((120, 3)) < 0.1)
    unbroken, resumed = unbroken_and_resumed(model, X, None, tmp_path, monkeypatch)
    np.testing.assert_array_equal(resumed.anomaly_score(X), unbroken.anomaly_score(X))
    assert resumed.impute(X).equals(unbroken.impute(X))


@pytest.mark.parametrize(
    ("model", "hidden_share"),
    [(RBM(4, n_iter=2, unroll_steps=12), 0.1), (DBM(joint_epochs=2, **STACK), 0.1), (RBM(4, n_iter=1), 0.85)],
    ids=["unrolled", "DBM", "mostly empty"],
)
def test_a_model_of_a_table_resumes_too(model, hidden_share, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((200, 50)) < hidden_share, np.nan, rng.normal(size=(200, 50)))
    unbroken, resumed = unbroken_and_resumed(model, X, None, tmp_path, monkeypatch)
    np.testing.assert_array_equal(resumed.impute(X), unbroken.impute(X))


def test_other_data_or_settings_are_refused(digits, tmp_path):
    model = RBM(4, n_iter=1, checkpoint=tmp_path).fit(digits[0])
    np.testing.assert_array_equal(clone(model).fit(digits[0]).components_, model.components_)
    for other, X in (clone(model), digits[0][::-1]), (clone(model).set_params(trainer__k=2), digits[0]):
        with pytest.raises(ValueError, match="other data or other settings"):
            other.fit(X)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_live_command_is_left_alone_and_a_killed_one_resumes(cli, tmp_path, stop):
    arguments = [
        "train",
        "digits",
        "--layers",
        "32,16",
        "--boost",
        "2",
        "--finetune-epochs",
        "8",
        "--preset",
        "fast",
        "--set",
        "weight_decay=0.1",
        "-q",
        "-o",
    ]
    command = [sys.executable, "-m", "deepbelief", *arguments, tmp_path / "m"]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        while not (tmp_path / "m.checkpoint" / "test" / "stage-003.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.002)
        process.send_signal(signal.SIGSTOP)  # alive, and in no danger of finishing
        try:
            refusals = [cli(*arguments, tmp_path / "m", *more, ok=False) for more in ([], ["--resume"], ["--restart"])]
        finally:
            process.send_signal(stop)
            process.send_signal(signal.SIGCONT)
    assert all("still running" in refusal.stderr and "interrupted" not in refusal.stderr for refusal in refusals)
    assert not (tmp_path / "m").exists()
    (tmp_path / "m.checkpoint" / "test" / ".cut-short.partial").write_bytes(b"half of a write")
    assert "--resume" in cli(*arguments, tmp_path / "m", ok=False).stderr
    assert "other settings" in cli(*arguments, tmp_path / "m", "--resume", "--seed", 1, ok=False).stderr
    cli(*arguments, tmp_path / "m", "--resume")
    cli(*arguments, tmp_path / "whole")
    resumed, whole = (cli("predict", tmp_path / name, "digits", "--proba").stdout for name in ("m", "whole"))
    assert resumed == whole
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "whole"]


RANK_SCRIPT = """
import itertools, pathlib, sys, pytest, torch.distributed as dist
from sklearn.base import clone
from sklearn.datasets import load_digits
from deepbelief import DBNAutoencoder, DBNClassifier, RBM, save
from deepbelief.files import reserved
dist.init_process_group("gloo")
X, y = load_digits(return_X_y=True)
models = {"cd": RBM(32), "es": RBM(32, trainer="es"), "tuned": DBNClassifier((64,), preset="fast")}
for name, model in (models | {"coder": DBNAutoencoder((8,), pretrain_epochs=1, finetune_epochs=9)}).items():
    save(model.set_params(distributed=True).fit(X[::2] / 16, y[::2]), f"{sys.argv[1]}/{name}{dist.get_rank()}")

def stop_at(epoch):
    epochs = itertools.count(1)
    return lambda stage, model: sys.exit() if next(epochs) == epoch else {}

folder = pathlib.Path(sys.argv[1], "work")
whole = DBNClassifier((8,), trainer="pcd", pretrain_epochs=4, finetune_epochs=4, cv=2, preset="fast", random_state=0)
broken = clone(whole.set_params(distributed=True).fit(X[:300], y[:300])).set_params(checkpoint=folder)
for epoch in 2, 4, 2:
    with pytest.raises(SystemExit):
        broken.fit(X[:300], y[:300], monitor=stop_at(epoch))
assert (folder / "stage-001.safetensors").exists()
assert (broken.fit(X[:300], y[:300]).predict_proba(X) == whole.predict_proba(X)).all()
with pytest.raises(ValueError, match="other data"):
    broken.fit(X[:200], y[:200])
if dist.get_rank() == 0:
    with pytest.raises(ValueError, match="another number of processes"):
        clone(broken).set_params(distributed=False).fit(X[:300], y[:300])
with reserved(folder if dist.get_rank() == 0 else folder / "other"), pytest.raises(OSError, match="in use"):
    broken.fit(X[:300], y[:300])
dist.destroy_process_group()
"""


def torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = ["--master-addr", "127.0.0.1", "--master-port", str(probe.getsockname()[1])]
    subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *address, *arguments],
        check=True,
        timeout=200,
    )


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_two_ranks_resume_and_end_with_the_same_weights_and_one_process_quality(digits, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    (tmp_path / "fit.py").write_text(RANK_SCRIPT)
    torchrun(tmp_path / "fit.py", tmp_path)
    X, y = digits
    for name in "cd", "es", "tuned", "coder":
        first, second = load(tmp_path / f"{name}0"), load(tmp_path / f"{name}1")
        np.testing.assert_equal(*([p.detach().numpy() for p in m.to_torch().parameters()] for m in (first, second)))
        alone = clone(first).set_params(random_state=0).fit(X[::2], y[::2])
        if name == "tuned":
            assert first.score(X[1::2], y[1::2]) > alone.score(X[1::2], y[1::2]) - 0.025
        else:
            assert first.reconstruction_error(X[1::2]).mean() < 1.2 * alone.reconstruction_error(X[1::2]).mean()
    torchrun("-m", "deepbelief", "train", "digits", "--preset", "fast", "-q", "-o", tmp_path / "m")
    assert load(tmp_path / "m").score(X * 16, y) > 0.97
    assert not (tmp_path / "m.checkpoint").exists()
