"""The page that `--report` writes."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_curve

from deepbelief import plots
from deepbelief.cli.output import Block, importance_table, layer_line, printable, quality_blocks
from deepbelief.engine.rows import fixed_sample
from deepbelief.experiments.outcomes import Classification, Outcome, Regression
from deepbelief.experiments.pages import paragraph, picture_section, table_section, write_page

_MOST_CURVES = 10  # Matplotlib's colours repeat after these
_MOST_POINTS = 5000  # more only overlap
_GUIDE: dict[str, Any] = {"color": "grey", "linestyle": ":"}


def write_report(
    path: Path, model: Any, outcome: Outcome | None, figures: dict[str, Any], facts: Sequence[str]
) -> None:
    """`figures` are the outcome's, and `facts` say where its rows came from."""
    parts = [paragraph(printable(fact)) for fact in facts]
    parts += map(_html, quality_blocks(figures) if outcome else [])
    parts += [picture_section(caption, plots.encoded(ax.figure)) for caption, ax in _pictures(outcome)]
    if hasattr(model, "feature_importances_"):
        parts.append(_html(("Importances", importance_table(model))))
    if model.history_:
        parts.append(picture_section("Training history", plots.encoded(plots.plot_history(model).figure)))
    write_page(path, f"{type(model).__name__} {layer_line(model)}", parts)


def _html(block: Block) -> str:
    if isinstance(block, str):
        return paragraph(printable(block))
    return table_section(printable(block[0]), block[1].map(printable).rename(columns=printable))


def _pictures(outcome: Outcome | None) -> Iterator[tuple[str, Axes]]:
    if isinstance(outcome, Classification):
        if outcome.ranked_classes:
            yield "ROC curves", _roc_curves(outcome)
        yield "Calibration", _calibration(outcome)
    elif isinstance(outcome, Regression):
        yield "Residuals against predictions", _residuals(outcome, in_order=False)
        yield "Residuals in the order of the rows", _residuals(outcome, in_order=True)


def _roc_curves(outcome: Classification) -> Axes:
    ax, counts = plots.axis_or_new(None), outcome.counts
    shown = sorted(sorted(outcome.ranked_classes, key=lambda place: -counts[place])[:_MOST_CURVES])
    curves = [ax.plot(*roc_curve(outcome.actual == n, outcome.probabilities[:, n])[:2])[0] for n in shown]
    title = "each class against the rest" if shown == outcome.ranked_classes else "the commonest classes"
    legend = ax.legend(curves, [printable(outcome.classes[n])[:40] for n in shown], title=title, fontsize="small")
    for text in legend.get_texts():
        text.set_parse_math(False)
    ax.plot([0, 1], [0, 1], **_GUIDE)
    ax.set(xlabel="false positive rate", ylabel="true positive rate")
    return ax


def _calibration(outcome: Classification) -> Axes:
    is_binary, ax = len(outcome.classes) == 2, plots.axis_or_new(None)
    called = np.full(len(outcome.actual), outcome.positives[0]) if is_binary else outcome.predicted
    beliefs = outcome.probabilities[np.arange(len(called)), called].clip(0, 1)
    n_bins = int(np.clip(len(called) // 20, 2, 10))  # a share of fewer than 20 rows is mostly noise
    shares, means = calibration_curve(
        outcome.actual == called, beliefs, pos_label=1, n_bins=n_bins, strategy="quantile"
    )
    ax.plot([0, 1], [0, 1], **_GUIDE)
    ax.plot(means, shares, marker="o")
    ax.set(xlabel=f"probability of the {'positive' if is_binary else 'predicted'} class", ylabel="share of that class")
    return ax


def _residuals(outcome: Regression, in_order: bool) -> Axes:
    ax, rows = plots.axis_or_new(None), np.arange(len(outcome.truth))[fixed_sample(len(outcome.truth), _MOST_POINTS)]
    truth, predicted = pd.DataFrame(outcome.truth[rows]), pd.DataFrame(outcome.predicted[rows])
    for target in truth:
        ax.scatter(rows + 1 if in_order else predicted[target], truth[target] - predicted[target], s=8, alpha=0.5)
    ax.axhline(0, **_GUIDE)
    ax.set(xlabel="test row" if in_order else "prediction", ylabel="true value less prediction")
    return ax
