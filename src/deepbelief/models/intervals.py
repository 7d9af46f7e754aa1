"""Conformal prediction intervals, whose width follows the size of the errors on rows like each one."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from deepbelief.models.network import Network
from deepbelief.models.ridge import Ridge

_MOST_SCORES = 2000


@dataclass(frozen=True, eq=False)
class Intervals:
    """Normalised cross-conformal prediction (Papadopoulos et al. 2008; Vovk 2015), in scaled targets."""

    spread: Network  # from a row's features to the log of its errors' usual size
    limits: Tensor  # of that log, 2 x outputs
    scores: Tensor  # held-out errors over their usual size, ascending, rows x outputs

    @classmethod
    def learn(cls, inputs: Tensor, predictions: Tensor, errors: Tensor, weights: Tensor) -> "Intervals":
        """From held-out predictions. Of a few powers of the fitted size, the one with the narrowest 90% wins."""
        sizes = errors.abs().double()
        floor = 0.5 * sizes.median(0).values.clamp(min=1e-9)  # an error near zero is luck, and its log is an outlier
        fit = Ridge(_features(inputs, predictions), weights).fit((sizes + floor).log())

        def mean_width(power: float) -> float:
            usual = (power * fit.left_out).exp()
            return float(((sizes / usual).quantile(0.9, dim=0) * usual.mean(0)).clamp(min=1e-30).log().sum())

        power = min((0.5, 0.75, 1.0, 1.25, 1.5), key=mean_width)
        logs, scores = power * fit.left_out, (sizes / (power * fit.left_out).exp()).sort(0).values
        kept = torch.linspace(0, len(scores) - 1, min(len(scores), _MOST_SCORES)).round().long()
        spread = fit.network.with_parameters([power * parameter for parameter in fit.network.parameters])
        return cls(spread, torch.stack(logs.aminmax(dim=0)).float(), scores[kept].float())

    def half_width(self, inputs: Tensor, predictions: Tensor, coverage: float) -> Tensor:
        rank = math.ceil(coverage * (len(self.scores) + 1) - 1e-9)
        if rank > len(self.scores):
            raise ValueError(f"{len(self.scores)} held-out errors are too few for a coverage of {coverage}.")
        return self.spread(_features(inputs, predictions)).clamp_(*self.limits).exp_().mul_(self.scores[rank - 1])


def _features(inputs: Tensor, predictions: Tensor) -> Tensor:
    """The prediction says most about the error, so it is scaled up to escape the penalty."""
    return torch.cat([inputs, 4 * predictions.float(), 4 * predictions.float().abs()], 1)
