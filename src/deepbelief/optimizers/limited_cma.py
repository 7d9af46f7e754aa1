"""LM-MA-ES (Loshchilov, Glasmachers and Beyer 2017, arXiv:1705.06693): a few learned directions for a covariance."""

import torch
from torch import Tensor

from deepbelief.kernels.products import product
from deepbelief.optimizers.ask_tell import GaussianStrategy, default_population


class LimitedCMA(GaussianStrategy):
    """Keeps O(log n) paths on time scales a factor of 4 apart, and stretches each draw along them in turn."""

    def __init__(self, mean: Tensor, sigma: float, population_size: int | None = None, seed: int = 0) -> None:
        super().__init__(mean, sigma, population_size, seed)
        # The paper's rates assume n well above the population size; the cap keeps them valid below that.
        rate = min(self.population_size / self.n, 0.25)
        self.c_sigma = 2 * rate
        scales = torch.arange(default_population(self.n), dtype=torch.float64)
        path_rates = (rate / 4**scales).unsqueeze(1)
        self.path_decay = (1 - path_rates).to(self.mean)
        self.path_gain = (self.mu_eff * path_rates * (2 - path_rates)).sqrt().to(self.mean)
        self.stretch = (1 / (1.5**scales * max(self.n, 2))).to(self.mean)
        self.paths = self.mean.new_zeros(len(scales), self.n)

    def _sample(self) -> tuple[Tensor, Tensor]:
        draws = self._draw(self.population_size)
        used = min(self.generation, len(self.paths))
        if not used:
            return draws, draws
        # The paper's loop d <- (1 - c_j) d + c_j m_j (m_j . d), unrolled: the amounts of each m_j that it adds
        # solve a small triangular system, so the long vectors are read in three products.
        paths, stretch = self.paths[:used], self.stretch[:used]
        gains = stretch / (1 - stretch)
        coupling = -(product(paths, paths.T) * gains).triu(1)
        amounts = torch.linalg.solve_triangular(
            coupling, product(draws, paths.T) * gains, upper=True, left=False, unitriangular=True
        )
        return draws, product(amounts.contiguous(), paths).add_(draws).mul_((1 - stretch).prod())

    def _adapt(self, order: Tensor, mean_draw: Tensor, mean_step: Tensor) -> None:
        self.paths.mul_(self.path_decay).addcmul_(self.path_gain, mean_draw)
        self.sigma.mul_((self.c_sigma / 2 * (self.sigma_path.square().mean() - 1)).exp_())
