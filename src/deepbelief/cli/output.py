"""What commands print. Users' text is never read as markup or as a terminal's control codes."""

import sys
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from deepbelief.columns.identifier import Identifier
from deepbelief.columns.table import Columns
from deepbelief.files import check_writable

_MOST_CLASSES_SHOWN, _MOST_NAMES_SHOWN = 30, 100
PICTURE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def _printable(value: object) -> str:
    return "".join(character if character.isprintable() else " " for character in str(value))


def say(message: str, to_errors: bool = False) -> None:
    print(_printable(message), file=sys.stderr if to_errors else sys.stdout, flush=True)


def print_table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> None:
    def cell(value: object) -> Text:
        return Text(f"{value:.4g}" if isinstance(value, float) else _printable(value))

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for position, name in enumerate(header):
        table.add_column(cell(name), justify="right" if position else "left")
    for row in rows:
        table.add_row(*map(cell, row))
    Console(width=400).print(table)


def layer_line(model: Any) -> str:
    return "-".join(map(str, model.as_predictor().networks[0].widths))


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


def print_quality(figures: dict[str, Any], name: str) -> None:
    rows = f"on {figures['rows']:,} rows"
    if "rmse" in figures:
        say(f"{name} RMSE {figures['rmse']:.5g} {rows} (the mean alone: {figures['baseline_rmse']:.5g}).")
        say(f"Mean absolute error {figures['mae']:.5g}, R^2 {figures['r2']:.4f}.")
    elif "error" in figures:
        classes = figures["per_class"]
        if len(classes) <= _MOST_CLASSES_SHOWN:
            say("Each true class, with its rows by predicted class:")
            header = ["class", "rows", "precision", "recall", *(entry["class"] for entry in classes)]
            lines = zip(classes, figures["confusion_matrix"], strict=True)
            print_table(
                header, ([e["class"], e["rows"], f"{e['precision']:.3f}", f"{e['recall']:.3f}", *n] for e, n in lines)
            )
        else:
            say("The classes with the lowest recall (evaluate --json gives all, and the confusion matrix):")
            print_table(classes[0], (e.values() for e in sorted(classes, key=lambda entry: entry["recall"])[:10]))
        say(f"{name} error {figures['error']:.2%} {rows} (the commonest class alone: {figures['baseline_error']:.2%}).")
    else:
        say(f"{name} reconstruction error {figures['reconstruction_error']:.5g} {rows}.")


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
