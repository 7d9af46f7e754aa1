"""The ask/tell interface, and what all Gaussian evolution strategies share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepbelief.kernels.noise import Noise
from deepbelief.kernels.state import Stateful


class AskTell(ABC):
    """A minimiser that proposes candidates and is told their objective values."""

    @abstractmethod
    def ask(self) -> Tensor:
        """The next generation, one candidate a row."""

    @abstractmethod
    def tell(self, values: Tensor) -> None:
        """Take the objective values of the last generation, in its order."""

    @property
    @abstractmethod
    def best(self) -> Tensor:
        """The current estimate of the minimiser."""

    def generation_on(self, objective: Callable[[Tensor], Tensor]) -> Tensor:
        """Run one generation, and return its values."""
        values = objective(self.ask())
        self.tell(values)
        return values


def default_population(n_dimensions: int) -> int:
    return 4 + int(3 * math.log(n_dimensions))


def checked_start(mean: Any, sigma: float, population_size: int | None) -> Tensor:
    """A copy of the starting point, as floats."""
    start = mean.clone() if isinstance(mean, Tensor) else torch.tensor(np.asarray(mean))
    start = start if start.is_floating_point() else start.double()
    if start.ndim != 1 or not len(start):
        raise ValueError(
            f"The starting point must be a vector of one or more numbers, not of shape {tuple(start.shape)}."
        )
    if not start.isfinite().all():
        raise ValueError("The starting point holds NaN or infinity.")
    if not 0 < sigma < math.inf:
        raise ValueError(f"The step size sigma must be positive and finite, not {sigma}.")
    if (start + sigma == start).any():
        raise ValueError(
            f"A step of sigma={sigma:g} is lost in rounding beside a start of {float(start.abs().max()):g}."
        )
    if population_size is not None and population_size < 4:
        raise ValueError(f"A population needs at least 4 candidates, not {population_size}.")
    return start


class GaussianStrategy(AskTell, Stateful):
    """Candidates are `mean + sigma * step`, where a subclass shapes each step from a standard normal draw.

    Equation numbers are those of Hansen's tutorial, arXiv:1604.00772. Candidates have the dtype of `mean`.
    """

    def __init__(self, mean: Tensor, sigma: float, population_size: int | None = None, seed: int = 0) -> None:
        self.mean = checked_start(mean, sigma, population_size)
        self.sigma = self.mean.new_tensor(sigma)
        self.n = len(self.mean)
        self.population_size = population_size or default_population(self.n)
        self.n_parents = self.population_size // 2
        self.noise = Noise(seed, self.mean.device)
        self.generation = 0

        ranks = torch.arange(1, self.population_size + 1, dtype=torch.float64)
        self.raw_weights = math.log((self.population_size + 1) / 2) - ranks.log()  # Eq. 49
        parent_weights = self.raw_weights[: self.n_parents] / self.raw_weights[: self.n_parents].sum()
        self.mu_eff = float(1 / parent_weights.square().sum())
        self.parent_weights = parent_weights.to(self.mean)
        self.c_sigma = (self.mu_eff + 2) / (self.n + self.mu_eff + 3)
        self.sigma_path = torch.zeros_like(self.mean)
        self._draws = self._steps = self.mean.new_empty(0)

    @property
    def best(self) -> Tensor:
        return self.mean

    def ask(self) -> Tensor:
        self._draws, self._steps = self._sample()
        return torch.addcmul(self.mean, self._steps, self.sigma)

    def tell(self, values: Tensor) -> None:
        order = torch.as_tensor(values, device=self.mean.device).argsort()
        weights = self.mean.new_zeros(self.population_size).index_copy_(0, order[: self.n_parents], self.parent_weights)
        mean_draw, mean_step = weights @ self._draws, weights @ self._steps
        self.mean.addcmul_(mean_step, self.sigma)  # Eq. 42
        self.accumulate(self.sigma_path, mean_draw, self.c_sigma)  # Eq. 43
        self.generation += 1
        self._adapt(order, mean_draw, mean_step)

    def accumulate(self, path: Tensor, step: Tensor, rate: float) -> None:
        """Extend an evolution path, which stays standard normal under random selection."""
        path.mul_(1 - rate).add_(step, alpha=math.sqrt(rate * (2 - rate) * self.mu_eff))

    def _draw(self, n_rows: int) -> Tensor:
        return self.noise.normal((n_rows, self.n), self.mean.dtype)

    @abstractmethod
    def _sample(self) -> tuple[Tensor, Tensor]:
        """One generation's standard normal draws and the steps made from them."""

    @abstractmethod
    def _adapt(self, order: Tensor, mean_draw: Tensor, mean_step: Tensor) -> None:
        """Update sigma and the shape of the distribution. `order` lists the candidates, best first."""
