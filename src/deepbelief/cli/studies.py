"""`deepbelief compare` and `deepbelief reproduce`."""

from pathlib import Path
from typing import Any

import pandas as pd

from deepbelief.cli.output import print_table, say
from deepbelief.cli.training import parse_counts
from deepbelief.data.loading import load_dataset
from deepbelief.data.options import ReadOptions
from deepbelief.experiments import comparison, papers
from deepbelief.experiments.report import readable_summary, readable_table
from deepbelief.experiments.results import Results
from deepbelief.experiments.workers import Workers


def _show(results: Results, folder: Path) -> None:
    for _, caption, content in results.exhibits:
        if isinstance(content, pd.DataFrame):
            say(caption)
            print_table(content.columns, readable_table(content).itertuples(index=False))
    table = readable_summary(results, results.headline_metrics).reset_index()
    print_table(table.columns, table.itertuples(index=False))
    say(f"Means with 95% confidence intervals. The report is {folder / 'report.html'}.")


def compare(
    source: str,
    read_options: ReadOptions,
    shrink: int | None,
    layers: str | None,
    labels: str | None,
    folder: Path,
    **options: Any,
) -> None:
    data = load_dataset(source, read_options)
    options |= {"hidden_layer_sizes": parse_counts(layers)} if layers else {}
    options |= {"n_labels": parse_counts(labels, "--labels")} if labels else {}
    _show(comparison.compare((data.shrunk(shrink) if shrink else data).flat(), folder=folder, **options), folder)


def reproduce(
    paper: str,
    source: str,
    folder: Path,
    quick: bool,
    n_trials: int | None,
    max_epochs: int | None,
    n_jobs: int,
    scheduler: str | None,
    verbose: bool,
) -> None:
    data, workers = load_dataset(source).flat(), Workers(n_jobs, scheduler, verbose)
    _show(papers.reproduce(paper, data, folder, workers, quick, n_trials, max_epochs), folder)
