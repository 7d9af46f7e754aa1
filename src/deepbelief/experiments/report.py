"""A study's tables, plots and self-contained HTML report."""

import base64
import json
from collections.abc import Sequence
from html import escape
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from deepbelief.data.writing import write_table
from deepbelief.experiments.figures import study_figures
from deepbelief.experiments.results import Results
from deepbelief.files import PathLike, write_atomically
from deepbelief.plots import save_figure

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2330; max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.2rem; font-size: 1.15rem }
img { max-width: 100% }
div, pre { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: .9rem }
th, td { padding: .3rem .8rem; border-bottom: 1px solid #d8dce3; text-align: right }
th:first-child, td:first-child { text-align: left; white-space: nowrap }
"""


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
    caption = escape(caption)
    if isinstance(content, pd.DataFrame):
        write_table(content, folder / f"{name}.csv")
        return f"<h2>{caption}</h2><div>{readable_table(content).to_html(border=0, index=False)}</div>"
    save_figure(content, folder / f"{name}.png")
    picture = base64.b64encode((folder / f"{name}.png").read_bytes()).decode()
    return f'<h2>{caption}</h2><img alt="{caption}" src="data:image/png;base64,{picture}">'


def write_report(results: Results, folder: PathLike) -> None:
    folder, metrics, settings = Path(folder), list(results.trials.columns[2:]), results.settings
    for name, table in {"summary": results.summary, "trials": results.trials, "curves": results.curves}.items():
        write_table(table, folder / f"{name}.csv")
    title = escape(settings["title"])
    reference = "the first method with as many labels" if results.label_counts else escape(results.methods[0])
    groups = {
        "Prediction after fine-tuning": [m for m in metrics if m.startswith(("test", "train"))],
        "Mean-field reconstruction of held-out rows": [m for m in metrics if m.startswith(("stack", "mean_field"))],
        "Sampled reconstruction of held-out rows": [m for m in metrics if m.startswith("sampled")],
        "Likeness of the first and last member's first-layer filters": [m for m in metrics if m.endswith("cosine")],
        "Cost": [m for m in metrics if m.endswith(("seconds", "mb"))],
    }
    parts = [
        f"<h1>{title}</h1>",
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
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>'
    body = "".join(parts)
    page = f'<!doctype html>\n<html lang="en"><head>{head}<style>{_STYLE}</style></head><body>{body}</body></html>'
    write_atomically(folder / "report.html", page.encode())
