"""`deepbelief inspect` and `deepbelief export`."""

from pathlib import Path

import pandas as pd

from deepbelief import load
from deepbelief.cli.output import (
    PICTURE_SUFFIXES,
    check_output,
    importance_table,
    layer_line,
    print_columns,
    print_frame,
    print_table,
    say,
)
from deepbelief.files import is_stream


def inspect(path: Path, output: Path | None) -> None:
    check_output(output, path, suffixes=("", *PICTURE_SUFFIXES))
    model = load(path)
    network = model.as_predictor().first_network
    say(f"{type(model).__name__} {layer_line(model)} on {model.n_features_in_} columns, {model.visible_units_} inputs")
    print_columns(
        model.columns_, getattr(model, "feature_names_in_", None), getattr(model, "source_", {}).get("left_out", ())
    )
    print_table(
        ["layer", "inputs", "units", "type", "weight spread"],
        (
            [
                number,
                *weights.shape,
                f"{units}{'' if wiring.is_dense else ' filters'}",
                float(weights.std(correction=0)),
            ]
            for number, (weights, _, units, wiring) in enumerate(network.layers, 1)
        ),
    )
    used = vars(model.recipe_) if hasattr(model, "recipe_") else {}
    print_table(["setting", "value"], (model.get_params(deep=False) | used).items())
    if hasattr(model, "feature_importances_"):
        print_frame(importance_table(model))
    history = pd.DataFrame(model.history_)
    if not history.empty:
        stages = [name for name in ("stage", "layer", "member", "round") if name in history]
        last = history.groupby(stages, sort=False, dropna=False).tail(1)
        print_frame(last.astype(object).fillna(""))
    if output is not None:
        from deepbelief import plots  # Matplotlib is slow to import

        plots.save_figure(plots.overview(model), output)
        say(f"Drew {output}.", to_errors=is_stream(output))


def export(path: Path, output: Path) -> None:
    from deepbelief.storage.onnx_file import export_onnx  # an optional dependency

    check_output(output, path, suffixes=("", ".onnx"))
    export_onnx(load(path), output)
    say(f"Wrote {output}.", to_errors=is_stream(output))
