"""`deepbelief inspect` and `deepbelief export`."""

from pathlib import Path

import pandas as pd

from deepbelief import load
from deepbelief.cli.output import check_output, layer_line, print_table, say
from deepbelief.estimators.networks import network_of


def inspect(path: Path, output: Path | None) -> None:
    check_output(output, path)
    model = load(path)
    network = network_of(model)
    say(f"{type(model).__name__} {layer_line(model)} on {model.n_features_in_} columns, {model.visible_units_} inputs")
    layers = zip(network.weights, network.units, strict=True)
    print_table(
        ["layer", "inputs", "units", "type", "weight spread"],
        (
            [number, *weights.shape, units, float(weights.std(correction=0))]
            for number, (weights, units) in enumerate(layers, 1)
        ),
    )
    used = vars(model.recipe_) if hasattr(model, "recipe_") else {}
    print_table(["setting", "value"], (model.get_params(deep=False) | used).items())
    history = pd.DataFrame(model.history_)
    if not history.empty:
        stages = [name for name in ("stage", "layer", "member") if name in history]
        last = history.groupby(stages, sort=False, dropna=False).tail(1)
        print_table(last.columns, last.astype(object).fillna("").itertuples(index=False))
    if output is not None:
        from deepbelief import plots  # Matplotlib is slow to import

        plots.save_figure(plots.overview(model), output)
        say(f"Drew {output}.")


def export(path: Path, output: Path) -> None:
    from deepbelief.storage.onnx_file import export_onnx  # an optional dependency

    check_output(output, path)
    export_onnx(load(path), output)
    say(f"Wrote {output}.")
