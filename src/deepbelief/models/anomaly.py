"""How strange a row is, measured against the training rows."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(eq=False)
class AnomalyScale:
    """The training rows' medians, and the median and spread of each sign of a strange row."""

    centre: Tensor  # of the plain inputs
    sign_medians: Tensor
    sign_spreads: Tensor
    usual_surprise: Tensor | None = None  # of each column
    scores: Tensor | None = None  # those of some training rows, as if they were new, in order

    def calibrate(self, signs: Tensor, ends_with_strain: bool) -> None:
        low, self.sign_medians, high = signs.quantile(signs.new_tensor([0.25, 0.5, 0.75]), dim=0)
        # Where most rows are alike the quartiles meet. The quantile keeps a few wild rows from setting the spread.
        bulk = signs.minimum(signs.quantile(0.98, dim=0))
        self.sign_spreads = torch.maximum(high - low, bulk.std(0, correction=0) / 4).clamp_(min=1e-3)
        self.scores = self.standardised(signs, ends_with_strain).amax(1).sort().values

    def standardised(self, signs: Tensor, ends_with_strain: bool) -> Tensor:
        """In interquartile ranges above the median. Far out, the strain on the linear relations is the surest sign."""
        sizes = (signs - self.sign_medians) / self.sign_spreads
        if ends_with_strain:
            sizes[:, :-1].asinh_()
        return sizes


def threshold(scores: Tensor, false_alarms: float) -> float:
    """The conformal quantile of these ordered scores. Past the last one, their upper tail goes on as an exponential."""
    rank = math.ceil((len(scores) + 1) * (1 - false_alarms))
    if rank <= len(scores):
        return float(scores[rank - 1])
    tail = scores[-max(len(scores) // 5, 2) :]
    return float(tail[-1] + (tail - tail[0]).mean() * math.log(1 / ((len(scores) + 1) * false_alarms)))
