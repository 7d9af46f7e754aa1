"""Folders of PNG and JPEG files."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from deepbelief.columns.cells import note
from deepbelief.data.dataset import Dataset
from deepbelief.data.idx import MAX_BYTES

_SUFFIXES = (".png", ".jpg", ".jpeg")
_TEST_FOLDERS = ("test", "val", "valid", "validation")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601, as in JPEG


def find_pictures(path: Path) -> list[Path]:
    """The picture itself, or those at any depth in a folder, in order of their names and without hidden ones."""
    if not path.is_dir():
        return [path] if path.suffix.lower() in _SUFFIXES else []
    return [file for entry in sorted(path.iterdir()) if entry.name[0] != "." for file in find_pictures(entry)]


def load_pictures(path: Path, files: list[Path], n_channels: int | None = None) -> Dataset:
    """A subfolder is a class, unless the subfolders are train and test. Pixels lie in [0, 1].

    Without `n_channels`, there are three if any picture is in colour, and else one.
    """
    folder = path if path.is_dir() else path.parent
    names = [file.relative_to(folder) for file in files]
    data = Dataset(_stacked(files, n_channels), files=np.array([name.as_posix() for name in names], object))
    data = replace(data, image_shape=data.X.shape[2:])
    tops = np.array([name.parts[0].lower() for name in names])
    if "train" not in tops or not set(tops) <= {"train", *_TEST_FOLDERS}:
        return replace(data, y=_labels(names, depth=0))
    test_folder = next((name for name in _TEST_FOLDERS if name in tops), None)
    if unused := sorted(set(tops) - {"train", test_folder}):
        note(f"The test pictures are those in {test_folder}, so {' and '.join(unused)} is left out.")

    def part(top: str) -> Dataset:
        rows = np.flatnonzero(tops == top)
        return replace(data.rows(rows), y=_labels([names[row] for row in rows], depth=1))

    return replace(part("train"), test=part(test_folder) if test_folder else None)


def _labels(names: list[Path], depth: int) -> np.ndarray | None:
    labels = [name.parts[depth] if len(name.parts) > depth + 1 else None for name in names]
    if not any(labels):
        return None
    if None in labels:
        example = names[labels.index(None)]
        note(f"Pictures outside the classes' subfolders have no label: {labels.count(None):,}, such as {example}.")
    return np.array(labels, object)


def _stacked(files: list[Path], n_channels: int | None) -> np.ndarray:
    pictures: list[np.ndarray] = []
    for file in files:
        pictures.append(_read(file))
        sizes = [f"{picture.shape[2]} x {picture.shape[1]}" for picture in (pictures[0], pictures[-1])]
        if sizes[0] != sizes[1]:
            raise ValueError(f"{file} is {sizes[1]} pixels, but {files[0]} is {sizes[0]}. Give all pictures one size.")
        if len(files) * math.prod(pictures[-1].shape) * np.float32().itemsize > MAX_BYTES:
            raise ValueError(f"{len(files):,} pictures of {sizes[0]} pixels pass the limit of 8 GiB. Scale them down.")
    X = np.empty((len(files), n_channels or max(map(len, pictures)), *pictures[0].shape[1:]), np.float32)
    for row, picture in zip(X, pictures, strict=True):
        pixels = np.tensordot(_LUMA, picture, 1) if len(picture) > len(row) else picture
        row[:] = (pixels / np.iinfo(picture.dtype).max).clip(max=1)
    return X


def _read(file: Path) -> np.ndarray:
    """Channels x height x width, in 8 or 16 bits, as a viewer shows it: upright, and on white where transparent."""
    try:
        with Image.open(file, formats=("PNG", "JPEG")) as stored:
            picture = ImageOps.exif_transpose(stored)
        if picture.mode.startswith("I"):
            return np.asarray(picture).astype(np.uint16)[None]
        on_white = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    except Image.UnidentifiedImageError:
        raise ValueError(f"Cannot read {file}: it is not a PNG or JPEG picture.") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read {file}: {str(error).rstrip('.')}.") from None
    channels = np.asarray(on_white.convert("RGB")).transpose(2, 0, 1)
    is_grey = picture.mode in ("1", "L", "LA") or (picture.mode == "P" and (channels == channels[0]).all())
    return channels[:1].copy() if is_grey else channels
