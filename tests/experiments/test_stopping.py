import multiprocessing
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from deepbelief import compare
from deepbelief.experiments.workers import _run_for
from deepbelief.files import reserved

TINY = {"trainers": ["cd"], "hidden_layer_sizes": (4,), "epochs": 1, "n_trials": 1, "n_jobs": 1}


@pytest.fixture
def study(digits, tmp_path, monkeypatch):
    monkeypatch.setattr("deepbelief.experiments.study.write_report", lambda *_: None)
    return lambda **settings: compare(digits[0][:100], folder=tmp_path, **TINY | settings).trials["stack_test"].tolist()


def test_a_damaged_trial_is_named_and_run_again(study, tmp_path):
    errors, (emptied, altered) = study(), (tmp_path / "trials").iterdir()
    emptied.write_bytes(b"")
    altered.write_text(altered.read_text().replace('"stack_test": ', '"stack_test": 1'))
    with pytest.warns(UserWarning, match="is damaged") as notes:
        assert study() == errors
    assert {str(note.message).split()[0] for note in notes} == {str(emptied), str(altered)}


def test_a_damaged_manifest_is_named_and_without_it_no_other_studys_trial_is_taken(study, tmp_path):
    errors, manifest = study(), tmp_path / "study.json"
    manifest.write_bytes(b"")
    with pytest.raises(ValueError, match=r"study\.json is damaged"):
        study()
    manifest.unlink()
    with pytest.raises(ValueError, match="a trial with other settings"):
        study(epochs=2)
    assert study() == errors


def test_a_folder_in_use_is_refused(cli, idx_folder, tmp_path):
    with reserved(tmp_path):
        for command in ["compare", "digits"], ["reproduce", "hinton", "--data", idx_folder]:
            assert "in use by another run" in cli(*command, "-o", tmp_path, ok=False).stderr
    assert not list(tmp_path.iterdir())


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def survivors(processes):
    """Those that do not end by themselves, which are then ended."""
    for _ in range(1200):
        if any(map(is_alive, processes)):
            time.sleep(0.05)
    return [process.kill() for process in filter(is_alive, processes)]


def test_a_terminated_command_ends_its_workers(tmp_path):
    options = "compare digits --layers 4 --epochs 1 --finetune-epochs 1 --trials 5000 --jobs 2 -q -o"
    with subprocess.Popen([sys.executable, "-m", "deepbelief", *options.split(), tmp_path]) as command:
        while not any(tmp_path.glob("trials/*.json")):
            assert command.poll() is None
            time.sleep(0.01)
        workers = psutil.Process(command.pid).children(recursive=True)
        command.terminate()
    assert (command.returncode, len(workers) >= 2, survivors(workers)) == (143, True, [])
    assert not list(tmp_path.rglob(".*"))


@pytest.mark.skipif(os.name != "posix", reason="forks")
def test_a_worker_ends_with_a_killed_parent():
    forking = multiprocessing.get_context("fork")
    is_busy = forking.Event()

    def job(_):
        is_busy.set()
        signal.pause()

    parent = forking.Process(target=lambda: forking.Process(target=_run_for, args=(os.getpid(), job, None)).start())
    parent.start()
    assert is_busy.wait(60)
    workers = psutil.Process(parent.pid).children()
    parent.kill()
    assert (len(workers), survivors(workers)) == (1, [])
    parent.join()
