"""A study's figures."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from deepbelief.experiments.results import Results
from deepbelief.plots import as_text, plot_images, plot_weight_paths

_RECONSTRUCTION = {
    "mean_field_test": "Mean-field reconstruction error of each layer's own input, on held-out rows",
    "sampled_test": "The same through sampled hidden states, which is what Hinton's CD code prints",
    "stack_test": "The whole stack's error back in input space: the only one comparable above layer 1",
    "mean_field_train": "Mean-field reconstruction error on training rows",
    "sampled_train": "Sampled reconstruction error on training rows",
}


def _grid(n_rows: int, n_columns: int, height: float = 3.1) -> tuple[Figure, Any]:
    figure = Figure(figsize=(max(3.9 * n_columns, 7), height * n_rows + 0.4), layout="constrained")
    return figure, figure.subplots(n_rows, n_columns, squeeze=False)


def _curves(ax: Axes, results: Results, records: pd.DataFrame, x: str, metric: str) -> None:
    """Each method's mean over the trials, in a band of one standard deviation."""
    for number, method in enumerate(results.methods):
        by_step = records[records["method"] == method].groupby("step")
        if by_step.ngroups:
            xs, mean, spread = by_step[x].mean(), by_step[metric].mean(), by_step[metric].std().fillna(0)
            color, dashes = f"C{number % 10}", "-" if number < 10 else "--"
            ax.plot(
                xs, mean, label=as_text(method), marker="." if len(xs) < 12 else None, color=color, linestyle=dashes
            )
            ax.fill_between(xs, np.maximum(mean - spread, mean / 3), mean + spread, color=color, alpha=0.2, lw=0)
    ax.set(xlabel="epoch" if x == "step" else x, xscale="log" if x == "seconds" else "linear")
    ax.grid(alpha=0.25)
    if x != "seconds":
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if (records[metric] > 0).all() and records[metric].max() > 5 * records[metric].min():
        ax.set_yscale("log")
        is_wide = records[metric].max() > 500 * records[metric].min()
        ax.yaxis.set_major_locator(LogLocator(subs=(1,) if is_wide else (1, 2, 5)))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter(NullFormatter())


def _with_legend(figure: Figure) -> Figure:
    entries = {
        label: handle for ax in figure.axes for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    n_columns = 5 if max(map(len, entries), default=0) < 18 else 2
    figure.legend(entries.values(), entries, loc="outside upper center", ncols=n_columns, frameon=False)
    return figure


def _pretraining(results: Results, records: pd.DataFrame, metric: str) -> Figure:
    layers = records.assign(step=records["epoch"]).groupby("layer")
    figure, axes = _grid(2, layers.ngroups)
    for column, (number, layer) in zip(axes.T, layers, strict=True):
        for ax, x in zip(column, ("step", "seconds"), strict=True):
            _curves(ax, results, layer, x, metric)
        column[0].set_title(f"layer {int(number)}")
    for ax in axes[:, 0]:
        ax.set_ylabel("squared error per row")
    return _with_legend(figure)


def _prediction(results: Results, records: pd.DataFrame, x: str) -> Figure:
    figure, axes = _grid(1, 2, height=3.9)
    metric = "error" if "test_error" in records else "rmse"
    for ax, split in zip(axes[0], ("train", "test"), strict=True):
        percent = records.assign(value=records[f"{split}_{metric}"] * (100 if metric == "error" else 1))
        _curves(ax, results, percent, x, "value")
        ax.set_ylabel(f"{split} error, %" if metric == "error" else f"{split} RMSE")
    return _with_legend(figure)


def _by_labels(table: pd.DataFrame) -> Figure:
    figure, ((ax,),) = _grid(1, 1, height=3.9)
    scale = 100 if (table["metric"] == "test_error").all() else 1
    for trainer, own in table.groupby("trainer", sort=False):
        ax.errorbar(
            own["labels"],
            own["mean"] * scale,
            own["std"].fillna(0) * scale,
            marker="o",
            capsize=3,
            label=as_text(trainer),
        )
    ax.set(xlabel="labels", ylabel="test error, %" if scale > 1 else "test RMSE", xscale="log")
    ax.set_xticks(counts := table["labels"].unique(), [f"{count:,}" for count in counts])
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.grid(alpha=0.25)
    return _with_legend(figure)


def _panels(pictures: dict[str, np.ndarray], shape: tuple[int, ...] | None, signed: bool = False) -> Figure:
    n_columns = 2 if len(pictures) == 4 else min(len(pictures), 3)
    figure, axes = _grid(-(-len(pictures) // n_columns), n_columns, height=1.6 if shape else 3.1)
    figure.set_layout_engine("constrained", wspace=0.08)
    for ax, (name, rows) in zip(axes.flat, pictures.items(), strict=False):
        drawn = plot_images(rows, shape, ax, n_columns=8, signed=signed) if shape else plot_weight_paths(rows, ax)
        drawn.set_title(as_text(name), fontsize="medium")
    for ax in axes.flat[len(pictures) :]:
        ax.set_axis_off()
    return figure


def study_figures(results: Results) -> Iterator[tuple[str, str, Figure]]:
    """Each figure with its file name and caption."""
    curves, shape = results.curves, results.held_out.image_shape
    if results.label_counts:
        yield "labels", "Test error by the number of labels", _by_labels(results.by_labels)
        most = results.by_labels.loc[results.by_labels["labels"] == results.by_labels["labels"].max(), "method"]
        results = replace(results, raw_trials=[trial for trial in results.raw_trials if trial["method"] in set(most)])
        curves = results.curves  # the other figures show the largest number alone
    pretraining = curves[curves["stage"] == "pretrain"]
    for metric, caption in _RECONSTRUCTION.items() if len(pretraining) else ():
        yield metric, caption, _pretraining(results, pretraining, metric)
    tuning = curves[curves["stage"].isin(["head", "finetune"])]
    if len(tuning):
        tuning = tuning.assign(step=tuning.groupby(["method", "seed"]).cumcount() + 1)
        tuning = tuning.dropna(subset="test_error" if "test_error" in tuning else "test_rmse")
        yield (
            "finetuning",
            "Error during fine-tuning; for a committee, after each member",
            _prediction(results, tuning, "step"),
        )
    if "member" in tuning:
        yield (
            "committee",
            "Error by the number of members",
            _prediction(results, tuning.dropna(subset="member"), "member"),
        )
        yield (
            "row_weights",
            "The weights of the 24 rows that end heaviest",
            _panels(results.pictures("row_weights"), None),
        )
    if filters := results.pictures("member_filters"):
        caption = "Eight first-layer filters: after pre-training, in the first member (a plain DBN), and in the last"
        yield "member_filters", caption, _panels(filters, shape, signed=True)
    if filters := results.pictures("filters"):
        yield "filters", "First-layer filters after pre-training", _panels(filters, shape, signed=True)
        rebuilt = results.pictures("reconstructions")
        originals = {"held-out images": results.held_out.X[: len(next(iter(rebuilt.values())))]}
        yield "reconstructions", "Reconstructions through the whole stack", _panels(originals | rebuilt, shape)
