"""`deepbelief train`."""

import json
import sys
import time
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from deepbelief import (
    DBM,
    DBN,
    RBM,
    BoostedDBNClassifier,
    BoostedDBNRegressor,
    DBNAutoencoder,
    DBNClassifier,
    DBNRegressor,
    save,
)
from deepbelief.cli import validation
from deepbelief.cli.checkpoints import checkpoint_folder
from deepbelief.cli.output import PAGE_SUFFIXES, check_output, layer_line, print_columns, print_quality, say
from deepbelief.cli.torchrun import process_group
from deepbelief.columns.detection import Detector
from deepbelief.columns.table import ParsedTable, learn_matrix
from deepbelief.data.dataset import Dataset, shape_text
from deepbelief.data.loading import load_dataset, load_test_rows
from deepbelief.data.options import ReadOptions
from deepbelief.experiments.outcomes import baseline_guess, outcome_of
from deepbelief.files import is_stream
from deepbelief.trainers import as_trainer


@dataclass(frozen=True)
class Procedure:
    shrink: int | None
    convolutional: bool | None  # None follows the data
    test: str | None
    holdout: float
    refit: bool
    report: Path | None
    resume: bool
    restart: bool


def parse_counts(counts: str, option: str = "--layers") -> tuple[int, ...]:
    sizes = [size.strip() for size in counts.split(",")]
    if not all(size.isdecimal() and int(size) for size in sizes):
        raise ValueError(f"{option} takes positive whole numbers with commas, such as 500,500,2000, not {counts!r}.")
    return tuple(map(int, sizes))


def column_kinds(assignments: list[str], categorical: list[str]) -> dict[str, str]:
    pairs = [assignment.rpartition("=") for assignment in assignments]
    if unclear := [kind for name, _, kind in pairs if not name]:
        raise ValueError(f"--kind takes COLUMN=KIND, not {unclear[0]!r}.")
    return dict.fromkeys(categorical, "category") | {name: kind for name, _, kind in pairs}


def estimator_settings(trainer: str, layers: str | None, assignments: list[str], **options: Any) -> dict[str, Any]:
    """The parameters that the user gave, by the estimators' names for them."""
    settings = {
        name: str(value) if isinstance(value, Enum) else value for name, value in options.items() if value is not None
    }
    names = [name.strip().lower() for name in trainer.split(",")]
    for name in names:
        as_trainer(name)
    settings["trainer"] = names[0] if len(names) == 1 else names
    if layers is not None:
        settings["hidden_layer_sizes"] = parse_counts(layers)
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE, not {assignment!r}.")
        try:
            settings[name] = json.loads({"None": "null", "True": "true", "False": "false"}.get(text, text))
        except json.JSONDecodeError:
            settings[name] = text
    return settings


def _estimator(kind: str, data: Dataset, settings: dict[str, Any]) -> Any:
    settings = dict(settings)
    if kind == "rbm":
        if "hidden_layer_sizes" in settings:
            settings["n_components"], *upper = settings.pop("hidden_layer_sizes")
            if upper:
                raise ValueError("An RBM has one layer; use --model dbn for more.")
        if "pretrain_epochs" in settings:
            settings["n_iter"] = settings.pop("pretrain_epochs")
        model: Any = RBM()
    elif kind == "autoencoder":
        model = DBNAutoencoder()
    elif kind == "dbm":
        if "finetune_epochs" in settings:
            settings["joint_epochs"] = settings.pop("finetune_epochs")
        model = DBM()
    elif kind == "dbn" or data.y is None:
        if "finetune_epochs" in settings:
            settings["updown_epochs"] = settings.pop("finetune_epochs")
        model = DBN()
    elif data.is_regression:
        model = BoostedDBNRegressor() if "n_estimators" in settings else DBNRegressor()
    else:
        model = BoostedDBNClassifier() if "n_estimators" in settings else DBNClassifier()
    unknown = [name for name in settings if name.split("__")[0] not in model.get_params()]
    if unknown:
        option = " (--boost)" if unknown[0] == "n_estimators" else ""
        raise ValueError(f"The setting {unknown[0]}{option} does not apply to a {type(model).__name__}.")
    return model.set_params(**settings)


def _fit(template: Any, data: Dataset, checkpoint: Path | None) -> Any:
    model = clone(template).set_params(checkpoint=checkpoint)
    if hasattr(model, "predict"):
        known = data.labelled()
        unlabelled = data.rows(np.flatnonzero(pd.isna(data.y))).X if data.has_unlabelled_rows else None
        cv, arguments = validation.fold_arguments(model, known, len(data) - len(known))
        model.set_params(cv=cv).fit(**arguments, X_unlabeled=unlabelled)
        model.set_params(cv=template.cv)  # a model file holds no splitter
    else:
        model.fit(data.X, data.y)
    return model.set_params(checkpoint=None, verbose=0)


def _read(source: str, options: ReadOptions, procedure: Procedure) -> Dataset:
    data = load_dataset(source, options)
    if procedure.test is not None:
        test = load_test_rows(procedure.test, data, options)
        validation.note_copies_in_test(data, test)
        data = replace(data, test=test)
    is_convolutional = data.is_shaped if procedure.convolutional is None else procedure.convolutional
    data = data.shrunk(procedure.shrink) if procedure.shrink else data
    if is_convolutional:
        data = data.shaped()
        if options.kinds:
            raise ValueError("Signals and pictures have no columns, so --kind and --categorical need --flat.")
        return data
    data = data.flat()
    if isinstance(data.X, ParsedTable):
        return data
    kinds = {int(name) if name.isdecimal() else name: kind for name, kind in options.kinds.items()}
    return replace(data, X=learn_matrix(data.X, None, kinds, Detector()))


def train(
    source: str, options: ReadOptions, output: Path, kind: str, settings: dict[str, Any], procedure: Procedure
) -> None:
    inputs = [source, *filter(None, [procedure.test])]
    check_output(output, *inputs)
    check_output(procedure.report, *inputs, suffixes=PAGE_SUFFIXES)
    if procedure.report and procedure.report.resolve() == output.resolve():
        raise ValueError(f"The model and the report cannot both be written to {output}.")
    options = replace(options, kinds={**settings.pop("column_kinds", {}), **options.kinds})
    data = _read(source, options, procedure)
    model = _estimator(kind, data, settings)
    run = partial(_train, model, data, output, procedure, has_own_rule=bool(options.time or options.group))
    if is_stream(output):  # the model may be going to standard output, and has no folder for checkpoints
        with redirect_stdout(sys.stderr):
            return run(None)
    with process_group(model) as ranks, checkpoint_folder(output, procedure.resume, procedure.restart, ranks) as folder:
        run(folder, is_leader=ranks.rank == 0)


def _train(
    model: Any,
    data: Dataset,
    output: Path,
    procedure: Procedure,
    folder: Path | None,
    has_own_rule: bool,
    is_leader: bool = True,
) -> None:
    """A model without a target is tested only if the data has a test split, or the user gave a rule for one."""
    tell = say if is_leader else lambda *_: None
    start, is_supervised = time.perf_counter(), hasattr(model, "predict")
    facts = [f"{len(data):,} rows, {shape_text(data.X.shape[1:])} features. Task: {_task(model, data)}."]
    tell(facts[0])
    if is_leader and not data.is_shaped:
        print_columns(data.X.columns, data.X.names, data.left_out)
    split = data = validation.with_copies_grouped(data) if is_supervised else data
    if is_supervised or has_own_rule:
        if rule := validation.describe_rule(data, has_own_rule, has_test=bool(data.test) or not procedure.holdout):
            facts.append(rule)
            tell(rule)
        split = data if data.test else data.split(procedure.holdout, model.random_state or 0)
    if is_supervised:
        validation.check_classes(split)
    fitted, outcome, figures = _fit(model, split, folder and folder / "test"), None, {}
    guess = baseline_guess(data.labelled()) if is_supervised else None
    if split.test and is_leader:
        outcome = outcome_of(fitted, split.test, baseline_guess(split.labelled()) if is_supervised else None)
        print_quality(figures := outcome.figures())
    if split.test and not data.test and procedure.refit:
        tell("Training again on all rows.")
        facts.append("The scores come from a fit without the test rows. The saved model was then trained on all rows.")
        fitted = _fit(model, data, folder and folder / "final")
    fitted.source_ = {
        "target": data.target,
        "image_shape": data.image_shape,
        "is_shrunk": bool(procedure.shrink),
        "baseline": guess,
        "target_column": data.target_column,
        "left_out": data.left_out,
    }
    if is_leader:
        save(fitted, output)
    tell(f"Saved {type(fitted).__name__} {layer_line(fitted)} to {output} after {time.perf_counter() - start:.1f} s.")
    if procedure.report and is_leader:
        from deepbelief.cli.report import write_report  # Matplotlib is slow to import

        write_report(procedure.report, fitted, outcome, figures, facts)
        tell(f"The report is {procedure.report}.")


def _task(model: Any, data: Dataset) -> str:
    if not hasattr(model, "predict"):
        return "unsupervised" + (" (no target; name one with --target)" if data.y is None else "")
    of = f" of {data.target!r}" if data.target else ""
    if not data.is_regression and np.asarray(data.y).ndim > 1:
        raise ValueError("The command line takes one label for each row. Fit a multilabel model in Python.")
    if data.is_regression:
        return f"regression{of} (--task overrides)"
    return f"classification{of} into {pd.Series(np.asarray(data.y).ravel()).nunique()} classes (--task overrides)"
