import copy
import itertools
import json
import os
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from stored_models import LABELS, MODELS, VALUES, every_kind_of_column, outputs, rows_for, table_and_targets

from deepbelief import RBM, BoostedDBNClassifier, DBNClassifier, load, save
from deepbelief.storage.model_file import FORMAT_VERSION, _checksum
from deepbelief.storage.onnx_file import export_onnx
from deepbelief.trainers import ES

STORED = Path(__file__).parents[1] / "stored"
FILES = [
    (v, name)
    for v in range(1, FORMAT_VERSION + 1)
    for name in json.loads((STORED / f"v{v}" / "outputs.json").read_text())
]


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
    assert {name for name in vars(fitted) if not name.startswith("_")} == {
        name for name in vars(loaded) if name[0] != "_"
    }


@pytest.mark.parametrize(("version", "name"), FILES)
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
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    cells = table = rows_for(fitted)[:12]
    for names in json.loads(session.get_modelmeta().custom_metadata_map["categories"]).values():
        cells = table.assign(kind=pd.Categorical(table["kind"], names).codes).to_numpy(float)
    np.testing.assert_array_equal(fitted.parsed_inputs(table), cells)
    np.testing.assert_allclose(session.run(None, {"X": cells})[0].squeeze(), outputs(fitted), rtol=1e-4, atol=1e-5)


def test_to_torch_matches(fitted):
    module = fitted.to_torch()
    result = module(fitted.scaled_inputs(rows_for(fitted)[:12]))
    result.square().sum().backward()
    assert all(parameter.grad is not None for parameter in module.parameters())
    result = result.detach()
    if hasattr(fitted, "predict_proba"):
        result = result.sigmoid() if fitted.predict(rows_for(fitted)).ndim == 2 else result.softmax(1)
    elif hasattr(fitted, "predict"):
        result = fitted.target_scale_.decode(result.numpy()).squeeze()
    np.testing.assert_allclose(result, outputs(fitted), rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "model", [RBM(4, n_iter=1), BoostedDBNClassifier((6, 5), n_estimators=3, finetune_epochs=2, voting="hard")]
)
@pytest.mark.usefixtures("brief_training")
def test_every_kind_of_column_survives_saving_and_export(model, tmp_path):
    table = every_kind_of_column()
    method = "predict_proba" if hasattr(model, "predict") else "transform"
    expected = getattr(model.set_params(random_state=0).fit(table, table_and_targets()[1]), method)(table)
    save(model, tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert loaded.columns_ == model.columns_
    assert len({column.kind for column in model.columns_}) == 8
    np.testing.assert_array_equal(getattr(loaded, method)(table), expected)
    export_onnx(loaded, tmp_path / "m.onnx")
    (exported,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"X": loaded.parsed_inputs(table)})
    np.testing.assert_allclose(exported, expected, atol=1e-5)


@pytest.mark.parametrize("name", [name for version, name in FILES if version == 1])
def test_a_migrated_model_can_be_saved_and_refitted(name, tmp_path):
    old = load(STORED / "v1" / f"{name}.safetensors")
    save(old, tmp_path / "m")
    np.testing.assert_array_equal(outputs(load(tmp_path / "m")), outputs(old))
    as_then = repr(MODELS[name]().trainer).replace("'auto'", "'cd'")  # with the defaults of that time
    assert repr(old.trainer) == as_then.replace("PCD()", "PCD(momentum=0.9, weight_decay=1e-05)")
    assert outputs(old.fit(table_and_targets()[0], VALUES if name == "regressor" else LABELS)).shape[0] == 12


def test_a_format_1_column_still_takes_dates_and_either_decimal_mark():
    model, table = load(STORED / "v1" / "rbm.safetensors"), table_and_targets()[0][:2]
    typed = table.assign(x=[3.0, 40.0], gappy=[0.5, 0.125])
    written = table.assign(x=["1970-01-04", "1970-02-10T01:00+01:00"], gappy=["0,5", "0,125"])
    np.testing.assert_array_equal(model.transform(written), model.transform(typed))


def contents(path):
    with safetensors.safe_open(path, "pt") as file:
        return json.loads(file.metadata()["model"]), safetensors.torch.load(path.read_bytes())


def write(path, data, tensors, version=FORMAT_VERSION):
    """With a checksum that matches."""
    text = json.dumps(data)
    metadata = {"format": "deepbelief", "format_version": str(version), "sha256": _checksum(text, tensors)}
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}  # faster to write than tensors
    path.write_bytes(safetensors.numpy.save(arrays, metadata | {"model": text}))


@pytest.mark.parametrize(("version", "name"), FILES)
def test_a_tensor_of_another_shape_or_type_or_not_finite_is_refused_on_load(version, name, tmp_path):
    data, tensors = contents(STORED / f"v{version}" / f"{name}.safetensors")
    spoilers = lambda t: t.unsqueeze(0), lambda t: torch.cat([t, t], -1), torch.Tensor.half, lambda t: t * torch.nan
    scores = data["fitted"].get("anomaly_scale", {}).get("scores")  # of any number of rows
    for key, tensor in tensors.items():
        if tensor.is_floating_point() and tensor.numel() and tensor.shape != (2, 150):  # any rows may have weights
            for spoil in spoilers[::3] if key == scores else spoilers:
                write(tmp_path / "m", data, tensors | {key: spoil(tensor)}, version)
                with pytest.raises(ValueError, match="is damaged"):
                    load(tmp_path / "m")


def places_in(data, path=()):
    for key, item in data.items() if isinstance(data, dict) else enumerate(data[:2] if isinstance(data, list) else ()):
        if key not in ("history", "settings"):
            yield (*path, key)
            yield from places_in(item, (*path, key))


@pytest.mark.parametrize("name", MODELS)
def test_a_description_with_any_entry_changed_is_refused_or_works(name, tmp_path):
    data, tensors = contents(STORED / f"v{FORMAT_VERSION}" / f"{name}.safetensors")
    is_repeat = name not in ("rbm", "classifier", "filters")  # the others' encodings are of the same kinds
    places = [place for place in places_in(data) if not (is_repeat and "encoding" in place[:-1])]
    for (*parents, key), value in itertools.product(places, [None, -1, "0000", []]):
        changed = copy.deepcopy(data)
        reduce(getitem, parents, changed)[key] = value
        write(tmp_path / "m", changed, tensors)
        try:
            model = load(tmp_path / "m")
        except ValueError:
            continue
        rows = table_and_targets()[0].set_axis(getattr(model, "feature_names_in_", range(3)), axis=1)
        assert np.isfinite(outputs(model, rows if model.n_features_in_ == 3 else None)).all()


def test_the_file_names_no_class_and_the_manual_names_every_key(fitted, tmp_path):
    save(fitted, tmp_path / "m")
    manual = (STORED.parents[1] / "docs" / "model-files.md").read_text()
    keys = {place[-1] for place in places_in(contents(tmp_path / "m")[0])}
    assert [key for key in keys if isinstance(key, str) and f"`{key}`" not in manual] == []
    assert type(fitted).__name__.encode() not in (tmp_path / "m").read_bytes()
