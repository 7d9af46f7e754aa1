"""The settings that "auto" stands for in supervised models. They follow from measurements of the training rows."""

import math
from dataclasses import dataclass, replace

import numpy as np

from deepbelief.engine.loop import epochs_for
from deepbelief.finetuning.finetune import Examples
from deepbelief.finetuning.pilot import Separation, class_separation

PRETRAIN_BATCH = 100
_LENGTHS = {"fast": 0.4, "balanced": 1.0, "best": 4.0}
_WIDE = {"fast": (384, 256), "balanced": (768, 384), "best": (1024, 512)}
_MOST_FIRST_LAYER_WEIGHTS = 2**21


@dataclass(frozen=True)
class Recipe:
    """A `weight_decay` of None is still to be chosen, by a pilot run."""

    hidden_layer_sizes: tuple[int, ...]
    pretrain_epochs: int
    finetune_epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float | None = 0.0
    dropout: float = 0.0
    input_dropout: float = 0.0
    input_noise: float = 0.0
    adversarial_radius: float = 0.0


def choose_recipe(
    given: dict, preset: str, solver: str, examples: Examples, is_intensity: bool, is_classifier: bool
) -> Recipe:
    """Fill in what is not `given`. Length is counted in steps, which grow with the square root of the rows."""
    n_rows, n_all, width = len(examples.inputs), len(examples.all_inputs), examples.inputs.width
    cells = n_all * width
    is_large = cells > 16e6
    widths = _WIDE[preset] if is_large else (256, 256) if cells > 9e4 else (128, 128)
    sizes = tuple(min(size, max(_MOST_FIRST_LAYER_WEIGHTS // width, 64)) for size in widths)
    batch_size = int(np.clip(2 ** round(math.log2(2 * math.sqrt(n_rows))), 32, 512 if n_rows > 200_000 else 256))
    batch_size = given.get("batch_size", 1000 if solver == "cg" else batch_size)
    steps = _LENGTHS[preset] * max(1000, 20 * math.sqrt(n_all))
    pretrain_steps = _LENGTHS[preset] * np.clip(n_all / 50, 100, 2000) * (10 if solver == "cg" else 1)
    recipe = Recipe(sizes, epochs_for(pretrain_steps, n_all, PRETRAIN_BATCH), 0, batch_size, 0.0)
    if solver == "cg":
        return replace(replace(recipe, finetune_epochs=epochs_for(steps / 5, n_rows, batch_size)), **given)

    separation = class_separation(examples) if is_classifier else Separation(1.0, 0.0)
    steps *= 0.5 if separation.error < 0.01 and n_rows > 10_000 else 1.0  # such classes are learned early
    recipe = replace(
        recipe,
        finetune_epochs=epochs_for(steps, n_rows, batch_size),
        learning_rate=min(0.006, 0.11 / math.sqrt(max(given.get("hidden_layer_sizes", sizes)))),
    )
    has_unlabelled_rows = is_classifier and n_all > n_rows
    if is_intensity and (separation.error < 0.08 or (has_unlabelled_rows and width >= 32)):
        # Classes lie apart, so a boundary should keep its distance from every row.
        recipe = replace(recipe, weight_decay=0.05, adversarial_radius=0.21 * separation.distance)
    elif is_intensity and is_large:
        recipe = replace(recipe, weight_decay=0.1, dropout=0.2, input_dropout=0.1)
    elif separation.error < 0.08:
        recipe = replace(recipe, weight_decay=0.05, input_noise=0.1)
    elif is_classifier and n_rows >= 1500:
        recipe = replace(recipe, weight_decay=None, dropout=0.1, input_noise=0.05)
    else:
        recipe = replace(recipe, weight_decay=None)
    return replace(recipe, **given)
