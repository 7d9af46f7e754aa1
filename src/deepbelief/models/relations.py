"""The linear relations between a table's inputs, which binary hidden units resolve only coarsely."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from deepbelief.kernels.products import outer_sum, product

MOST_INPUTS = 1024  # the covariance matrix then takes 4 MB
_EM_STEPS, _CG_STEPS = 5, 12


@dataclass(eq=False)
class Relations:
    """A Gaussian over standardised numbers and one-hot inputs. Gaps are masks of 0 and 1."""

    mean: Tensor
    covariance: Tensor
    n_rows: int
    n_numbers: int  # the first inputs

    @classmethod
    def of(cls, rows: Tensor, gaps: Tensor, n_numbers: int) -> "Relations":
        """By EM, with each gap's uncertainty taken as that of a lone one.

        Rows that are far out in many inputs are left out, or a cluster of anomalies would count as a relation.
        """
        distances = (rows - rows.median(0).values).square_().log1p_().sum(1)
        low, middle, high = distances.quantile(distances.new_tensor([0.25, 0.5, 0.75]))
        is_usual = distances <= middle + 3 * max(high - low, distances.std(correction=0) / 4)
        rows, gaps = rows[is_usual], gaps[is_usual]
        doubt = gaps.mean(0) * rows.var(0, correction=0) / (1 - gaps.mean(0)).clamp(min=0.01)
        for step in range(_EM_STEPS + 1):
            centred = rows - rows.mean(0)
            fit = cls(rows.mean(0), outer_sum(centred, centred) / len(rows) + doubt.diag(), len(rows), n_numbers)
            if step == _EM_STEPS or not gaps.any():
                break
            rows, doubt = fit.completed(rows, gaps), gaps.mean(0) * (1 / fit._cautious.diag() - fit._ridge).clamp(min=0)
        return cls(fit.mean.cpu(), fit.covariance.cpu(), len(rows), n_numbers)

    @property
    def _ridge(self) -> float:
        """The noise in an estimated covariance grows with the inputs for each row."""
        return 0.002 + 0.5 * len(self.mean) / self.n_rows

    def _precision(self, ridge: float) -> Tensor:
        """One-hot inputs sum to one, and a rare level's has next to no variance. So those get more ridge."""
        ridges = torch.full((len(self.mean),), ridge, dtype=torch.float64)
        ridges[self.n_numbers :] += 0.02
        return torch.linalg.inv(self.covariance.cpu().double() + ridges.diag()).float().contiguous()

    @cached_property
    def _cautious(self) -> Tensor:
        return self._precision(self._ridge).to(self.mean.device)

    @cached_property
    def _sharp(self) -> Tensor:
        """For distances. Only a table with few rows for its width needs much ridge there."""
        return self._precision(1e-4 + (len(self.mean) / self.n_rows) ** 4)

    def completed(self, rows: Tensor, gaps: Tensor, precision: Tensor | None = None) -> Tensor:
        """Each gap's mean given the known inputs, by conjugate gradient on all rows at once."""
        precision = (self._cautious if precision is None else precision).to(rows.device)
        mean = self.mean.to(rows.device)
        centred = (rows - mean).mul_(1 - gaps)
        residual, direction, last = product(centred, precision).mul_(-gaps), torch.zeros_like(rows), rows.new_ones(())
        for _ in range(_CG_STEPS):
            scaled = residual / precision.diag()
            size = (residual * scaled).sum(1, keepdim=True).clamp_(min=1e-20)
            direction, last = scaled.addcmul_(direction, size / last), size
            bent = product(direction, precision).mul_(gaps)
            length = size / (direction * bent).sum(1, keepdim=True).clamp_(min=1e-20)
            centred.addcmul_(direction, length)
            residual.addcmul_(bent, length, value=-1)
        return centred.add_(mean)

    def support(self, gaps: Tensor, owners: Tensor) -> Tensor:
        """About the share of each input's precision that is left when the row's gaps in other columns are unknown.

        One such gap leaves 1 - r^2 of it, where r is their partial correlation. `owners` are the inputs' columns.
        """
        scales = self._cautious.diag().rsqrt()
        squares = (self._cautious * scales * scales.unsqueeze(1)).square_()
        return product(gaps, squares.masked_fill_(owners == owners.unsqueeze(1), 0).neg_().log1p_()).exp_()

    def strain(self, rows: Tensor, gaps: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's squared Mahalanobis distance, and how far each input alone could lower it."""
        precision = self._sharp.to(rows.device)
        centred = (self.completed(rows, gaps, precision) if gaps.any() else rows) - self.mean.to(rows.device)
        pulls = product(centred, precision)
        return (pulls * centred).sum(1).clamp_(min=0), pulls.square_().div_(precision.diag()).mul_(1 - gaps)
