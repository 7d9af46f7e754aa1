"""Covariance matrix adaptation, whatever the form in which the covariance is kept."""

import math
from abc import abstractmethod

import torch
from torch import Tensor

from deepbelief.optimizers.ask_tell import GaussianStrategy


class CMA(GaussianStrategy):
    """Cumulative step-size adaptation, with rank-one and active rank-mu updates."""

    def __init__(self, mean: Tensor, sigma: float, population_size: int | None = None, seed: int = 0) -> None:
        super().__init__(mean, sigma, population_size, seed)
        n, mu_eff = self.n, self.mu_eff
        self.damping = 1 + 2 * max(0.0, math.sqrt((mu_eff - 1) / (n + 1)) - 1) + self.c_sigma  # Eq. 55
        self.expected_norm = math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2))
        self.c_path, self.c_one, c_mu = self._learning_rates()
        self.c_mu = min(1 - self.c_one, c_mu)
        self.covariance_path = torch.zeros_like(self.mean)

        worse = self.raw_weights[self.n_parents :]
        worse_total = min(  # Eqs. 50 to 52
            1 + self.c_one / self.c_mu,
            1 + 2 * float(worse.sum() ** 2 / worse.square().sum()) / (mu_eff + 2),
            (1 - self.c_one - self.c_mu) / (n * self.c_mu),
        )
        worse_weights = (worse * worse_total / -worse.sum()).to(self.mean)
        self.rank_weights = self.c_mu * torch.cat([self.parent_weights, worse_weights])
        self.decay = 1 - self.c_one - self.c_mu * (1 - worse_total)

    def _adapt(self, order: Tensor, mean_draw: Tensor, mean_step: Tensor) -> None:
        relative_length = self.sigma_path.norm() / self.expected_norm
        self.sigma.mul_(((relative_length - 1) * (self.c_sigma / self.damping)).clamp_(max=1).exp_())  # Eq. 44
        start_up = math.sqrt(1 - (1 - self.c_sigma) ** (2 * self.generation))
        is_steady = relative_length < (1.4 + 2 / (self.n + 1)) * start_up
        self.accumulate(self.covariance_path, mean_step * is_steady, self.c_path)  # Eq. 45

        weights = torch.empty_like(self.rank_weights).index_copy_(0, order, self.rank_weights)
        lengths = torch.linalg.vector_norm(self._draws, dim=1).square_()
        self._update_covariance(torch.where(weights < 0, weights * self.n / lengths, weights))  # Eq. 46

    @abstractmethod
    def _learning_rates(self) -> tuple[float, float, float]:
        """The rates of the covariance path, the rank-one update and the rank-mu update."""

    @abstractmethod
    def _update_covariance(self, weights: Tensor) -> None:
        """Eq. 47: decay, then add the outer products of the path and of each step times its weight."""
