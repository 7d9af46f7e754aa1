"""The commands that apply a saved model to data."""

import json
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor

from deepbelief import load
from deepbelief.cli.output import check_output, print_quality
from deepbelief.data.dataset import Dataset, find_column, load_dataset
from deepbelief.data.reading import Reading
from deepbelief.data.writing import write_table
from deepbelief.experiments.quality import match_labels, quality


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
        check_output(self.output, self.model, self.data)
        model = _load_with(self.model, method, self.device)
        source, names = getattr(model, "source_", {}), getattr(model, "feature_names_in_", None)
        reading = Reading(
            target=target or source.get("target"),
            needs_target=with_target and hasattr(model, "predict"),
            guess_target=True,
            task="regression" if with_target and is_regressor(model) else "classification",
            columns=None if names is None else tuple(names),
            n_features=model.n_features_in_,
            categorical=[] if names is None else [names[position] for position in model.schema_.categories],
            decimal=self.decimal,
            encoding=self.encoding,
        )
        data = load_dataset(self.data, reading)
        data, shape = data.test or data, source.get("image_shape", ())
        if source.get("is_shrunk") and data.image_shape not in (None, shape):
            data = data.shrunk(shape[0])
        if names is None and isinstance(data.X, pd.DataFrame):
            data = replace(data, X=data.X.set_axis(range(data.X.shape[1]), axis=1))
        elif names is not None and not isinstance(data.X, pd.DataFrame):
            warnings.filterwarnings("ignore", "X does not have valid feature names")
        return model, data


def _load_with(path: Path, method: str, device: str) -> Any:
    model = load(path, device)
    if not hasattr(model, method):
        wanted = "a model trained with a target" if method == "predict" else "a model trained with --model rbm or dbn"
        raise ValueError(f"{path} holds a {type(model).__name__}, and this command needs {wanted}.")
    return model


def predict(job: Job, probabilities: bool) -> None:
    model, data = job.open("predict")
    predictions = model.predict(data.X).reshape(len(data), -1)
    names = ["prediction"] if predictions.shape[1] == 1 else [f"prediction_{n}" for n in range(predictions.shape[1])]
    table = pd.DataFrame(predictions, columns=names)
    if probabilities:
        if not hasattr(model, "classes_"):
            raise ValueError("--probabilities needs a classifier.")
        table = table.join(
            pd.DataFrame(model.predict_proba(data.X), columns=[f"probability_{c}" for c in model.classes_])
        )
    write_table(table, job.output)


def evaluate(job: Job, target: str | None, as_json: bool) -> None:
    model, data = job.open("fit", target, with_target=True)
    if hasattr(model, "predict") and data.y is None:
        raise ValueError(f"{job.data} has no true values to compare with; name their column with --target.")
    figures = quality(model, data, getattr(model, "source_", {}).get("baseline"))
    if as_json:
        print(json.dumps(figures, default=str))
    else:
        print_quality(figures, "Test")


def transform(job: Job) -> None:
    model, data = job.open("transform")
    write_table(pd.DataFrame(model.transform(data.X).astype(np.float32)).add_prefix("code_"), job.output)


def score(job: Job, likelihood: bool) -> None:
    model, data = job.open("log_likelihood" if likelihood else "anomaly_score")
    methods = ["anomaly_score", "reconstruction_error"] + ["log_likelihood"] * likelihood
    write_table(pd.DataFrame({name: getattr(model, name)(data.X) for name in methods}), job.output)


def impute(job: Job) -> None:
    model, data = job.open("impute")
    filled = pd.DataFrame(model.impute(data.X))
    if data.table is None:
        return write_table(filled, job.output)
    table, is_missing = data.table.copy(), model.missing_cells(data.X)
    for position in np.flatnonzero(is_missing.any(0)):
        name = find_column(str(filled.columns[position]), table.columns) or table.columns[position]
        guesses = filled.iloc[:, position]
        if pd.api.types.is_string_dtype(table[name]):
            guesses = guesses.map(lambda value: f"{value:.10g}" if isinstance(value, float) else value)
        table[name] = table[name].astype(object).mask(is_missing[:, position], guesses.to_numpy(object)).infer_objects()
    write_table(table, job.output)


def sample(path: Path, output: Path | None, count: int, label: str | None, steps: int, seed: int, device: str) -> None:
    check_output(output, path)
    model, options = _load_with(path, "sample", device), {}
    if label is not None:
        if not hasattr(model, "classes_"):
            raise ValueError("--label needs a DBN trained with --model dbn --set use_labels=true.")
        options["y"] = match_labels(np.array([label], dtype=object), model.classes_)[0]
    is_picture = output is not None and output.suffix.lower() in (".png", ".svg")
    rows = model.sample(count, steps, as_means=is_picture, random_state=seed, **options)
    if output is None or not is_picture:
        return write_table(pd.DataFrame(rows, columns=getattr(model, "feature_names_in_", None)), output)
    from deepbelief import plots  # Matplotlib is slow to import

    plots.save_figure(plots.plot_images(np.asarray(rows), plots.image_shape(model)).figure, output)
