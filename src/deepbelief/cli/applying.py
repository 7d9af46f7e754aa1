"""The commands that apply a saved model to data."""

import json
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor

from deepbelief import load
from deepbelief.cli.output import PAGE_SUFFIXES, PICTURE_SUFFIXES, check_output, print_quality
from deepbelief.columns.cells import is_text
from deepbelief.columns.labels import match_labels
from deepbelief.columns.number import Number
from deepbelief.columns.table import ParsedTable
from deepbelief.data.dataset import Dataset, shape_text
from deepbelief.data.loading import load_chunks, load_dataset
from deepbelief.data.options import ReadOptions
from deepbelief.data.tables import PARQUET_SUFFIXES
from deepbelief.data.writing import TABLE_SUFFIXES, TYPED_SUFFIXES, write_chunks, write_table
from deepbelief.experiments.outcomes import outcome_of

_RESULT_CELLS = 2**20  # at a time; as text they take about 100 MB


@dataclass(frozen=True)
class Job:
    model: Path
    data: str
    output: Path | None
    decimal: str | None
    encoding: str
    device: str

    def open(self, method: str, target: str | None = None, with_target: bool = False) -> tuple[Any, Dataset]:
        """The model, which must have this method, and the data read as its training data was."""
        model = self.load(method)
        return model, self.read(model, target, with_target)

    def load(self, method: str) -> Any:
        check_output(self.output, self.model, self.data, suffixes=TABLE_SUFFIXES)
        return _load_with(self.model, method, self.device)

    def read(self, model: Any, target: str | None = None, with_target: bool = False) -> Dataset:
        return self._as_trained(load_dataset(self.data, self._options(model, target, with_target)), model)

    def read_chunks(self, model: Any, most_rows: int) -> Iterator[Dataset]:
        for chunk in load_chunks(self.data, self._options(model)):
            data = chunk.test or chunk
            for start in range(0, len(data), most_rows):
                yield self._as_trained(data.rows(slice(start, start + most_rows)), model)

    def _options(self, model: Any, target: str | None = None, with_target: bool = False) -> ReadOptions:
        return ReadOptions(
            target=target or getattr(model, "source_", {}).get("target"),
            needs_target=with_target and hasattr(model, "predict"),
            guess_target=True,
            task="regression" if with_target and is_regressor(model) else "classification",
            model=model,
            decimal=self.decimal,
            encoding=self.encoding,
        )

    def _as_trained(self, data: Dataset, model: Any) -> Dataset:
        """The rows to apply the model to, shrunk and shaped or flattened as its training rows were."""
        source, data = getattr(model, "source_", {}), data.test or data
        extent, row_shape = source.get("image_shape", ()), getattr(model, "input_shape_", None)
        if source.get("is_shrunk") and (data.image_shape or data.is_shaped) and data.image_shape != extent:
            data = data.shrunk(extent[0])
        if hasattr(model, "feature_names_in_") and not isinstance(data.X, ParsedTable):
            warnings.filterwarnings("ignore", "X does not have valid feature names")
        if not data.is_shaped:
            return data
        own = data.X.shape[1:]
        if _long_axes(own) != _long_axes(row_shape) if row_shape else data.n_features != model.n_features_in_:
            takes = shape_text(row_shape or [model.n_features_in_])
            raise ValueError(f"The rows of {self.data} have {shape_text(own)} values, but the model takes {takes}.")
        return replace(data, X=data.X.reshape(len(data), *row_shape)).shaped() if row_shape else data.flat()


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length > 1]


def _as_table(rows: Any) -> pd.DataFrame:
    """Signals and pictures get a column for each value."""
    return pd.DataFrame(rows.reshape(len(rows), -1) if isinstance(rows, np.ndarray) else rows)


def _with_files(table: pd.DataFrame, data: Dataset) -> pd.DataFrame:
    return table if data.files is None else pd.concat([pd.DataFrame({"file": data.files}), table], axis=1)


def _load_with(path: Path, method: str, device: str) -> Any:
    model = load(path, device)
    if not hasattr(model, method):
        wanted = (
            "a model trained with a target" if method == "predict" else "a model trained with --model rbm, dbn or dbm"
        )
        raise ValueError(f"{path} holds a {type(model).__name__}, and this command needs {wanted}.")
    return model


def predict(job: Job, probabilities: bool, coverage: float | None) -> None:
    model = job.load("predict")
    if probabilities and is_regressor(model):
        raise ValueError("--probabilities needs a classifier.")
    if coverage is not None and not is_regressor(model):
        raise ValueError("--interval needs a regressor.")
    width = model.n_outputs_ if is_regressor(model) else len(model.classes_)
    chunks = job.read_chunks(model, max(_RESULT_CELLS // width, 1))
    tables = (_predictions(model, data, probabilities, coverage) for data in chunks)
    has_mixed_labels = pd.api.types.infer_dtype(getattr(model, "classes_", [])).startswith("mixed")
    if has_mixed_labels and job.output and job.output.suffix.lower() in PARQUET_SUFFIXES:  # one type for all chunks
        tables = (table.astype({"prediction": "string"}) for table in tables)
    write_chunks(tables, job.output)


def _predictions(model: Any, data: Dataset, probabilities: bool, coverage: float | None) -> pd.DataFrame:
    beliefs = model.predict_proba(data.X) if probabilities else None
    predictions = model.predict(data.X) if beliefs is None else model._decide(beliefs)
    results = {"prediction": predictions.reshape(len(data), -1)}
    if coverage is not None:
        bounds = model.predict_interval(data.X, coverage).reshape(len(data), -1, 2)
        results |= {"lower": bounds[..., 0], "upper": bounds[..., 1]}
    target, columns = getattr(model, "source_", {}).get("target_column"), {}
    for name, matrix in results.items():
        for number, values in enumerate(matrix.T):
            is_dated = target is not None and not target.is_numeric
            columns[name if matrix.shape[1] == 1 else f"{name}_{number}"] = (
                target.cells(target.nearest(values)) if target and is_dated else values
            )
    table = pd.DataFrame(columns)
    if probabilities:
        names = [f"probability_{label}" for label in model.classes_]
        table = pd.concat([table, pd.DataFrame(beliefs, columns=names)], axis=1)
    return _with_files(table, data)


def evaluate(job: Job, target: str | None, as_json: bool, report: Path | None) -> None:
    check_output(report, job.model, job.data, suffixes=PAGE_SUFFIXES)
    model, data = job.open("fit", target, with_target=True)
    if hasattr(model, "predict") and data.y is None:
        raise ValueError(f"{job.data} has no true values to compare with; name their column with --target.")
    outcome = outcome_of(model, data, getattr(model, "source_", {}).get("baseline"))
    figures = outcome.figures()
    if as_json:
        print(json.dumps(figures, default=str))
    else:
        print_quality(figures)
    if report:
        from deepbelief.cli.report import write_report  # Matplotlib is slow to import

        write_report(report, model, outcome, figures, [f"{job.model.name} on {Path(job.data).name}."])


def transform(job: Job) -> None:
    model, data = job.open("transform")
    codes = _as_table(model.transform(data.X).astype(np.float32)).add_prefix("code_")
    write_table(_with_files(codes, data), job.output)


def score(job: Job, likelihood: bool, shares: bool, false_alarms: float | None, normal: str | None) -> None:
    if normal is not None and false_alarms is None:
        raise ValueError("--normal needs --false-alarms.")
    model, data = job.open("log_likelihood" if likelihood else "anomaly_score")
    needs_parts = shares or false_alarms is not None
    scores, parts = model._scores_and_shares(data.X) if needs_parts else (model.anomaly_score(data.X), np.zeros(0))
    methods = ["reconstruction_error"] + ["log_likelihood"] * likelihood
    columns = {"anomaly_score": scores} | {name: getattr(model, name)(data.X) for name in methods}
    names = np.asarray(getattr(model, "feature_names_in_", range(model.n_features_in_)))
    if false_alarms is not None:
        level = model._alarm_level(false_alarms, normal and replace(job, data=normal).read(model).X)
        columns |= {"is_anomaly": scores > level, "main_column": names[parts.argmax(1)]}
    if shares:
        columns |= {f"share_{name}": own for name, own in zip(names, parts.T, strict=True)}
    write_table(_with_files(pd.DataFrame(columns), data), job.output)


def impute(job: Job, n_draws: int | None, seed: int) -> None:
    model, data = job.open("impute")
    if n_draws is None:
        return write_table(_filled_table(job, model, data, model.impute(data.X)), job.output)
    tables = [
        _filled_table(job, model, data, filled) for filled in model.impute(data.X, n_draws=n_draws, random_state=seed)
    ]
    stacked = pd.concat(tables, ignore_index=True)
    stacked.insert(0, "draw", np.repeat(np.arange(1, n_draws + 1), len(data)), allow_duplicates=True)
    write_table(stacked, job.output)


def _filled_table(job: Job, model: Any, data: Dataset, filled: Any) -> pd.DataFrame:
    if data.table is None:
        return _as_table(filled)
    table, is_missing = data.table.copy(), model.missing_cells(data.X)
    cells = model.columns_.fill(table.reindex(columns=filled.names), filled.values, is_missing)
    keeps_types = job.output is not None and job.output.suffix.lower() in TYPED_SUFFIXES
    for name, column, start in zip(filled.names, model.columns_.kinds, model.columns_.starts, strict=False):
        if column.is_used:  # numbers that came as text go into a typed format as numbers
            is_number = keeps_types and isinstance(column, Number) and column.is_numeric and is_text(table[name])
            table[name] = filled.values[:, start] if is_number else cells[name]
    return table


def _given(assignments: list[str], has_names: bool) -> dict[Any, str]:
    pairs = [assignment.partition("=") for assignment in assignments]
    if unclear := [name for name, equals, _ in pairs if not equals]:
        raise ValueError(f"--given takes COLUMN=VALUE, not {unclear[0]!r}.")
    return {name if has_names or not name.isdecimal() else int(name): value for name, _, value in pairs}


def sample(
    path: Path, output: Path | None, count: int, label: str | None, given: list[str], steps: int, seed: int, device: str
) -> None:
    check_output(output, path, suffixes=TABLE_SUFFIXES + PICTURE_SUFFIXES)
    model = _load_with(path, "sample", device)
    options: dict[str, Any] = {"given": _given(given, hasattr(model, "feature_names_in_"))}
    if label is not None:
        if not hasattr(model, "classes_"):
            raise ValueError("--label needs a DBN trained with --model dbn --set use_labels=true.")
        options["y"] = match_labels(np.array([label], dtype=object), model.classes_)[0]
    is_picture = output is not None and output.suffix.lower() in PICTURE_SUFFIXES
    rows = model.sample(count, steps, as_means=is_picture and not given, random_state=seed, **options)
    if output is None or not is_picture:
        table = pd.DataFrame(
            _as_table(rows) if np.ndim(rows) > 2 else rows, columns=getattr(model, "feature_names_in_", None)
        )
        is_whole = [isinstance(column, Number) and column.is_whole for column in model.columns_.kinds]
        whole = [
            name
            for name in table.columns[is_whole]
            if table[name].dtype.kind == "f" and (table[name] % 1 == 0).all() and table[name].abs().max() < 2**53
        ]
        return write_table(table.astype(dict.fromkeys(whole, np.int64)), output)
    from deepbelief import plots  # Matplotlib is slow to import

    plots.save_figure(plots.plot_images(np.asarray(rows), plots.image_shape(model)).figure, output)
