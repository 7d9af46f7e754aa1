"""Quick measurements of a supervised problem, from which the amount of regularisation is chosen."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from deepbelief.engine.loop import Run
from deepbelief.engine.rows import fixed_sample
from deepbelief.finetuning.finetune import Examples, Tuning, finetune
from deepbelief.kernels.products import product
from deepbelief.models.network import Network

_DECAYS_AT_1000_ROWS = (8.0, 3.0, 1.0, 0.3, 0.1)
_FEWEST_ROWS = 50


class Separation(NamedTuple):
    error: float  # of the nearest-neighbour rule
    distance: float  # from a typical row to the nearest row of another class


def class_separation(examples: Examples) -> Separation:
    """Measured from 500 rows to at most 10,000."""
    members = examples.subset(fixed_sample(len(examples.inputs), min(10_000, max(2**23 // examples.inputs.width, 500))))
    rows, classes = members.inputs.collect(), members.targets.collect(lambda one_hot: one_hot.argmax(1))
    queries = torch.as_tensor(fixed_sample(len(rows), 500), device=rows.device)
    lengths = torch.linalg.vector_norm(rows, dim=1).square_()
    squares = product(-2 * rows[queries], rows.T, lengths).add_(lengths[queries].unsqueeze(1))
    squares.scatter_(1, queries.unsqueeze(1), torch.inf)
    is_same = classes[queries].unsqueeze(1) == classes
    to_same, to_other = (
        squares.masked_fill(~is_same, torch.inf).amin(1),
        squares.masked_fill_(is_same, torch.inf).amin(1),
    )
    distance = to_other.median().clamp(min=0).sqrt().nan_to_num(posinf=0.0)
    return Separation(float((to_other <= to_same).float().mean()), float(distance))


def choose_weight_decay(network: Network, examples: Examples, tuning: Tuning, run: Run) -> float:
    """Relax the decay step by step on three quarters of the rows, for as long as the fit to the rest improves.

    Noisy tables need a decay dozens of times that of clean ones. Each step trains on from the last, for a
    sixth of the fit's length. The network itself is not changed.
    """
    n_rows = len(examples.inputs)
    if n_rows < _FEWEST_ROWS:
        return 0.1
    order = np.random.default_rng(run.seed()).permutation(n_rows)
    held_out, kept = (
        examples.subset(order[: min(n_rows // 4, 20_000)]),
        examples.subset(order[min(n_rows // 4, 20_000) :]),
    )
    kept, trial = replace(kept, validation=None, unlabelled=None), network.to(run.device, copy=True)
    short = replace(tuning, epochs=max(round(tuning.epochs / 6), 1), head_epochs=0)
    best_error, best_decay, misses = np.inf, 0.0, 0
    for decay in np.array(_DECAYS_AT_1000_ROWS) * min((1000 / n_rows) ** 0.5, 1.0):
        finetune(trial, kept, replace(short, weight_decay=float(decay)), run.aside())
        errors = (tuning.loss.mean(held_out.inputs.collect(trial)) - held_out.targets.collect()).square_().sum(1)
        error = float(errors @ held_out.weights.collect()[:, 0])
        if error < best_error:
            best_error, best_decay, misses = error, float(decay), 0
        elif (misses := misses + 1) == 2:
            break
    return best_decay
