"""How strange a row is, measured against the training rows."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(eq=False)
class AnomalyScale:
    """The training rows' medians, and the median and spread of two signs of a strange row.

    A row that breaks the data's structure is reconstructed badly. But a model learns a cluster of anomalies among
    its training rows like any other, so the second sign is a row's distance from the medians.
    """

    centre: Tensor
    sign_medians: Tensor
    sign_spreads: Tensor

    @classmethod
    def of(cls, rows: Tensor, round_trip: Callable[[Tensor], Tensor]) -> "AnomalyScale":
        centre = rows.median(0).values
        signs = _signs(rows, round_trip(rows), centre).cpu()
        low, middle, high = signs.quantile(torch.tensor([0.25, 0.5, 0.75], dtype=signs.dtype), dim=0)
        return cls(centre.cpu(), middle, torch.maximum(high - low, signs.std(0, correction=0) / 4).clamp_(min=1e-3))

    def strangeness(self, rows: Tensor, reconstruction: Tensor) -> Tensor:
        """The larger sign, in interquartile ranges above its median."""
        signs = _signs(rows, reconstruction, self.centre.to(rows.device)).cpu()
        return signs.sub_(self.sign_medians).div_(self.sign_spreads).amax(1)


def _signs(rows: Tensor, reconstruction: Tensor, centre: Tensor) -> Tensor:
    log_error = (reconstruction - rows).square_().sum(1).add_(1e-12).log_()
    # The logarithm keeps one heavy-tailed column from deciding alone.
    return torch.stack([log_error, (rows - centre).square_().log1p_().sum(1)], 1)
