"""What "auto" stands for in supervised models: the settings for validation to pick among, and how long to train."""

import math
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from deepbelief.engine.loop import epochs_for
from deepbelief.engine.rows import fixed_sample
from deepbelief.finetuning.examples import Examples
from deepbelief.kernels.products import product
from deepbelief.kernels.state import Fixed
from deepbelief.models.conv import Conv, Shape

PRETRAIN_BATCH = 100
_MOST_FIRST_LAYER_WEIGHTS = 2**21


@dataclass(frozen=True, kw_only=True)
class Setting(Fixed):
    """What may differ between the networks of one stack."""

    learning_rate: float = 0.0
    weight_decay: float = 0.0
    dropout: float = 0.0
    input_dropout: float = 0.0
    input_noise: float = 0.0
    adversarial_radius: float = 0.0
    shift: float = 0.0  # how far a picture or a signal may be moved, as a share of its side
    gate_rate: float = 0.0
    gate_penalty: float = 0.0  # L1
    ramp_gain: float = 1.0
    unlabelled_weight: float = 0.0  # of the consistency loss
    denoising_weight: float = 0.0  # of the decoder's loss
    is_pretrained: bool = True

    @property
    def uses_unlabelled(self) -> bool:
        return bool(self.unlabelled_weight or self.denoising_weight)


@dataclass(frozen=True, kw_only=True)
class Teaching(Fixed):
    """How unlabelled rows are corrupted, and what their targets are."""

    batch_size: int
    weight: float = 1.0  # of consistency, times the member's own
    push: float = 0.0  # times the member's adversarial radius
    swapped: float = 0.0  # the share of cells taken from another row
    dropped: float = 0.0
    shift: float = 0.0
    sharpness: float = 1.0  # the power of the predicted probabilities
    trust: float = 0.0  # the share of the neighbours' guess in a target, at first
    trusted_until: float = 1.0  # that share has fallen to nothing at this share of the training
    otherwise: "Teaching | None" = None  # takes its place unless the classes lie in clusters


@dataclass(frozen=True, kw_only=True)
class Recipe(Setting):
    """The sizes and lengths of a fit, with the setting that has the largest vote."""

    hidden_layer_sizes: tuple[int | Conv, ...]
    pretrain_epochs: int
    finetune_epochs: int
    batch_size: int


@dataclass(frozen=True)
class Plan:
    hidden_layer_sizes: tuple[int | Conv, ...]
    pretrain_epochs: int
    epochs: int
    batch_size: int
    settings: tuple[Setting, ...]
    solver: str = "adamw"
    head_epochs: int = 0
    patience: float = math.inf
    is_single: bool = False  # one network with one setting, and no vote
    steps: int | None = None  # of the first round, in place of `epochs`
    n_generations: int = 0
    population: int = 6
    continuations: tuple[tuple[int, float], ...] = ()  # how many settings go on, and for how many first rounds
    is_race: bool = False  # the first round is a short trial, after which one setting goes on alone
    stage_length: float = 1.0  # of a boosting stage, in first rounds
    push_every: int = 1  # steps
    teaching: Teaching | None = None
    pupil: Setting | None = None  # learns from unlabelled rows after a race, for `stage_length` first rounds
    fixed: frozenset[str] = frozenset()  # what the user gave

    def recipe(self, setting: Setting) -> Recipe:
        sizes: dict[str, Any] = {"hidden_layer_sizes": self.hidden_layer_sizes, "batch_size": self.batch_size}
        return Recipe(pretrain_epochs=self.pretrain_epochs, finetune_epochs=self.epochs, **sizes, **vars(setting))


@dataclass(frozen=True)
class Situation:
    """What a plan follows from, besides the user's settings."""

    preset: str
    solver: str
    is_large: bool  # too large for many networks: one split, and wide layers
    is_single: bool
    is_intensity: bool
    has_classes: bool
    streams: bool = False
    is_taught: bool = False  # by unlabelled rows, in fine-tuning


# Decay and penalty are for 1,000 rows, and a radius is a share of the distance to another class. These were picked
# from random settings, one by one, for the best vote on validation rows of 33 tables.
_NAMES = (
    "learning_rate weight_decay dropout input_noise adversarial_radius gate_rate gate_penalty ramp_gain is_pretrained"
)
_TABLE_SETTINGS = tuple(
    Setting(**dict[str, Any](zip(_NAMES.split(), values, strict=True)))
    for values in (
        (0.009, 0.32, 0.0, 0.0, 0.07, 0.06, 2e-4, 0.6, False),
        (0.0056, 0.12, 0.0, 0.0, 0.0, 0.1, 4e-3, 0.6, False),
        (0.012, 0.35, 0.2, 0.15, 0.0, 0.5, 0.0, 2.0, False),
        (0.024, 0.33, 0.0, 0.0, 0.1, 0.2, 0.0, 0.6, True),
        (0.0057, 0.9, 0.1, 0.05, 0.0, 0.08, 8e-3, 0.6, True),
        (0.0084, 0.023, 0.2, 0.15, 0.0, 0.4, 1e-2, 0.15, False),
        (0.01, 0.6, 0.2, 0.0, 0.0, 0.4, 0.0, 1.2, False),
        (0.0094, 0.045, 0.0, 0.0, 0.07, 0.12, 0.0, 1.2, False),
    )
)
# The best of the same settings for a network that nothing stops early.
_ALONE = Setting(learning_rate=0.025, weight_decay=1.2, dropout=0.1, input_noise=0.15, gate_rate=0.2, ramp_gain=1.2)
# For pixels and other intensities: the first suits classes that lie apart, and the second classes that overlap.
_PUSHED = Setting(learning_rate=0.006, weight_decay=0.05, adversarial_radius=0.21)
_DROPPED = Setting(learning_rate=0.006, weight_decay=0.1, dropout=0.2, input_dropout=0.1)
# These were chosen on held-out training rows of MNIST, Fashion-MNIST and ten tables.
GENTLE_TEACHING = Teaching(batch_size=128, push=0.5, trust=0.3, trusted_until=math.inf)
BOLD_TEACHING = Teaching(
    batch_size=128, weight=3.0, push=1.0, sharpness=2.0, trust=1.0, trusted_until=0.25, otherwise=GENTLE_TEACHING
)
_TABLE_TEACHING = Teaching(batch_size=64, swapped=0.1, sharpness=1.3, trust=0.3, trusted_until=math.inf)
_DENOISING = Teaching(batch_size=128, weight=0.0, dropped=0.3)
_DENOISED: dict[str, Any] = {"denoising_weight": 10.0}
_TAUGHT_TABLES = ({"unlabelled_weight": 0.5}, _DENOISED)
_STREAMED = Setting(learning_rate=0.006, weight_decay=0.05)


@dataclass(frozen=True)
class _Preset:
    n_settings: int
    n_folds: int
    sizes: tuple[int, ...]
    steps: int  # of the first round, at 2,000 rows
    continuations: tuple[tuple[int, float], ...]
    n_generations: int
    wide_sizes: tuple[int, ...]
    wide_length: float
    filters: tuple[int, ...]  # in each stage of pooling
    depth: int  # of a stage
    multiplies: float  # in all forward passes of a convolutional fit, at most
    bank_filters: int
    denoises: bool = False  # labelled pixels too, which doubles the time
    most_folded_rows: float = math.inf  # above these, one split takes the place of the folds


PRESETS = {
    "fast": _Preset(2, 3, (128, 128), 300, (), 0, (384, 256), 0.4, (16, 32, 64), 1, 3e11, 64, most_folded_rows=2e5),
    "balanced": _Preset(4, 5, (128, 128), 500, ((2, 1.0),), 0, (768, 384), 1.0, (32, 64, 128), 1, 3e12, 512),
    "best": _Preset(
        8, 5, (128, 128, 128), 700, ((3, 1.0), (2, 2.0)), 3, (1024, 512), 4.0, (32, 64, 128), 2, 2.5e13, 512, True
    ),
}
_TRIAL_SHARE = 0.08  # of the steps on large data, which each setting gets before the best goes on alone


def is_large(n_rows: int, shape: Shape) -> bool:
    """From about here a wide network gains more from the time than a committee of narrow ones does.

    Behind its filters a signal has at most 256 features, and a pixel costs filters about ten times a column.
    """
    return n_rows * (shape[0], 256, 10 * math.prod(shape))[len(shape) - 1] > 16e6


def choose_plan(given: dict[str, Any], situation: Situation, examples: Examples) -> Plan:
    """Fill in what is not `given`. Length is counted in steps, which grow with a root of the rows."""
    preset, n_rows, n_all = PRESETS[situation.preset], len(examples.inputs), len(examples.all_inputs)
    is_classic, is_wide = situation.solver == "cg", situation.is_large or situation.solver == "cg"
    widths = preset.wide_sizes if situation.is_large else preset.sizes
    sizes = tuple(min(size, max(_MOST_FIRST_LAYER_WEIGHTS // examples.inputs.width, 64)) for size in widths)
    sizes = given.get("hidden_layer_sizes", sizes)
    batch_size = int(np.clip(2 ** round(math.log2(2 * math.sqrt(n_rows))), 32, 512 if n_rows > 200_000 else 256))
    if not situation.streams:
        batch_size = math.ceil(n_rows / math.ceil(n_rows / batch_size))  # so that the last batch is not short
    batch_size = int(given.get("batch_size", 1000 if is_classic else batch_size))
    steps = (
        preset.wide_length * max(1000, 20 * math.sqrt(n_all))
        if is_wide
        else preset.steps * max(n_all / 2000, 0.25) ** 0.35
    )
    pretrain_steps = preset.wide_length * np.clip(n_all / 50, 100, 2000) * (10 if is_classic else 1)
    settings = _settings(given, situation, examples, sizes)
    is_used = any(setting.is_pretrained for setting in settings)
    teaching = BOLD_TEACHING if situation.is_intensity and situation.has_classes else _TABLE_TEACHING
    plan = Plan(
        sizes,
        given.get("pretrain_epochs", epochs_for(pretrain_steps, n_all, PRETRAIN_BATCH) * is_used),
        given.get("finetune_epochs", epochs_for(steps / 5 if is_classic else steps, n_rows, batch_size)),
        batch_size,
        settings,
        situation.solver,
        is_single=situation.is_single,
        # With many labelled pictures, clean steps in between cost a third less and do as well on held-out rows.
        push_every=2 if situation.is_intensity and is_large(n_rows, (examples.inputs.width,)) else 1,
        teaching=teaching if situation.is_taught else _DENOISING,
        fixed=frozenset(given),
    )
    if plan.is_single or "finetune_epochs" in given:
        return plan
    if situation.is_large and situation.is_taught:
        pupil = next(one for one in plan.settings if one.uses_unlabelled)
        first = round(min(preset.wide_length, 1) * max(500, 10 * math.sqrt(n_rows)))
        others = tuple(one for one in plan.settings if not one.uses_unlabelled)
        return replace(plan, settings=others, steps=first, is_race=True, pupil=pupil, stage_length=steps / first)
    if situation.is_large:
        rest = ((1, (1 - _TRIAL_SHARE) / _TRIAL_SHARE),)
        return replace(
            plan, steps=round(steps * _TRIAL_SHARE), continuations=rest, is_race=True, stage_length=rest[0][1]
        )
    return replace(plan, steps=round(steps), continuations=preset.continuations, n_generations=preset.n_generations)


def overrides(given: dict[str, Any]) -> dict[str, Any]:
    """What the user gave of a `Setting`."""
    return {field.name: given[field.name] for field in fields(Setting) if field.name in given}


def _settings(
    given: dict[str, Any], situation: Situation, examples: Examples, sizes: tuple[int, ...]
) -> tuple[Setting, ...]:
    strength, distance = math.sqrt(1000 / max(len(examples.inputs), 250)), cache(partial(_class_distance, examples))
    wide_rate = min(0.006, 0.11 / math.sqrt(max(sizes)))
    tables = [
        replace(
            one,
            weight_decay=one.weight_decay * strength,
            gate_penalty=one.gate_penalty * strength,
            learning_rate=one.learning_rate * min(128 / max(sizes), 1) ** 0.5,
        )
        for one in ((_ALONE,) if situation.is_single else _TABLE_SETTINGS[: PRESETS[situation.preset].n_settings])
    ]
    pushed, dropped, streamed = (replace(one, learning_rate=wide_rate) for one in (_PUSHED, _DROPPED, _STREAMED))
    pixels = [pushed, dropped] if situation.has_classes else [dropped]
    if PRESETS[situation.preset].denoises and situation.is_large and situation.has_classes and not situation.is_taught:
        pixels = [replace(one, **_DENOISED) for one in pixels]
    if situation.solver == "cg":
        settings = [Setting()]
    elif situation.streams:
        settings = [streamed]
    elif situation.is_large:
        settings = pixels if situation.is_intensity else tables[:2]
    else:
        settings = tables + pixels[:1] * situation.is_intensity
    if situation.is_taught:
        if situation.is_intensity and situation.has_classes:
            settings.insert(0, replace(pushed, unlabelled_weight=1.0))
        else:  # their twins without unlabelled rows stay, so validation can refuse those
            taught = [replace(one, **weights) for one, weights in zip(settings, _TAUGHT_TABLES, strict=False)]
            settings = taught if situation.is_single else [*taught, *settings]
    for place, one in enumerate(settings := settings[:1] if situation.is_single else settings):
        radius = one.adversarial_radius and "adversarial_radius" not in given and one.adversarial_radius * distance()
        settings[place] = replace(replace(one, adversarial_radius=float(radius)), **overrides(given))
    # Side by side, the members that are pushed share one extra pass.
    return tuple(sorted(dict.fromkeys(settings), key=lambda one: not one.adversarial_radius))


def outnumber_labels(examples: Examples) -> bool:
    """Fewer unlabelled rows than labelled ones have little to add, and serve pre-training alone."""
    return examples.unlabelled is not None and len(examples.unlabelled) >= len(examples.inputs)


def _class_distance(examples: Examples) -> float:
    """From a typical row to the nearest row of another class, measured from 500 rows to at most 10,000."""
    members = examples.subset(fixed_sample(len(examples.inputs), min(10_000, max(2**23 // examples.inputs.width, 500))))
    rows, classes = members.inputs.collect(), members.targets.collect(lambda one_hot: one_hot.argmax(1))
    queries = torch.as_tensor(fixed_sample(len(rows), 500), device=rows.device)
    lengths = torch.linalg.vector_norm(rows, dim=1).square_()
    squares = product(-2 * rows[queries], rows.T, lengths).add_(lengths[queries].unsqueeze(1))
    nearest = squares.masked_fill_(classes[queries].unsqueeze(1) == classes, torch.inf).amin(1)
    return float(nearest.median().clamp(min=0).sqrt().nan_to_num(posinf=0.0))
