"""What commands print. Users' text is never read as markup or as a terminal's control codes."""

import sys
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from deepbelief.columns.identifier import Identifier
from deepbelief.columns.table import Columns
from deepbelief.files import check_writable

_MOST_CLASSES_SHOWN, _MOST_NAMES_SHOWN = 30, 100
PICTURE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
PAGE_SUFFIXES = (".html", ".htm")
_SCORES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "f1": "F1",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "log_loss": "log loss",
    "rmse": "RMSE",
    "mae": "mean absolute error",
    "r2": "R^2",
}

Block = str | tuple[str, pd.DataFrame]  # a sentence, or a table under its caption


def printable(value: object) -> str:
    return "".join(character if character.isprintable() else " " for character in str(value))


def say(message: str, to_errors: bool = False) -> None:
    print(printable(message), file=sys.stderr if to_errors else sys.stdout, flush=True)


def print_table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> None:
    def cell(value: object) -> Text:
        return Text(f"{value:.4g}" if isinstance(value, float) else printable(value))

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for position, name in enumerate(header):
        table.add_column(cell(name), justify="right" if position else "left")
    for row in rows:
        table.add_row(*map(cell, row))
    Console(width=400).print(table)


def layer_line(model: Any) -> str:
    return "-".join(map(str, model.as_predictor().first_network.widths))


def print_columns(columns: Columns, names: Sequence[Any] | None, left_out: Sequence[str] = ()) -> None:
    """What each column was taken for."""
    groups: dict[str, list[int]] = {}
    for column, alike in columns.alike.items():
        groups.setdefault(column.describe(), []).extend(alike.tolist())
    for kind, positions in groups.items():
        shown = [
            str(n if names is None else names[n])
            for n in sorted(positions)[: _MOST_NAMES_SHOWN if names is not None else 8]
        ]
        more = f" and {len(positions) - len(shown):,} more" if len(shown) < len(positions) else ""
        say(f"  {kind}: {', '.join(shown)}{more}")
    if left_out:
        say(f"  {Identifier().describe()}: {', '.join(left_out)}")


def importance_table(model: Any) -> pd.DataFrame:
    """The 20 columns that matter most."""
    shares = pd.Series(model.feature_importances_.ravel(), getattr(model, "feature_names_in_", None)).nlargest(20)
    return pd.DataFrame({"column": shares.index, "importance": shares.map("{:.4g}".format).to_numpy()})


def quality_blocks(figures: dict[str, Any]) -> list[Block]:
    """What both the terminal and a report show of an outcome's figures."""
    rows = f"on {figures['rows']:,} rows"
    if "reconstruction_error" in figures:
        return [f"Test reconstruction error {figures['reconstruction_error']:.5g} {rows}."]
    scores = pd.DataFrame(
        [
            (name, f"{figures[key]:.5g}", f"{figures[f'baseline_{key}']:.5g}")
            for key, name in _SCORES.items()
            if key in figures
        ],
        columns=["score", "model", "baseline"],
    )
    if "rmse" in figures:
        headline = f"Test RMSE {figures['rmse']:.5g} {rows} (the mean alone: {figures['baseline_rmse']:.5g})."
        return [("Scores", scores), headline]
    positive = figures["positive_class"]
    scope = "averaged over the classes" if positive is None else f"with {positive} as the positive class"
    headline = f"Test error {figures['error']:.2%} {rows} (the commonest class alone: {figures['baseline_error']:.2%})."
    return [_class_table(figures), (f"Scores, {scope}", scores), headline]


def _class_table(figures: dict[str, Any]) -> Block:
    classes = pd.DataFrame(figures["per_class"], dtype=object)
    table = classes.assign(**{name: classes[name].map("{:.3f}".format) for name in ("precision", "recall")})
    if len(table) > _MOST_CLASSES_SHOWN:
        caption = "The classes with the lowest recall (evaluate --json gives all, and the confusion matrix)"
        return caption, table[table["rows"] > 0].sort_values("recall", kind="stable").head(10)
    confusion = pd.DataFrame(figures["confusion_matrix"], columns=classes["class"].tolist())
    return "Confusion matrix: each true class, with its rows by predicted class", pd.concat([table, confusion], axis=1)


def print_frame(table: pd.DataFrame) -> None:
    print_table(table.columns, table.itertuples(index=False))


def print_quality(figures: dict[str, Any]) -> None:
    for block in quality_blocks(figures):
        if isinstance(block, str):
            say(block)
        else:
            say(f"{block[0]}:")
            print_frame(block[1])


def check_output(output: Path | None, *inputs: str | Path, suffixes: Collection[str] | None = None) -> None:
    """Fail before any work. `suffixes` are the formats that the command can write, if the name chooses one."""
    if output is not None:
        written = Path(output.stem) if output.suffix.lower() == ".gz" else output
        is_packable = written is output or written.suffix.lower() in ("", ".csv", ".tsv", ".txt")
        if suffixes is not None and not (output.suffix.lower() in suffixes and is_packable):
            raise ValueError(f"Cannot write {output}: its suffix must be one of {', '.join(filter(None, suffixes))}.")
        check_writable(output)
        if output.is_file() and any(Path(source).exists() and output.samefile(source) for source in inputs):
            raise ValueError(f"The output {output} is also an input; writing it would destroy that.")
