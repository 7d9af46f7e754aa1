"""Whatever a user names as DATA, as features and targets."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from deepbelief.columns.base import DecimalHint
from deepbelief.columns.cells import note
from deepbelief.columns.detection import Detector
from deepbelief.columns.labels import labels_of, match_labels
from deepbelief.columns.table import Columns, ParsedTable, learn_table, table_hint
from deepbelief.columns.targets import learn_target, looks_continuous
from deepbelief.data.arrays import ARRAY_SUFFIXES, read_arrays
from deepbelief.data.dataset import Dataset, shape_text
from deepbelief.data.download import REMOTES, fetch
from deepbelief.data.holdout import TEST_SHARE
from deepbelief.data.idx import read_split
from deepbelief.data.options import ReadOptions
from deepbelief.data.ordering import groups_of, parsed_dates, time_order, times_of, written_dates
from deepbelief.data.pictures import find_pictures, load_pictures
from deepbelief.data.tables import PARQUET_SUFFIXES, read_chunks

_USUAL_TARGETS = ("target", "label", "class")
CHUNK_BYTES = 2**23  # parsing takes about 20 times this much memory, and smaller chunks cost time
_MOST_COLOURS = 4  # a last axis as short as this is likelier to be channels than a length or a width
_FEATURE_ARRAYS = ("x", "x_train", "data", "features", "fea", "arr_0")
_TARGET_ARRAYS = ("y", "y_train", *_USUAL_TARGETS, "targets", "labels", "gnd", "arr_1")


def load_dataset(source: str | Path, options: ReadOptions | None = None) -> Dataset:
    """Read "digits", "mnist", "fashion-mnist", a folder of IDX, Parquet or picture files, or a table or array file.

    Pixels from IDX and picture files lie in [0, 1]. Pictures and arrays keep their axes, and IDX images are flat.
    """
    options = options or ReadOptions()
    (found,) = _read(source, options, _n_channels(options.model))
    if isinstance(found, pd.DataFrame):
        data = _from_table(found, options)
        del found
        pyarrow.default_memory_pool().release_unused()  # Arrow would keep the text's memory, which is most of it
        return data
    if (column := options.time or options.group) and found.split_column is None:
        raise ValueError(f"{source} has no named columns, so its rows cannot be split by {column!r}.")
    return found


def load_chunks(source: str | Path, options: ReadOptions) -> Iterator[Dataset]:
    """What `load_dataset` gives for a model, but a text or Parquet table in chunks."""
    names: list[str] = []  # a model without names finds its columns in the first chunk
    for found in _read(source, options, _n_channels(options.model), CHUNK_BYTES):
        if isinstance(found, pd.DataFrame):
            found = _from_table(found[_require(found, names)] if names else found, options)
            names = [] if hasattr(options.model, "feature_names_in_") else list(found.X.names)
        yield found


def load_test_rows(source: str | Path, training: Dataset, options: ReadOptions) -> Dataset:
    """Rows to test on, read as the training rows were. Of a data set with a test split, that split."""
    options = replace(options, time=None, group=None, task="regression" if training.is_regression else "classification")
    n_channels = training.n_features // math.prod(training.image_shape) if training.image_shape else None
    (found,) = _read(source, options, n_channels if n_channels in (1, 3) else None)
    if isinstance(found, pd.DataFrame) != isinstance(training.X, ParsedTable):
        raise ValueError(f"{source} and the training data must both be tables, or both be arrays or pictures.")
    if isinstance(found, pd.DataFrame):
        try:
            test = _like_training(found, training, options.decimal)
        except ValueError as error:
            raise ValueError(f"In {source}: {error}") from None
    else:
        test = found.test or found
        test = test if training.is_shaped else test.flat()
        _check_alike(training, test, source)
    if training.y is not None and (test.y is None or pd.isna(test.y).all()):
        raise ValueError(f"{source} has no true values to test on.")
    return test


def _read(
    source: str | Path, options: ReadOptions, n_channels: int | None, chunk_bytes: int | None = None
) -> Iterable[Dataset | pd.DataFrame]:
    path = Path(source)
    if not path.exists():
        if str(source).lower() == "digits":
            from sklearn.datasets import load_digits  # slow to import

            X, y = load_digits(return_X_y=True)
            return [Dataset(X, y, image_shape=(8, 8)).split(TEST_SHARE, seed=0)]
        if str(source).lower() not in REMOTES:
            raise FileNotFoundError(
                f"There is no file or folder {source}. The named sets are digits, {', '.join(REMOTES)}."
            )
        path = fetch(str(source).lower())
    if path.is_dir() and (images := _from_idx(path)):
        return [images]
    if path.is_dir() and any(file.suffix.lower() in PARQUET_SUFFIXES for file in path.rglob("*")):
        return read_chunks(path, options.encoding, chunk_bytes)
    if files := find_pictures(path):
        return [load_pictures(path, files, n_channels)]
    if path.is_dir():
        raise FileNotFoundError(
            f"{path} holds no PNG, JPEG or Parquet files, and no IDX files named like train-images-idx3-ubyte.gz."
        )
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return [_from_arrays(path, options)]
    return read_chunks(path, options.encoding, chunk_bytes)


def _n_channels(model: Any) -> int | None:
    """Those of the pictures that a model takes."""
    shape, extent = getattr(model, "input_shape_", None), getattr(model, "source_", {}).get("image_shape")
    n_channels = shape[0] if shape else model.n_features_in_ // math.prod(extent) if extent else None
    return n_channels if n_channels in (1, 3) else None


def _check_alike(training: Dataset, test: Dataset, source: str | Path) -> None:
    shapes = [shape_text(part.X.shape[1:]) for part in (training, test)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"The test rows in {source} have {shapes[1]} values, but the training rows {shapes[0]}.")


def _from_idx(folder: Path) -> Dataset | None:
    def flat(images: np.ndarray, labels: np.ndarray | None) -> Dataset:
        X = images.reshape(len(images), -1)
        X = np.divide(X, 255, dtype=np.float32) if X.dtype == np.uint8 else X
        return Dataset(X, labels, image_shape=images.shape[1:] if images.ndim > 2 else None)

    found = [flat(*split) for split in (read_split(folder, "train"), read_split(folder, "t10k", "test")) if split]
    return replace(found[0], test=found[1] if len(found) > 1 else None) if found else None


def _array_rows(X: Any, y: np.ndarray | None, path: Path) -> Dataset:
    if X.ndim > 4:
        raise ValueError(f"{path} holds an array of {X.ndim} axes. The most is rows x channels x height x width.")
    y = y.ravel() if y is not None and y.size == X.shape[0] else y  # MATLAB has no vectors
    if y is not None and len(y) != X.shape[0]:
        raise ValueError(f"{path} holds {X.shape[0]} rows but {len(y)} targets.")
    if X.ndim > 2 and X.dtype.kind not in "biuf":
        raise ValueError(f"{path} holds signals or pictures of the type {X.dtype}, and they must be real numbers.")
    if X.ndim > 2 and X.shape[-1] <= _MOST_COLOURS < X.shape[1]:
        note(f"{path} is read as {X.shape[1]} channels. If they are its last axis, save np.moveaxis(X, -1, 1).")
    return Dataset(X, y, image_shape=X.shape[2:] if X.ndim == 4 else None)


def _from_arrays(path: Path, options: ReadOptions) -> Dataset | pd.DataFrame:
    """X and y, or x_train, y_train, x_test and y_test, under their usual names; or one matrix; or a table's columns."""
    named = read_arrays(path)
    arrays = {name.lower(): array for name, array in named.items()}

    def first(*names: str) -> Any:
        return next((arrays[name] for name in names if name in arrays), None)

    matrices = [array for array in arrays.values() if sum(length > 1 for length in array.shape) > 1]
    vectors = {name: array.ravel() for name, array in named.items() if array.size > 1 and array.size in array.shape}
    if not matrices and len(vectors) > 2 and len({len(vector) for vector in vectors.values()}) == 1:
        return pd.DataFrame(vectors)
    X, y = first(*_FEATURE_ARRAYS), first((options.target or "y").lower(), *_TARGET_ARRAYS)
    X = matrices[0] if X is None and len(matrices) == 1 else X
    if X is None or X.ndim < 2 or 0 in X.shape:
        raise ValueError(f"{path} holds no matrix named X; it has { ({name: a.shape for name, a in named.items()}) }.")
    data, target = _array_rows(X, y, path), options.target
    if y is None and target is not None and data.n_features != getattr(options.model, "n_features_in_", None):
        if data.is_shaped:
            raise ValueError(f"{path} has no array {target!r}; it has {', '.join(named)}.")
        if not re.fullmatch(r"-?\d+", target) or not -X.shape[1] <= int(target) < X.shape[1]:
            raise ValueError(f"The target of an array is a column number, such as -1, not {target!r}.")
        data = Dataset(np.delete(X, int(target), 1), np.array(X[:, int(target)]), target=target)
    if "x_test" in arrays:
        test = _array_rows(arrays["x_test"], first("y_test"), path)
        _check_alike(data, test, path)
        data = replace(data, test=test)
    if name := options.time or options.group:
        if name.lower() not in arrays or arrays[name.lower()].size != len(data):
            raise ValueError(f"{path} has no array {name!r} with an entry for each row; it has {', '.join(named)}.")
        data = _split_by(data, pd.Series(arrays[name.lower()].ravel(), name=name), options, Detector())
    if data.y is None:
        return data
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
    split_columns = _require(table, filter(None, (options.time, options.group)))
    if target in split_columns:
        raise ValueError(f"{target!r} is the target, so the rows cannot be split by it.")
    dropped += split_columns if options.group else []
    features = table[[name for name in table.columns if name not in (target, *dropped)]]
    kinds = {_require(table, [name])[0]: kind for name, kind in options.kinds.items()}
    is_class = kinds.pop(target or "", None) == "category"
    parsed = learn_table(features, {name: kind for name, kind in kinds.items() if name not in dropped}, detector)
    left_out = [name for name, column in zip(features, parsed.columns.kinds, strict=True) if not column.is_used]
    data = Dataset(parsed.without_unused(), target=target, left_out=tuple(left_out))
    if split_columns:
        data = _split_by(data, table[split_columns[0]], options, detector)
    elif options.finds_time:
        overridden = table[list(dict.fromkeys([*dropped, *kinds]))]
        if order := time_order(dict(written_dates(overridden)) | dict(parsed_dates(parsed))):
            data = replace(data, split_column=order[0], times=order[1])
    if target is None:
        return data
    measured = learn_target(table[target], "classification" if is_class else options.task, detector)
    if measured is None:
        return replace(data, y=labels_of(table[target]))
    return replace(data, y=measured[1], target_column=measured[0], is_regression=True)


def _split_by(data: Dataset, cells: pd.Series, options: ReadOptions, detector: Detector) -> Dataset:
    if options.time:
        return replace(data, times=times_of(cells, detector), split_column=cells.name)
    return replace(data, groups=groups_of(cells), split_column=cells.name)


def _by_name(table: pd.DataFrame, names: Sequence[str], columns: Columns) -> pd.DataFrame:
    """The table's cells for these columns. It may lack those that are not used."""
    pairs = [(name, column.is_used) for name, column in zip(names, columns.kinds, strict=True)]
    found = iter(_require(table, [name for name, is_used in pairs if is_used]))
    return table.reindex(columns=[next(found) if is_used else name for name, is_used in pairs])


def _like_training(table: pd.DataFrame, training: Dataset, decimal: str | None) -> Dataset:
    known: ParsedTable = training.X
    values = known.columns.parse(_by_name(table, known.names or (), known.columns), decimal)
    test = Dataset(replace(known, values=values), target=training.target, is_regression=training.is_regression)
    if training.target is None:
        return test
    cells = table[_require(table, [training.target])[0]]
    if training.target_column:
        return replace(test, y=training.target_column.parse(cells, DecimalHint(decimal)))
    return replace(test, y=match_labels(cells.to_numpy(object), pd.unique(training.labelled().y)))


def _for_model(table: pd.DataFrame, target: str | None, options: ReadOptions) -> Dataset:
    """Parsed by the model's own columns, which are found by name, or without names by their order."""
    model = options.model
    if hasattr(model, "feature_names_in_"):
        features = _by_name(table, model.feature_names_in_, model.columns_)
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
