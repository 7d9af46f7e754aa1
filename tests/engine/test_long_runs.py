import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from sklearn.base import clone

from deepbelief import DBM, DBN, RBM, BoostedDBNClassifier, BoostedDBNRegressor, DBNAutoencoder, DBNClassifier, load
from deepbelief.engine import loop
from deepbelief.engine.checkpoint import Checkpoints
from deepbelief.trainers import CMAES, PCD, TRAINERS

STACK = {"hidden_layer_sizes": (6, 5), "pretrain_epochs": 2}
MODELS = [
    *(RBM(4, trainer=name, n_iter=3) for name in TRAINERS),
    *(RBM(4, trainer=CMAES(covariance=kind), n_iter=3) for kind in ("diagonal", "limited")),
    RBM(4, trainer=PCD(n_temperatures=3), n_iter=3, visible_units="gaussian"),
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


def unbroken_and_resumed(model, X, y, tmp_path, monkeypatch):
    unbroken, write = clone(model).set_params(random_state=0).fit(X, y), Checkpoints.write

    def write_and_stop(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "_CHECKPOINT_TIME_SHARE", np.inf)
    monkeypatch.setattr(Checkpoints, "write", write_and_stop)
    for _ in unbroken.history_:
        with pytest.raises(KeyboardInterrupt):
            clone(unbroken).set_params(checkpoint=tmp_path).fit(X, y)
    return unbroken, clone(unbroken).set_params(checkpoint=tmp_path).fit(X, y)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_a_fit_stopped_after_every_epoch_ends_as_an_unbroken_one(model, digits, tmp_path, monkeypatch):
    X, y = digits[0][:300].copy(), digits[1][:300]
    X[::9, 20] = np.nan
    unbroken, resumed = unbroken_and_resumed(model, X, y, tmp_path, monkeypatch)
    method = next(name for name in ("predict_proba", "predict", "transform") if hasattr(model, name))
    np.testing.assert_array_equal(getattr(resumed, method)(X), getattr(unbroken, method)(X))
    assert [r | {"seconds": 0} for r in resumed.history_] == [r | {"seconds": 0} for r in unbroken.history_]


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
def test_resuming_a_killed_command(cli, tmp_path, stop):
    arguments = [
        "train",
        "digits",
        "--layers",
        "32,16",
        "--boost",
        "2",
        "--finetune-epochs",
        "40",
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
        process.send_signal(stop)
    assert not (tmp_path / "m").exists()
    (tmp_path / "m.checkpoint" / "test" / ".cut-short.partial").write_bytes(b"half of a write")
    assert "--resume" in cli(*arguments, tmp_path / "m", ok=False).stderr
    assert "other settings" in cli(*arguments, tmp_path / "m", "--resume", "--seed", 1, ok=False).stderr
    cli(*arguments, tmp_path / "m", "--resume")
    cli(*arguments, tmp_path / "whole")
    resumed, whole = (cli("predict", tmp_path / name, "digits", "--proba").stdout for name in ("m", "whole"))
    assert resumed == whole


RANK_SCRIPT = """
import sys, torch.distributed as dist
from sklearn.datasets import load_digits
from deepbelief import DBNAutoencoder, DBNClassifier, RBM, save
dist.init_process_group("gloo")
X, y = load_digits(return_X_y=True)
models = {"cd": RBM(32), "es": RBM(32, trainer="es"), "tuned": DBNClassifier((64,), preset="fast")}
for name, model in (models | {"coder": DBNAutoencoder((8,), pretrain_epochs=1, finetune_epochs=9)}).items():
    save(model.set_params(distributed=True).fit(X[::2] / 16, y[::2]), f"{sys.argv[1]}/{name}{dist.get_rank()}")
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
def test_two_ranks_end_with_the_same_weights_and_one_process_quality(digits, tmp_path, monkeypatch):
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
