"""sep-CMA-ES (Ros and Hansen 2008): a diagonal covariance, in linear time and memory."""

import math

import torch
from torch import Tensor

from deepbelief.optimizers.cma import CMA


class DiagonalCMA(CMA):
    """With n entries to learn in place of n^2 / 2, its learning rates are about n times the full ones."""

    def __init__(self, mean: Tensor, sigma: float, population_size: int | None = None, seed: int = 0) -> None:
        super().__init__(mean, sigma, population_size, seed)
        self.variances = torch.ones_like(self.mean)
        # These are used again: at full size, getting new memory takes longer than filling it.
        self._draws, self._steps = (self.mean.new_zeros(self.population_size, self.n) for _ in range(2))

    def _learning_rates(self) -> tuple[float, float, float]:
        n, mu_eff, root = self.n, self.mu_eff, math.sqrt(self.n)
        return (
            (1 + 1 / n + mu_eff / n) / (root + 1 / n + 2 * mu_eff / n),
            1 / (n + 2 * root + mu_eff / n),
            (0.25 + mu_eff - 2 + 1 / mu_eff) / (n + 4 * root + mu_eff / 2),
        )

    def _sample(self) -> tuple[Tensor, Tensor]:
        draws = self._draws.normal_(generator=self.noise.generator)
        return draws, torch.mul(draws, self.variances.sqrt(), out=self._steps)

    def _update_covariance(self, weights: Tensor) -> None:
        self.variances.addmv_(self._steps.square_().T, weights, beta=self.decay)
        self.variances.addcmul_(self.covariance_path, self.covariance_path, value=self.c_one)
