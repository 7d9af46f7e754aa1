import itertools

import numpy as np
import pytest
from sklearn.base import clone

from deepbelief import DBNClassifier
from deepbelief.engine import loop
from deepbelief.engine.checksums import DamagedFile, read_checked, write_json
from deepbelief.trainers import ES


@pytest.fixture
def rows(digits):
    return digits[0][:200], digits[1][:200]


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_TIME_SHARE", np.inf)
    return DBNClassifier((24,), cv=None, pretrain_epochs=3, finetune_epochs=3, random_state=0, checkpoint=tmp_path)


def epochs_run(model, rows):
    stages = []
    model.fit(*rows, monitor=lambda stage, _: stages.append(stage) or {})
    return stages.count("pretrain"), stages.count("finetune")


def zero_4_kb(path):
    content = path.read_bytes()
    path.write_bytes(content[:-5096] + bytes(4096) + content[-1000:])


def test_a_second_fit_is_refused_while_the_first_runs(model, rows, tmp_path):
    refusals = []

    def try_another(stage, _):
        with pytest.raises(OSError, match="in use by another run") as refusal:
            clone(model).fit(*rows)
        refusals.append(refusal)
        return {}

    model.fit(*rows, monitor=try_another)
    assert len(refusals) == 6
    assert epochs_run(clone(model), rows) == (0, 0)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(("pattern", "n_repeated"), [("stage-001.safetensors", 1), ("stage-001*", 3)])
@pytest.mark.parametrize("damage", [zero_4_kb, lambda path: path.write_bytes(b"")], ids=["zeroed", "emptied"])
def test_a_damaged_checkpoint_costs_only_the_work_since_the_last_good_one(
    model, rows, tmp_path, pattern, n_repeated, damage
):
    whole = clone(model).fit(*rows)
    for path in tmp_path.glob(pattern):
        damage(path)
    with pytest.warns(UserWarning, match=r"stage-001.*safetensors is damaged"):
        assert epochs_run(model, rows) == (n_repeated, 0)
    np.testing.assert_array_equal(model.predict_proba(rows[0]), whole.predict_proba(rows[0]))


def test_later_stages_are_repeated_if_a_repeated_one_ends_otherwise(model, rows, tmp_path, monkeypatch):
    clone(model).fit(*rows)
    for path in tmp_path.glob("stage-001*"):
        path.unlink()
    monkeypatch.setattr("deepbelief.trainers.contrastive._automatic_rate", lambda *_: 1e-3)
    assert epochs_run(model, rows) == (3, 3)


def test_a_damaged_manifest_is_named_and_without_it_no_other_runs_work_is_taken(model, rows, tmp_path):
    clone(model).fit(*rows)
    (tmp_path / "run.json").write_bytes(b"")
    with pytest.raises(ValueError, match=r"run\.json is damaged.*Delete that file"):
        model.fit(*rows)
    for other, expected in (model, (0, 0)), (clone(model).set_params(random_state=1), (3, 3)):
        (tmp_path / "run.json").unlink()
        assert epochs_run(other, rows) == expected


def test_any_changed_byte_is_noticed(tmp_path):
    write_json(path := tmp_path / "run.json", {"seed": 7})
    content = read_checked(path)
    for place, change in itertools.product(range(len(content)), (1, 32)):
        path.write_bytes(content[:place] + bytes([content[place] ^ change]) + content[place + 1 :])
        with pytest.raises(DamagedFile):
            read_checked(path)


def test_another_fitness_function_is_refused(model, rows):
    def with_power(power):
        return clone(model).set_params(
            trainer=ES(fitness=lambda visible, _, rebuilt: (rebuilt - visible).abs() ** power)
        )

    with_power(2).fit(*rows)
    assert epochs_run(with_power(2), rows) == (0, 0)
    with pytest.raises(ValueError, match="other settings"):
        with_power(1).fit(*rows)
