import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.io import savemat

from deepbelief import load
from deepbelief.data.loading import load_dataset

PIXELS = np.random.default_rng(0).integers(256, size=(12, 4, 6, 3), dtype=np.uint8)
CHANNELS_FIRST = PIXELS.transpose(0, 3, 1, 2) / 255


def save_pictures(folder, pixels=PIXELS, suffix=".png"):
    for number, picture in enumerate(pixels):
        path = folder / ("cat" if number < len(pixels) / 2 else "dog") / f"{number:02}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(path)


def test_a_subfolder_is_a_class(tmp_path):
    save_pictures(tmp_path)
    for stray in "cat/._00.png", "cat/Thumbs.db":
        (tmp_path / stray).write_text("no picture")
    data = load_dataset(tmp_path)
    assert (data.X.dtype, list(data.y), data.files[-1]) == (np.float32, ["cat"] * 6 + ["dog"] * 6, "dog/11.png")
    np.testing.assert_allclose(data.X, CHANNELS_FIRST, atol=1e-6)


def test_grey_pictures_in_folders_for_training_and_test(tmp_path):
    save_pictures(tmp_path / "train", PIXELS[..., 0].astype(np.uint16) * 257)
    save_pictures(tmp_path / "test", np.full((2, 4, 6), 51, np.uint8), ".JPG")
    data = load_dataset(tmp_path)
    np.testing.assert_allclose(data.X, CHANNELS_FIRST[:, :1], atol=1e-6)
    np.testing.assert_allclose(data.test.X, np.full((2, 1, 4, 6), 0.2), atol=0.01)
    assert list(data.test.y) == ["cat", "dog"]


def test_a_bad_picture_is_named(tmp_path):
    save_pictures(tmp_path)
    path = tmp_path / "dog" / "07.png"
    for content in b"text", path.read_bytes()[:70]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="Cannot read .*07.png"):
            load_dataset(tmp_path)
    Image.new("RGB", (5, 5)).save(path)
    with pytest.raises(ValueError, match="07.png is 5 x 5 pixels, but .*00.png is 6 x 4"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("X", [CHANNELS_FIRST, CHANNELS_FIRST[:, 0]], ids=["pictures", "signals"])
def test_arrays_keep_their_shape(tmp_path, X):
    named = {"X": X, "y": np.arange(12) % 2, "X_test": X[:2], "y_test": [0, 1]}
    np.save(tmp_path / "a.npy", X)
    np.savez(tmp_path / "a.npz", **named)
    savemat(tmp_path / "a.mat", named)
    for name in "a.npy", "a.npz", "a.mat":
        data = load_dataset(tmp_path / name).shaped()
        np.testing.assert_array_equal(data.X, X.astype(np.float32), strict=True)
    assert data.test.X.shape == X[:2].shape


def test_arrays_of_a_wrong_shape(tmp_path):
    np.savez(tmp_path / "a.npz", X=CHANNELS_FIRST, X_test=CHANNELS_FIRST[:, :2])
    with pytest.raises(ValueError, match="2 x 4 x 6 values, but the training rows 3 x 4 x 6"):
        load_dataset(tmp_path / "a.npz")
    np.save(tmp_path / "a.npy", PIXELS[None])
    with pytest.raises(ValueError, match="5 axes"):
        load_dataset(tmp_path / "a.npy")
    np.save(tmp_path / "a.npy", np.zeros((2, 8, 8, 3)))
    with pytest.warns(UserWarning, match="read as 8 channels"):
        load_dataset(tmp_path / "a.npy")


def test_named_sets_and_idx_folders_are_flat_until_shaped(idx_folder):
    for data in load_dataset("digits"), load_dataset(idx_folder):
        assert (data.X.shape[1:], data.shaped().test.X.shape[1:]) == ((64,), (1, 8, 8))


@pytest.mark.parametrize("options", [[], ["--shrink", 2]])
def test_a_flat_model_takes_shaped_files(cli, tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    save_pictures(tmp_path / "pets")
    tiny = ["--layers", 4, "--pretrain-epochs", 0, "--finetune-epochs", 1, "--set", "cv=None", "-q"]
    cli("train", "pets", "--flat", "--test", "pets", "-o", "m", *options, *tiny)
    assert load("m").n_features_in_ == (12 if options else 72)
    np.save("pets.npy", CHANNELS_FIRST)
    of_folder, of_array = (
        pd.read_csv(io.StringIO(cli("predict", "m", name, "--proba").stdout)) for name in ("pets", "pets.npy")
    )
    assert of_folder.pop("file")[0] == "cat/00.png"
    pd.testing.assert_frame_equal(of_folder, of_array, atol=1e-5)
    np.save("other.npy", CHANNELS_FIRST[:, :2])
    assert "but the model takes" in cli("predict", "m", "other.npy", ok=False).stderr
