"""What a regressor does beyond the range of its training rows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from deepbelief.models.ridge import Ridge

_REACH = 10  # in widths of the range; further out, a value is more likely a fault than a trend
_CONFIDENCE = 3  # standard errors


@dataclass(frozen=True, eq=False)
class Trend:
    """A network says nothing sensible outside the range that it has seen. So its inputs stop at `low` and `high`,
    and a straight line goes on from there. The first `len(rising)` inputs are numbers, which have such lines.
    """

    low: Tensor
    high: Tensor
    falling: Tensor  # the slopes below the range, numbers x outputs
    rising: Tensor
    squash: float | None  # the inputs are squash * asinh(number / squash)

    def to(self, device: torch.device | str) -> "Trend":
        return Trend(
            self.low.to(device), self.high.to(device), self.falling.to(device), self.rising.to(device), self.squash
        )

    def confine(self, inputs: Tensor) -> Tensor:
        return inputs.clamp(self.low, self.high)

    def beyond(self, inputs: Tensor) -> Tensor:
        numbers, low, high = (
            _numbers(part, len(self.rising), self.squash) for part in (inputs, self.low[None], self.high[None])
        )
        reach = _REACH * (high - low)
        return (numbers - high).clamp(0 * reach, reach) @ self.rising + (numbers - low).clamp(
            -reach, 0 * reach
        ) @ self.falling

    @classmethod
    def learn(
        cls, extremes: Tensor, sample: Tensor, targets: Tensor, weights: Tensor, n_numbers: int, squash: float | None
    ) -> "Trend":
        """A line has the slope of a linear model, if that is clear. It is flatter where the outer rows' slope is.

        `extremes` are each input's least and greatest value, and `sample` may lack the last inputs.
        """
        numbers = _numbers(sample, n_numbers, squash)
        fit = Ridge(torch.cat([numbers, sample[:, n_numbers:]], 1), weights).fit(targets)
        slopes, errors = (
            fit.network.weights[0][:n_numbers],
            (targets - fit.left_out).float() * (weights / weights.mean()),
        )
        slopes = slopes * (slopes.abs() > _CONFIDENCE * _line(numbers, errors, torch.ones_like(numbers))[1])
        lower, upper = numbers.quantile(numbers.new_tensor([0.25, 0.75]), dim=0)
        sides = []
        for is_outer in numbers <= lower, numbers >= upper:
            change, doubt = _line(numbers, errors, is_outer.float())
            local = slopes + change * (change.abs() > _CONFIDENCE * doubt)
            sides.append(local.clamp(slopes.clamp(max=0), slopes.clamp(min=0)))
        return cls(extremes[0], extremes[1], sides[0], sides[1], squash)


def _numbers(inputs: Tensor, n_numbers: int, squash: float | None) -> Tensor:
    numbers = inputs.narrow(1, 0, n_numbers)
    return numbers if squash is None else (numbers / squash).sinh() * squash


def _line(numbers: Tensor, errors: Tensor, is_used: Tensor) -> tuple[Tensor, Tensor]:
    """The slope of the errors on each number over the marked rows, and its standard error."""
    count = is_used.sum(0).clamp(min=1)
    centred = (numbers - (numbers * is_used).sum(0) / count) * is_used
    spread = centred.square().sum(0).clamp(min=1e-12).unsqueeze(1)
    variance = is_used.T @ errors.square() / count.unsqueeze(1)
    return centred.T @ errors / spread, (variance / spread).sqrt()
