"""CMA-ES with a full covariance matrix."""

import numpy as np
import torch
from torch import Tensor

from deepbelief.kernels.products import outer_sum, product
from deepbelief.optimizers.cma import CMA

MAX_DIMENSIONS = 16_000
_BYTES_AN_ENTRY = 24  # the float64 matrix, its factor, and the work space of a refresh
_BLOCK = 512


class FullCMA(CMA):
    """Samples through a Cholesky factor, which is refreshed only when the covariance has had time to move.

    All draws up to the next refresh are shaped in one go, and all updates since the last are applied in one go.
    Both touch one triangle only. The covariance is float64: at D = 3750 a generation changes it by about 1e-6,
    which float32 would round away.
    """

    def __init__(self, mean: Tensor, sigma: float, population_size: int | None = None, seed: int = 0) -> None:
        super().__init__(mean, sigma, population_size, seed)
        check_dimensions(self.n)
        n = self.n
        # Within this many generations the active update cannot make the covariance indefinite.
        self.gap = max(1, min(int(0.5 / (n * (self.c_one + self.c_mu))), 4096 // self.population_size))
        self.blocks = [(start, min(start + _BLOCK, n)) for start in range(0, n, _BLOCK)]
        home = self.mean.device if self.mean.is_cuda else "cpu"  # Apple GPUs have no float64
        self.lower_covariance = torch.from_numpy(np.eye(n)).to(home)
        # For each generation since the refresh: its steps and then the path, with their weights in the update.
        self.vectors = self.mean.new_zeros(self.gap, self.population_size + 1, n)
        self.vector_weights = self.mean.new_full((self.gap, self.population_size + 1), self.c_one)
        self.draws = self._draw(self.gap * self.population_size).view(self.gap, -1, n)
        self.vectors[:, :-1] = self.draws

    @property
    def covariance(self) -> Tensor:
        """The covariance matrix as of the last refresh."""
        return self.lower_covariance.tril() + self.lower_covariance.tril(-1).T

    def _learning_rates(self) -> tuple[float, float, float]:
        n, mu_eff = self.n, self.mu_eff
        return (
            (4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n),  # Eq. 56
            2 / ((n + 1.3) ** 2 + mu_eff),  # Eq. 57
            2 * (0.25 + mu_eff - 2 + 1 / mu_eff) / ((n + 2) ** 2 + mu_eff),  # Eq. 58
        )

    def _sample(self) -> tuple[Tensor, Tensor]:
        slot = self.generation % self.gap
        return self.draws[slot], self.vectors[slot, :-1]

    def _update_covariance(self, weights: Tensor) -> None:
        slot = (self.generation - 1) % self.gap
        self.vectors[slot, -1] = self.covariance_path
        self.vector_weights[slot, :-1] = weights
        if slot == self.gap - 1:
            self._apply_updates()
            self._draw_ahead(self._factorise())

    def _apply_updates(self) -> None:
        ages = torch.arange(self.gap - 1, -1, -1, dtype=torch.float64)
        weights = (self.vector_weights * (self.decay**ages).to(self.mean).unsqueeze(1)).view(-1, 1)
        vectors = self.vectors.view(-1, self.n)
        columns = [vectors[:, start:end].contiguous() for start, end in self.blocks]
        for row, (top, bottom) in enumerate(self.blocks):
            weighted = (columns[row] * weights).T.contiguous()
            for column, (left, right) in zip(columns[: row + 1], self.blocks, strict=False):
                block = self.lower_covariance[top:bottom, left:right]
                block.mul_(self.decay**self.gap).add_(product(weighted, column).to(block.device))

    def _factorise(self) -> Tensor:
        for dtype in (self.mean.dtype, torch.float64):
            factor, failed = torch.linalg.cholesky_ex(self.lower_covariance.to(dtype))
            if not failed:
                return factor.to(self.mean)
        # Rounding has made the matrix indefinite: raise its eigenvalues to what the steps' precision resolves.
        values, axes = torch.linalg.eigh(self.lower_covariance)
        floor = values[-1] * self.n * torch.finfo(self.mean.dtype).eps
        self.lower_covariance.copy_(outer_sum(axes.T * values.clamp(min=floor).unsqueeze(1), axes.T))
        return torch.linalg.cholesky(self.lower_covariance).to(self.mean)

    def _draw_ahead(self, factor: Tensor) -> None:
        draws = self.draws.normal_(generator=self.noise.generator).view(-1, self.n)
        for start, end in self.blocks:
            steps = product(draws[:, :end], factor[start:end, :end].T.contiguous())
            self.vectors[:, :-1, start:end] = steps.view(self.gap, self.population_size, -1)


def check_dimensions(n: int) -> None:
    if n > MAX_DIMENSIONS:
        raise ValueError(
            f"A full covariance matrix for {n:,} parameters is {n:,} x {n:,}, and needs about "
            f"{_BYTES_AN_ENTRY * n * n / 1e9:,.0f} GB of memory; the limit is {MAX_DIMENSIONS:,} parameters. "
            "Use CMAES(covariance='diagonal') or 'limited', trainer='es', or a smaller layer."
        )
