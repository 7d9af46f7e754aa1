"""What "auto" stands for where filters are fine-tuned: on pictures, and on signals if the user asks for `Conv`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from deepbelief.engine.loop import epochs_for
from deepbelief.finetuning.examples import Examples
from deepbelief.finetuning.recipe import (
    BOLD_TEACHING,
    GENTLE_TEACHING,
    PRESETS,
    Plan,
    Setting,
    Situation,
    overrides,
)
from deepbelief.models.conv import Conv, Shape, pooling_stack, wirings

# Chosen on held-out training rows of MNIST and Fashion-MNIST, with 16 filters in the first layer. Pre-trained filters
# mostly ended worse there, so they are for those who ask.
_FILTERED = Setting(learning_rate=0.008, weight_decay=0.05, dropout=0.2, shift=0.04, is_pretrained=False)
_CORRUPTION: dict[str, Any] = {"batch_size": 64, "weight": 1.0, "dropped": 0.1, "shift": 0.08}
_TEACHING = replace(BOLD_TEACHING, otherwise=replace(GENTLE_TEACHING, **_CORRUPTION), **_CORRUPTION)


def convolutional_plan(given: dict[str, Any], situation: Situation, shape: Shape, examples: Examples) -> Plan:
    """Filters cost so much more than dense layers that there is one setting, for as long as the preset allows."""
    preset, n_rows, sizes = PRESETS[situation.preset], len(examples.inputs), given.get("hidden_layer_sizes", (256,))
    if not any(isinstance(size, Conv) for size in sizes):
        sizes = (*pooling_stack(shape, preset.filters, preset.depth), *sizes)
    rate = _FILTERED.learning_rate * min(16 / sizes[0].n_filters, 1)  # wider layers move further at one rate
    setting = Setting() if situation.solver == "cg" else replace(_FILTERED, learning_rate=rate)
    setting = replace(setting, **overrides(given))
    settings: tuple[Setting, ...] = (setting,)
    batch_size = rows_a_step = int(given.get("batch_size", np.clip(2 ** round(math.log2(n_rows / 4) / 2), 16, 128)))
    if situation.is_taught and situation.has_classes:
        settings = (setting, replace(setting, unlabelled_weight=1.0))[situation.is_single :]
        rows_a_step = len(settings) * batch_size + _TEACHING.batch_size
    n_folds = 1 if situation.is_large or situation.is_single else preset.n_folds
    affordable = preset.multiplies / (_multiplies(sizes, shape) * rows_a_step * n_folds)
    steps = max(round(min(preset.wide_length * max(500, 20 * math.sqrt(len(examples.all_inputs))), affordable)), 20)
    return Plan(
        sizes,
        given.get("pretrain_epochs", int("is_pretrained" in given or situation.solver == "cg")),
        given.get("finetune_epochs", epochs_for(steps, n_rows, batch_size)),
        batch_size,
        settings,
        situation.solver,
        is_single=situation.is_single,
        steps=None if situation.is_single or "finetune_epochs" in given else steps,
        is_race=situation.is_large,
        teaching=_TEACHING,
        fixed=frozenset(given),
    )


def _multiplies(sizes: tuple[int | Conv, ...], shape: Shape) -> int:
    """In a forward pass of one row."""
    total, n_inputs = 0, math.prod(shape)
    for n_columns, wiring in wirings(sizes, shape):
        total += wiring.weight_rows(n_inputs) * n_columns * wiring.n_positions
        n_inputs = wiring.n_features(n_columns)
    return total
