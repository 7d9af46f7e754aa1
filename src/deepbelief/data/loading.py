"""Whatever a user names as DATA, as features and targets."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deepbelief.columns.base import DecimalHint
from deepbelief.columns.detection import Detector
from deepbelief.columns.labels import labels_of, match_labels
from deepbelief.columns.table import ParsedTable, learn_table, table_hint
from deepbelief.columns.targets import learn_target, looks_continuous
from deepbelief.data.arrays import ARRAY_SUFFIXES, read_arrays
from deepbelief.data.dataset import Dataset
from deepbelief.data.download import REMOTES, fetch
from deepbelief.data.idx import read_split
from deepbelief.data.options import ReadOptions
from deepbelief.data.tables import PARQUET_SUFFIXES, read_table

_USUAL_TARGETS = ("target", "label", "class")
_FEATURE_ARRAYS = ("x", "x_train", "data", "features", "fea", "arr_0")
_TARGET_ARRAYS = ("y", "y_train", *_USUAL_TARGETS, "targets", "labels", "gnd", "arr_1")


def load_dataset(source: str | Path, options: ReadOptions | None = None) -> Dataset:
    """Read "digits", "mnist", "fashion-mnist", a folder of IDX or Parquet files, or a table or array file.

    Pixels from IDX files are divided by 255.
    """
    path, options = Path(source), options or ReadOptions()
    if not path.exists():
        if str(source).lower() == "digits":
            from sklearn.datasets import load_digits  # slow to import

            X, y = load_digits(return_X_y=True)
            return Dataset(X, y, image_shape=(8, 8)).split(0.2, seed=0)
        if str(source).lower() not in REMOTES:
            raise FileNotFoundError(
                f"There is no file or folder {source}. The named sets are digits, {', '.join(REMOTES)}."
            )
        path = fetch(str(source).lower())
    if path.is_dir() and (images := _from_idx(path)):
        return images
    if path.is_dir() and not any(file.suffix.lower() in PARQUET_SUFFIXES for file in path.rglob("*")):
        raise FileNotFoundError(
            f"{path} holds no Parquet files, and no IDX files named like train-images-idx3-ubyte.gz."
        )
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return _from_arrays(path, options)
    return _from_table(read_table(path, options.encoding), options)


def _images(images: Any, labels: np.ndarray | None, scale: bool = False) -> Dataset:
    X = images.reshape(len(images), -1) if images.ndim > 2 else images
    X = np.divide(X, 255, dtype=np.float32) if scale and X.dtype == np.uint8 else X
    labels = labels.ravel() if labels is not None and labels.size == X.shape[0] else labels  # MATLAB has no vectors
    return Dataset(X, labels, image_shape=images.shape[1:] if images.ndim > 2 else None)


def _from_idx(folder: Path) -> Dataset | None:
    splits = read_split(folder, "train"), read_split(folder, "t10k", "test")
    found = [_images(*split, scale=True) for split in splits if split]
    return replace(found[0], test=found[1] if len(found) > 1 else None) if found else None


def _from_arrays(path: Path, options: ReadOptions) -> Dataset:
    """X and y, or x_train, y_train, x_test and y_test, under their usual names; or one matrix; or a table's columns."""
    named = read_arrays(path)
    arrays = {name.lower(): array for name, array in named.items()}

    def first(*names: str) -> Any:
        return next((arrays[name] for name in names if name in arrays), None)

    matrices = [array for array in arrays.values() if sum(length > 1 for length in array.shape) > 1]
    vectors = {name: array.ravel() for name, array in named.items() if array.size > 1 and array.size in array.shape}
    if not matrices and len(vectors) > 2 and len({len(vector) for vector in vectors.values()}) == 1:
        return _from_table(pd.DataFrame(vectors), options)
    X, y = first(*_FEATURE_ARRAYS), first((options.target or "y").lower(), *_TARGET_ARRAYS)
    X = matrices[0] if X is None and len(matrices) == 1 else X
    if X is None or X.ndim < 2 or 0 in X.shape:
        raise ValueError(f"{path} holds no matrix named X; it has { ({name: a.shape for name, a in named.items()}) }.")
    data, target = _images(X, y), options.target
    if y is None and target is not None and data.X.shape[1] != getattr(options.model, "n_features_in_", None):
        if not re.fullmatch(r"-?\d+", target) or not -X.shape[1] <= int(target) < X.shape[1]:
            raise ValueError(f"The target of an array is a column number, such as -1, not {target!r}.")
        data = Dataset(np.delete(X, int(target), 1), np.array(X[:, int(target)]), target=target)
    if "x_test" in arrays:
        data = replace(data, test=_images(arrays["x_test"], first("y_test")))
    if data.y is None:
        return data
    if len(data.y) != len(data):
        raise ValueError(f"{path} holds {len(data)} rows but {len(data.y)} targets.")
    is_regression = options.task == "regression" or (options.task == "auto" and looks_continuous(data.y))
    return replace(
        data, is_regression=is_regression, test=data.test and replace(data.test, is_regression=is_regression)
    )


def find_column(name: str, columns: Iterable[str]) -> str | None:
    """The column of this name, in any letter case if there is only one such."""
    matches = [column for column in columns if column.casefold() == name.strip().casefold()]
    return name if name in matches else matches[0] if len(matches) == 1 else None


def _require(table: pd.DataFrame, names: Iterable[str]) -> list[str]:
    found = {name: name if name in table.columns else find_column(name, table.columns) for name in names}
    absent = [name for name, column in found.items() if column is None]
    if absent:
        present = ", ".join(table.columns[:12]) + (", ..." if table.shape[1] > 12 else "")
        raise ValueError(f"The table has no column {', '.join(map(repr, absent[:5]))}. Its columns are: {present}")
    return [column for column in found.values() if column is not None]


def _target_name(table: pd.DataFrame, options: ReadOptions) -> str | None:
    if options.target is not None:
        return (
            _require(table, [options.target])[0] if options.needs_target else find_column(options.target, table.columns)
        )
    names = _USUAL_TARGETS if options.guess_target else ()
    return next(filter(None, (find_column(name, table.columns) for name in names)), None)


def _from_table(table: pd.DataFrame, options: ReadOptions) -> Dataset:
    target = _target_name(table, options)
    if options.model is not None:
        return _for_model(table, target, options)
    detector, dropped = Detector(table_hint(table, options.decimal)), _require(table, options.drop)
    features = table[[name for name in table.columns if name not in (target, *dropped)]]
    kinds = {_require(table, [name])[0]: kind for name, kind in options.kinds.items()}
    is_class = kinds.pop(target or "", None) == "category"
    parsed = learn_table(features, {name: kind for name, kind in kinds.items() if name not in dropped}, detector)
    left_out = [name for name, column in zip(features, parsed.columns.kinds, strict=True) if not column.is_used]
    data = Dataset(parsed.without_unused(), target=target, left_out=tuple(left_out))
    if target is None:
        return data
    measured = learn_target(table[target], "classification" if is_class else options.task, detector)
    if measured is None:
        return replace(data, y=labels_of(table[target]))
    return replace(data, y=measured[1], target_column=measured[0], is_regression=True)


def _for_model(table: pd.DataFrame, target: str | None, options: ReadOptions) -> Dataset:
    """Parsed by the model's own columns, which are found by name, or without names by their order."""
    model = options.model
    if hasattr(model, "feature_names_in_"):
        pairs = zip(model.feature_names_in_, model.columns_.kinds, strict=True)
        names = [(name, column.is_used) for name, column in pairs]
        found = iter(_require(table, [name for name, is_used in names if is_used]))
        features = table.reindex(columns=[next(found) if is_used else name for name, is_used in names])
    else:
        features = table.drop(columns=[target] if target else [])
        if features.shape[1] > model.n_features_in_:
            features = features[
                list(
                    learn_table(features, None, Detector(table_hint(table, options.decimal))).without_unused().names
                    or ()
                )
            ]
        if features.shape[1] != model.n_features_in_:
            raise ValueError(f"The table has {features.shape[1]} features, but the model takes {model.n_features_in_}.")
    parsed = ParsedTable(model.columns_.parse(features, options.decimal), model.columns_, tuple(features.columns))
    data = Dataset(parsed, target=target, table=table, is_regression=options.task == "regression")
    if target is None or not options.needs_target:
        return data
    if hasattr(model, "classes_"):
        return replace(data, y=match_labels(table[target].to_numpy(object), model.classes_))
    if column := getattr(model, "source_", {}).get("target_column"):
        return replace(data, y=column.parse(table[target], DecimalHint(options.decimal)))
    measured = learn_target(table[target], "regression", Detector(table_hint(table, options.decimal)))
    return replace(data, y=measured and measured[1])
