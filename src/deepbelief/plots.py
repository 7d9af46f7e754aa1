"""Pictures of a fitted model. Each function draws on the given Matplotlib axis, or on a new figure, and returns it."""

import io
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.utils.validation import check_is_fitted

from deepbelief.files import PathLike, write_atomically
from deepbelief.models.wiring import Convolution


def as_text(label: object) -> str:
    """Keep Matplotlib from reading a label as mathematics, or as one to leave out of a legend."""
    return str(label).replace("$", r"\$").replace("_", " ")


def axis_or_new(ax: Axes | None) -> Axes:
    return ax or Figure(figsize=(6, 4.5), layout="constrained").subplots()


def encoded(figure: Any, file_format: str = "png") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, dpi=110, bbox_inches="tight")
    return buffer.getvalue()


def save_figure(figure: Any, path: PathLike) -> None:
    write_atomically(path, encoded(figure, Path(path).suffix.lstrip(".").lower() or "png"))


def image_shape(model: Any) -> tuple[int, ...]:
    """The shape of the training images if it is known, and else a square."""
    if model.input_shape_:
        return model.input_shape_[-2:]
    side = math.isqrt(model.n_features_in_)
    known = getattr(model, "source_", {}).get("image_shape")
    if not (known or side**2 == model.n_features_in_) or not model.columns_.are_numeric:
        raise ValueError(f"The model's {model.n_features_in_} columns do not form an image.")
    return known or (side, side)


def plot_images(
    rows: np.ndarray, shape: tuple[int, ...], ax: Axes | None = None, n_columns: int | None = None, signed: bool = False
) -> Axes:
    """A grid of images. `signed` gives each its own scale about zero, as weights need. Channels are averaged."""
    images = np.asarray(rows, float).reshape(len(rows), -1, *shape[:2], math.prod(shape[2:])).mean((1, -1))
    if signed:
        images /= np.abs(images).max((1, 2), keepdims=True).clip(1e-12)
    n_columns = n_columns or math.ceil(math.sqrt(len(images)))
    tiles = np.pad(images, ((0, -len(images) % n_columns), (0, 1), (0, 1)), constant_values=np.nan)
    grid = tiles.reshape(-1, n_columns, *tiles.shape[1:]).swapaxes(1, 2).reshape(-1, n_columns * tiles.shape[2])
    ax = axis_or_new(ax)
    style: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -1, "vmax": 1} if signed else {"cmap": "gray"}
    ax.imshow(grid[:-1, :-1], interpolation="nearest", **style)
    ax.set_axis_off()
    return ax


def plot_filters(model: Any, ax: Axes | None = None, n_filters: int = 64, shape: tuple[int, ...] | None = None) -> Axes:
    """The first layer's weights: as images if the input is one, and else as a heat map."""
    check_is_fitted(model)
    network = model.as_predictor().first_network
    weights, wiring = network.weights[0].T[:n_filters].numpy(), network.wirings[0]
    if isinstance(wiring, Convolution):
        filters = wiring.filters(network.weights[0])[:: max(len(network.biases[0]) // n_filters, 1)][:n_filters].numpy()
        filters = filters[:, :, 0] if filters.shape[2] == 1 else filters.mean(1)  # a signal's channels lie in rows
        return plot_images(filters, filters.shape[1:], ax, signed=True)
    try:
        return plot_images(weights[:, : model.n_features_in_], shape or image_shape(model), ax, signed=True)
    except ValueError:
        ax, limit = axis_or_new(ax), np.abs(weights).max()
        ax.imshow(weights, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest")
        ax.set(xlabel="input", ylabel="hidden unit")
        return ax


def plot_reconstructions(model: Any, X: Any, ax: Axes | None = None, shape: tuple[int, ...] | None = None) -> Axes:
    """Up to 12 rows, above their reconstructions."""
    both = np.vstack([X[:12], np.reshape(model.reconstruct(X[:12]), np.shape(X[:12]))])
    return plot_images(both, shape or image_shape(model), ax, n_columns=len(both) // 2)


def plot_samples(model: Any, ax: Axes | None = None, n_samples: int = 64, shape: tuple[int, ...] | None = None) -> Axes:
    return plot_images(model.sample(n_samples, as_means=True), shape or image_shape(model), ax)


def plot_history(model: Any, ax: Axes | None = None) -> Axes:
    """Each stage's reconstruction error or loss, one stage after another."""
    ax, history = axis_or_new(ax), pd.DataFrame(model.history_)
    if history.empty:
        return ax
    keys = [name for name in ("stage", "layer", "member", "round") if name in history]
    for key, stage in history.groupby(keys, sort=False, dropna=False):
        name = " ".join(part if isinstance(part, str) else str(int(part)) for part in key if pd.notna(part))
        metric = "loss" if "loss" in stage and stage["loss"].notna().any() else "reconstruction_error"
        ax.plot(stage.index + 1, stage[metric], marker=".", label=as_text(name))
    ax.set(xlabel="epoch, over all stages", ylabel="reconstruction error or loss", yscale="log")
    ax.legend(fontsize="small")
    return ax


def plot_row_weights(model: Any, ax: Axes | None = None) -> Axes:
    """How a committee's heaviest rows gained their weight."""
    weights = model.sample_weights_
    return plot_weight_paths(weights[:, np.argsort(-weights[-1])[:24]] * weights.shape[1], axis_or_new(ax))


def plot_weight_paths(weights: np.ndarray, ax: Axes) -> Axes:
    ax.plot(np.arange(1, len(weights) + 1), weights, color="C0", alpha=0.4)
    ax.set(xlabel="member", ylabel="row weight (1 is the mean)", yscale="log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def overview(model: Any) -> Figure:
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    plot_history(model, left).set_title("History")
    plot_filters(model, right).set_title("First-layer weights")
    return figure
