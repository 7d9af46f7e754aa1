import json
import os
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import safetensors.torch
import torch
from stored_models import MODELS, outputs, table_and_targets

from deepbelief import RBM, DBNClassifier, load, save
from deepbelief.storage.model_file import FORMAT_VERSION, _checksum
from deepbelief.storage.onnx_file import export_onnx
from deepbelief.trainers import ES

STORED = Path(__file__).parent / "stored"


@pytest.fixture(scope="module", params=MODELS)
def fitted(request):
    return MODELS[request.param]()


@pytest.fixture
def model_file(tmp_path):
    save(MODELS["classifier"](), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_a_loaded_model_is_the_saved_one(fitted, tmp_path):
    save(fitted, tmp_path / "m")
    loaded = load(tmp_path / "m")
    np.testing.assert_array_equal(outputs(loaded), outputs(fitted))
    assert (repr(loaded), loaded.history_) == (repr(fitted), fitted.history_)
    assert {name for name in vars(fitted) if not name.startswith("_")} == set(vars(loaded))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_files_of_every_format_version_still_open(version, name):
    expected = json.loads((STORED / f"v{version}" / "outputs.json").read_text())[name]
    np.testing.assert_allclose(
        outputs(load(STORED / f"v{version}" / f"{name}.safetensors")), expected, rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize("labels", [[True, False], ["b", "=a"], [1, "one"], pd.to_datetime(["2020", "2021"])])
def test_labels_keep_their_type(tmp_path, labels):
    model = DBNClassifier((4,), finetune_epochs=1).fit([[0.0], [5.0]], pd.Series(list(labels)))
    save(model, tmp_path / "m")
    assert repr(load(tmp_path / "m").classes_.tolist()) == repr(model.classes_.tolist())


def test_the_users_code_is_not_stored(digits, tmp_path):
    model = RBM(4, n_iter=1, trainer=ES(fitness=lambda v, h, r: (r - v).abs())).fit(digits[0])
    save(model, tmp_path / "m")
    np.testing.assert_array_equal(load(tmp_path / "m").transform(digits[0]), model.transform(digits[0]))
    with pytest.raises(ValueError, match="Set it again"):
        load(tmp_path / "m").fit(digits[0])


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"format": "pt"}, "not a deepbelief model"),
        ({"format_version": "99"}, "version 99, from a newer"),
        ({"model": '{"class": "Popen", "arguments": {"args": "ls"}, "fitted": {}}'}, "damaged"),
        ({"model": "[" * 100_000}, "damaged"),
        ({"model": "3"}, "no estimator"),
    ],
)
def test_foreign_and_newer_files(tmp_path, metadata, cause):
    metadata = {"format": "deepbelief", "format_version": "1", "model": ""} | metadata
    safetensors.torch.save_file({}, tmp_path / "m", metadata | {"sha256": _checksum(metadata["model"], {})})
    with pytest.raises(ValueError, match=cause):
        load(tmp_path / "m")


def test_a_damaged_file_gives_a_clear_error_or_the_same_model(model_file):
    content, rng, expected = model_file.read_bytes(), np.random.default_rng(0), outputs(load(model_file))
    messages = []
    for trial in range(400):
        damaged, position = bytearray(content), rng.integers(8 if trial < 20 else len(content))
        damaged[position] ^= rng.integers(1, 256)
        model_file.write_bytes(damaged if trial % 4 else content[:position])
        try:
            np.testing.assert_array_equal(outputs(load(model_file)), expected)
        except ValueError as error:
            messages.append(str(error))
    assert len(messages) > 390
    assert all(str(model_file) in message for message in messages)


def test_a_full_disk_leaves_the_old_model(model_file, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    before = model_file.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space.*model.safetensors"):
        save(MODELS["rbm"](), model_file)
    assert model_file.read_bytes() == before
    assert list(model_file.parent.iterdir()) == [model_file]


def test_onnx_matches(fitted, tmp_path):
    export_onnx(fitted, tmp_path / "m.onnx")
    session, table = onnxruntime.InferenceSession(tmp_path / "m.onnx"), table_and_targets()[0][:12]
    (names,) = json.loads(session.get_modelmeta().custom_metadata_map["categories"]).values()
    cells = table.assign(kind=pd.Categorical(table["kind"], names).codes).to_numpy(float)
    np.testing.assert_allclose(session.run(None, {"X": cells})[0], outputs(fitted), rtol=1e-4, atol=1e-5)


def test_to_torch_matches(fitted):
    module = fitted.to_torch()
    result = module(fitted.scaled_inputs(table_and_targets()[0][:12]))
    result.square().sum().backward()
    assert all(parameter.grad is not None for parameter in module.parameters())
    result = result.detach()
    if hasattr(fitted, "predict"):
        result = (
            torch.softmax(result, 1)
            if hasattr(fitted, "predict_proba")
            else fitted.target_scale_.decode(result.numpy())
        )
    np.testing.assert_allclose(result, outputs(fitted), rtol=1e-4, atol=1e-5)
