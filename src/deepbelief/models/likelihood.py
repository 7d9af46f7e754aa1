"""The partition function of an RBM with binary hidden units: exact, or by annealed importance sampling."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from deepbelief.kernels.noise import Noise
from deepbelief.models.layer import Layer
from deepbelief.models.tempering import Tempered

MOST_ENUMERATED = 25


class Estimate(NamedTuple):
    value: float
    standard_error: float


def enumerable_units(layer: Layer) -> int:
    """The size of the smaller binary side."""
    return min(layer.n_hidden, layer.n_visible) if layer.visible_units.is_binary else layer.n_hidden


def _log_visible_sum(layer: Layer, visible_input: Tensor) -> Tensor:
    return layer.visible_units.log_sum(visible_input, layer.visible_bias, layer.visible_std)


def exact_log_partition(layer: Layer) -> Estimate:
    n_units, device = enumerable_units(layer), layer.weights.device
    if n_units > MOST_ENUMERATED:
        raise ValueError(f"An exact sum over {n_units} units is past the limit of {MOST_ENUMERATED}; use method='ais'.")
    bits, sums = torch.arange(n_units, device=device), []
    for start in range(0, 2**n_units, 2048):
        numbers = torch.arange(start, min(start + 2048, 2**n_units), device=device)
        states = ((numbers.unsqueeze(1) >> bits) & 1).float()
        if n_units == layer.n_hidden:
            terms = states @ layer.hidden_bias + _log_visible_sum(layer, layer.visible_input(states))
        else:
            terms = -layer.free_energy(states)
        sums.append(terms.logsumexp(0))
    return Estimate(float(torch.stack(sums).cpu().double().logsumexp(0)), 0.0)


def _anneal(path: Tempered, visible: Tensor, betas: list[float], noise: Noise) -> Tensor:
    """Each chain's log importance weight, from the first beta to the last."""
    log_weights = visible.new_zeros(len(visible))
    for beta, following in pairwise(betas):
        hidden_input = path.hidden_input(visible)
        log_weights += path.log_ratio(visible, hidden_input, beta, following)
        visible = path.gibbs_(hidden_input, following, noise)
    return log_weights.cpu().double()


def _log_base_partition(path: Tempered) -> float:
    return float(_log_visible_sum(path.base, path.base.visible_bias)) + path.layer.n_hidden * math.log(2)


def _betas(n_steps: int) -> list[float]:
    """Steps shrink towards beta = 1, where the chains mix slowest."""
    position = torch.linspace(0, 1, n_steps + 1, dtype=torch.float64)
    return (position * (1.6 - 0.6 * position)).tolist()


def ais_log_partition(layer: Layer, base: Tensor, n_chains: int, n_steps: int, noise: Noise) -> Estimate:
    """Salakhutdinov and Murray (2008). It tends to fall short of log Z, which flatters the likelihood."""
    path = Tempered(layer, base)
    log_weights = _anneal(path, layer.draw_visible_(base.repeat(n_chains, 1), noise), _betas(n_steps), noise)
    log_mean = log_weights.logsumexp(0) - math.log(n_chains)
    relative_error = (log_weights - log_mean).exp().std() / math.sqrt(n_chains)
    return Estimate(_log_base_partition(path) + float(log_mean), float(relative_error))


def reverse_ais_log_partition(layer: Layer, base: Tensor, rows: Tensor, n_steps: int, noise: Noise) -> Estimate:
    """Burda, Grosse and Salakhutdinov (2015): one chain melts from each of `rows`.

    The likelihood that this log Z gives is, in expectation, a lower bound on that of the annealing model.
    """
    path = Tempered(layer, base)
    log_weights = _anneal(path, layer.gibbs(rows, noise), _betas(n_steps)[::-1], noise)
    error = float(log_weights.std()) / math.sqrt(len(rows))
    return Estimate(_log_base_partition(path) - float(log_weights.mean()), error)


def pseudo_log_likelihood(layer: Layer, visible: Tensor) -> Tensor:
    """The log probability of one unit given the rest, times the number of units.

    A hash of the row picks the unit, so a row's score is the same in any company.
    """
    multipliers = torch.arange(1, layer.n_visible + 1, device=visible.device) ** 3 % 999_983
    chosen = (((visible * 255).long() * multipliers).sum(1, keepdim=True) % 1_000_003) % layer.n_visible
    flipped = visible.scatter(1, chosen, 1 - visible.gather(1, chosen))
    return -layer.n_visible * softplus(layer.free_energy(visible) - layer.free_energy(flipped))
