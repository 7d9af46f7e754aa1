"""A study's tables, plots and self-contained HTML report."""

import json
from collections.abc import Sequence
from html import escape
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from deepbelief.data.writing import write_table
from deepbelief.experiments.figures import study_figures
from deepbelief.experiments.pages import picture_section, table_section, write_page
from deepbelief.experiments.results import Results
from deepbelief.files import PathLike
from deepbelief.plots import save_figure


def readable_summary(results: Results, metrics: Sequence[str], with_tests: bool = False) -> pd.DataFrame:
    """Methods by metrics, as text."""

    def cell(row: pd.Series) -> str:
        scale, unit = (100, "%") if row["metric"].endswith("_error") else (1, "")
        interval = float(f"{scale * row['ci95']:.2g}")  # so that 180 is not written as 1.8e+02
        text = f"{scale * row['mean']:.4g}{unit}" + (f" ± {interval:g}" if pd.notna(interval) else "")
        return text + (f" (p\xa0=\xa0{row['p_value']:.2g})" if with_tests and pd.notna(row["p_value"]) else "")

    cells = results.summary.assign(text=results.summary.apply(cell, axis=1))
    table = cells.pivot(index="method", columns="metric", values="text").reindex(results.methods)[list(metrics)]
    return table.fillna("").rename(columns=lambda name: name.replace("_", " ")).rename_axis(columns=None)


def readable_table(table: pd.DataFrame) -> pd.DataFrame:
    return table.map(lambda cell: f"{cell:.2f}" if isinstance(cell, float) else cell, na_action="ignore").fillna("")


def _section(folder: Path, name: str, caption: str, content: pd.DataFrame | Figure) -> str:
    """Save a table or a figure in a file of its own, and return its HTML."""
    if isinstance(content, pd.DataFrame):
        write_table(content, folder / f"{name}.csv")
        return table_section(caption, readable_table(content))
    save_figure(content, folder / f"{name}.png")
    return picture_section(caption, (folder / f"{name}.png").read_bytes())


def write_report(results: Results, folder: PathLike) -> None:
    folder, metrics, settings = Path(folder), list(results.trials.columns[2:]), results.settings
    for name, table in {"summary": results.summary, "trials": results.trials, "curves": results.curves}.items():
        write_table(table, folder / f"{name}.csv")
    reference = "the first method with as many labels" if results.label_counts else escape(results.methods[0])
    groups = {
        "Prediction after fine-tuning": [m for m in metrics if m.startswith(("test", "train"))],
        "Mean-field reconstruction of held-out rows": [m for m in metrics if m.startswith(("stack", "mean_field"))],
        "Sampled reconstruction of held-out rows": [m for m in metrics if m.startswith("sampled")],
        "Likeness of the first and last member's first-layer filters": [m for m in metrics if m.endswith("cosine")],
        "Cost": [m for m in metrics if m.endswith(("seconds", "mb"))],
    }
    parts = [
        f"<p>Trials of each method: {len(settings['seeds'])}. Tables give the mean, its 95% confidence interval, and "
        f"the p-value of a t-test against {reference}, paired by seed and not corrected for the "
        "number of tests. Bands are one standard deviation. Above layer 1 each method reconstructs its own features, "
        "so compare only the whole stack's error there. Memory is the peak of the process that ran the trial.</p>",
    ]
    parts += [_section(folder, *exhibit) for exhibit in results.exhibits]
    for heading, chosen in groups.items():
        if chosen:
            table = readable_summary(results, chosen, with_tests=heading != "Cost").rename_axis(index=None)
            parts.append(f"<h2>{heading}</h2><div>{table.to_html(border=0, escape=True)}</div>")
    parts += [_section(folder, *figure) for figure in study_figures(results)]
    described = escape(json.dumps(settings, indent=1))
    parts.append("<h2>To run it again</h2>")
    parts.append(f"<details><summary>Settings, seeds and versions</summary><pre>{described}</pre></details>")
    write_page(folder / "report.html", settings["title"], parts)
